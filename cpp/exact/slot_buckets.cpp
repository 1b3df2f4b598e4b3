// The part of SlotCriterion that sums rows into buckets, and bounds the gains there.
#include "slot_criterion.hpp"

namespace aranya {
namespace {

using LoosePair = double __attribute__((vector_size(16), aligned(8)));

template <class Number>
Number square(Number x) {
    return x * x;
}

}  // namespace

void SlotCriterion::tally(const uint32_t* codes, uint32_t lowest, int shift, size_t count, bool needs_rows,
                          std::vector<double>& tallies) const {
    const size_t slots = padded_slots_;
    const size_t width = slots + 2;
    const size_t cells = count * width;
    const size_t banks = size_ > 8 * cells && count < 64 ? 4 : 1;
    tallies.assign(width + banks * cells, 0);
    double* const first = tallies.data() + width;
    const auto bucket_of = [=](size_t place) {
        return first + (place & (banks - 1)) * cells + ((codes[place] - lowest) >> shift) * width;
    };
    const bool slots_suffice = node_.classes && node_.outputs == 1 && !needs_rows;  // they add up to the weight
    const size_t rows = size_;
    const double* amounts = node_.amounts;
    if (slots_suffice) {
        const uint32_t* classes = node_.classes;
#pragma GCC unroll 4
        for (size_t place = 0; place < rows; ++place) bucket_of(place)[classes[place]] += amounts[place];
    } else {
        const SlottedNode node = node_;  // a copy, which the sums can't alias
        for (size_t place = 0; place < rows; ++place) {
            double* bucket = bucket_of(place);
            const double row_weight = add_row(node, place, bucket);
            *reinterpret_cast<LoosePair*>(bucket + slots) += Pair{row_weight, 1};
        }
    }
    for (size_t bank = 1; bank < banks; ++bank) {
        for (size_t cell = 0; cell < cells; ++cell) first[cell] += first[bank * cells + cell];
    }
    for (double* bucket = first; bucket != first + cells; bucket += width) {
        Pair sums{};
        size_t slot = 0;
        for (; slot + 2 <= slots; slot += 2) {
            sums += pair_at(bucket + slot);
            *reinterpret_cast<LoosePair*>(bucket + slot) += pair_at(bucket - width + slot);
        }
        if (slot < slots) {
            sums[0] += bucket[slot];
            bucket[slot] += (bucket - width)[slot];
        }
        const double bucket_weight = sums[0] + sums[1];
        *reinterpret_cast<LoosePair*>(bucket + slots) =
            pair_at(bucket - width + slots) +
            (slots_suffice ? Pair{bucket_weight, 2.0 * (bucket_weight > 0)} : pair_at(bucket + slots));
    }
}

double SlotCriterion::score_buckets(size_t count, double bar, Scratch& scratch) const {
    constexpr size_t kCuts = SlottedNode::kTableCuts;
    const size_t weight_at = padded_slots_;
    const size_t width = weight_at + 2;
    double* table = scratch.table.at_least(node_.scratch_size());
    double top = -kInfinity;
    for (size_t first = 0; first < count; first += kCuts) {
        const size_t cuts = std::min(kCuts, count - first);
        const double* before = &scratch.tallies[first * width];
        const double* near = before + width;
        double* gains = &scratch.bounds[first];
        for (size_t cut = 0; cut < cuts; ++cut) {
            for (size_t slot = 0; slot < node_.slots; ++slot) table[slot * kCuts + cut] = near[cut * width + slot];
            table[node_.slots * kCuts + cut] = near[cut * width + weight_at];
        }
        kernels().score_slots(node_, table, cuts, bar, gains);
        for (size_t cut = 0, at = weight_at; cut < cuts; ++cut, at += width) {
            const bool is_cut = (near[at] > before[at]) & (near[at] < total_weight_);
            gains[cut] = is_cut ? gains[cut] : -kInfinity;
            top = std::max(top, gains[cut]);
        }
    }
    return top;
}

double SlotCriterion::bound_buckets(size_t count, bool has_insides, double bar, Scratch& scratch) const {
    const size_t slots = padded_slots_;
    const size_t width = slots + 2;
    scratch.bounds.resize(std::max(scratch.bounds.size(), 2 * count + SlottedNode::kTableCuts));
    if (!has_insides) return score_buckets(count, bar, scratch);
    double* after = scratch.bounds.data();
    double* inside = after + count;
    double top = -kInfinity;
    const double* totals = totals_.data();
    const double weight = total_weight_;
    const double rows = static_cast<double>(size_);
    // bound(sums before, sums after) returns the bounds after the bucket and inside it.
    const auto each_bucket = [&](auto bound) {
        const double* before = scratch.tallies.data();
        for (size_t b = 0; b < count; ++b, before += width) {
            const double* near = before + width;
            const double bucket_rows = near[slots + 1] - before[slots + 1];
            after[b] = inside[b] = -2;
            if (bucket_rows == 0) continue;
            const Pair bounds = bound(before, near);
            after[b] = near[slots] < weight ? bounds[0] : -2;
            inside[b] = bucket_rows > 1 ? bounds[1] : -2;
            top = std::max({top, after[b], inside[b]});
        }
        return top;
    };

    if (!uses_logs_) {
        // The gain is |contrast|² / spread. A row moves the contrast by its distance from the node's shares, so inside
        // a bucket the contrast can stray only so far from those at its ends.
        scratch.terms.resize(slots);
        double* distances = scratch.terms.data();
        double squares = 0;
        double length = 0;
        double spread = 0;
        for (const double total : std::span(totals_).first(node_.slots)) squares += total * total;
        for (size_t slot = 0; slot < slots; ++slot)
            distances[slot] = std::sqrt(squares - totals[slot] * totals[slot] * kSlack + square(weight - totals[slot]));
        const double unit = node_unit_ / kSlack;
        const double noise = weight * weight * 0x1p-48;
        return each_bucket([&](const double* before, const double* near) {
            Pair contrasts{};
            Pair way{};
            for (size_t slot = 0; slot < slots; slot += 2) {
                contrasts += square(pair_at(near + slot) * weight - pair_at(totals + slot) * near[slots]);
                way += (pair_at(near + slot) - pair_at(before + slot)) * pair_at(distances + slot);
            }
            const double old_length = std::exchange(length, std::sqrt(contrasts[0] + contrasts[1]) + noise);
            const double old_spread = std::exchange(spread, near[slots] * (weight - near[slots]));
            const double reach = (old_length + length + way[0] + way[1]) / 2;
            if (const double narrowest = std::min(old_spread, spread); narrowest > 0)
                return square(Pair{length, reach}) * unit / Pair{spread, narrowest};
            // At either end of the order the spread is 0, and the Cauchy-Schwarz inequality gives the bound.
            double squared_way = 0;
            for (size_t slot = 0; slot < slots; ++slot)
                squared_way += (near[slot] - before[slot]) * square(distances[slot]);
            return Pair{square(length), squared_way} * unit / Pair{spread, weight - (near[slots] - before[slots])};
        });
    }

    // The gain is a sum of convex terms, one for each class, less a convex term of the weight. Inside a bucket, the
    // former lie under their chords, and the latter above its first step's line.
    const double* x_log_x = x_log_x_.data();
    const double to_count = 1 / grid_.weight_scale;
    const auto term = [&](double near, double total) {
        return x_log_x[static_cast<int64_t>(near * to_count)] +
               x_log_x[static_cast<int64_t>((total - near) * to_count)];
    };
    scratch.terms.resize(slots);
    double* terms = scratch.terms.data();
    double of_weight = term(0, weight);
    double gain = 0;
    double parent = -of_weight;
    for (size_t slot = 0; slot < slots; ++slot) parent += terms[slot] = term(0, totals[slot]);
    const double error = of_weight * (rows + static_cast<double>(slots)) * 0x1p-48;
    return each_bucket([&](const double* before, const double* near) {
        const double slope = (term(before[slots] + grid_.weight_scale, weight) - of_weight) * to_count;
        double highest = gain;
        double sum = 0;
        for (size_t slot = 0; slot < slots; ++slot) {
            const double slot_term = term(near[slot], totals[slot]);
            highest +=
                std::max(0.0, slot_term - std::exchange(terms[slot], slot_term) - slope * (near[slot] - before[slot]));
            sum += slot_term;
        }
        gain = sum - (of_weight = term(near[slots], weight)) - parent;
        return (Pair{gain, highest} + error) * kLog2E;
    });
}

bool SlotCriterion::may_reach(const double* near, double bar) const {
    const size_t slots = padded_slots_;
    if (!uses_logs_) {
        const double weight = near[slots];
        const double far_weight = total_weight_ - weight;
        double squares = 0;
        for (size_t slot = 0; slot < slots; ++slot) {
            const double near_sum =
                *static_cast<const volatile double*>(near + slot);  // a wider load would wait for the last store
            squares += square(near_sum * far_weight - (totals_[slot] - near_sum) * weight);
        }
        return squares * node_unit_ >= bar * kSlack * weight * far_weight;
    }
    const auto of = [to_count = 1 / grid_.weight_scale, this](double amount) {
        return x_log_x_[static_cast<size_t>(amount * to_count)];
    };
    double gain = of(total_weight_) * (1 + static_cast<double>(size_ + slots) * 0x1p-48) - of(near[slots]) -
                  of(total_weight_ - near[slots]);
    for (size_t slot = 0; slot < slots; ++slot)
        gain += of(near[slot]) + of(totals_[slot] - near[slot]) - of(totals_[slot]);
    return gain * kLog2E >= bar;
}

}  // namespace aranya
