#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

#ifdef __AVX2__
// For each 8-bit mask, the byte shuffle that packs the marked 16-bit lanes to the front.
struct Packings {
    alignas(16) uint8_t of[256][16] = {};
    constexpr Packings() {
        for (int mask = 0; mask < 256; ++mask) {
            for (int byte = 0, out = 0; byte < 16; ++byte) {
                if (mask >> byte / 2 & 1) of[mask][out++] = static_cast<uint8_t>(byte);
            }
        }
    }
};
constexpr Packings kPackings;
#endif

size_t part_rows(uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* goes_left, uint16_t* spare) {
    // Looking up a batch first keeps the cache misses clear of the chain of stores.
    constexpr size_t kBatch = 512, kAhead = 64;
    uint8_t sides[kBatch];
    const bool scattered = size > 0 && size_t{rows[size - 1]} > rows[0] + 16 * size;
    size_t lefts = 0;
    for (size_t first = 0; first < size; first += kBatch) {
        const size_t batch = size - first < kBatch ? size - first : kBatch;
        const uint16_t* from = rows + first;
        size_t i = 0;
        for (; i + 4 <= batch; i += 4) {
            __builtin_prefetch(codes + from[i + kAhead - 4] + (scattered ? 0 : 512));
            if (scattered) {
                for (size_t j = 1; j < 4; ++j) __builtin_prefetch(codes + from[i + kAhead - 4 + j]);
            }
#pragma GCC unroll 4
            for (size_t j = i; j < i + 4; ++j) *static_cast<volatile uint8_t*>(sides + j) = goes_left[codes[from[j]]];
        }
        for (; i < batch; ++i) sides[i] = goes_left[codes[from[i]]];
        i = 0;
#ifdef __AVX2__
        for (; i + 8 <= batch; i += 8) {
            const auto mask = static_cast<unsigned>(load<uint64_t>(sides + i) * 0x0102040810204080ull >> 56);
            const __m128i eight = load<__m128i>(from + i);
            store(spare + (first + i - lefts), _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[255 - mask])));
            store(rows + lefts, _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[mask])));
            lefts += __builtin_popcount(mask);
        }
#endif
        for (; i < batch; ++i) {
            rows[lefts] = spare[first + i - lefts] = from[i];
            lefts += sides[i];
        }
    }
    std::memcpy(rows + lefts, spare, (size - lefts) * sizeof(uint16_t));
    return lefts;
}

}  // namespace
}  // namespace aranya
