#pragma once

#include <functional>
#include <span>
#include <vector>

#include "../buffer.hpp"
#include "../growth.hpp"
#include "../kernels/kernels.hpp"
#include "../rules/exp_log.hpp"
#include "../sort_keys.hpp"

// A criterion scores the ways to part one node's rows. Gains are falls in weight × impurity. It has:
//   prepare(rows)              once per tree;
//   load(rows)                 once per node; false if the node is pure. Later, rows go by their place in it;
//   scan(keys, first, last, scratch, bar, offer)
//                              for each i in [first, last] where the code changes between keys i - 1 and i,
//                              calls offer(i, gain, sides) for the first i rows against all the others. It may
//                              skip gains under `bar`;
//   orderings(), pull(place, ordering), weight(place)
//                              to sort categories by Σ pull / Σ weight;
//   suits_screen(features), screens_large_nodes(), screen(codes or cuts, out)
//                              optionally, the best or random cuts of eight features at once;
//   describe(rows, value)      writes a leaf's values, and returns its weight and impurity.
namespace aranya {

inline uint32_t highest_present(std::span<const uint32_t> codes, uint32_t missing_code) {
    uint32_t highest = 0;
    for (const uint32_t code : codes) highest = std::max(highest, code == missing_code ? 0 : code);
    return highest;
}

inline bool any_categorical(const Binned& data) {
    return std::ranges::any_of(std::span(data.categorical, data.features), std::identity());
}

using Rows = std::span<const uint32_t>;
using Pair = double __attribute__((vector_size(16)));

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
    double weight_scale = 1;
    double target_scale = 1;
    std::vector<double> origins;  // near each output's values, so that a large offset costs no digits
    bool repeat_counts = true;

    void fit(const Targets& targets, Rows rows, bool shift) {
        origins.assign(targets.outputs, 0);
        double total_weight = 0;
        double total_target = 0;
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
            double lowest = kInfinity;
            double highest = -kInfinity;
            for (const uint32_t row : rows) {
                lowest = std::min(lowest, y[row * targets.outputs]);
                highest = std::max(highest, y[row * targets.outputs]);
            }
            const double origin = origins[output] = shift ? std::clamp(0.0, lowest, highest) : 0;
            for (const uint32_t row : rows)
                total_target += targets.weight(row) * std::abs(y[row * targets.outputs] - origin);
        }
        target_scale = grid_scale(total_target, 50);
    }

    double weight(double weight) const { return std::max(1.0, round_to_whole(weight * weight_scale)); }
    double target(double y, size_t output, double weight) const {
        return weigh_on_grid((y - origins[output]) * target_scale, weight, repeat_counts);
    }
    double mean(double target, double weight, size_t output) const {
        return origins[output] + target / weight * (weight_scale / target_scale);
    }
    double square_unit() const { return weight_scale / target_scale / target_scale; }
};

inline constexpr double kLog2E = 1.4426950408889634;
inline double log_of(double x) { return portable_log<uint64_t>(x); }

bool is_pure(const Targets& targets, Rows rows);

struct LeafSummary {
    double cover, impurity;
};

// Adds a leaf's class shares or means to `value`, which starts as zeros.
LeafSummary describe_additive(const Targets& targets, Rows rows, double* value);

}  // namespace aranya
