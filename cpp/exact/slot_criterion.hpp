#pragma once

#include "slot_gain.hpp"
#include "sort.hpp"

namespace aranya {

// Any criterion on additive sums. Each output of a row adds an amount to one slot: its class, or the output.
class SlotCriterion {
public:
    struct Scratch {
        std::vector<double> near, terms, tallies, bounds;
        std::vector<int64_t> counts;
        Buffer<double> table, gains;
    };

    void prepare(const Targets& targets, Rows rows, size_t table_rows);
    bool load(Rows rows);

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer) const {
        if (last - first < kFewestScannedCuts)
            return scan_where(keys, first, last, scratch, bar, offer, [](size_t) { return true; });
        if (has_bounds_ && (uses_logs_ || node_.slots > kMostTabulatedSlots))
            return scan_by_bounds(keys, first, last, scratch, bar, offer);
        double* gains = scratch.gains.at_least(tree_rows_ + SlottedNode::kTableCuts);
        double* table = scratch.table.at_least(node_.scratch_size());
        const double top = kernels().scan_slots(node_, keys, first, last, bar, table, gains);
        // Only a constraint needs the sums, so they catch up when it asks.
        const auto offer_from = [&](const double& least) {
            RunningSide side(*this, keys, scratch);
            for (size_t i = first; i <= last; ++i) {
                if (gains[i] >= least) offer(i, gains[i], [&] { return side.move_to(i), side.sides(); });
            }
        };
        if (top >= bar) offer_from(top);
        if (top > bar) offer_from(bar);  // a constraint has barred the best
    }

    // Summing the rows of neighbouring codes is quicker than sorting the rows. Returns how many bits of a code to drop
    // for that, or -1. Buckets of several codes need bounds on the gains inside them.
    int bucket_shift(uint32_t span) const {
        const size_t width = padded_slots_ + 2;
        if (span < 4096 && (span + 1) * width <= (has_bounds_ ? 2 : 4) * size_) return 0;
        if (!has_bounds_ || size_ <= kMostRowsToSort) return -1;
        const size_t room = std::min(kMostBuckets, size_ / width);
        if (room < kFewestBuckets) return span < 4096 && (span + 1) * width <= 8 * size_ ? 0 : -1;
        int shift = 0;
        while (span >> shift >= room) ++shift;
        return shift;
    }

    // As scan, over all the cuts between these codes. It calls offer(the last code that is near, gain, sides). Only the
    // buckets that could hold the best cut are sorted, in two buffers that have room for a key each row.
    template <class Offer>
    void scan_buckets(const uint32_t* codes, uint32_t lowest, uint32_t highest, int shift, size_t min_rows, Key* keys,
                      Key* spare, Scratch& scratch, const double& bar, Offer offer) const {
        const size_t slots = padded_slots_;
        const size_t width = slots + 2;
        const size_t count = ((highest - lowest) >> shift) + 1;
        tally(codes, lowest, shift, count, min_rows > 1, scratch.tallies);
        if (bound_buckets(count, shift > 0, bar, scratch) < bar) return;
        const double* after = scratch.bounds.data();
        const double* inside = after + count;
        const auto start_at = [&](size_t bucket) {
            scratch.near.assign(&scratch.tallies[bucket * width], &scratch.tallies[bucket * width] + width);
            return scratch.near.data();
        };
        const auto try_cut = [&](uint32_t code, double* near) {
            const auto rows = static_cast<size_t>(near[slots + 1]);
            if (min_rows > 1 && std::min(rows, size_ - rows) < min_rows) return;
            const double gain = gain_of(near, near[slots]);
            if (gain >= bar) offer(code, gain, [&] { return sides(near, near[slots]); });
        };
        const auto try_after = [&](size_t b) {
            if (after[b] >= bar) try_cut(lowest + static_cast<uint32_t>((b + 1) << shift) - 1, start_at(b + 1));
        };
        const size_t likely = std::max_element(after, after + count) - after;  // which raises the bar
        try_after(likely);
        for (size_t b = 0; b < count; ++b) {
            if (b != likely) try_after(b);
        }
        BucketSet wanted(lowest, shift);
        for (uint32_t b = 0; shift > 0 && b < count; ++b) {
            if (inside[b] >= bar) wanted.add(b);
        }
        if (wanted.empty()) return;

        const std::span sorted = wanted.sort_rows({codes, size_}, keys, spare);
        const size_t size = sorted.size();
        keys = sorted.data();
        const auto bucket_of = [&](size_t i) { return (code_of(keys[i]) - lowest) >> shift; };
        double* near = nullptr;
        for (size_t i = 0; i + 1 < size; ++i) {
            if (i == 0 || bucket_of(i) != bucket_of(i - 1)) near = start_at(bucket_of(i));
            const Entry row = entry(place_of(keys[i]));
            near[row.slot] += row.amount;
            near[slots] += row.amount;
            ++near[slots + 1];
            if (code_of(keys[i] ^ keys[i + 1]) && bucket_of(i) == bucket_of(i + 1) && may_reach(near, bar))
                try_cut(code_of(keys[i]), near);
        }
    }

    // The screen compares every pair of rows for each four slots, on eight features whether or not it needs them all.
    bool suits_screen(size_t features) const {
        const size_t room = 3 * std::min<size_t>(features, 8);
        return size_ <= room && size_ * (node_.slots / 4) <= 2 * room;
    }
    bool screens_large_nodes() const { return !node_.classes || node_.slots < kMostTabulatedSlots; }
    void screen(ScreenedCodes codes, Screened& out) {
        const size_t spread = node_.classes ? size_ * (node_.slots + 1) : 0;
        kernels().screen_slots(node_, codes, screened_.at_least(node_.scratch_size() + spread), out);
    }
    void screen(const ScreenedCuts& cuts, Screened& out) {
        kernels().screen_random_slots(node_, cuts, screened_.at_least(node_.scratch_size()), out);
    }

    size_t orderings() const { return ordering_slots_.size(); }
    double pull(size_t place, size_t ordering) const;
    double weight(size_t place) const { return node_.amounts[(place + 1) * node_.width - 1]; }
    LeafSummary describe(Rows rows, double* value) const { return describe_additive(*targets_, rows, value); }

    bool orders_levels = true;  // false if the table has no categories

private:
    static constexpr size_t kFewestScannedCuts = 2;
    static constexpr size_t kMostTabulatedSlots = 8;
    static constexpr size_t kMostRowsToSort = 64;
    static constexpr size_t kFewestBuckets = 32;
    static constexpr size_t kMostBuckets = BucketSet::kMostBuckets;

    static Pair pair_at(const double* first) { return Pair{first[0], first[1]}; }

    struct Entry {
        size_t slot;
        double amount;
    };
    Entry entry(size_t place) const {
        return {node_.classes[place], node_.amounts[place]};
    }  // for one output of classes

    // Adds a row's amounts to their slots' sums, and returns its weight.
    static double add_row(const SlottedNode& node, size_t place, double* sums) {
        const double* amounts = node.amounts + place * node.width;
        const double weight = amounts[node.width - 1];
        if (!node.classes) {
            sums[0] += amounts[0];
            for (size_t output = 1; output < node.outputs; ++output) sums[output] += amounts[output];
            return weight;
        }
        const uint32_t* slots = node.classes + place * node.outputs;
        sums[slots[0]] += weight;
        for (size_t output = 1; output < node.outputs; ++output) sums[slots[output]] += weight;
        return weight;
    }

    // These fill the totals and the rows' amounts, and return false if the node is pure.
    bool load_classes(Rows rows);
    bool load_targets(Rows rows);

    // The sums of the first rows of an order.
    class RunningSide {
    public:
        RunningSide(const SlotCriterion& criterion, const Key* keys, Scratch& scratch)
            : criterion_(criterion), keys_(keys), near_(scratch.near) {}

        void move_to(size_t rows) {
            if (rows_ == 0) near_.assign(criterion_.padded_slots_, 0);
            const SlottedNode node = criterion_.node_;  // copies, which the sums can't alias
            const Key* const keys = keys_;
            double* const near = near_.data();
            double weight = weight_;
            for (size_t i = std::exchange(rows_, rows); i < rows; ++i) weight += add_row(node, place_of(keys[i]), near);
            weight_ = weight;
        }
        double gain() const { return criterion_.gain_of(near_.data(), weight_); }
        Sides sides() const { return criterion_.sides(near_.data(), weight_); }

    private:
        const SlotCriterion& criterion_;
        const Key* keys_;
        std::vector<double>& near_;
        size_t rows_ = 0;
        double weight_ = 0;
    };

    template <class Offer, class Wanted>
    void scan_where(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer,
                    Wanted wanted) const {
        RunningSide side(*this, keys, scratch);
        for (size_t i = first; i <= last; ++i) {
            if (!wanted(i) || code_of(keys[i - 1] ^ keys[i]) == 0) continue;
            side.move_to(i);
            if (const double gain = side.gain(); gain >= bar) offer(i, gain, [&] { return side.sides(); });
        }
    }

    // For entropy or many classes, where a bound on a gain is far quicker than the gain.
    template <class Offer>
    void scan_by_bounds(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar,
                        Offer offer) const {
        const double top = bound_gains(keys, first, last, scratch);
        if (top < bar) return;
        // The likely best cut raises the bar, and then few others need their exact gain.
        const double* bounds = scratch.bounds.data();
        size_t likely = first;
        while (bounds[likely] < top * kSlack && likely < last) ++likely;
        scan_where(keys, likely, likely, scratch, bar, offer, [](size_t) { return true; });
        scan_where(keys, first, last, scratch, bar, offer, [&](size_t i) { return bounds[i] >= bar && i != likely; });
    }

    // Writes a little more than each cut's gain, in constant time a row, and returns the largest.
    double bound_gains(const Key* keys, size_t first, size_t last, Scratch&) const;

    double gain_of(const double* near, double near_weight) const {
        return slot_gain<uint64_t>(node_, [near](size_t slot) { return near[slot]; }, near_weight);
    }
    void choose_orderings();
    // Writes the sums before each bucket, and after the last: of each slot, and then the weight and the rows.
    // Unless they are needed, the rows may count 2 for each bucket that has any.
    void tally(const uint32_t* codes, uint32_t lowest, int shift, size_t count, bool needs_rows,
               std::vector<double>& tallies) const;
    // Writes a little more than the gain after each bucket, and then than any inside each. Returns the largest.
    double bound_buckets(size_t count, bool has_insides, double bar, Scratch&) const;
    double score_buckets(size_t count, double bar, Scratch&) const;  // the same, for buckets of one code
    // False only if the gain is under the bar. It spares the logarithms or the division.
    bool may_reach(const double* near, double bar) const;
    Sides sides(const double* near, double near_weight) const;

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    bool uses_logs_ = false;
    bool has_bounds_ = false;
    std::vector<double> x_log_x_;  // for whole numbers up to the total weight
    std::vector<size_t> first_slots_, ordering_slots_;
    std::vector<int32_t> local_slots_;  // a node numbers only the slots that it uses
    // By row, each one's classes as the tree's slots or its weighted targets, and then its weight. All are whole
    // numbers.
    Buffer<int64_t> by_row_;
    Buffer<int64_t> banks_;     // of the classes' totals
    Buffer<double> amounts_;    // by place, like the next
    Buffer<uint32_t> classes_;  // as the node's slots
    std::vector<double> totals_;
    std::vector<double> inverse_totals_;
    std::vector<uint32_t> slot_ends_;
    Buffer<double> screened_;
    SlottedNode node_{};
    size_t tree_rows_ = 0;
    size_t size_ = 0;
    size_t padded_slots_ = 0;
    double total_weight_ = 0;
    double node_unit_ = 0;
};

}  // namespace aranya
