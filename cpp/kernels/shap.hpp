#pragma once

#include "simd.hpp"

// With a share W of the cover passing a player's tests on the way to a leaf, and s = 1 if the row passes them,
// let g(t) = t s + (1 - t) W. The leaf gives that player  value ∫ (s - W) / g · Π g dt  over [0, 1], with the
// product over the path's players. The integrand is a polynomial, so Gauss-Legendre quadrature is exact. Each
// edge scales the product by at most 1 on the way down, and on the way up pays its change in (s - W) / g.
// Two players' interaction has that slope for each of them, so an edge's payment is passed on to the pairs that it
// forms with the players above it, times their slopes so far.
namespace aranya {
namespace {

constexpr size_t kShapVectors = kShapRows / kLanes;

// Each row still passes all tests of the edge's player, or fails here, or had failed before.
template <size_t kPoints>
inline void enter_edge(const ShapWalk& walk, const ShapLevel& parent, ShapLevel& level) {
    const ShapEdge edge = *level.edge;
    double if_passes[kPoints], if_fails[kPoints];
    for (size_t q = 0; q < kPoints; ++q) {
        const double t = walk.positions[q];
        const double failed = (1 - t) * edge.share_before * edge.share;
        const double inverse = 1 / (t + (1 - t) * edge.share_before);
        const double weight = walk.weights[q] * inverse;
        if_passes[q] = (t + failed) * inverse;
        if_fails[q] = failed * inverse;
        level.pay_if_passes[q] = weight * edge.share_before * (1 - edge.share) / (t + failed);
        level.pay_if_fails[q] = weight / (t - 1);
        if (walk.pairs) level.slope_if_passes[q] = (1 - edge.share_before * edge.share) / (t + failed);
    }
    const ShapBits passed = level.passed;
    const ShapBits passing = level.passing;
    for (size_t v = 0; v < kShapVectors; ++v) {
        const Int64s passes = lanes_of(passing, v);
        const Int64s fails = lanes_of(passed & ~passing, v);
        const Int64s otherwise = ~(passes | fails) & std::bit_cast<int64_t>(edge.share);
#pragma GCC unroll 8
        for (size_t q = 0; q < kPoints; ++q) {
            const Int64s factor = (passes & std::bit_cast<int64_t>(if_passes[q])) |
                                  (fails & std::bit_cast<int64_t>(if_fails[q])) | otherwise;
            const Doubles product = load(parent.product[q] + v * kLanes) * std::bit_cast<Doubles>(factor);
            store(level.product[q] + v * kLanes, product);
            store(level.total[q] + v * kLanes, product * edge.value);
        }
    }
}

template <size_t kPoints>
void pay_pairs(const ShapWalk& walk, const ShapLevel& level) {
    double slope_if_fails[kPoints];
    for (size_t q = 0; q < kPoints; ++q) slope_if_fails[q] = 1 / (walk.positions[q] - 1);
    Doubles paid[kShapVectors][kPoints], if_fails[kShapVectors];
    for (size_t v = 0; v < kShapVectors; ++v) {
        const Int64s passes = lanes_of(level.passing, v);
        const Int64s fails = lanes_of(level.passed & ~level.passing, v);
        if_fails[v] = Doubles{};
        for (size_t q = 0; q < kPoints; ++q) {
            const Int64s pay = (passes & std::bit_cast<int64_t>(level.pay_if_passes[q])) |
                               (fails & std::bit_cast<int64_t>(level.pay_if_fails[q]));
            paid[v][q] = load(level.total[q] + v * kLanes) * std::bit_cast<Doubles>(pay);
            if_fails[v] += paid[v][q] * slope_if_fails[q];
        }
    }
    for (uint32_t pair = level.edge->pairs_begin; pair < level.edge->pairs_end; ++pair) {
        const ShapLevel& other = walk.levels[walk.pairs[pair].depth];
        double* account = walk.accounts + size_t{walk.pairs[pair].account} * kShapRows;
        double slopes[kPoints];
        std::memcpy(slopes, other.slope_if_passes, sizeof slopes);
        const ShapBits passing = other.passing;
        for (size_t v = 0; v < kShapVectors; ++v) {
            Doubles if_passes = paid[v][0] * slopes[0];
            for (size_t q = 1; q < kPoints; ++q) if_passes += paid[v][q] * slopes[q];
            const Int64s passes = lanes_of(passing, v);
            const Int64s owed =
                (passes & std::bit_cast<Int64s>(if_passes)) | (~passes & std::bit_cast<Int64s>(if_fails[v]));
            store(account + v * kLanes, load(account + v * kLanes) + std::bit_cast<Doubles>(owed));
        }
    }
}

template <size_t kPoints>
inline void leave_edge(const ShapWalk& walk, ShapLevel& __restrict parent, const ShapLevel& __restrict level) {
    if (level.edge->pairs_begin != level.edge->pairs_end) pay_pairs<kPoints>(walk, level);
    double* __restrict account = walk.accounts + size_t{level.edge->account} * kShapRows;
    for (size_t v = 0; v < kShapVectors; ++v) {
        Doubles if_passes{};
        Doubles if_fails{};
#pragma GCC unroll 8
        for (size_t q = 0; q < kPoints; ++q) {
            const Doubles total = load(level.total[q] + v * kLanes);
            store(parent.total[q] + v * kLanes, load(parent.total[q] + v * kLanes) + total);
            if_passes += total * level.pay_if_passes[q];
            if_fails += total * level.pay_if_fails[q];
        }
        const Int64s paid = (lanes_of(level.passing, v) & std::bit_cast<Int64s>(if_passes)) |
                            (lanes_of(level.passed & ~level.passing, v) & std::bit_cast<Int64s>(if_fails));
        store(account + v * kLanes, load(account + v * kLanes) + std::bit_cast<Doubles>(paid));
    }
}

template <size_t kPoints = kShapPoints>
void walk_for_shap(const ShapWalk& walk) {
    if constexpr (kPoints > 1) {
        if (walk.points < kPoints) return walk_for_shap<kPoints - 1>(walk);
    }
    ShapLevel* levels = walk.levels;
    levels[0].passing = ~ShapBits{0};
    for (size_t q = 0; q < kPoints; ++q) {
        for (size_t row = 0; row < kShapRows; ++row) {
            levels[0].product[q][row] = 1;
            levels[0].total[q][row] = 0;
        }
    }
    size_t depth = 0;
    for (const ShapEdge* edge = walk.edges; edge != walk.edges + walk.size; ++edge) {
        for (; depth >= edge->depth; --depth) leave_edge<kPoints>(walk, levels[depth - 1], levels[depth]);
        ShapLevel& level = levels[++depth];
        level.edge = edge;
        level.passed = levels[edge->depth_before].passing;
        level.passing = level.passed & (edge->is_left ? walk.goes_left[edge->split] : ~walk.goes_left[edge->split]);
        enter_edge<kPoints>(walk, levels[depth - 1], level);
    }
    for (; depth > 0; --depth) leave_edge<kPoints>(walk, levels[depth - 1], levels[depth]);
}

}  // namespace
}  // namespace aranya
