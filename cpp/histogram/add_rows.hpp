#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "layout.hpp"

// The hottest loop of all: adding a node's rows to the histograms of up to 32 features.
namespace aranya {

inline constexpr size_t kSlabWidth = 32;
// Not 256, at which every feature's first bins would share a cache set.
inline constexpr size_t kScratchStride = kMostPaddedBins;
inline constexpr size_t kCodesPerLoad = sizeof(uint64_t);

struct RowsToAdd {
    const uint8_t* codes;  // row by row, with kCodesPerLoad bytes to spare at the end
    size_t stride;
    std::span<const uint16_t> rows;
    const void* words;
    void* bins;
    LongFormat format{};  // if those are long words, which are made from narrow ones
};

// Compilers spend more instructions on this than it needs.
template <size_t kOffset, class Word>
inline void add_word(Word* bins, size_t code, Word word) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    if constexpr (std::is_integral_v<Word>) {
        asm volatile("add %[word], %c[offset](%[bins], %[code], %c[size])"
                     :
                     : [word] "r"(word), [offset] "i"(sizeof(Word) * kOffset), [bins] "r"(bins), [code] "r"(code),
                       [size] "i"(sizeof(Word))
                     : "memory", "cc");
        return;
    }
#endif
    (bins + kOffset)[code] += word;
}

// A Word is narrow, long or a Bin.
template <class Word, size_t kWidth>
void add_rows(const RowsToAdd& job) {
    // Far enough to hide a trip to memory. Wide rows are mostly of small tables, which are in the cache already.
    constexpr size_t kRowsAhead = std::is_same_v<Word, Bin> ? 24 : std::min(kMostRowsAhead, 1792 / kWidth);
    constexpr bool kIsLong = std::is_same_v<Word, uint64_t>;
    constexpr size_t kLastLoaded = (kWidth - 1) | (kCodesPerLoad - 1);
    const uint8_t* const codes = job.codes;
    const size_t stride = job.stride;
    const auto* const words = static_cast<const std::conditional_t<kIsLong, uint32_t, Word>*>(job.words);
    auto* const bins = static_cast<Word*>(job.bins);
    const LongFormat format = job.format;
    const bool may_span_two_lines = !std::has_single_bit(stride);
    // GCC would drop a call that only prefetches.
    const auto prefetch = [&](size_t row) __attribute__((always_inline)) {
        __builtin_prefetch(codes + row * stride, 0, 3);
        if (may_span_two_lines) __builtin_prefetch(codes + row * stride + kLastLoaded, 0, 3);
        __builtin_prefetch(words + row, 0, 3);
    };
    const uint16_t* row = job.rows.data();
    const uint16_t* const end = row + job.rows.size();
    for (size_t i = 0; i < std::min(kRowsAhead, job.rows.size()); ++i) prefetch(row[i]);
    for (; row != end; ++row) {
        prefetch(row[kRowsAhead]);
        const uint8_t* row_codes = codes + *row * stride;
        Word word = words[*row];
        if constexpr (kIsLong) word = format.lengthen(word);
        uint64_t loaded = 0;
        const auto add = [&]<size_t kFeature>() __attribute__((always_inline)) {
            // Loads are the bottleneck, so one brings eight codes.
            static_assert(std::endian::native == std::endian::little);
            if constexpr (kFeature % kCodesPerLoad == 0) std::memcpy(&loaded, row_codes + kFeature, kCodesPerLoad);
            add_word<kFeature * kScratchStride>(bins, loaded >> (kFeature % 2 * 8) & UINT8_MAX, word);
            if constexpr (kFeature % 2) {
                loaded >>= 16;
                asm("" : "+r"(loaded));  // or the compiler would copy and shift for each code
            }
        };
        const auto add_all = [&]<size_t... kFeatures>(std::index_sequence<kFeatures...>)
                                 __attribute__((always_inline)) { (add.template operator()<kFeatures>(), ...); };
        add_all(std::make_index_sequence<kWidth>());
    }
}

template <class Word>
void add_rows(size_t width, const RowsToAdd& job) {
    static constexpr auto kByWidth = []<size_t... kWidths>(std::index_sequence<kWidths...>) {
        return std::array{&add_rows<Word, kWidths + 1>...};
    }(std::make_index_sequence<kSlabWidth>());
    kByWidth[width - 1](job);
}

}  // namespace aranya
