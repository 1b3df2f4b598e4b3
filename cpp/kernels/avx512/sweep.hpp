#pragma once

#include "../simd.hpp"

namespace aranya {
namespace {

// Takes kVectors × 64 rows through one tree, as the narrower sweep does.
template <size_t kVectors>
inline void sweep_vectors(const SweepSplit* splits, size_t size, const uint8_t* lanes, const uint8_t* sets,
                          uint8_t* slots) {
    __m512i slot[kVectors] = {};
    __m512i next = _mm512_setzero_si512();
    for (const SweepSplit* split = splits; split != splits + size; ++split) {
        const uint8_t* codes = lanes + size_t{split->lane} * kSweepRows;
        const __m512i from = _mm512_set1_epi8(static_cast<char>(split->slot));
        next = _mm512_add_epi8(next, _mm512_set1_epi8(1));
        const auto move_if = [&](auto goes_right) __attribute__((always_inline)) {
#pragma GCC unroll 8
            for (size_t v = 0; v < kVectors; ++v) {
                const __mmask64 right = goes_right(load<__m512i>(codes + v * kVectorBytes));
                slot[v] = _mm512_mask_mov_epi8(slot[v], _mm512_mask_cmpeq_epi8_mask(right, slot[v], from), next);
            }
        };
        if (split->categories < 0) [[likely]] {
            const __m512i cut = _mm512_set1_epi8(static_cast<char>(split->cut));
            move_if([&](__m512i code) { return _mm512_cmplt_epi8_mask(cut, code); });
        } else {
            move_if([&](__m512i code) { return outside_set(code, sets + 32 * size_t(split->categories)); });
        }
    }
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v) store(slots + v * kVectorBytes, slot[v]);
}

void sweep(const SweepSplit* splits, size_t size, const uint8_t* lanes, const uint8_t* sets, size_t rows,
           uint8_t* slots) {
    constexpr size_t kVectors = kSweepRows / kVectorBytes;
    if (rows <= kSweepRows / 2) return sweep_vectors<kVectors / 2>(splits, size, lanes, sets, slots);
    sweep_vectors<kVectors>(splits, size, lanes, sets, slots);
}

}  // namespace
}  // namespace aranya
