#include "slot_criterion.hpp"

#include <numeric>

namespace aranya {

void SlotCriterion::prepare(const Targets& targets, Rows rows, size_t) {
    targets_ = &targets;
    uses_logs_ = targets.impurity == Impurity::kEntropy || targets.impurity == Impurity::kPoisson;
    grid_.fit(targets, rows, !uses_logs_);
    first_slots_.assign(1, 0);
    for (size_t output = 0; output < targets.outputs; ++output) {
        first_slots_.push_back(first_slots_.back() + (targets.class_counts.empty() ? 1 : targets.class_counts[output]));
    }
    entries_.resize(rows.size() * targets.outputs);
    weights_.resize(rows.size());
}

bool SlotCriterion::load(Rows rows) {
    if (is_pure(*targets_, rows)) return false;
    const size_t outputs = targets_->outputs;
    const bool classes = !targets_->class_counts.empty();
    local_slots_.assign(first_slots_.back(), -1);
    totals_.clear();
    total_weight_ = 0;
    // Numbered in a fixed order, so that the gains don't depend on the order of the rows.
    const auto slot_of = [&](size_t row, size_t output) {
        return first_slots_[output] + (classes ? static_cast<size_t>(targets_->y[row * outputs + output]) : 0);
    };
    for (const uint32_t row : rows) {
        for (size_t output = 0; output < outputs; ++output) local_slots_[slot_of(row, output)] = 0;
    }
    for (int32_t& local : local_slots_) {
        if (local < 0) continue;
        local = static_cast<int32_t>(totals_.size());
        totals_.push_back(0);
    }
    for (size_t place = 0; place < rows.size(); ++place) {
        const size_t row = rows[place];
        total_weight_ += weights_[place] = grid_.weight(targets_->weight(row));
        for (size_t output = 0; output < outputs; ++output) {
            const double y = targets_->y[row * outputs + output];
            const Entry entry{static_cast<size_t>(local_slots_[slot_of(row, output)]),
                              classes ? weights_[place] : grid_.target(y, output, targets_->weight(row))};
            entries_[place * outputs + output] = entry;
            totals_[entry.slot] += entry.amount;
        }
    }

    // No one order of the levels is best for several slots, so try those of the heaviest few.
    const size_t tries = outputs == 1 && totals_.size() == 2 ? 1 : std::min<size_t>(totals_.size(), 8);
    ordering_slots_.resize(totals_.size());
    std::iota(ordering_slots_.begin(), ordering_slots_.end(), 0);
    if (totals_.size() > 8)
        std::ranges::stable_sort(ordering_slots_, [&](size_t a, size_t b) { return totals_[a] > totals_[b]; });
    ordering_slots_.resize(tries);

    if (uses_logs_) {
        node_unit_ = (classes ? kLog2E : 1) / grid_.target_scale / static_cast<double>(outputs);
        parent_score_ = 0;
        for (const double total : totals_) parent_score_ += total * log_of(total / total_weight_);
    } else {
        node_unit_ = grid_.square_unit() / total_weight_ / static_cast<double>(outputs);
        totals_.resize((totals_.size() + 1) / 2 * 2);
    }
    return true;
}

// Entropy and Poisson both score a side as Σ S log(S / W) over its slots. Only the terms of slots that have
// changed are worked out again.
double SlotCriterion::log_gain(Scratch& scratch, double near_weight) const {
    double terms = 0, near_total = 0, far_total = 0;
    for (size_t slot = 0; slot < totals_.size(); ++slot) {
        const double near = scratch.near[slot], far = totals_[slot] - near;
        if (targets_->impurity == Impurity::kPoisson && (near <= 0 || far <= 0))
            return -2;  // a mean of 0 has no finite deviance
        if (scratch.terms[slot] == kInfinity)
            scratch.terms[slot] = near * log_of(near / total_weight_) + far * log_of(far / total_weight_);
        terms += scratch.terms[slot];
        near_total += near;
        far_total += far;
    }
    const double far_weight = total_weight_ - near_weight;
    const double weights =
        near_total * log_of(near_weight / total_weight_) + far_total * log_of(far_weight / total_weight_);
    return std::max(0.0, (terms - weights - parent_score_) * node_unit_);
}

Sides SlotCriterion::sides(const double* near, double near_weight) const {
    const size_t slot = std::max(0, local_slots_.back());
    const double far_weight = total_weight_ - near_weight;
    return {near_weight / grid_.weight_scale, far_weight / grid_.weight_scale, grid_.mean(near[slot], near_weight, 0),
            grid_.mean(totals_[slot] - near[slot], far_weight, 0)};
}

double SlotCriterion::pull(size_t place, size_t ordering) const {
    for (const Entry& entry : std::span(&entries_[place * targets_->outputs], targets_->outputs)) {
        if (entry.slot == ordering_slots_[ordering]) return entry.amount;
    }
    return 0;
}

}  // namespace aranya
