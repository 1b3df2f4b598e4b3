#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

template <class Code>
void gather_codes(const Code* column, size_t stride, const uint32_t* rows, size_t size, uint32_t* __restrict codes,
                  uint32_t* range) {
    constexpr size_t kFewestForVectors = 64;
    uint32_t lowest = UINT32_MAX;
    uint32_t highest = 0;
    const auto take = [&](size_t i, uint32_t code) {
        codes[i] = code;
        lowest = smaller(code, lowest);
        highest = larger(code, highest);
    };
    const volatile Code* scattered = column;  // quicker left scalar
    if (!rows) {
        for (size_t i = 0; i < size; ++i) take(i, column[i]);
    } else if (size < kFewestForVectors) {
#pragma GCC unroll 4
        for (size_t i = 0; i < size; ++i) take(i, scattered[rows[i] * stride]);
    } else {
#pragma GCC unroll 8
        for (size_t i = 0; i < size; ++i) codes[i] = scattered[rows[i] * stride];
        for (size_t i = 0; i < size; ++i) take(i, codes[i]);
    }
    range[0] = lowest;
    range[1] = highest;
}

void fill_buckets(const uint32_t* codes, const Moments* rows, size_t size, uint32_t lowest, int shift, size_t count,
                  Moments* buckets) {
    // Each sum waits for the last one in its bucket, so where buckets are few they get four banks in turn.
    const size_t bank_count = count <= 128 && size >= 12 * count ? 4 : 1;
    const size_t spacing = bank_count > 1 ? count : 0;
    std::memset(static_cast<void*>(buckets), 0, bank_count * count * sizeof(Moments));
    Moments* const banks[] = {buckets, buckets + spacing, buckets + 2 * spacing, buckets + 3 * spacing};
    size_t i = 0;
    for (; i + 4 <= size; i += 4) {
#pragma GCC unroll 4
        for (size_t bank = 0; bank < 4; ++bank) banks[bank][(codes[i + bank] - lowest) >> shift] += rows[i + bank];
    }
    for (; i < size; ++i) buckets[(codes[i] - lowest) >> shift] += rows[i];
    for (size_t b = 0; b < spacing; ++b) buckets[b] += banks[1][b] + banks[2][b] + banks[3][b];
}

size_t places_in_buckets(const uint32_t* codes, size_t size, uint32_t lowest, int shift, const uint32_t* set,
                         uint32_t* places) {
    size_t found = 0;
    size_t i = 0;
#ifdef __AVX2__
    const auto low = load<__m256i>(set), high = load<__m256i>(set + 8);
    for (Int32s indices{0, 1, 2, 3, 4, 5, 6, 7}; i + 8 <= size; i += 8, indices += 8) {
        const UInt32s buckets = (load<UInt32s>(codes + i) - lowest) >> shift;
        const auto word_in = [&](__m256i half) {
            return std::bit_cast<UInt32s>(_mm256_permutevar8x32_epi32(half, std::bit_cast<__m256i>(buckets >> 5)));
        };
        const UInt32s words = std::bit_cast<Int32s>(buckets) > 255 ? word_in(high) : word_in(low);
        const unsigned wanted = mask_of(std::bit_cast<Int32s>(words << (~buckets & 31)));
        store(places + found, packed(indices, wanted));
        found += __builtin_popcount(wanted);
    }
#endif
    for (; i < size; ++i) {
        const uint32_t bucket = (codes[i] - lowest) >> shift;
        places[found] = static_cast<uint32_t>(i);
        found += set[bucket / 32] >> bucket % 32 & 1;
    }
    return found;
}

size_t part_by_cut(uint32_t* rows, const uint32_t* codes, size_t size, CodeCut given, uint32_t* spare,
                   uint32_t* nearest) {
    const auto [cut, also_left, mask] = given;
    constexpr size_t kPerVector = kVectorBytes / 4;
    // Unsigned differences wrap, so one minimum finds the nearest code on each side of the cut.
    uint32_t under = UINT32_MAX;
    uint32_t over = UINT32_MAX;
    size_t lefts = 0;
    size_t i = 0;
    if (size >= kPerVector) {
        UInt32s unders = UInt32s{} + under;
        UInt32s overs = unders;
        for (; i + kPerVector <= size; i += kPerVector) {
            const auto row_codes = load<UInt32s>(codes + i) & mask;
            const auto below = cut - row_codes;
            const auto above = ~below;
            unders = below < unders ? below : unders;
            overs = above < overs ? above : overs;
            const unsigned left = mask_of((row_codes <= cut) | (row_codes == also_left));
            const auto these = load<Int32s>(rows + i);
            store(spare + (i - lefts), packed(these, left ^ ((1u << kPerVector) - 1)));
            store(rows + lefts, packed(these, left));
            lefts += __builtin_popcount(left);
        }
        for (size_t lane = 0; lane < kPerVector; ++lane) {
            under = unders[lane] < under ? unders[lane] : under;
            over = overs[lane] < over ? overs[lane] : over;
        }
    }
    for (; i < size; ++i) {
        const uint32_t row = rows[i];
        const uint32_t code = codes[i] & mask;
        const uint32_t below = cut - code;
        under = below < under ? below : under;
        over = ~below < over ? ~below : over;
        rows[lefts] = spare[i - lefts] = row;
        lefts += (code <= cut) | (code == also_left);
    }
    std::memcpy(rows + lefts, spare, (size - lefts) * sizeof(uint32_t));
    nearest[0] = cut - under;
    nearest[1] = cut + 1 + over;
    return lefts;
}

}  // namespace
}  // namespace aranya
