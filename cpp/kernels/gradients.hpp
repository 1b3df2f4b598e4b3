#pragma once

#include "simd.hpp"

// Rounding gradients to the integers that histograms sum.
namespace aranya {
namespace {

// Runs body<has Hessians, has weights>, so that neither test is made per row.
template <class Body>
inline auto specialise(const GradientRows& rows, Body body) {
    if (rows.hessian)
        return rows.weight ? body.template operator()<true, true>() : body.template operator()<true, false>();
    return rows.weight ? body.template operator()<false, true>() : body.template operator()<false, false>();
}

// Writes or adds kLanes bins, from a vector of their gradients and one of their Hessians and rows.
template <bool kAdd>
inline void put_bins(Int64s first, Int64s second, Bin* bins) {
    Int64s halves[2];
    interleave(first, second, halves);
    for (size_t i = 0; i < 2; ++i) {
        Bin* target = bins + i * kLanes / 2;
        store(target, kAdd ? load<Int64s>(target) + halves[i] : halves[i]);
    }
}

void round_narrow(const GradientRows& rows, const Rounding& rounding, const RowDraws& draws, uint32_t* words) {
    draw(draws, 0, rows.size, words);
    specialise(rows, [rows, grid = rounding.grid, format = rounding.format, words]<bool kHessian, bool kWeight>() {
        for (size_t i = 0; i < rows.size; ++i) {
            const double weight = kWeight ? rows.weight[i] : 1.0;
            const double hessian = kHessian ? rows.hessian[i] * weight : weight;
            const uint32_t gradient = coarse_gradient(rows.gradient[i] * weight, grid.gradient_scale, words[i]);
            uint32_t word = 1u << format.count_shift | (gradient + format.gradient_offset) << format.gradient_shift;
            if (kHessian || kWeight) word |= coarse_hessian(hessian, grid.hessian_scale, words[i]);
            words[i] = word;
        }
    });
}

void round_wide(const GradientRows& rows, const Rounding& rounding, Bin* bins) {
    const bool repeat_counts = rounding.repeat_counts;
    specialise(rows, [rows, grid = rounding.fine_grid, repeat_counts, bins]<bool kHessian, bool kWeight>() {
        for_vectors(rows.size, [&](size_t i, size_t bytes) {
            const Doubles weights = kWeight ? load(rows.weight + i, bytes) : Doubles{} + 1;
            const auto steps = [&](Doubles derivatives) {
                return fine_steps<Int64s>(derivatives, weights, kWeight && repeat_counts);
            };
            const Doubles hessians = kHessian ? load(rows.hessian + i, bytes) : Doubles{} + 1;
            const Int64s first = steps(load(rows.gradient + i, bytes) * grid.gradient_scale);
            const Int64s second = steps(hessians * grid.hessian_scale) << grid.count_bits | 1;
            if (bytes == kVectorBytes) return put_bins<false>(first, second, bins + i);
            for (size_t lane = 0; lane < bytes / 8; ++lane) bins[i + lane] = Bin{first[lane], second[lane]};
        });
    });
}

}  // namespace
}  // namespace aranya
