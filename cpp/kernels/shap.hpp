#pragma once

#include "simd.hpp"

// With a share W of the cover passing a player's tests on the way to a leaf, and s = 1 if the row passes them,
// let g(t) = t s + (1 - t) W. The leaf gives that player  value ∫ (s - W) / g · Π g dt  over [0, 1], with the
// product over the path's players. The integrand is a polynomial, so Gauss-Legendre quadrature is exact. Each
// edge scales the product by at most 1 on the way down, and on the way up pays its change in (s - W) / g.
namespace aranya {
namespace {

constexpr size_t kShapVectors = kShapRows / kLanes;

// A bit for each row, as a mask for each lane.
inline void spread_bits(uint32_t bits, Int64s* masks) {
    static constexpr int32_t kLaneBits[] = {1, 1, 2, 2, 4, 4, 8, 8};  // in halves: SSE2 can't compare 64 bits
    const auto lane_bits = load<Int32s>(kLaneBits);
    for (size_t v = 0; v < kShapVectors; ++v, bits >>= kLanes) {
        masks[v] = std::bit_cast<Int64s>((lane_bits & static_cast<int32_t>(bits)) == lane_bits);
    }
}

// Each row's standing with the player of an edge: it still passes every test, fails here, or had failed before.
struct Standing {
    explicit Standing(const ShapLevel& level) {
        spread_bits(level.passing, passes);
        spread_bits(level.passed & ~level.passing, fails);
    }

    Doubles pick(size_t v, double if_passes, double if_fails, double otherwise) const {
        const auto bits = [](double value) { return std::bit_cast<int64_t>(value); };
        const int64_t base = bits(otherwise);
        return std::bit_cast<Doubles>((passes[v] & (bits(if_passes) ^ base)) ^ (fails[v] & (bits(if_fails) ^ base)) ^ base);
    }

    Int64s passes[kShapVectors], fails[kShapVectors];
};

inline void enter_edge(const ShapWalk& walk, const ShapLevel& parent, ShapLevel& level) {
    const ShapEdge& edge = *level.edge;
    const Standing standing(level);
    for (size_t q = 0; q < walk.points; ++q) {
        const double t = walk.positions[q], failed = (1 - t) * edge.share_before * edge.share;
        const double inverse = 1 / (t + (1 - t) * edge.share_before);
        const double if_passes = (t + failed) * inverse, if_fails = failed * inverse, share = edge.share, value = edge.value;
        level.pay_if_passes[q] = walk.weights[q] * edge.share_before * (1 - share) * inverse / (t + failed);
        level.pay_if_fails[q] = walk.weights[q] * inverse / (t - 1);
#pragma GCC unroll 8
        for (size_t v = 0; v < kShapVectors; ++v) {
            const Doubles product = load(parent.product[q] + v * kLanes) * standing.pick(v, if_passes, if_fails, share);
            store(level.product[q] + v * kLanes, product);
            store(level.total[q] + v * kLanes, product * value);
        }
    }
}

inline void leave_edge(const ShapWalk& walk, ShapLevel& parent, const ShapLevel& level) {
    Doubles passes[kShapVectors] = {}, fails[kShapVectors] = {};
    for (size_t q = 0; q < walk.points; ++q) {
        const double if_passes = level.pay_if_passes[q], if_fails = level.pay_if_fails[q];
#pragma GCC unroll 8
        for (size_t v = 0; v < kShapVectors; ++v) {
            const Doubles total = load(level.total[q] + v * kLanes);
            store(parent.total[q] + v * kLanes, load(parent.total[q] + v * kLanes) + total);
            passes[v] += total * if_passes;
            fails[v] += total * if_fails;
        }
    }
    const Standing standing(level);
    double* account = walk.accounts + size_t{level.edge->account} * kShapRows;
    for (size_t v = 0; v < kShapVectors; ++v) {
        const Int64s paid = (standing.passes[v] & std::bit_cast<Int64s>(passes[v])) | (standing.fails[v] & std::bit_cast<Int64s>(fails[v]));
        store(account + v * kLanes, load(account + v * kLanes) + std::bit_cast<Doubles>(paid));
    }
}

void walk_for_shap(const ShapWalk& walk) {
    ShapLevel* levels = walk.levels;
    levels[0].passing = ~uint32_t{0};
    for (size_t q = 0; q < walk.points; ++q) {
        for (size_t row = 0; row < kShapRows; ++row) levels[0].product[q][row] = 1, levels[0].total[q][row] = 0;
    }
    size_t depth = 0;
    for (const ShapEdge* edge = walk.edges; edge != walk.edges + walk.size; ++edge) {
        for (; depth >= edge->depth; --depth) leave_edge(walk, levels[depth - 1], levels[depth]);
        ShapLevel& level = levels[++depth];
        level.edge = edge;
        level.passed = levels[edge->depth_before].passing;
        level.passing = level.passed & (edge->is_left ? walk.goes_left[edge->split] : ~walk.goes_left[edge->split]);
        enter_edge(walk, levels[depth - 1], level);
    }
    for (; depth > 0; --depth) leave_edge(walk, levels[depth - 1], levels[depth]);
}

}  // namespace
}  // namespace aranya
