#pragma once

#include "../exact/slot_gain.hpp"
#include "eight_features.hpp"

// The best cuts of a small node on eight features at once.
namespace aranya {
namespace {

// Every code in order, on each of eight features.
struct AllCodes {
    constexpr AllCodes() {
        for (size_t cell = 0; cell < sizeof of / sizeof **of; ++cell)
            of[cell / 8][cell % 8] = static_cast<int32_t>(cell / 8);
    }
    alignas(64) int32_t of[kMostCountedRows + kScreenPadding][8] = {};
};
constexpr AllCodes kAllCodes;

// The last codes that go left, for each cut to try.
struct Cuts {
    ScreenedCodes codes;
    size_t count;
};

// Those are the rows' own codes, or all codes under the highest if they are fewer. It writes each feature's highest.
inline Cuts cuts_to_try(ScreenedCodes given, size_t size, Screened& out) {
    int32_t top = 0;
    for (size_t v = 0; v < kScreenVectors; ++v) {
        HalfInts highest{};
        for (size_t i = 0; i < size; ++i) highest = larger(load<HalfInts>(given[i] + v * kLanes), highest);
        store(out.highest + v * kLanes, highest);
        for (size_t lane = 0; lane < kLanes; ++lane) top = larger(highest[lane], top);
    }
    const auto codes = static_cast<size_t>(top);
    return codes < size ? Cuts{kAllCodes.of, codes} : Cuts{given, size};
}

// gains_at(cut, gains) writes a cut's gains. Of equal gains the lowest cut wins, which is always a row's code.
template <class GainsAt>
inline void keep_best(Cuts cuts, GainsAt gains_at, Screened& out) {
    Doubles best[kScreenVectors];
    Doubles best_codes[kScreenVectors] = {};
    for (Doubles& best_gain : best) best_gain = Doubles{} + Screened::kConstant;
    for (size_t cut = 0; cut < cuts.count; ++cut) {
        Doubles gains[kScreenVectors];
        gains_at(cut, gains);
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) {
            const Doubles code = widened(cuts.codes[cut] + v * kLanes);
            const Int64s wins = (gains[v] > best[v]) | ((gains[v] == best[v]) & (code < best_codes[v]));
            best_codes[v] = wins ? code : best_codes[v];
            best[v] = larger(gains[v], best[v]);
        }
    }
    for (size_t v = 0; v < kScreenVectors; ++v) {
        store(out.gains + v * kLanes, best[v]);
        store(out.cuts + v * kLanes, best_codes[v]);
    }
}

void screen_squares(ScreenedNode node, ScreenedCodes given, Screened& out) {
    const Cuts cuts = cuts_to_try(given, node.size, out);
    const auto gains_at = [&](size_t cut, Doubles* gains) {
        NearSide near[kScreenVectors];
        for (size_t i = 0; i < node.size; ++i) {
#pragma GCC unroll 4
            for (size_t v = 0; v < kScreenVectors; ++v)
                near[v].add(widened(given[i] + v * kLanes) <= widened(cuts.codes[cut] + v * kLanes), node.rows + i);
        }
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) gains[v] = near[v].gain(node);
    };
    keep_best(cuts, gains_at, out);
}

// With n of a class's weight N on one side, and w of the node's W, the gain is Σ (n W - N w)² / (w (W - w) W). The
// numerator is a whole number that a double holds, so the gain has the same bits as in either criterion.
void screen_gini(CountedNode node, ScreenedCodes given, Screened& out) {
    constexpr size_t kVectorsAtOnce = 4;
    constexpr size_t kCutsAVector = divide_up(2 * kLanes, 8);
    static_assert(kVectorsAtOnce * kCutsAVector <= kScreenPadding);
    alignas(64) int32_t sums[3][kMostCountedRows + kScreenPadding][8];  // Σ n, Σ n² and Σ n N
    const Cuts tried = cuts_to_try(given, node.size, out);
    for (size_t lane = 0; lane < 8; lane += 2 * kLanes) {
        for (size_t first = 0; first < tried.count; first += kVectorsAtOnce * kCutsAVector) {
            Int32s cuts[kVectorsAtOnce];
            Int32s weights[kVectorsAtOnce] = {};
            Int32s squares[kVectorsAtOnce] = {};
            Int32s products[kVectorsAtOnce] = {};
#pragma GCC unroll 4
            for (size_t k = 0; k < kVectorsAtOnce; ++k)
                cuts[k] = load<Int32s>(tried.codes[first + k * kCutsAVector] + lane);
            for (size_t c = 0, i = 0; c < node.class_count; ++c) {
                Int32s above[kVectorsAtOnce] = {};
                for (; i < node.classes[c].end; ++i) {
#ifdef __AVX512F__
                    const auto codes = std::bit_cast<Int32s>(_mm512_broadcast_i32x8(load<__m256i>(given[i])));
#else
                    const auto codes = load<Int32s>(given[i] + lane);
#endif
#pragma GCC unroll 4
                    for (size_t k = 0; k < kVectorsAtOnce; ++k)
                        above[k] = add_where(codes > cuts[k], above[k], node.weights[i]);
                }
#pragma GCC unroll 4
                for (size_t k = 0; k < kVectorsAtOnce; ++k) {
                    weights[k] += above[k];
                    squares[k] += above[k] * above[k];
                    products[k] += above[k] * node.classes[c].weight;
                }
            }
#pragma GCC unroll 4
            for (size_t k = 0; k < kVectorsAtOnce; ++k) {
                const size_t cut = first + k * kCutsAVector;
                store(sums[0][cut] + lane, weights[k]);
                store(sums[1][cut] + lane, squares[k]);
                store(sums[2][cut] + lane, products[k]);
            }
        }
    }
    double total = 0;
    double total_squares = 0;
    for (size_t c = 0; c < node.class_count; ++c) {
        total += node.classes[c].weight;
        total_squares += node.classes[c].weight * node.classes[c].weight;
    }
    const auto gains_at = [&, unit = 1 / total](size_t cut, Doubles* gains) {
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) {
            const auto sum = [&](size_t kind) { return widened(sums[kind][cut] + v * kLanes); };
            const Doubles contrasts = total * total * sum(1) + sum(0) * (sum(0) * total_squares - 2 * total * sum(2));
            gains[v] = contrasts / (sum(0) * (total - sum(0))) * unit;
        }
    };
    keep_best(tried, gains_at, out);
}

// Writes each row's amount for every slot, and then its weight.
inline const double* spread_classes(const SlottedNode& node, double* amounts) {
    const size_t width = node.slots + 1;
    std::memset(amounts, 0, (node.size * width + SlottedNode::kPadding) * sizeof(double));
    for (size_t i = 0; i < node.size; ++i) {
        double* row = amounts + i * width;
        for (size_t output = 0; output < node.outputs; ++output)
            row[node.classes[i * node.outputs + output]] = node.amounts[i];
        row[node.slots] = node.amounts[i];
    }
    return amounts;
}

// Each cut is tried against every row.
void screen_slots(const SlottedNode& given, ScreenedCodes row_codes, double* scratch, Screened& out) {
    const SlottedNode node = given;
    double* const near = scratch;  // eight for each slot, and then for the weight
    const double* amounts = node.classes ? spread_classes(node, near + 8 * (node.slots + 4)) : node.amounts;
    const Cuts cuts = cuts_to_try(row_codes, node.size, out);
    const auto gains_at = [&](size_t cut, size_t v) {
        const Doubles last_left = widened(cuts.codes[cut] + v * kLanes);
        const auto is_near = [&](size_t i) { return widened(row_codes[i] + v * kLanes) <= last_left; };
        sum_columns(amounts, node.size, node.slots + 1, is_near, near);
        const auto near_of = [&](size_t slot) { return load(near + 8 * slot); };
        const Doubles weight = near_of(node.slots);
        const Doubles gain = larger(slot_gain<UInt64s>(node, near_of, weight), Doubles{} + Screened::kNoCutAllowed);
        const Int64s is_cut = (weight > 0) & (weight < node.weight);
        return is_cut ? gain : Doubles{} + Screened::kConstant;
    };
    const auto all_gains_at = [&](size_t cut, Doubles* gains) {
        for (size_t v = 0; v < kScreenVectors; ++v) gains[v] = gains_at(cut, v);
    };
    keep_best(cuts, all_gains_at, out);
}

void pick_codes(const uint32_t* table, size_t stride, const uint32_t* rows, size_t size, const size_t* features,
                int32_t (*codes)[8]) {
#ifdef __AVX512F__
    if (stride <= ShortRowPicker::kMostCells) {
        const ShortRowPicker pick(stride, features);
        for (size_t i = 0; i < size; ++i) store(codes[i], pick(table + rows[i] * stride));
        return;
    }
#endif
    size_t offsets[8];  // a copy, which the stores below can't alias
    std::memcpy(offsets, features, sizeof offsets);
    for (size_t i = 0; i < size; ++i) {
        const uint32_t* row = table + rows[i] * stride;
        for (size_t f = 0; f < 8; ++f) codes[i][f] = static_cast<int32_t>(row[offsets[f]]);
    }
}

}  // namespace
}  // namespace aranya
