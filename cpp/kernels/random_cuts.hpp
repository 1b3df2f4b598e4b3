#pragma once

#include "../exact/slot_gain.hpp"
#include "eight_features.hpp"

// An extra tree's cuts of a node on eight features at once.
namespace aranya {
namespace {

// Calls body(pick), where pick(row, vector) returns the row's values for that vector's features.
template <class Real, class Body>
inline void with_picker(const Real* table, size_t stride, const size_t* given_features, Body body) {
    typedef Real Reals __attribute__((vector_size(kLanes * sizeof(Real))));
#ifdef __AVX512F__
    if constexpr (sizeof(Real) == 4) {
        if (stride <= ShortRowPicker::kMostCells) {
            const ShortRowPicker pick(stride, given_features);
            return body([&](size_t row, size_t) { return _mm256_castsi256_ps(pick(table + row * stride)); });
        }
    }
#endif
    size_t features[8];  // a copy, which the body's stores can't alias
    std::memcpy(features, given_features, sizeof features);
    body([&](size_t row, size_t v) {
        Reals picked{};
#pragma GCC unroll 8
        for (size_t lane = 0; lane < kLanes; ++lane) picked[lane] = table[row * stride + features[v * kLanes + lane]];
        return picked;
    });
}

// Calls add(row, vector, is_near) for each row, and then gains(vector). `Reals` holds a vector's values as stored.
template <class Reals, class Real, class Add, class Gains>
inline void try_random_cuts(const Real* table, size_t size, ScreenedCuts cuts, Screened& out, Add add, Gains gains) {
    const Doubles infinity = Doubles{} + kInfinity;
    const auto scratch = [&](size_t i, size_t v) { return static_cast<Real*>(cuts.scratch) + 8 * i + v * kLanes; };
    Reals lowest[kScreenVectors], highest[kScreenVectors];
    for (size_t v = 0; v < kScreenVectors; ++v) {
        lowest[v] = Reals{} + static_cast<Real>(kInfinity);
        highest[v] = -lowest[v];
    }
    with_picker(table, cuts.stride, cuts.features, [&](auto pick) {
        for (size_t i = 0; i < size; ++i) {
#pragma GCC unroll 4
            for (size_t v = 0; v < kScreenVectors; ++v) {
                const Reals values = pick(cuts.rows[i], v);
                store(scratch(i, v), values);
                lowest[v] = smaller(values, lowest[v]);
                highest[v] = larger(values, highest[v]);
            }
        }
    });
    Doubles thresholds[kScreenVectors];
    Doubles for_missing[kScreenVectors];  // a value on the side that they take
    for (size_t v = 0; v < kScreenVectors; ++v) {
        const Doubles share = load(cuts.shares + v * kLanes);
        thresholds[v] = widened(lowest[v]) * (1 - share) + widened(highest[v]) * share;
        for_missing[v] = load<Int64s>(cuts.missing_left + v * kLanes) != 0 ? -infinity : infinity;
    }
    Int64s missing_rows[kScreenVectors] = {};
    Int64s rows[kScreenVectors] = {};
    for (size_t i = 0; i < size; ++i) {
        unsigned goes_left = 0;
#pragma GCC unroll 4
        for (size_t v = 0; v < kScreenVectors; ++v) {
            const Doubles values = widened(load<Reals>(scratch(i, v)));
            const Int64s is_missing = values != values;
            const Int64s is_near = (is_missing ? for_missing[v] : values) <= thresholds[v];
            missing_rows[v] = add_where(is_missing, missing_rows[v], int64_t{1});
            rows[v] = add_where(is_near, rows[v], int64_t{1});
            goes_left |= mask_of_wide(is_near) << v * kLanes;
            add(i, v, is_near);
        }
        cuts.goes_right[i] = ~goes_left;
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < kScreenVectors; ++v) {
        const Doubles low = widened(lowest[v]);
        const Doubles high = widened(highest[v]);
        const Int64s is_constant = (low > high) | ((low == high) & (missing_rows[v] == 0));
        const Int64s is_between = (thresholds[v] >= low) & (thresholds[v] < high) & (thresholds[v] > -infinity);
        const Int64s has_enough = (rows[v] >= cuts.min_rows) & (static_cast<int64_t>(size) - rows[v] >= cuts.min_rows);
        const Doubles not_allowed = Doubles{} + Screened::kNoCutAllowed;
        const Doubles gain = larger(gains(v), not_allowed);
        const Doubles allowed_gain = has_enough ? gain : not_allowed;
        const Doubles unless_constant = is_between ? allowed_gain : infinity;
        store(out.gains + v * kLanes, is_constant ? Doubles{} + Screened::kConstant : unless_constant);
        store(out.cuts + v * kLanes, thresholds[v]);
        store(out.has_missing + v * kLanes, missing_rows[v]);
    }
}

template <class Add, class Gains>
inline void try_random_cuts(size_t size, const ScreenedCuts& cuts, Screened& out, Add add, Gains gains) {
    if (cuts.table.floats) return try_random_cuts<HalfFloats>(cuts.table.floats, size, cuts, out, add, gains);
    try_random_cuts<Doubles>(cuts.table.doubles, size, cuts, out, add, gains);
}

[[gnu::flatten]] void screen_random_squares(ScreenedNode node, const ScreenedCuts& cuts, Screened& out) {
    NearSide near[kScreenVectors];
    try_random_cuts(
        node.size, cuts, out, [&](size_t i, size_t v, Int64s is_near) { near[v].add(is_near, node.rows + i); },
        [&](size_t v) { return near[v].gain(node); });
}

[[gnu::flatten]] void screen_random_slots(const SlottedNode& given, const ScreenedCuts& cuts, double* near,
                                          Screened& out) {
    const SlottedNode node = given;
    const auto gain_from = [&](const double* sums, Doubles weight) {
        return slot_gain<UInt64s>(node, [sums](size_t slot) { return load(sums + 8 * slot); }, weight);
    };
    if (!node.classes) {
        const auto gains = [&, goes_right = cuts.goes_right](size_t v) {
            const auto is_near = [&](size_t i) { return lanes_of(~goes_right[i], v); };
            sum_columns(node.amounts, node.size, node.width, is_near, near);
            return gain_from(near, load(near + 8 * node.slots));
        };
        return try_random_cuts(node.size, cuts, out, [](size_t, size_t, Int64s) {}, gains);
    }
    std::memset(near, 0, 8 * node.slots * sizeof(double));
    Doubles weights[kScreenVectors] = {};
    const auto gains = [&](size_t v) { return gain_from(near + v * kLanes, weights[v]); };
    const auto try_with = [&](auto outputs) {
        const auto add = [&](size_t i, size_t v, Int64s is_near) {
            const Doubles amounts = std::bit_cast<Doubles>(is_near & load<int64_t>(node.amounts + i));
            weights[v] += amounts;
            for (size_t output = 0; output < outputs; ++output) {
                double* sums = near + 8 * size_t{node.classes[i * outputs + output]} + v * kLanes;
                store(sums, load(sums) + amounts);
            }
        };
        try_random_cuts(node.size, cuts, out, add, gains);
    };
    node.outputs == 1 ? try_with(std::integral_constant<size_t, 1>()) : try_with(node.outputs);
}

}  // namespace
}  // namespace aranya
