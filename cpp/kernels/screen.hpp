#pragma once

#include "simd.hpp"

// The gains of a small node on eight features at once, with a lane for each.
namespace aranya {
namespace {

constexpr size_t kScreenVectors = 8 / kLanes;

// The sums are exact, so a gain here has the same bits as in VarianceCriterion.
struct NearSide {
    Doubles sum{}, weight{};

    void add(Int64s is_near, const Moments* row) {
        sum += std::bit_cast<Doubles>(is_near & load<int64_t>(row));
        weight += std::bit_cast<Doubles>(is_near & load<int64_t>(reinterpret_cast<const double*>(row) + 1));
    }

    // NaN where all rows are on one side.
    Doubles gain(const ScreenedNode& node) const {
        const Doubles far_weight = node.weight - weight, contrast = sum * far_weight - (node.sum - sum) * weight;
        return contrast * contrast / (weight * far_weight) * node.unit;
    }
};

void bound_gains(ScreenedNode node, ScreenedCodes given, double* bounds) {
    alignas(64) double codes[kMostScreenedRows][8];
    int32_t unordered[8] = {};
    for (size_t i = 0; i < node.size; ++i) {
#pragma GCC unroll 1
        for (size_t f = 0; f < 8; ++f)
            codes[i][f] = given.codes[i][f], unordered[f] |= given.codes[i][f] >= given.unordered_from[f];
    }
    Doubles best[kScreenVectors];
    for (Doubles& own : best) own = Doubles{} - 1;
    for (size_t last = 0; last < node.size; ++last) {
        NearSide near[kScreenVectors];
        for (size_t i = 0; i < node.size; ++i) {
#pragma GCC unroll 4
            for (size_t v = 0; v < kScreenVectors; ++v)
                near[v].add(load(codes[i] + v * kLanes) <= load(codes[last] + v * kLanes), node.rows + i);
        }
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) best[v] = larger(near[v].gain(node), best[v]);
    }
    for (size_t v = 0; v < kScreenVectors; ++v) store(bounds + v * kLanes, best[v]);
    for (size_t f = 0; f < 8; ++f) bounds[f] = unordered[f] ? __builtin_inf() : bounds[f];
}

void bound_random_gains(ScreenedNode node, ScreenedCuts cuts, double* bounds) {
    size_t features[8];  // a copy, which the stores below can't alias
    std::memcpy(features, cuts.features, sizeof features);
    const Doubles infinity = Doubles{} + __builtin_inf();
    Doubles low[kScreenVectors], high[kScreenVectors], thresholds[kScreenVectors];
    for (size_t v = 0; v < kScreenVectors; ++v) low[v] = infinity, high[v] = -infinity;
    for (size_t i = 0; i < node.size; ++i) {
        const double* row = cuts.table + cuts.rows[i] * cuts.stride;
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) {
            Doubles values{};
#pragma GCC unroll 4
            for (size_t lane = 0; lane < kLanes; ++lane) values[lane] = row[features[v * kLanes + lane]];
            store(cuts.scratch + 8 * i + v * kLanes, values);
            low[v] = values < low[v] ? values : low[v], high[v] = larger(values, high[v]);
        }
    }
    for (size_t v = 0; v < kScreenVectors; ++v) {
        const Doubles share = load(cuts.shares + v * kLanes);
        thresholds[v] = low[v] * (1 - share) + high[v] * share;
    }
    NearSide near[kScreenVectors];
    Int64s has_gaps[kScreenVectors] = {};
    for (size_t i = 0; i < node.size; ++i) {
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) {
            const Doubles values = load(cuts.scratch + 8 * i + v * kLanes);
            const Int64s is_gap = values != values;
            has_gaps[v] |= is_gap;
            near[v].add((values <= thresholds[v]) | (is_gap & load<Int64s>(cuts.gaps_left + v * kLanes)),
                        node.rows + i);
        }
    }
    for (size_t v = 0; v < kScreenVectors; ++v) {
        const Int64s is_constant = (low[v] > high[v]) | ((low[v] == high[v]) & ~has_gaps[v]);
        const Int64s is_between = (thresholds[v] >= low[v]) & (thresholds[v] < high[v]) & (thresholds[v] > -infinity);
        store(bounds + v * kLanes, is_constant ? Doubles{} - 1 : is_between ? near[v].gain(node) : infinity);
    }
}

}  // namespace
}  // namespace aranya
