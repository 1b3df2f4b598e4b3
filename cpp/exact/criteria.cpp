#include "criteria.hpp"

#include <numeric>

namespace aranya {
namespace {

constexpr double kLog2E = 1.4426950408889634;

double log_of(double x) { return portable_log<uint64_t>(x); }

bool is_pure(const Targets& targets, Rows rows) {
    const auto row_of = [&](size_t row) { return std::span(targets.y + row * targets.outputs, targets.outputs); };
    return std::ranges::all_of(rows, [&](uint32_t row) { return std::ranges::equal(row_of(row), row_of(rows[0])); });
}

}  // namespace

double describe_additive(const Targets& targets, Rows rows, double* value) {
    const size_t outputs = targets.outputs;
    double total = 0, impurity = 0;
    for (const uint32_t row : rows) total += targets.weight(row);
    for (size_t output = 0; output < outputs; ++output) {
        const auto y = [&](size_t row) { return targets.y[row * outputs + output]; };
        if (!targets.class_counts.empty()) {
            for (const uint32_t row : rows) value[static_cast<size_t>(y(row))] += targets.weight(row);
            for (const double* end = value + targets.class_counts[output]; value != end; ++value) {
                const double share = *value /= total;
                if (share > 0 && share < 1) impurity += targets.impurity == Impurity::kGini ? share * (1 - share) : -share * log_of(share) * kLog2E;
            }
            continue;
        }
        // Measured from the first target, a pure leaf's mean is that target exactly.
        double offset = 0, deviance = 0;
        for (const uint32_t row : rows) offset += targets.weight(row) * (y(row) - y(rows[0]));
        const double mean = *value++ = y(rows[0]) + offset / total;
        for (const uint32_t row : rows) {
            if (y(row) == mean) continue;
            const bool poisson = targets.impurity == Impurity::kPoisson;
            deviance += targets.weight(row) * (poisson ? y(row) * log_of(y(row) / mean) : (y(row) - mean) * (y(row) - mean));
        }
        impurity += std::max(0.0, deviance / total);
    }
    return impurity / static_cast<double>(outputs);
}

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
    if (totals_.size() > 8) std::ranges::stable_sort(ordering_slots_, [&](size_t a, size_t b) { return totals_[a] > totals_[b]; });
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
        if (targets_->impurity == Impurity::kPoisson && (near <= 0 || far <= 0)) return -2;  // a mean of 0 has no finite deviance
        if (scratch.terms[slot] == kInfinity) scratch.terms[slot] = near * log_of(near / total_weight_) + far * log_of(far / total_weight_);
        terms += scratch.terms[slot];
        near_total += near;
        far_total += far;
    }
    const double far_weight = total_weight_ - near_weight;
    const double weights = near_total * log_of(near_weight / total_weight_) + far_total * log_of(far_weight / total_weight_);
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

void AbsoluteCriterion::prepare(const Targets& targets, Rows rows, size_t) {
    targets_ = &targets;
    grid_.fit(targets, rows, true);
}

bool AbsoluteCriterion::load(Rows rows) {
    if (is_pure(*targets_, rows)) return false;
    const size_t outputs = targets_->outputs;
    size_ = rows.size();
    ranks_.resize(outputs * size_), sorted_.resize(outputs * size_), amounts_.resize(outputs * size_), weights_.resize(size_);
    standings_.resize(outputs * size_);
    std::vector<std::pair<double, uint32_t>> order(size_);
    for (size_t output = 0; output < outputs; ++output) {
        for (uint32_t place = 0; place < size_; ++place) {
            const double y = targets_->y[rows[place] * outputs + output], weight = targets_->weight(rows[place]);
            order[place] = {y, place};
            weights_[place] = grid_.weight(weight);
            amounts_[output * size_ + place] = grid_.target(y, output, weight);
        }
        std::ranges::sort(order);
        for (uint32_t rank = 0; rank < size_; ++rank) {
            ranks_[output * size_ + order[rank].second] = rank;
            sorted_[output * size_ + rank] = grid_.target(order[rank].first, output, 1) / grid_.weight_scale;
        }
        double below = 0;
        for (size_t first = 0, end = 0; first < size_;) {
            double tied = 0;
            for (; end < size_ && order[end].first == order[first].first; ++end) tied += weights_[order[end].second];
            for (; first < end; ++first) standings_[output * size_ + order[first].second] = below + tied / 2;
            below += tied;
        }
    }
    Scratch everything{std::vector<Sums>(outputs * size_), std::vector<Sums>(outputs)};
    for (size_t place = 0; place < size_; ++place) add(everything, place);
    all_ = std::move(everything.near);
    totals_ = std::move(everything.totals);
    parent_deviation_ = 0;
    for (size_t output = 0; output < outputs; ++output) {
        double median;
        parent_deviation_ += deviation(output, totals_[output], [&](size_t at) { return all_[at]; }, median);
    }
    return true;
}

void AbsoluteCriterion::add(Scratch& scratch, size_t place) const {
    for (size_t output = 0; output < targets_->outputs; ++output) {
        const auto add_to = [&](Sums& sums) { sums.weight += weights_[place], sums.target += amounts_[output * size_ + place]; };
        add_to(scratch.totals[output]);
        for (size_t at = ranks_[output * size_ + place]; at < size_; at |= at + 1) add_to(scratch.near[output * size_ + at]);
    }
}

// Σ w |y - median| for the rows that `cell` sums.
template <class Cell>
double AbsoluteCriterion::deviation(size_t output, Sums total, Cell cell, double& median) const {
    Sums under;
    const auto descend = [&](double half) {
        size_t rank = 0;
        under = {};
        for (size_t step = std::bit_floor(size_); step > 0; step /= 2) {
            if (rank + step > size_) continue;
            const Sums sums = cell(output * size_ + rank + step - 1);
            if (under.weight + sums.weight >= half) continue;
            under = {under.weight + sums.weight, under.target + sums.target};
            rank += step;
        }
        return sorted_[output * size_ + std::min(rank, size_ - 1)];
    };
    const double upper = descend(total.weight / 2 + 0.25), lower = descend(total.weight / 2);
    median = grid_.mean((lower + upper) / 2, 1, output);
    return (total.target - 2 * under.target) - lower * (total.weight - 2 * under.weight);
}

double AbsoluteCriterion::judge(const Scratch& scratch, Sides& sides) const {
    const auto minus = [](Sums a, Sums b) { return Sums{a.weight - b.weight, a.target - b.target}; };
    double children = 0;
    for (size_t output = 0; output < targets_->outputs; ++output) {
        const Sums near = scratch.totals[output], far = minus(totals_[output], near);
        children += deviation(output, near, [&](size_t at) { return scratch.near[at]; }, sides.value) +
                    deviation(output, far, [&](size_t at) { return minus(all_[at], scratch.near[at]); }, sides.other_value);
        sides.weight = near.weight / grid_.weight_scale;
        sides.other_weight = far.weight / grid_.weight_scale;
    }
    return std::max(0.0, parent_deviation_ - children) / grid_.target_scale / static_cast<double>(targets_->outputs);
}

double AbsoluteCriterion::describe(Rows rows, double* value) const {
    const size_t outputs = targets_->outputs;
    double total = 0, grid_total = 0, impurity = 0;
    for (const uint32_t row : rows) total += targets_->weight(row), grid_total += grid_.weight(targets_->weight(row));
    std::vector<std::pair<double, double>> order(rows.size());
    for (size_t output = 0; output < outputs; ++output) {
        for (size_t i = 0; i < rows.size(); ++i) order[i] = {targets_->y[rows[i] * outputs + output], targets_->weight(rows[i])};
        std::ranges::sort(order);
        size_t middle = 0;
        double through = grid_.weight(order[0].second);
        while (2 * through < grid_total) through += grid_.weight(order[++middle].second);
        value[output] = 2 * through == grid_total ? (order[middle].first + order[middle + 1].first) / 2 : order[middle].first;
        for (const auto& [y, weight] : order) impurity += weight * std::abs(y - value[output]);
    }
    return impurity / total / static_cast<double>(outputs);
}

}  // namespace aranya
