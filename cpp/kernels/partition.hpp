#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

#ifdef __AVX2__
constexpr Packings<2> kPackings;

inline __m128i gather_sixteen(const uint16_t* rows, const uint8_t* codes) {
    using Bytes = uint8_t __attribute__((vector_size(16)));
    Bytes gathered{};
#pragma GCC unroll 8
    for (int i = 0; i < 16; i += 2) {
        const auto two = load<uint32_t>(rows + i);
        gathered[i] = codes[two & 65535], gathered[i + 1] = codes[two >> 16];
    }
    return std::bit_cast<__m128i>(gathered);
}
#endif

size_t part_rows(uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* left_codes, uint16_t* spare) {
    size_t lefts = 0, i = 0;
#ifdef __AVX2__
    // Looking up a batch first keeps the cache misses clear of the chain of stores.
    constexpr size_t kBatch = 32, kAhead = 64;
    uint32_t rights[kBatch];
    const size_t spacing = size > 0 ? (rows[size - 1] - rows[0]) / size : 0;
    while (size - i >= 32) {
        const size_t groups = (size - i) / 32 < kBatch ? (size - i) / 32 : kBatch;
        for (size_t group = 0; group < groups; ++group) {
            const uint16_t* from = rows + i + 32 * group;
            if (spacing < 32) {
                for (size_t line = 0; line < spacing + 2; line += 2)
                    __builtin_prefetch(codes + from[0] + 2048 + 32 * line);
            } else {
#pragma GCC unroll 8
                for (size_t j = 0; j < 32; ++j) __builtin_prefetch(codes + from[kAhead + j]);
            }
            const __m256i gathered = _mm256_set_m128i(gather_sixteen(from + 16, codes), gather_sixteen(from, codes));
            rights[group] =
                _mm256_movemask_epi8(std::bit_cast<__m256i>(outside_set(std::bit_cast<Int8s>(gathered), left_codes)));
        }
        const auto* masks = reinterpret_cast<const uint8_t*>(rights);
        for (const size_t end = i + 32 * groups; i < end; i += 8) {
            const unsigned right = *masks++;
            const __m128i eight = load<__m128i>(rows + i);
            store(spare + (i - lefts), _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[right])));
            store(rows + lefts, _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[255 - right])));
            lefts += 8 - __builtin_popcount(right);
        }
    }
#endif
    for (; i < size; ++i) {
        const uint16_t row = rows[i];
        rows[lefts] = spare[i - lefts] = row;
        lefts += left_codes[codes[row] / 8] >> codes[row] % 8 & 1;
    }
    std::memcpy(rows + lefts, spare, (size - lefts) * sizeof(uint16_t));
    return lefts;
}

}  // namespace
}  // namespace aranya
