#include "slot_criterion.hpp"

#include <numeric>

namespace aranya {

void SlotCriterion::prepare(const Targets& targets, Rows rows, size_t table_rows) {
    targets_ = &targets;
    uses_logs_ = targets.impurity == Impurity::kEntropy || targets.impurity == Impurity::kPoisson;
    grid_.fit(targets, rows, !uses_logs_);
    first_slots_.assign(1, 0);
    for (size_t output = 0; output < targets.outputs; ++output) {
        first_slots_.push_back(first_slots_.back() + (targets.class_counts.empty() ? 1 : targets.class_counts[output]));
    }
    local_slots_.resize(first_slots_.back());
    inverse_totals_.resize(first_slots_.back());
    slot_ends_.resize(targets.outputs);
    entries_.resize(rows.size() * targets.outputs);
    weights_.resize(rows.size());
    row_entries_.resize(table_rows * targets.outputs);
    row_weights_.resize(table_rows);
    for (const size_t row : rows) {
        row_weights_[row] = grid_.weight(targets.weight(row));
        for (size_t output = 0; output < targets.outputs; ++output) {
            const double y = targets.y[row * targets.outputs + output];
            row_entries_[row * targets.outputs + output] =
                targets.class_counts.empty() ? Entry{output, grid_.target(y, output, targets.weight(row))}
                                             : Entry{first_slots_[output] + static_cast<size_t>(y), row_weights_[row]};
        }
    }

    has_bounds_ = targets.outputs == 1 && !targets.class_counts.empty();
    if (!has_bounds_ || !uses_logs_) return;
    double total = 0;
    for (const size_t row : rows) total += targets.weight(row);
    has_bounds_ = grid_.repeat_counts && total <= 4.0 * static_cast<double>(table_rows);
    for (auto x = static_cast<double>(x_log_x_.size()); has_bounds_ && x <= total; ++x)
        x_log_x_.push_back(x * log_of(x));
}

bool SlotCriterion::load(Rows rows) {
    const size_t outputs = targets_->outputs;
    const bool classes = !targets_->class_counts.empty();
    if (!classes && is_pure(*targets_, rows)) return false;
    size_ = rows.size();
    // Gathers the entries, and sums them in four banks so that one class's sums don't wait for each other.
    const size_t slots = first_slots_.back();
    const size_t banks = size_ > 8 * slots ? 4 : 1;
    totals_.assign(banks * slots, 0);
    double weights[4] = {};
    const auto gather = [&, size = size_, totals = totals_.data(), entries = entries_.data()](auto width) {
        for (size_t place = 0; place < size; ++place) {
            const Entry* from = &row_entries_[rows[place] * width];
            weights[place % 4] += weights_[place] = classes ? from->amount : row_weights_[rows[place]];
            for (size_t output = 0; output < width; ++output) {
                const Entry entry = entries[place * width + output] = from[output];
                totals[(place & (banks - 1)) * slots + entry.slot] += entry.amount;
            }
        }
    };
    outputs == 1 ? gather(std::integral_constant<size_t, 1>()) : gather(outputs);
    total_weight_ = weights[0] + weights[1] + weights[2] + weights[3];
    for (size_t bank = 1; bank < banks; ++bank) {
        for (size_t slot = 0; slot < slots; ++slot) totals_[slot] += totals_[bank * slots + slot];
    }

    // Numbered in a fixed order, so that the gains don't depend on the order of the rows.
    size_t used = 0;
    for (size_t output = 0, slot = 0; output < outputs; ++output) {
        for (; slot < first_slots_[output + 1]; ++slot) {
            const bool is_used = !classes | (totals_[slot] > 0);
            local_slots_[slot] = static_cast<int32_t>(used) | -int32_t{!is_used};
            totals_[used] = totals_[slot];
            used += is_used;
        }
        slot_ends_[output] = static_cast<uint32_t>(used);
    }
    if (classes && used == outputs) return false;
    totals_.resize(used);
    for (size_t at = 0; used < slots && at < size_ * outputs; ++at) entries_[at].slot = local_slots_[entries_[at].slot];
    if (orders_levels) choose_orderings();

    if (uses_logs_) {
        node_unit_ = (classes ? kLog2E : 1) / grid_.target_scale / static_cast<double>(outputs);
        for (size_t slot = 0; slot < used; ++slot) inverse_totals_[slot] = 1 / std::max(1.0, totals_[slot]);
    } else {
        node_unit_ = grid_.square_unit() / total_weight_ / static_cast<double>(outputs);
        if (used % 2) totals_.push_back(0);  // the buckets' bounds take slots in pairs
    }
    node_ = {.entries = entries_.data(),
             .weights = weights_.data(),
             .totals = totals_.data(),
             .inverse_totals = inverse_totals_.data(),
             .slot_ends = slot_ends_.data(),
             .size = size_,
             .outputs = outputs,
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
    const size_t slots = totals_.size();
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
    const Entry* entries = entries_.data();
    const double error = static_cast<double>(size_ + totals_.size()) * 0x1p-48;
    const auto each_cut = [&](auto move_row) {
        for (size_t i = 1; i <= last; ++i) {
            const double bound = move_row(entries[place_of(keys[i - 1])]);
            const int64_t no_cut = -static_cast<int64_t>((i < first) | (code_of(keys[i - 1] ^ keys[i]) == 0));
            bounds[i] =
                std::bit_cast<double>(std::bit_cast<int64_t>(bound) & ~no_cut) - static_cast<double>(no_cut & 2);
            top = std::max(top, bounds[i]);
        }
    };
    if (!uses_logs_) {
        scratch.near.assign(totals_.size(), 0);
        double* near = scratch.near.data();
        double near_weight = 0;
        double squares = 0;
        for (const double total : totals_) squares += total * total;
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
    scratch.counts.assign(2 * totals_.size(), 0);
    int64_t* counts = scratch.counts.data();
    int64_t near_count = 0;
    int64_t far_count = static_cast<int64_t>(total_weight_ * to_count);
    for (size_t slot = 0; slot < totals_.size(); ++slot)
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
    for (const Entry& entry : std::span(&entries_[place * targets_->outputs], targets_->outputs)) {
        if (entry.slot == ordering_slots_[ordering]) return entry.amount;
    }
    return 0;
}

}  // namespace aranya
