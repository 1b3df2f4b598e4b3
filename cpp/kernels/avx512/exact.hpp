#pragma once

#include "../simd.hpp"

namespace aranya {
namespace {

constexpr size_t kCodesAtOnce = 16;

inline void append_lanes(__m512i lanes, __mmask16 chosen, uint32_t* list) {
    const auto filled = static_cast<__mmask16>(_bzhi_u32(UINT32_MAX, __builtin_popcount(chosen)));
    _mm512_mask_storeu_epi32(list, filled, _mm512_maskz_compress_epi32(chosen, lanes));
}

size_t places_in_buckets(const uint32_t* codes, size_t size, uint32_t lowest, int shift, const uint32_t* set,
                         uint32_t* places) {
    const auto all_words = load<__m512i>(set);
    Int32s indices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    size_t found = 0;
    for (size_t i = 0; i < size; i += kCodesAtOnce, indices += int{kCodesAtOnce}) {
        const auto present = static_cast<__mmask16>(first_lanes(size - i));
        const UInt32s buckets =
            (std::bit_cast<UInt32s>(_mm512_maskz_loadu_epi32(present, codes + i)) - lowest) >> shift;
        const __m512i words = _mm512_permutexvar_epi32(std::bit_cast<__m512i>(buckets >> 5), all_words);
        const __m512i bits = _mm512_rolv_epi32(_mm512_set1_epi32(1), std::bit_cast<__m512i>(buckets));
        const __mmask16 wanted = _mm512_mask_test_epi32_mask(present, words, bits);
        append_lanes(std::bit_cast<__m512i>(indices), wanted, places + found);
        found += __builtin_popcount(wanted);
    }
    return found;
}

size_t part_by_cut(uint32_t* rows, const uint32_t* codes, size_t size, CodeCut cut, uint32_t* spare,
                   uint32_t* nearest) {
    const __m512i last_left = _mm512_set1_epi32(static_cast<int>(cut.last_left));
    const __m512i also_left = _mm512_set1_epi32(static_cast<int>(cut.also_left));
    const __m512i mask = _mm512_set1_epi32(static_cast<int>(cut.mask));
    // Unsigned differences wrap, so one minimum finds the nearest code on each side of the cut.
    __m512i unders = _mm512_set1_epi32(-1);
    __m512i overs = unders;
    size_t lefts = 0;
    for (size_t i = 0; i < size; i += kCodesAtOnce) {
        const auto present = static_cast<__mmask16>(first_lanes(size - i));
        const __m512i row_codes = _mm512_maskz_loadu_epi32(present, codes + i) & mask;
        const __m512i these = _mm512_maskz_loadu_epi32(present, rows + i);
        const __m512i below = _mm512_sub_epi32(last_left, row_codes);
        unders = _mm512_mask_min_epu32(unders, present, unders, below);
        overs = _mm512_mask_min_epu32(overs, present, overs, ~below);
        const __mmask16 is_above = _mm512_mask_cmpgt_epu32_mask(present, row_codes, last_left);
        const __mmask16 right = _mm512_mask_cmpneq_epu32_mask(is_above, row_codes, also_left);
        const __mmask16 left = present ^ right;
        append_lanes(these, left, rows + lefts);
        // The rows of one vector need no detour.
        append_lanes(these, right, size <= kCodesAtOnce ? rows + __builtin_popcount(left) : spare + (i - lefts));
        lefts += __builtin_popcount(left);
    }
    if (size > kCodesAtOnce) std::memcpy(rows + lefts, spare, (size - lefts) * sizeof(uint32_t));
    nearest[0] = cut.last_left - _mm512_reduce_min_epu32(unders);
    nearest[1] = cut.last_left + 1 + _mm512_reduce_min_epu32(overs);
    return lefts;
}

}  // namespace
}  // namespace aranya
