#pragma once

#include "../simd.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsAtOnce = 32;
using RowIndices = uint16_t __attribute__((vector_size(64)));

// Of the `present` rows, appends the marked ones to `rights` and the others to `lefts`. Returns the number of those.
// Compressing straight to memory would be very slow on Zen 4.
inline size_t share_rows(__m512i rows, uint32_t marked, uint32_t present, uint16_t* lefts, uint16_t* rights) {
    const auto append = [rows](uint32_t chosen, uint16_t* list) {
        const unsigned count = __builtin_popcount(chosen);
        _mm512_mask_storeu_epi16(list, _bzhi_u32(UINT32_MAX, count), _mm512_maskz_compress_epi16(chosen, rows));
        return count;
    };
    append(present & marked, rights);
    return append(present & ~marked, lefts);
}

size_t sample_rows(const RowDraws& draws, size_t size, uint32_t limit, uint16_t* chosen, uint16_t* rest) {
    constexpr size_t kBatch = 1024;
    alignas(64) uint32_t hashes[kBatch] = {};
    RowIndices rows{};
    for (uint16_t lane = 0; lane < kRowsAtOnce; ++lane) rows[lane] = lane;
    size_t taken = 0;
    for (size_t i = 0; i < size; i += kRowsAtOnce, rows += kRowsAtOnce) {
        if (i % kBatch == 0) draw(draws, i, smaller(kBatch, size - i), hashes);
        const auto above = [&](size_t at) { return mask_of(load<UInt32s>(hashes + at % kBatch) > limit); };
        const auto present = static_cast<uint32_t>(first_lanes(size - i));
        taken += share_rows(std::bit_cast<__m512i>(rows), above(i) | above(i + 16) << 16, present, chosen + taken,
                            rest + (i - taken));
    }
    return taken;
}

// Where a node's rows lie close, every code between them is tested, 64 at a time. The rows then find their own bits in
// windows of that bitmap. It writes a bit for each row whose code is not in the set.
inline void mark_close_rows(const uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* set,
                            uint32_t* marks) {
    constexpr size_t kWindowWords = 64;
    constexpr size_t kBytesAhead = 2048;
    alignas(64) uint16_t bitmap[(UINT16_MAX + 1) / 16 + kWindowWords];
    const size_t end = size_t{rows[size - 1]} + 1;
    size_t at = rows[0] / 64 * 64;
    for (; at + 64 <= end; at += 64) {
        __builtin_prefetch(codes + at + kBytesAhead);
        store(bitmap + at / 16, outside_set(load<__m512i>(codes + at), set));
    }
    store(bitmap + at / 16, outside_set(_mm512_maskz_loadu_epi8(first_lanes(end - at), codes + at), set));
    for (size_t i = 0; i < size; i += kRowsAtOnce) {
        const auto these = load<RowIndices>(rows + i);
        const RowIndices bits = 1 << (these & 15);
        const uint16_t last_word = rows[smaller(i + kRowsAtOnce, size) - 1] / 16;
        __m512i words = _mm512_setzero_si512();
        for (uint16_t first_word = rows[i] / 16; first_word <= last_word; first_word += kWindowWords) {
            const auto places = std::bit_cast<__m512i>((these >> 4) - first_word);
            const __m512i found = _mm512_permutex2var_epi16(load<__m512i>(bitmap + first_word), places,
                                                            load<__m512i>(bitmap + first_word + 32));
            words = _mm512_mask_mov_epi16(found, _mm512_movepi16_mask(places), words);
        }
        marks[i / kRowsAtOnce] = _mm512_test_epi16_mask(words, std::bit_cast<__m512i>(bits));
    }
}

// The same, for rows that have a cache line each. Separate loads are quicker than a gather.
inline void mark_scattered_rows(const uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* set,
                                uint32_t* marks) {
    constexpr size_t kBatch = 512;
    alignas(64) uint8_t gathered[kBatch];
    for (size_t first = 0; first < size; first += kBatch) {
        const size_t count = smaller(kBatch, size - first);
#pragma GCC unroll 8
        for (size_t i = 0; i < count; ++i) gathered[i] = *static_cast<const volatile uint8_t*>(codes + rows[first + i]);
        for (size_t i = 0; i < count; i += 64)
            store(marks + (first + i) / kRowsAtOnce, outside_set(load<__m512i>(gathered + i), set));
    }
}

size_t part_rows(uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* left_codes, uint16_t* spare) {
    constexpr size_t kMostCloseSpacing = 28;
    if (size == 0) return 0;
    uint32_t goes_right[(UINT16_MAX + 1) / kRowsAtOnce];
    uint8_t set[32];  // a copy, which the stores can't alias
    std::memcpy(set, left_codes, sizeof set);
    if (static_cast<size_t>(rows[size - 1] - rows[0]) < kMostCloseSpacing * size) {
        mark_close_rows(rows, size, codes, set, goes_right);
    } else {
        mark_scattered_rows(rows, size, codes, set, goes_right);
    }
    size_t lefts = 0;
    for (size_t i = 0; i < size; i += kRowsAtOnce) {
        const auto present = static_cast<uint32_t>(first_lanes(size - i));
        lefts += share_rows(load<__m512i>(rows + i), goes_right[i / kRowsAtOnce], present, rows + lefts,
                            spare + (i - lefts));
    }
    std::memcpy(rows + lefts, spare, (size - lefts) * sizeof(uint16_t));
    return lefts;
}

}  // namespace
}  // namespace aranya
