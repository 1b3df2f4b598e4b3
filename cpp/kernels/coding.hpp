#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

#ifdef __AVX2__
inline unsigned count_of_sixteen_below(const float* edges, float value) {
    const __m256 x = _mm256_set1_ps(value);
    const auto below = [&](int at) {
        return _mm256_castps_si256(_mm256_cmp_ps(_mm256_load_ps(edges + at), x, _CMP_LT_OQ));
    };
    return __builtin_popcount(_mm256_movemask_epi8(_mm256_packs_epi32(below(0), below(8)))) / 2;
}

inline unsigned count_of_sixteen_below(const double* edges, double value) {
    const __m256d x = _mm256_set1_pd(value);
    const auto below = [&](int at) {
        return _mm256_castpd_si256(_mm256_cmp_pd(_mm256_load_pd(edges + at), x, _CMP_LT_OQ));
    };
    const __m256i low = _mm256_packs_epi32(below(0), below(4)), high = _mm256_packs_epi32(below(8), below(12));
    return __builtin_popcount(_mm256_movemask_epi8(_mm256_packs_epi32(low, high))) / 2;
}
#elif defined(__aarch64__)
// A comparison that holds is -1.
inline unsigned count_of_sixteen_below(const float* edges, float value) {
    const auto below = [&](int at) { return vcltq_f32(vld1q_f32(edges + at), vdupq_n_f32(value)); };
    return -vaddvq_u32((below(0) + below(4)) + (below(8) + below(12)));
}

inline unsigned count_of_sixteen_below(const double* edges, double value) {
    const auto below = [&](int at) { return vcltq_f64(vld1q_f64(edges + at), vdupq_n_f64(value)); };
    const auto of_eight = [&](int at) { return (below(at) + below(at + 2)) + (below(at + 4) + below(at + 6)); };
    return static_cast<unsigned>(-vaddvq_u64(of_eight(0) + of_eight(8)));
}
#else
// The sixteenth edge is never below the value, so four halvings are enough.
template <class Real>
inline unsigned count_of_sixteen_below(const Real* edges, Real value) {
    unsigned count = 0;
    for (unsigned step = 8; step > 0; step /= 2) count += step * (edges[count + step - 1] < value);
    return count;
}
#endif

// Two passes keep each chain of dependent loads short, so many values are in flight at once.
template <class Real>
bool count_below(const Real* values, ptrdiff_t stride, size_t size, const Real* edges, uint8_t* __restrict codes) {
    bool gaps = false;
    for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(size); ++i) {
        const Real value = values[i * stride];
        gaps |= value != value;
        codes[i] = static_cast<uint8_t>(16 * count_of_sixteen_below(edges + 256, value));
    }
    for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(size); ++i) {
        codes[i] = static_cast<uint8_t>(codes[i] + count_of_sixteen_below(edges + codes[i], values[i * stride]));
    }
    return gaps;
}

}  // namespace
}  // namespace aranya
