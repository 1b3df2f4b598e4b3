#include "slot_criterion.hpp"

#include <numeric>

namespace aranya {
namespace {

constexpr size_t kBanks = 4;  // of sums, so that one class's don't wait for each other

}  // namespace

void SlotCriterion::prepare(const Targets& targets, Rows rows, size_t table_rows) {
    targets_ = &targets;
    uses_logs_ = targets.impurity == Impurity::kEntropy || targets.impurity == Impurity::kPoisson;
    grid_.fit(targets, rows, !uses_logs_);
    first_slots_.assign(1, 0);
    for (size_t output = 0; output < targets.outputs; ++output) {
        first_slots_.push_back(first_slots_.back() + (targets.class_counts.empty() ? 1 : targets.class_counts[output]));
    }
    local_slots_.resize(first_slots_.back());
    totals_.resize(first_slots_.back() + 1);
    inverse_totals_.resize(first_slots_.back());
    slot_ends_.resize(targets.outputs);
    const size_t outputs = targets.outputs;
    const bool classes = !targets.class_counts.empty();
    tree_rows_ = rows.size();
    amounts_.at_least(tree_rows_ * (classes ? 1 : outputs + 1) + SlottedNode::kPadding);
    classes_.at_least(classes ? tree_rows_ * outputs : 0);
    banks_.at_least(kBanks * first_slots_.back());
    by_row_.at_least(table_rows * (outputs + 1));
    for (const size_t row : rows) {
        int64_t* cells = &by_row_[row * (outputs + 1)];
        for (size_t output = 0; output < outputs; ++output) {
            const double y = targets.y[row * outputs + output];
            cells[output] = classes ? static_cast<int64_t>(first_slots_[output]) + static_cast<int64_t>(y)
                                    : static_cast<int64_t>(grid_.target(y, output, targets.weight(row)));
        }
        cells[outputs] = static_cast<int64_t>(grid_.weight(targets.weight(row)));
    }

    has_bounds_ = targets.outputs == 1 && !targets.class_counts.empty();
    if (!has_bounds_ || !uses_logs_) return;
    double total = 0;
    for (const size_t row : rows) total += targets.weight(row);
    has_bounds_ = grid_.repeat_counts && total <= 4.0 * static_cast<double>(table_rows);
    for (auto x = static_cast<double>(x_log_x_.size()); has_bounds_ && x <= total; ++x)
        x_log_x_.push_back(x * log_of(x));
}

bool SlotCriterion::load_classes(Rows rows) {
    const size_t outputs = targets_->outputs;
    const size_t slots = first_slots_.back();
    int64_t* const banks = banks_.data();
    uint32_t* const classes = classes_.data();
    int64_t weight = 0;
    const auto gather = [&, by_row = by_row_.data(), amounts = amounts_.data()](auto outputs) {
        for (size_t place = 0; place < rows.size(); ++place) {
            const int64_t* cells = by_row + rows[place] * (outputs + 1);
            const int64_t row_weight = cells[outputs];
            amounts[place] = static_cast<double>(row_weight);
            weight += row_weight;
            for (size_t output = 0; output < outputs; ++output) {
                const auto slot = static_cast<size_t>(cells[output]);
                classes[place * outputs + output] = static_cast<uint32_t>(slot);
                banks[kBanks * slot + place % kBanks] += row_weight;
            }
        }
    };
    outputs == 1 ? gather(std::integral_constant<size_t, 1>()) : gather(outputs);
    total_weight_ = static_cast<double>(weight);

    // Numbered in a fixed order, so that the gains don't depend on the order of the rows. The banks are left empty.
    double* const totals = totals_.data();
    int32_t* const local_slots = local_slots_.data();
    size_t used = 0;
    for (size_t output = 0, slot = 0; output < outputs; ++output) {
        for (const size_t end = first_slots_[output + 1]; slot < end; ++slot) {
            int64_t total = 0;
            for (size_t bank = 0; bank < kBanks; ++bank) total += std::exchange(banks[kBanks * slot + bank], 0);
            local_slots[slot] = static_cast<int32_t>(used) | -int32_t{total == 0};
            totals[used] = static_cast<double>(total);
            used += total > 0;
        }
        slot_ends_[output] = static_cast<uint32_t>(used);
    }
    if (used == outputs) return false;
    node_.slots = used;
    if (used == slots) return true;
    for (uint32_t& slot : std::span(classes, size_ * outputs)) slot = local_slots[slot];
    return true;
}

bool SlotCriterion::load_targets(Rows rows) {
    if (is_pure(*targets_, rows)) return false;
    const size_t outputs = targets_->outputs;
    const size_t width = outputs + 1;
    const int64_t* const by_row = by_row_.data();
    double* const amounts = amounts_.data();
    // Two columns at a time, so that their sums stay in registers.
    for (size_t column = 0; column < width; column += 2) {
        const size_t next = std::min(column + 1, outputs);
        int64_t sums[2] = {};
        for (size_t place = 0; place < rows.size(); ++place) {
            const int64_t* cells = by_row + rows[place] * width;
            amounts[place * width + column] = static_cast<double>(cells[column]);
            amounts[place * width + next] = static_cast<double>(cells[next]);
            sums[0] += cells[column];
            sums[1] += cells[next];
        }
        totals_[column] = static_cast<double>(sums[0]);
        totals_[next] = static_cast<double>(sums[1]);
    }
    total_weight_ = totals_[outputs];
    local_slots_.back() = static_cast<int32_t>(outputs - 1);
    node_.slots = outputs;
    return true;
}

bool SlotCriterion::load(Rows rows) {
    const size_t outputs = targets_->outputs;
    const bool classes = !targets_->class_counts.empty();
    size_ = rows.size();
    if (!(classes ? load_classes(rows) : load_targets(rows))) return false;
    const size_t used = node_.slots;
    // The buckets' bounds on squares take slots in pairs.
    totals_[used] = 0;
    padded_slots_ = uses_logs_ ? used : used + used % 2;
    if (orders_levels) choose_orderings();

    if (uses_logs_) {
        node_unit_ = (classes ? kLog2E : 1) / grid_.target_scale / static_cast<double>(outputs);
        for (size_t slot = 0; slot < used; ++slot) inverse_totals_[slot] = 1 / std::max(1.0, totals_[slot]);
    } else {
        node_unit_ = grid_.square_unit() / total_weight_ / static_cast<double>(outputs);
    }
    node_ = {.amounts = amounts_.data(),
             .classes = classes ? classes_.data() : nullptr,
             .totals = totals_.data(),
             .inverse_totals = inverse_totals_.data(),
             .slot_ends = slot_ends_.data(),
             .size = size_,
             .outputs = outputs,
             .width = classes ? 1 : outputs + 1,
             .slots = used,
             .weight = total_weight_,
             .unit = node_unit_,
             .uses_logs = uses_logs_,
             .needs_positive_sums = targets_->impurity == Impurity::kPoisson};
    return true;
}

// No one order of the levels is best for several slots, so try those of the heaviest few.
void SlotCriterion::choose_orderings() {
    constexpr size_t kMostOrderings = 8;
    const size_t slots = node_.slots;
    ordering_slots_.resize(slots);
    std::iota(ordering_slots_.begin(), ordering_slots_.end(), 0);
    if (slots > kMostOrderings) {
        std::ranges::partial_sort(ordering_slots_, ordering_slots_.begin() + kMostOrderings, {},
                                  [&](size_t slot) { return std::pair(-totals_[slot], slot); });
    }
    ordering_slots_.resize(targets_->outputs == 1 && slots == 2 ? 1 : std::min(slots, kMostOrderings));
}

// Both gains come from sums of a function of each slot's amount on each side, and a row changes one slot.
// The margins cover the rounding errors that such running sums gather.
double SlotCriterion::bound_gains(const Key* keys, size_t first, size_t last, Scratch& scratch) const {
    scratch.bounds.resize(std::max(scratch.bounds.size(), last + 1));
    double* bounds = scratch.bounds.data();
    double top = -kInfinity;
    const double error = static_cast<double>(size_ + padded_slots_) * 0x1p-48;
    const auto each_cut = [&](auto move_row) {
        for (size_t i = 1; i <= last; ++i) {
            const double bound = move_row(entry(place_of(keys[i - 1])));
            const int64_t no_cut = -static_cast<int64_t>((i < first) | (code_of(keys[i - 1] ^ keys[i]) == 0));
            bounds[i] =
                std::bit_cast<double>(std::bit_cast<int64_t>(bound) & ~no_cut) - static_cast<double>(no_cut & 2);
            top = std::max(top, bounds[i]);
        }
    };
    if (!uses_logs_) {
        scratch.near.assign(padded_slots_, 0);
        double* near = scratch.near.data();
        double near_weight = 0;
        double squares = 0;
        for (const double total : std::span(totals_).first(node_.slots)) squares += total * total;
        const double weight = total_weight_;
        const double unit = node_unit_ * weight;
        const double parent = squares / weight;
        const double* totals = totals_.data();
        double near_squares = error * squares;
        double far_squares = squares + near_squares;
        each_cut([&](Entry row) {
            const double before = near[row.slot];
            const double after = near[row.slot] = before + row.amount;
            near_squares += row.amount * (before + after);
            far_squares -= row.amount * (2 * totals[row.slot] - before - after);
            const double far_weight = weight - (near_weight += row.amount);
            return ((near_squares * far_weight + far_squares * near_weight) / (near_weight * far_weight) - parent) *
                   unit;
        });
        return top;
    }
    const double* x_log_x = x_log_x_.data();
    const double to_count = 1 / grid_.weight_scale;
    scratch.counts.assign(2 * padded_slots_, 0);
    int64_t* counts = scratch.counts.data();
    int64_t near_count = 0;
    int64_t far_count = static_cast<int64_t>(total_weight_ * to_count);
    for (size_t slot = 0; slot < padded_slots_; ++slot)
        counts[2 * slot + 1] = static_cast<int64_t>(totals_[slot] * to_count);
    double terms = x_log_x[far_count] * (1 + error);
    each_cut([&](Entry row) {
        const auto count = static_cast<int64_t>(row.amount * to_count);
        int64_t& near = counts[2 * row.slot];
        int64_t& far = counts[2 * row.slot + 1];
        terms += (x_log_x[near + count] - x_log_x[near]) + (x_log_x[far - count] - x_log_x[far]);
        near += count;
        far -= count;
        near_count += count;
        far_count -= count;
        return (terms - x_log_x[near_count] - x_log_x[far_count]) * kLog2E;
    });
    return top;
}

Sides SlotCriterion::sides(const double* near, double near_weight) const {
    const size_t slot = std::max(0, local_slots_.back());
    const double far_weight = total_weight_ - near_weight;
    return {near_weight / grid_.weight_scale, far_weight / grid_.weight_scale, grid_.mean(near[slot], near_weight, 0),
            grid_.mean(totals_[slot] - near[slot], far_weight, 0)};
}

double SlotCriterion::pull(size_t place, size_t ordering) const {
    const size_t slot = ordering_slots_[ordering];
    if (!node_.classes) return node_.amounts[place * node_.width + slot];
    const std::span classes(node_.classes + place * node_.outputs, node_.outputs);
    return std::ranges::find(classes, slot) != classes.end() ? weight(place) : 0;
}

}  // namespace aranya
