#pragma once

#include "../exact/slot_gain.hpp"
#include "simd.hpp"

// SlotCriterion's gains on one feature, with a lane for each cut.
namespace aranya {
namespace {

constexpr size_t kTableCuts = SlottedNode::kTableCuts;

// Pearson's χ² is never under a gain of logarithms, and is several times as quick.
template <class NearOf>
inline bool may_reach(const SlottedNode& node, NearOf near_of, Doubles near_weight, double bar) {
    const Doubles far_weight = node.weight - near_weight;
    Doubles squares{};
    for (size_t slot = 0; slot < node.slots; ++slot) {
        const Doubles near = near_of(slot);
        const Doubles contrast = near * far_weight - (node.totals[slot] - near) * near_weight;
        squares += contrast * contrast * node.inverse_totals[slot];
    }
    return mask_of_wide(squares * node.unit > bar * near_weight * far_weight) != 0;
}

inline void score_slots(const SlottedNode& given, const double* table, size_t cuts, double bar, double* gains) {
    const SlottedNode node = given;
    // A margin for rounding, in proportion to the sums.
    for (size_t slot = 0; node.uses_logs && slot < node.slots; ++slot) bar -= node.totals[slot] * node.unit * 0x1p-40;
    for (size_t cut = 0; cut < cuts; cut += kLanes) {
        const auto near_of = [&](size_t slot) { return load(table + slot * kTableCuts + cut); };
        const Doubles near_weight = near_of(node.slots);
        const bool is_hopeless = node.uses_logs && bar > 0 && !may_reach(node, near_of, near_weight, bar);
        store(gains + cut, is_hopeless ? Doubles{} - kInfinity : slot_gain<UInt64s>(node, near_of, near_weight));
    }
}

// Writes the running sums of amounts_at(place), from `sum`. They are exact, so their order is free.
template <class AmountsAt>
inline void write_running_sums(size_t size, double sum, AmountsAt amounts_at, double* sums) {
    Doubles before = Doubles{} + sum;
    for (size_t i = 0; i < size; i += kLanes) {
        Doubles running = amounts_at(i);
#ifdef __AVX512F__
        running += __builtin_shufflevector(Doubles{}, running, 7, 8, 9, 10, 11, 12, 13, 14);
        running += __builtin_shufflevector(Doubles{}, running, 6, 7, 8, 9, 10, 11, 12, 13);
        running += __builtin_shufflevector(Doubles{}, running, 4, 5, 6, 7, 8, 9, 10, 11);
        const Doubles total = __builtin_shufflevector(running, running, 7, 7, 7, 7, 7, 7, 7, 7);
#elif defined(__AVX2__)
        running += __builtin_shufflevector(running, Doubles{}, 4, 0, 6, 2);
        running += __builtin_shufflevector(running, Doubles{}, 4, 5, 1, 1);
        const Doubles total = __builtin_shufflevector(running, running, 3, 3, 3, 3);
#else
        running += __builtin_shufflevector(running, Doubles{}, 2, 0);
        const Doubles total = __builtin_shufflevector(running, running, 1, 1);
#endif
        store(sums + i, running + before);
        before += total;
    }
}

// Each round interleaves the first half of the vectors with the second.
inline void transpose(Doubles (&square)[kLanes]) {
#pragma GCC unroll 3
    for (size_t round = 1; round < kLanes; round *= 2) {
        Doubles old[kLanes];
#pragma GCC unroll 8
        for (size_t k = 0; k < kLanes; ++k) old[k] = square[k];
#pragma GCC unroll 4
        for (size_t k = 0; k < kLanes / 2; ++k) interleave(old[k], old[k + kLanes / 2], square + 2 * k);
    }
}

// These two fill the table with the sums after each of the keys' rows. Unless those are the first, they go on from the
// table's last sums.
inline void tabulate_classes(const SlottedNode& node, const uint64_t* keys, size_t size, bool are_first,
                             double* table) {
    alignas(64) double weights[kTableCuts];
    alignas(64) int64_t slots[kTableCuts];
    const auto fill = [&](size_t slot, auto amounts_at) {
        double* sums = table + slot * kTableCuts;
        write_running_sums(size, are_first ? 0 : sums[kTableCuts - 1], amounts_at, sums);
    };
    const volatile double* all_weights = node.amounts;         // these gathers are quicker left scalar
    store(weights + (size - 1) / kLanes * kLanes, Doubles{});  // what is left there might be slow to add
#pragma GCC unroll 4
    for (size_t i = 0; i < size; ++i) weights[i] = all_weights[static_cast<uint32_t>(keys[i])];
    for (size_t output = 0, slot = 0; output < node.outputs; ++output) {
        const volatile uint32_t* classes = node.classes + output;
#pragma GCC unroll 4
        for (size_t i = 0; i < size; ++i) slots[i] = classes[static_cast<uint32_t>(keys[i]) * node.outputs];
        for (; slot < node.slot_ends[output]; ++slot) {
            const auto wanted = static_cast<int64_t>(slot);
            fill(slot, [&](size_t i) { return load<Int64s>(slots + i) == wanted ? load(weights + i) : Doubles{}; });
        }
    }
    fill(node.slots, [&](size_t i) { return load(weights + i); });
}

// A vector of columns is summed row by row, and turned into a vector of rows for each column.
inline void tabulate_targets(const SlottedNode& node, const uint64_t* keys, size_t size, bool are_first,
                             double* table) {
    for (size_t first = 0; first < node.width; first += kLanes) {
        double* const columns = table + first * kTableCuts;
        Doubles running{};
        for (size_t k = 0; !are_first && k < kLanes; ++k) running[k] = columns[k * kTableCuts + kTableCuts - 1];
        for (size_t i = 0; i < size; i += kLanes) {
            Doubles square[kLanes];
#pragma GCC unroll 8
            for (size_t k = 0; k < kLanes; ++k) {
                const size_t place = static_cast<uint32_t>(keys[smaller(i + k, size - 1)]);
                square[k] = running += load(node.amounts + place * node.width + first);
            }
            transpose(square);
#pragma GCC unroll 8
            for (size_t k = 0; k < kLanes; ++k) store(columns + k * kTableCuts + i, square[k]);
        }
    }
}

[[gnu::flatten]] double scan_slots(const SlottedNode& given, const uint64_t* keys, size_t first, size_t last,
                                   double bar, double* table, double* gains) {
    const SlottedNode node = given;
    Int64s lanes{};
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<int64_t>(lane);
    Doubles top = Doubles{} - kInfinity;
    for (size_t done = 0; done < last; done += kTableCuts) {
        const size_t size = smaller(kTableCuts, last - done);
        if (node.classes) {
            tabulate_classes(node, keys + done, size, done == 0, table);
        } else {
            tabulate_targets(node, keys + done, size, done == 0, table);
        }
        score_slots(node, table, size, bar, gains + done + 1);
        for (size_t at = done + 1; at <= done + size; at += kLanes) {
            const Int64s cuts = lanes + static_cast<int64_t>(at);
            const Int64s is_cut = (cuts >= static_cast<int64_t>(first)) & (cuts <= static_cast<int64_t>(last)) &
                                  ((load<UInt64s>(keys + at - 1) ^ load<UInt64s>(keys + at)) >> 32 != 0);
            const Doubles gain = is_cut ? load(gains + at) : Doubles{} - kInfinity;
            store(gains + at, gain);
            top = larger(gain, top);
        }
    }
    return largest(top);
}

}  // namespace
}  // namespace aranya
