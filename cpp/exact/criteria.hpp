#pragma once

#include <span>
#include <vector>

#include "../buffer.hpp"
#include "../exp_log.hpp"
#include "../growth.hpp"
#include "../kernels/kernels.hpp"

// A criterion judges the ways to part one node's rows. Gains are falls in weight × impurity. It has:
//   prepare(rows)              once per tree;
//   load(rows)                 once per node; false if the node is pure. Later, rows go by their place in it;
//   scan(keys, first, last, scratch, bar, offer)
//                              for each i in [first, last] where the code changes between keys i - 1 and i,
//                              calls offer(i, gain, sides) for the first i rows against all the others. It may
//                              skip gains under `bar`;
//   orderings(), pull(place, ordering), weight(place)
//                              to sort categories by Σ pull / Σ weight;
//   describe(rows, value)      writes a leaf's values and returns its impurity.
namespace aranya {

using Key = uint64_t;  // a code above a row's place in its node
inline uint32_t code_of(Key key) { return static_cast<uint32_t>(key >> 32); }
inline uint32_t place_of(Key key) { return static_cast<uint32_t>(key); }
inline Key make_key(uint32_t code, size_t place) { return Key{code} << 32 | place; }

using Rows = std::span<const uint32_t>;

enum class Impurity { kGini, kEntropy, kSquaredError, kAbsoluteError, kPoisson };

struct Targets {
    const double* y;  // a row after another; classes as 0, 1, ...
    size_t outputs;
    std::vector<int32_t> class_counts;  // empty for regression
    Impurity impurity;
    const double* weights;

    double weight(size_t row) const { return weights ? weights[row] : 1.0; }
    size_t width() const {
        size_t classes = 0;
        for (const int32_t count : class_counts) classes += count;
        return class_counts.empty() ? outputs : classes;
    }
};

// Weights, and the values that monotone constraints bound: the mean, median or share of the second class.
struct Sides {
    double weight, other_weight, value, other_value;
};

inline constexpr double kSlack = 1 - 1e-9;  // keeps a skip test on the safe side of rounding

// Puts weights and targets on grids where every sum is exact.
struct TargetGrid {
    double weight_scale = 1, target_scale = 1;
    std::vector<double> origins;  // near each output's values, so that a large offset costs no digits
    bool repeat_counts = true;

    void fit(const Targets& targets, Rows rows, bool shift) {
        origins.assign(targets.outputs, 0);
        double total_weight = 0, total_target = 0;
        repeat_counts = true;
        for (const uint32_t row : rows) {
            const double weight = targets.weight(row);
            total_weight += weight;
            repeat_counts &= weight == round_to_whole(weight);
        }
        repeat_counts &= total_weight < 0x1p31;
        target_scale = weight_scale = grid_scale(total_weight, 50);
        if (!targets.class_counts.empty()) return;
        for (size_t output = 0; output < targets.outputs; ++output) {
            const double* y = targets.y + output;
            double lowest = kInfinity, highest = -kInfinity;
            for (const uint32_t row : rows) {
                lowest = std::min(lowest, y[row * targets.outputs]);
                highest = std::max(highest, y[row * targets.outputs]);
            }
            const double origin = origins[output] = shift ? std::clamp(0.0, lowest, highest) : 0;
            for (const uint32_t row : rows) total_target += targets.weight(row) * std::abs(y[row * targets.outputs] - origin);
        }
        target_scale = grid_scale(total_target, 50);
    }

    double weight(double weight) const { return std::max(1.0, round_to_whole(weight * weight_scale)); }
    double target(double y, size_t output, double weight) const {
        return weigh_on_grid((y - origins[output]) * target_scale, weight, repeat_counts);
    }
    double mean(double target, double weight, size_t output) const { return origins[output] + target / weight * (weight_scale / target_scale); }
    double square_unit() const { return weight_scale / target_scale / target_scale; }
};

// A leaf's class shares or means, and its impurity.
double describe_additive(const Targets& targets, Rows rows, double* value);

// Squared error on one output, and Gini on two classes, which is twice that on 0 and 1.
class VarianceCriterion {
public:
    struct Scratch {};

    void prepare(const Targets& targets, Rows rows, size_t table_rows) {
        targets_ = &targets;
        grid_.fit(targets, rows, true);
        const bool classes = !targets.class_counts.empty();
        unit = grid_.square_unit() * (classes ? 2 : 1);
        Pair* pairs = by_row_.at_least(table_rows);
        by_place_.at_least(2 * rows.size());
        for (const uint32_t row : rows) {
            const double weight = grid_.weight(targets.weight(row));
            pairs[row] = Pair{classes ? targets.y[row] * weight : grid_.target(targets.y[row], 0, targets.weight(row)), weight};
        }
    }

    bool load(Rows rows) {
        const double* y = targets_->y;
        if (std::ranges::all_of(rows, [=, first = y[rows[0]]](uint32_t row) { return y[row] == first; })) return false;
        const Pair* pairs = by_row_.data();
        Pair total{}, *places = by_place_.data();
        for (size_t i = 0; i < rows.size(); ++i) total += places[2 * i] = pairs[rows[i]];
        sum = total[0], total_weight = total[1];
        node_unit = unit / total_weight;
        if (rows.size() < kMinBucketRows) return true;
        const double mean = sum / total_weight;
        double farthest = 0;
        for (size_t i = 0; i < rows.size(); ++i) {
            const double distance = std::abs(places[2 * i][0] - mean * places[2 * i][1]);
            places[2 * i + 1] = Pair{distance, 1};
            farthest = std::max(farthest, distance / places[2 * i][1]);
        }
        max_deviation = farthest;
        return true;
    }

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch&, const double& bar, Offer offer) const {
        scan_from(0, 0, keys, first, last, bar, offer);
    }

    // As scan, with some rows already on the near side.
    template <class Offer>
    void scan_from(double near_sum, double near_weight, const Key* keys, size_t first, size_t last, const double& bar, Offer offer) const {
        const Pair* places = by_place_.data();
        const Pair total{sum, total_weight};
        Pair near{near_sum, near_weight};
        for (size_t i = 0; i + 1 < first; ++i) near += places[2 * place_of(keys[i])];
        // A batch's gains are worked out without branches, and looked at only if the best of them counts.
        for (; first <= last; first += kBatch) {
            const size_t size = std::min(kBatch, last + 1 - first);
            double gains[kBatch], top = -1;
            Pair nears[kBatch];
            for (size_t i = 0; i < size; ++i) {
                const Key key = keys[first + i - 1];
                nears[i] = near += places[2 * place_of(key)];
                const Pair far = total - near;
                const double own = gain(near[0] * far[1] - far[0] * near[1], near[1] * far[1]);
                const int64_t tied = -static_cast<int64_t>(code_of(key ^ keys[first + i]) == 0);
                gains[i] = std::bit_cast<double>(std::bit_cast<int64_t>(own) | tied);  // NaN between equal codes
                top = gains[i] > top ? gains[i] : top;
            }
            if (top < bar) continue;
            const auto offer_at = [&](size_t i) { offer(first + i, gains[i], [&] { return sides(nears[i][0], nears[i][1]); }); };
            for (size_t i = 0; i < size; ++i) {
                if (gains[i] == top) offer_at(i);
            }
            for (size_t i = 0; bar < top && i < size; ++i) {  // a constraint has barred the best
                if (gains[i] >= bar) offer_at(i);
            }
        }
    }

    double gain(double contrast, double spread) const { return contrast * contrast / spread * node_unit; }
    Sides sides(double near_sum, double near_weight) const {
        const double far_weight = total_weight - near_weight;
        return {near_weight / grid_.weight_scale, far_weight / grid_.weight_scale, grid_.mean(near_sum, near_weight, 0),
                grid_.mean(sum - near_sum, far_weight, 0)};
    }

    size_t orderings() const { return 1; }
    double pull(size_t place, size_t) const { return by_place_[2 * place][0]; }
    double weight(size_t place) const { return by_place_[2 * place][1]; }
    double describe(Rows rows, double* value) const { return describe_additive(*targets_, rows, value); }
    const Moments* moments() const { return reinterpret_cast<const Moments*>(by_place_.data()); }

    static constexpr size_t kMinBucketRows = 48;
    double sum = 0, total_weight = 0, max_deviation = 0, unit = 0, node_unit = 0;

private:
    using Pair = double __attribute__((vector_size(16)));
    static constexpr size_t kBatch = 64;
    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    Buffer<Pair> by_row_;
    Buffer<Pair> by_place_;  // two to a row: its Moments
};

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
            const Pair mine = *reinterpret_cast<const Pair*>(near + slot), all = *reinterpret_cast<const Pair*>(&totals_[slot]);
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

// Absolute error. Running medians come from binary indexed trees over the targets' ranks.
class AbsoluteCriterion {
public:
    struct Sums {
        double weight = 0, target = 0;
    };
    struct Scratch {
        std::vector<Sums> near, totals;
    };

    void prepare(const Targets& targets, Rows rows, size_t table_rows);
    bool load(Rows rows);

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer) const {
        scratch.near.assign(all_.size(), {});
        scratch.totals.assign(targets_->outputs, {});
        for (size_t i = 1; i <= last; ++i) {
            add(scratch, place_of(keys[i - 1]));
            if (i < first || code_of(keys[i - 1] ^ keys[i]) == 0) continue;
            Sides both;
            const double gain = judge(scratch, both);
            if (gain >= bar) offer(i, gain, [&] { return both; });
        }
    }

    size_t orderings() const { return std::min<size_t>(targets_->outputs, 8); }
    double pull(size_t place, size_t ordering) const { return standings_[ordering * size_ + place] * weights_[place]; }
    double weight(size_t place) const { return weights_[place]; }
    double describe(Rows rows, double* value) const;

private:
    void add(Scratch&, size_t place) const;
    double judge(const Scratch&, Sides&) const;
    template <class Cell>
    double deviation(size_t output, Sums total, Cell cell, double& median) const;

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    size_t size_ = 0;
    // A run of size_ for each output.
    std::vector<uint32_t> ranks_;
    std::vector<double> sorted_, amounts_;
    std::vector<double> standings_;  // the weight below a target and half of that at it: a rank that heeds weights and ties
    std::vector<Sums> all_, totals_;
    std::vector<double> weights_;
    double parent_deviation_ = 0;
};

}  // namespace aranya
