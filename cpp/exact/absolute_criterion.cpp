#include "absolute_criterion.hpp"

namespace aranya {

void AbsoluteCriterion::prepare(const Targets& targets, Rows rows, size_t) {
    targets_ = &targets;
    grid_.fit(targets, rows, true);
}

bool AbsoluteCriterion::load(Rows rows) {
    if (is_pure(*targets_, rows)) return false;
    const size_t outputs = targets_->outputs;
    size_ = rows.size();
    ranks_.resize(outputs * size_);
    sorted_.resize(outputs * size_);
    amounts_.resize(outputs * size_);
    weights_.resize(size_);
    standings_.resize(outputs * size_);
    std::vector<std::pair<double, uint32_t>> order(size_);
    for (size_t output = 0; output < outputs; ++output) {
        for (uint32_t place = 0; place < size_; ++place) {
            const double y = targets_->y[rows[place] * outputs + output];
            const double weight = targets_->weight(rows[place]);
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
        const auto add_to = [&](Sums& sums) {
            sums.weight += weights_[place];
            sums.target += amounts_[output * size_ + place];
        };
        add_to(scratch.totals[output]);
        for (size_t at = ranks_[output * size_ + place]; at < size_; at |= at + 1)
            add_to(scratch.near[output * size_ + at]);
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
    const double upper = descend(total.weight / 2 + 0.25);
    const double lower = descend(total.weight / 2);
    median = grid_.mean((lower + upper) / 2, 1, output);
    return (total.target - 2 * under.target) - lower * (total.weight - 2 * under.weight);
}

double AbsoluteCriterion::gain_of_cut(const Scratch& scratch, Sides& sides) const {
    const auto minus = [](Sums a, Sums b) { return Sums{a.weight - b.weight, a.target - b.target}; };
    double children = 0;
    for (size_t output = 0; output < targets_->outputs; ++output) {
        const Sums near = scratch.totals[output];
        const Sums far = minus(totals_[output], near);
        children +=
            deviation(
                output, near, [&](size_t at) { return scratch.near[at]; }, sides.value) +
            deviation(output, far, [&](size_t at) { return minus(all_[at], scratch.near[at]); }, sides.other_value);
        sides.weight = near.weight / grid_.weight_scale;
        sides.other_weight = far.weight / grid_.weight_scale;
    }
    return std::max(0.0, parent_deviation_ - children) / grid_.target_scale / static_cast<double>(targets_->outputs);
}

LeafSummary AbsoluteCriterion::describe(Rows rows, double* value) const {
    const size_t outputs = targets_->outputs;
    double total = 0;
    double grid_total = 0;
    double impurity = 0;
    for (const uint32_t row : rows) {
        total += targets_->weight(row);
        grid_total += grid_.weight(targets_->weight(row));
    }
    std::vector<std::pair<double, double>> order(rows.size());
    for (size_t output = 0; output < outputs; ++output) {
        for (size_t i = 0; i < rows.size(); ++i)
            order[i] = {targets_->y[rows[i] * outputs + output], targets_->weight(rows[i])};
        std::ranges::sort(order);
        size_t middle = 0;
        double through = grid_.weight(order[0].second);
        while (2 * through < grid_total) through += grid_.weight(order[++middle].second);
        value[output] =
            2 * through == grid_total ? (order[middle].first + order[middle + 1].first) / 2 : order[middle].first;
        for (const auto& [y, weight] : order) impurity += weight * std::abs(y - value[output]);
    }
    return {total, impurity / total / static_cast<double>(outputs)};
}

}  // namespace aranya
