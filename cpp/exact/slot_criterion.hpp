#pragma once

#include "criteria.hpp"

namespace aranya {

// Any criterion on additive sums. Each output of a row adds an amount to one slot: its class, or the output.
class SlotCriterion {
public:
    struct Scratch {
        std::vector<double> near, terms;
    };

    void prepare(const Targets& targets, Rows rows, size_t table_rows);
    bool load(Rows rows);

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer) const {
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
            if (i < first || code_of(keys[i - 1] ^ keys[i]) == 0) continue;
            const double gain = uses_logs_ ? log_gain(scratch, near_weight) : square_gain(near, near_weight);
            if (gain >= bar) offer(i, gain, [&] { return sides(near, near_weight); });
        }
    }

    size_t orderings() const { return ordering_slots_.size(); }
    double pull(size_t place, size_t ordering) const;
    double weight(size_t place) const { return weights_[place]; }
    double describe(Rows rows, double* value) const { return describe_additive(*targets_, rows, value); }

private:
    struct Entry {
        size_t slot;
        double amount;
    };

    double square_gain(const double* near, double near_weight) const {
        using Pair = double __attribute__((vector_size(16), aligned(8), may_alias));
        const double far_weight = total_weight_ - near_weight;
        Pair squares{};
        for (size_t slot = 0; slot < totals_.size(); slot += 2) {
            const Pair mine = *reinterpret_cast<const Pair*>(near + slot),
                       all = *reinterpret_cast<const Pair*>(&totals_[slot]);
            const Pair contrast = mine * far_weight - (all - mine) * near_weight;
            squares += contrast * contrast;
        }
        return (squares[0] + squares[1]) / (near_weight * far_weight) * node_unit_;
    }
    double log_gain(Scratch&, double near_weight) const;
    Sides sides(const double* near, double near_weight) const;

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    bool uses_logs_ = false;
    std::vector<size_t> first_slots_, ordering_slots_;
    std::vector<int32_t> local_slots_;  // a node numbers only the slots that it uses
    std::vector<Entry> entries_;
    std::vector<double> weights_, totals_;
    double total_weight_ = 0, node_unit_ = 0, parent_score_ = 0;
};

}  // namespace aranya
