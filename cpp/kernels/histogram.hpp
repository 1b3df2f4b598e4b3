#pragma once

#include "../fixed_point.hpp"
#include "../random.hpp"
#include "simd.hpp"

namespace aranya {
namespace {

// Runs body<has Hessians, has weights>, so that neither test is made per row.
template <class Body>
inline auto specialise(const GradientRows& rows, Body body) {
    if (rows.hessian) return rows.weight ? body.template operator()<true, true>() : body.template operator()<true, false>();
    return rows.weight ? body.template operator()<false, true>() : body.template operator()<false, false>();
}

GradientSummary summarise(const GradientRows& rows) {
    return specialise(rows, [rows]<bool kHessian, bool kWeight>() {
        constexpr size_t kParts = 4 / kLanes;  // four running sums at any vector width
        Doubles sums[4][kParts] = {}, gradient_max{}, hessian_max{};
        const auto add = [&](size_t i, size_t part, size_t bytes) __attribute__((always_inline)) {
            static constexpr double kOnes[] = {1, 1, 1, 1};
            const Doubles weight = load(kWeight ? rows.weight + i : kOnes, bytes);
            const Doubles size = absolute(load(rows.gradient + i, bytes)), gradient = size * weight;
            const Doubles hessian = kHessian ? load(rows.hessian + i, bytes) * weight : weight;
            sums[0][part] += gradient;
            sums[1][part] += hessian;
            sums[2][part] += gradient * size;
            sums[3][part] += weight;
            gradient_max = larger(gradient, gradient_max);
            hessian_max = larger(hessian, hessian_max);
        };
        size_t i = 0;
        for (; i + 4 <= rows.size; i += 4) {
            for (size_t part = 0; part < kParts; ++part) add(i + part * kLanes, part, kVectorBytes);
        }
        for (; i < rows.size; ++i) add(i, 0, 8);
        double totals[4] = {};
        for (size_t kind = 0; kind < 4; ++kind) {
            for (size_t lane = 0; lane < 4; ++lane) totals[kind] += sums[kind][lane / kLanes][lane % kLanes];
        }
        return GradientSummary{totals[0], totals[1], totals[2], totals[3], static_cast<double>(rows.size),
                               largest(gradient_max), largest(hessian_max)};
    });
}

// Rounds up or down at random, in proportion, so that sums stay unbiased.
void round_narrow(const GradientRows& rows, const NarrowRounding& rounding, const uint32_t* row_ids,
                  uint32_t first_id, uint32_t* words) {
    if (row_ids) {
        for (size_t i = 0; i < rows.size; ++i) words[i] = hash32(rounding.seed, row_ids[i]);
    } else {
        const uint32_t seed = rounding.seed, size = static_cast<uint32_t>(rows.size);
        uint32_t* word = words;
        for (uint32_t i = 0; i < size; ++i) *word++ = hash32(seed, first_id + i);
    }
    specialise(rows, [rows, rounding, words]<bool kHessian, bool kWeight>() {
        for (size_t i = 0; i < rows.size; ++i) {
            // In 1/4096ths of a step, to which 12 random bits are added.
            const auto rounded = [](double steps, uint32_t dither) {
                return static_cast<uint32_t>((static_cast<int32_t>(steps) + static_cast<int32_t>(dither)) >> 12);
            };
            const double weight = kWeight ? rows.weight[i] : 1.0, hessian = kHessian ? rows.hessian[i] * weight : weight;
            const uint32_t gradient = rounded(rows.gradient[i] * weight * (rounding.gradient_scale * 4096), words[i] >> 20);
            uint32_t word = 1u << rounding.count_shift | (gradient + rounding.gradient_offset) << rounding.gradient_shift;
            if (kHessian || kWeight) word |= rounded(hessian * (rounding.hessian_scale * 4096), words[i] & 4095);
            words[i] = word;
        }
    });
}

double score_cuts(const Bin* cumulative, size_t cuts, const CutScan& settings, double* scores) {
    const CutScan scan = settings;
    const int64_t count_mask = (int64_t{1} << scan.count_bits) - 1;
    const int64_t max_rows = (scan.total[1] & count_mask) - scan.min_rows;
    const double gradient = static_cast<double>(scan.total[0]);
    const double hessian = static_cast<double>(scan.total[1] >> scan.count_bits);
    const auto to_doubles = [](Int64s x) { return std::bit_cast<Doubles>(x + std::bit_cast<int64_t>(kRounder)) - kRounder; };
    Doubles best = Doubles{} - 1.0;
    for (size_t cut = 0; cut < cuts; cut += kLanes) {
        const Int64s first = load<Int64s>(cumulative + cut), second = load<Int64s>(cumulative + cut + kLanes / 2);
#ifdef __AVX2__
        // Unpacking leaves the bins in the order 0, 2, 1, 3, which the store undoes.
        const Int64s gradients = __builtin_shufflevector(first, second, 0, 4, 2, 6) + scan.shift[0];
        const Int64s packed = __builtin_shufflevector(first, second, 1, 5, 3, 7) + scan.shift[1];
#else
        const Int64s gradients = __builtin_shufflevector(first, second, 0, 2) + scan.shift[0];
        const Int64s packed = __builtin_shufflevector(first, second, 1, 3) + scan.shift[1];
#endif
        const Int64s rows = packed & count_mask;
        const Doubles left = to_doubles(gradients), right = gradient - left;
        const Doubles left_hessian = to_doubles(std::bit_cast<Int64s>(std::bit_cast<UInt64s>(packed) >> scan.count_bits));
        const Doubles right_hessian = hessian - left_hessian;
        const Doubles below = left_hessian + scan.l2, above = right_hessian + scan.l2;
        const Doubles lighter = left_hessian < right_hessian ? left_hessian : right_hessian;
        const Int64s barred = (rows < scan.min_rows) | (rows > max_rows) | (lighter < scan.min_hessian);
        const Doubles ratio = (left * left * above + right * right * below) / (below * above);
#ifdef __AVX2__
        const Doubles score = _mm256_blendv_pd(ratio, Doubles{} - 1.0, std::bit_cast<__m256d>(barred));
        store(scores + cut, __builtin_shufflevector(score, score, 0, 2, 1, 3));
#else
        const Doubles score = barred ? Doubles{} - 1.0 : ratio;
        store(scores + cut, score);
#endif
        best = larger(score, best);
    }
    return largest(best);
}

}  // namespace
}  // namespace aranya
