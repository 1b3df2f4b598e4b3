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

// Appends the marked ones of eight rows to `rights` and the others to `lefts`, and returns the number of those.
inline size_t share_eight(__m128i eight, unsigned mask, uint16_t* lefts, uint16_t* rights) {
    store(rights, _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[mask])));
    store(lefts, _mm_shuffle_epi8(eight, load<__m128i>(kPackings.of[255 - mask])));
    return 8 - __builtin_popcount(mask);
}
#endif

size_t sample_rows(const RowDraws& draws, size_t size, uint32_t limit, uint16_t* chosen, uint16_t* rest) {
    constexpr size_t kBatch = 1024;
    uint32_t lots[kBatch];
    size_t taken = 0;
    for (size_t i = 0; i < size;) {
        const size_t end = size - i < kBatch ? size : i + kBatch;
        draw(draws, i, end - i, lots);
#ifdef __AVX2__
        using Eight = uint16_t __attribute__((vector_size(16)));
        for (; i + 8 <= end; i += 8) {
            const auto rows = std::bit_cast<__m128i>(Eight{0, 1, 2, 3, 4, 5, 6, 7} + static_cast<uint16_t>(i));
            taken += share_eight(rows, mask_of(load<UInt32s>(lots + i % kBatch) > limit), chosen + taken,
                                 rest + (i - taken));
        }
#endif
        for (; i < end; ++i) {
            chosen[taken] = rest[i - taken] = static_cast<uint16_t>(i);
            taken += lots[i % kBatch] <= limit;
        }
    }
    return taken;
}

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
            lefts += share_eight(load<__m128i>(rows + i), *masks++, rows + lefts, spare + (i - lefts));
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
