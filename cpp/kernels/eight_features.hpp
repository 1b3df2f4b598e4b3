#pragma once

#include "simd.hpp"

// What the kernels share that take a node on eight features at once, with a lane for each.
namespace aranya {
namespace {

constexpr size_t kScreenVectors = 8 / kLanes;

// The sums are exact, so a gain here has the same bits as in VarianceCriterion.
struct NearSide {
    Doubles sum{};
    Doubles weight{};

    void add(Int64s is_near, const Moments* row) {
        sum = add_where(is_near, sum, load<double>(row));
        weight = add_where(is_near, weight, load<double>(reinterpret_cast<const double*>(row) + 1));
    }

    // NaN where all rows are on one side.
    Doubles gain(const ScreenedNode& node) const {
        const Doubles far_weight = node.weight - weight;
        const Doubles contrast = sum * far_weight - (node.sum - sum) * weight;
        return contrast * contrast / (weight * far_weight) * node.unit;
    }
};

// Sums the columns of the near rows' `amounts`, four at a time, into every eighth place of `near`. So it may read and
// write three columns too many.
template <class IsNear>
inline void sum_columns(const double* amounts, size_t size, size_t width, IsNear is_near, double* near) {
    constexpr size_t kAtOnce = 4;
    for (size_t first = 0; first < width; first += kAtOnce) {
        Doubles sums[kAtOnce] = {};
        for (size_t i = 0; i < size; ++i) {
            const Int64s flags = is_near(i);
#pragma GCC unroll 4
            for (size_t k = 0; k < kAtOnce; ++k) sums[k] = add_where(flags, sums[k], amounts[i * width + first + k]);
        }
#pragma GCC unroll 4
        for (size_t k = 0; k < kAtOnce; ++k) store(near + 8 * (first + k), sums[k]);
    }
}

using HalfInts = int32_t __attribute__((vector_size(kVectorBytes / 2)));
using HalfFloats = float __attribute__((vector_size(kVectorBytes / 2)));

#ifdef __AVX512F__  // where GCC would convert each half apart
inline Doubles widened(HalfFloats values) { return _mm512_cvtps_pd(values); }
inline Doubles widened(const int32_t* from) { return _mm512_cvtepi32_pd(load<__m256i>(from)); }
#elif defined(__AVX2__)
inline Doubles widened(HalfFloats values) { return _mm256_cvtps_pd(values); }
inline Doubles widened(const int32_t* from) { return _mm256_cvtepi32_pd(load<__m128i>(from)); }
#else
inline Doubles widened(HalfFloats values) { return __builtin_convertvector(values, Doubles); }
inline Doubles widened(const int32_t* from) { return __builtin_convertvector(load<HalfInts>(from), Doubles); }
#endif
inline Doubles widened(Doubles values) { return values; }

#ifdef __AVX512F__
// Picks eight 4-byte cells from a row that fits two vectors, with one permutation.
class ShortRowPicker {
public:
    static constexpr size_t kMostCells = 32;

    ShortRowPicker(size_t cells, const size_t* features)
        : places_(_mm512_zextsi256_si512(_mm512_cvtepi64_epi32(load<__m512i>(features)))),
          low_cells_(static_cast<__mmask16>(first_lanes(cells))),
          high_cells_(static_cast<__mmask16>(first_lanes(cells) >> 16)) {}

    template <class Cell>
    __m256i operator()(const Cell* row) const {
        const __m512i low = _mm512_maskz_loadu_epi32(low_cells_, row);
        const __m512i high = _mm512_maskz_loadu_epi32(high_cells_, row + 16);
        return _mm512_castsi512_si256(_mm512_permutex2var_epi32(low, places_, high));
    }

private:
    __m512i places_;
    __mmask16 low_cells_, high_cells_;
};
#endif

}  // namespace
}  // namespace aranya
