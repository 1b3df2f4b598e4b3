#pragma once

#include "criteria.hpp"

namespace aranya {

// Any criterion on additive sums. Each output of a row adds an amount to one slot: its class, or the output.
class SlotCriterion {
public:
    struct Scratch {
        std::vector<double> near, terms, tallies, bounds;
        std::vector<int64_t> counts;
    };

    void prepare(const Targets& targets, Rows rows, size_t table_rows);
    bool load(Rows rows);

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer) const {
        if (!has_bounds_ || last - first < 4)
            return scan_where(keys, first, last, scratch, bar, offer, [](size_t) { return true; });
        const double top = bound_gains(keys, first, last, scratch);
        if (top < bar) return;
        // The likely best cut raises the bar, and then few others need their exact gain.
        const double* bounds = scratch.bounds.data();
        size_t likely = first;
        while (bounds[likely] < top * kSlack && likely < last) ++likely;
        scan_where(keys, likely, likely, scratch, bar, offer, [](size_t) { return true; });
        const auto may_win = [&](size_t i) { return bounds[i] >= bar && i != likely; };
        while (last >= first && !may_win(last)) --last;
        if (last >= first) scan_where(keys, first, last, scratch, bar, offer, may_win);
    }

    // With few codes, summing each one's rows is quicker than sorting the rows.
    bool suits_tallies(size_t codes) const { return codes * (totals_.size() + 2) <= 8 * size_ && codes <= 4096; }

    // As scan, over all the cuts between these codes. It calls offer(the last code that is near, gain, sides).
    template <class Offer>
    void scan_tallies(const uint32_t* codes, uint32_t lowest, uint32_t highest, size_t min_rows, Scratch& scratch,
                      const double& bar, Offer offer) const {
        const size_t slots = totals_.size();
        tally(codes, lowest, highest, scratch.tallies);
        scratch.near.assign(slots + 2, 0);
        scratch.terms.assign(uses_logs_ ? slots : 0, kInfinity);
        double *near = scratch.near.data(), &near_weight = near[slots], &near_rows = near[slots + 1];
        for (uint32_t code = lowest; code < highest; ++code) {
            const double* own = &scratch.tallies[(code - lowest) * (slots + 2)];
            if (own[slots + 1] == 0) continue;
            for (size_t slot = 0; slot < slots + 2; ++slot) near[slot] += own[slot];
            for (size_t slot = 0; slot < scratch.terms.size(); ++slot)
                scratch.terms[slot] = own[slot] != 0 ? kInfinity : scratch.terms[slot];
            if (std::min(near_rows, static_cast<double>(size_) - near_rows) < static_cast<double>(min_rows)) continue;
            const double gain = uses_logs_ ? log_gain(scratch, near_weight) : square_gain(near, near_weight);
            if (gain >= bar) offer(code, gain, [&] { return sides(near, near_weight); });
        }
    }

    size_t orderings() const { return ordering_slots_.size(); }
    double pull(size_t place, size_t ordering) const;
    double weight(size_t place) const { return weights_[place]; }
    double describe(Rows rows, double* value) const { return describe_additive(*targets_, rows, value); }

private:
    static Pair pair_at(const double* first) { return Pair{first[0], first[1]}; }
    struct Entry {
        size_t slot;
        double amount;
    };

    template <class Offer, class Wanted>
    void scan_where(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer,
                    Wanted wanted) const {
        const size_t outputs = targets_->outputs;
        scratch.near.assign(totals_.size(), 0);
        scratch.terms.assign(uses_logs_ ? totals_.size() : 0, kInfinity);
        double *near = scratch.near.data(), near_weight = 0;
        for (size_t i = 1; i <= last; ++i) {
            const size_t place = place_of(keys[i - 1]);
            near_weight += weights_[place];
            for (const Entry& entry : std::span(&entries_[place * outputs], outputs)) {
                near[entry.slot] += entry.amount;
                if (uses_logs_) scratch.terms[entry.slot] = kInfinity;
            }
            if (i < first || !wanted(i) || code_of(keys[i - 1] ^ keys[i]) == 0) continue;
            const double gain = uses_logs_ ? log_gain(scratch, near_weight) : square_gain(near, near_weight);
            if (gain >= bar) offer(i, gain, [&] { return sides(near, near_weight); });
        }
    }

    // Writes a little more than each cut's gain, in constant time a row, and returns the largest.
    double bound_gains(const Key* keys, size_t first, size_t last, Scratch&) const;

    double square_gain(const double* near, double near_weight) const {
        const double far_weight = total_weight_ - near_weight;
        Pair squares{};
        for (size_t slot = 0; slot < totals_.size(); slot += 2) {
            const Pair mine = pair_at(near + slot), all = pair_at(&totals_[slot]);
            const Pair contrast = mine * far_weight - (all - mine) * near_weight;
            squares += contrast * contrast;
        }
        return (squares[0] + squares[1]) / (near_weight * far_weight) * node_unit_;
    }
    // Writes each code's sum in each slot, and then its weight and its number of rows.
    void tally(const uint32_t* codes, uint32_t lowest, uint32_t highest, std::vector<double>& tallies) const;
    double log_gain(Scratch&, double near_weight) const;
    Sides sides(const double* near, double near_weight) const;

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    bool uses_logs_ = false, has_bounds_ = false;
    std::vector<double> x_log_x_;  // for whole numbers up to the total weight
    std::vector<size_t> first_slots_, ordering_slots_;
    std::vector<int32_t> local_slots_;          // a node numbers only the slots that it uses
    std::vector<Entry> row_entries_, entries_;  // by row with the tree's slots, and by place with the node's
    std::vector<double> row_weights_, weights_, totals_;
    size_t size_ = 0;
    double total_weight_ = 0, node_unit_ = 0, parent_score_ = 0;
};

}  // namespace aranya
