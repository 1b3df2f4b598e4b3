#pragma once

#include "../rules/gains.hpp"
#include "gradients.hpp"

namespace aranya {
namespace {

GradientSummary summarise(const GradientRows& rows) {
    return specialise(rows, [rows]<bool kHessian, bool kWeight>() {
        static_assert(kSummaryLanes == 4);
        constexpr size_t kParts = 4 / kLanes;  // four running sums at any vector width
        Doubles sums[4][kParts] = {};
        Doubles gradient_max{};
        Doubles hessian_max{};
        const auto add = [&](size_t i, size_t part, size_t bytes) __attribute__((always_inline)) {
            static constexpr double kOnes[] = {1, 1, 1, 1};
            const Doubles weight = load(kWeight ? rows.weight + i : kOnes, bytes);
            const Doubles size = absolute(load(rows.gradient + i, bytes));
            const Doubles gradient = size * weight;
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
        return GradientSummary{
            totals[0],           totals[1], totals[2], totals[3], static_cast<double>(rows.size), largest(gradient_max),
            largest(hessian_max)};
    });
}

template <bool kAdd, bool kRunning>
inline void drain_narrow(uint32_t* words, size_t size, const NarrowFormat format, int count_bits, Bin* cumulative) {
    using Quad = int32_t __attribute__((vector_size(16)));
    using UnsignedQuad = uint32_t __attribute__((vector_size(16)));
    const int32_t sums_mask = (1 << format.count_shift) - 1;
    const int32_t hessian_mask = (1 << format.gradient_shift) - 1;
    const int32_t count_is_hessian = format.hessian_max ? 0 : -1;
    // A word's fields are small, so they can be summed over 256 bins in 32 bits and widened after.
    const auto running = [](Quad x, Quad& before) {
        if (!kRunning) return x;
        x += __builtin_shufflevector(x, Quad{}, 4, 0, 1, 2);
        x += __builtin_shufflevector(x, Quad{}, 4, 4, 0, 1);
        x += before;
        before = __builtin_shufflevector(x, x, 3, 3, 3, 3);
        return x;
    };
    Quad before[3] = {};
    for (size_t bin = 0; bin < size; bin += 4) {
        const Quad word = load<Quad>(words + bin);
        store(words + bin, Quad{});
        const Quad count = std::bit_cast<Quad>(std::bit_cast<UnsignedQuad>(word) >> format.count_shift);
        const Quad rows = running(count, before[0]);
        const Quad gradient =
            running(((word & sums_mask) >> format.gradient_shift) - count * format.gradient_offset, before[1]);
        const Quad hessian = running(word & hessian_mask, before[2]) | (rows & count_is_hessian);
#ifdef __AVX2__
        const auto wide = [](Quad x) {
            return std::bit_cast<Int64s>(_mm256_cvtepi32_epi64(std::bit_cast<__m128i>(x)));
        };
        put_bins<kAdd>(wide(gradient), wide(hessian) << count_bits | wide(rows), cumulative + bin);
#elif defined(__aarch64__)
        const int64x2_t first[] = {vmovl_s32(vget_low_s32(gradient)), vmovl_high_s32(gradient)};
        const int64x2_t second[] = {vmovl_s32(vget_low_s32(hessian)) << count_bits | vmovl_s32(vget_low_s32(rows)),
                                    vmovl_high_s32(hessian) << count_bits | vmovl_high_s32(rows)};
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
            const Bin sums = i % 2 ? vzip2q_s64(first[i / 2], second[i / 2]) : vzip1q_s64(first[i / 2], second[i / 2]);
            cumulative[bin + i] = kAdd ? cumulative[bin + i] + sums : sums;
        }
#else
        for (size_t i = 0; i < 4; ++i) {
            const Bin sums{gradient[i], int64_t{hessian[i]} << count_bits | rows[i]};
            cumulative[bin + i] = kAdd ? cumulative[bin + i] + sums : sums;
        }
#endif
    }
}

void drain_narrow(uint32_t* words, size_t size, const NarrowFormat& format, int count_bits, bool add, Bin* cumulative) {
    (add ? drain_narrow<true, true> : drain_narrow<false, true>)(words, size, format, count_bits, cumulative);
}

bool spill_narrow(uint32_t* words, size_t size, const NarrowFormat& format, int count_bits, Bin* bins) {
    uint32_t any = 0;
    for (size_t bin = 0; bin < size; ++bin) any |= words[bin];
    if (any >> 31) drain_narrow<true, false>(words, size, format, count_bits, bins);
    return any >> 31;
}

template <bool kAdd, bool kRunning>
inline void drain_long(uint64_t* words, size_t size, const NarrowFormat& format, int count_bits, Bin* cumulative) {
    const uint64_t shift = format.hessian_max ? LongFormat::kGradientShift : 0;
    const uint64_t offset = format.gradient_offset;
    const UInt64s shifts = UInt64s{} + shift;
    const UInt64s count_shifts = UInt64s{} + static_cast<uint64_t>(count_bits);
    const uint64_t hessian_mask = (uint64_t{1} << shift) - 1;
    const uint64_t count_is_hessian = format.hessian_max ? 0 : UINT64_MAX;
    UInt64s before{};
    for (size_t bin = 0; bin < size; bin += kLanes) {
        UInt64s word = load<UInt64s>(words + bin);
        store(words + bin, UInt64s{});
        if constexpr (kRunning) {
#ifdef __AVX2__
            word += __builtin_shufflevector(word, UInt64s{}, 4, 0, 6, 2);
            word += __builtin_shufflevector(word, UInt64s{}, 4, 5, 1, 1);
            const UInt64s total = __builtin_shufflevector(word, word, 3, 3, 3, 3);
            {
                word += before;
                before += total;
            }
#else
            word += __builtin_shufflevector(word, UInt64s{}, 2, 0) + before;
            before = __builtin_shufflevector(word, word, 1, 1);
#endif
        }
        const UInt64s rows = word >> LongFormat::kCountShift;
        const UInt64s sums = word ^ rows << LongFormat::kCountShift;
        const auto offsets = std::bit_cast<UInt64s>(std::bit_cast<UInt32s>(rows) * static_cast<uint32_t>(offset));
        const UInt64s first = (sums >> shifts) - offsets;
        const UInt64s second = ((word & hessian_mask) | (rows & count_is_hessian)) << count_shifts | rows;
        put_bins<kAdd>(std::bit_cast<Int64s>(first), std::bit_cast<Int64s>(second), cumulative + bin);
    }
}

void drain_long(uint64_t* words, size_t size, const NarrowFormat& format, int count_bits, bool add, Bin* cumulative) {
    (add ? drain_long<true, true> : drain_long<false, true>)(words, size, format, count_bits, cumulative);
}

template <bool kAdd>
inline void drain_wide(Bin* bins, size_t size, Bin* cumulative) {
    constexpr size_t kBins = kLanes / 2;
    Int64s running{};
    Int64s before{};
    for (size_t line = 0; line < size; line += 4) {
        __builtin_prefetch(cumulative + line + 256, 1);
        for (size_t bin = line; bin < line + 4; bin += kBins) {
            const Int64s two_bins = load<Int64s>(bins + bin);
            store(bins + bin, Int64s{});
#ifdef __AVX2__
            running += __builtin_shufflevector(before, two_bins, 2, 3, 4, 5);  // each sum moves on by two bins
#endif
            running += before = two_bins;
            store(cumulative + bin, kAdd ? load<Int64s>(cumulative + bin) + running : running);
        }
    }
}

void drain_wide(Bin* bins, size_t size, bool add, Bin* cumulative) {
    (add ? drain_wide<true> : drain_wide<false>)(bins, size, cumulative);
}

void subtract(Bin* from, const Bin* bins, size_t size) {
    for (size_t line = 0; line < size; line += 4) {
        __builtin_prefetch(from + line + 256, 1);
        for (size_t bin = line; bin < line + 4; bin += kLanes / 2)
            store(from + bin, load<Int64s>(from + bin) - load<Int64s>(bins + bin));
    }
}

double score_cuts(const Bin* cumulative, size_t cuts, const CutScan& settings, double* scores) {
    const CutScan scan = settings;
    const double gradient = static_cast<double>(scan.total[0]);
    const double hessian = static_cast<double>(scan.total[1] >> scan.count_bits);
    // Added to an integer's bits, the rounder's make a double that is the rounder plus that integer.
    const uint64_t rounder = std::bit_cast<uint64_t>(kRounder);
    const uint64_t gradient_shift = rounder + static_cast<uint64_t>(scan.shift[0]);
    const uint64_t hessian_shift = rounder + static_cast<uint64_t>(scan.shift[1] >> scan.count_bits);
    const UInt64s count_bits = UInt64s{} + static_cast<uint64_t>(scan.count_bits);
    const auto score = [&](size_t cut) __attribute__((always_inline)) {
        const UInt64s first = load<UInt64s>(cumulative + cut);
        const UInt64s second = load<UInt64s>(cumulative + cut + kLanes / 2);
#ifdef __AVX2__
        // Unpacking leaves the bins in the order 0, 2, 1, 3.
        const UInt64s gradients = __builtin_shufflevector(first, second, 0, 4, 2, 6),
                      packed = __builtin_shufflevector(first, second, 1, 5, 3, 7);
#else
        const UInt64s gradients = __builtin_shufflevector(first, second, 0, 2),
                      packed = __builtin_shufflevector(first, second, 1, 3);
#endif
        const Doubles left = std::bit_cast<Doubles>(gradients + gradient_shift) - kRounder;
        const Doubles left_hessian = std::bit_cast<Doubles>((packed >> count_bits) + hessian_shift) - kRounder;
        const Doubles ratio = contrast_score(left, left_hessian, gradient, hessian, scan.l2);
#ifdef __AVX2__
        const Doubles ordered = __builtin_shufflevector(ratio, ratio, 0, 2, 1, 3);
#else
        const Doubles ordered = ratio;
#endif
        store(scores + cut, ordered);
        return ordered;
    };
    Doubles best{};
    size_t cut = 0;
    for (; cut + kLanes <= cuts; cut += kLanes) best = larger(score(cut), best);
    double top = largest(best);
    if (cut < cuts) score(cut);
    for (; cut < cuts; ++cut) top = scores[cut] > top ? scores[cut] : top;
    return top;
}

#ifdef __AVX2__
bool any_cut_reaches(const Bin* cumulative, size_t cuts, const CutTest& given) {
    const CutTest test = given;
    const uint64_t of_gradient = test.gradient_shift;
    const uint64_t of_hessian = test.hessian_shift + test.count_bits;
    const UInt64s shifts{of_gradient, of_hessian, of_gradient, of_hessian};
    const auto all = [](float value) { return _mm256_set1_ps(value); };
    Int32s passed{};
    const auto try_eight = [&](const Bin* bins) __attribute__((always_inline)) {
        __m256 plain[4], shifted[4];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
            plain[i] = load<__m256>(bins + 2 * i);
            shifted[i] = std::bit_cast<__m256>(load<UInt64s>(bins + 2 * i) >> shifts);
        }
        // Takes the low half of each bin's first or second word.
        const auto lows = []<int kWord>(const __m256* from) {
            const __m256 first = _mm256_shuffle_ps(from[0], from[1], 0x88);
            const __m256 second = _mm256_shuffle_ps(from[2], from[3], 0x88);
            return _mm256_castps_si256(_mm256_shuffle_ps(first, second, kWord ? 0xDD : 0x88));
        };
        const __m256 g = _mm256_cvtepi32_ps(lows.operator()<0>(shifted));
        const __m256 h = _mm256_cvtepi32_ps(lows.operator()<1>(shifted));
        const Int32s rows = std::bit_cast<Int32s>(lows.operator()<1>(plain)) & ((1 << test.count_bits) - 1);
        const __m256 distance = g - _mm256_fmadd_ps(all(test.expected[1]), h, all(test.expected[0]));
        const __m256 least =
            _mm256_fmadd_ps(_mm256_fmadd_ps(all(test.least[2]), h, all(test.least[1])), h, all(test.least[0]));
        // Only the signs count.
        passed |= std::bit_cast<Int32s>(_mm256_fnmadd_ps(distance, distance, least)) &
                  ~((rows - test.fewest_rows) | (test.most_rows - rows));
    };
    for (size_t cut = 0; cut + 8 < cuts; cut += 8) try_eight(cumulative + cut);
    try_eight(cumulative + cuts - 8);
    return mask_of(passed) != 0;
}
#else
constexpr std::nullptr_t any_cut_reaches = nullptr;
#endif

}  // namespace
}  // namespace aranya
