#pragma once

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

// A narrow word that filled up. Its count has wrapped to 0.
struct Carry {
    uint32_t bin, sums;
};

struct RowsToAdd {
    const uint8_t* codes;  // row by row, with kCodesPerLoad bytes to spare at the end
    size_t stride;
    std::span<const uint16_t> rows;
    const void* words;
    void* bins;
    Carry* carries;
};

// Returns the carry. Compilers spend two more instructions on this than it needs.
template <size_t kOffset>
inline bool add_word(uint32_t* bins, size_t code, uint32_t word) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    bool carry;
    asm volatile("addl %k[word], %c[offset](%[bins], %[code], 4)"
                 : "=@ccc"(carry)
                 : [word] "r"(word), [offset] "i"(4 * kOffset), [bins] "r"(bins), [code] "r"(code)
                 : "memory");
    return carry;
#else
    return __builtin_add_overflow(bins[kOffset + code], word, &bins[kOffset + code]);
#endif
}

// With kWatch, words that fill up are reset and listed as carries, whose end is returned.
template <class Word, bool kWatch, size_t kWidth>
Carry* add_rows(const RowsToAdd& job) {
    constexpr size_t kRowsAhead = 24;
    const uint8_t* const codes = job.codes;
    const size_t stride = job.stride;
    const auto* const words = static_cast<const Word*>(job.words);
    auto* const bins = static_cast<Word*>(job.bins);
    Carry* carries = job.carries;
    const auto prefetch = [&](size_t row) {
        __builtin_prefetch(codes + row * stride, 0, 3);
        __builtin_prefetch(words + row, 0, 3);
    };
    const uint16_t *row = job.rows.data(), *const end = row + job.rows.size();
    for (size_t i = 0; i < std::min(kRowsAhead, job.rows.size()); ++i) prefetch(row[i]);
    for (; row != end; ++row) {
        prefetch(row[kRowsAhead]);
        const uint8_t* row_codes = codes + *row * stride;
        const Word word = words[*row];
        uint64_t loaded = 0;
        const auto add = [&]<size_t kFeature>() __attribute__((always_inline)) {
            constexpr size_t kOffset = kFeature * kScratchStride;
            if constexpr (kWatch) {
                const size_t code = row_codes[kFeature];
                if (add_word<kOffset>(bins, code, word)) [[unlikely]]
                    *carries++ = {static_cast<uint32_t>(kOffset + code), std::exchange(bins[kOffset + code], 0)};
            } else {
                // With no branches, loads are the bottleneck, so one brings eight codes.
                static_assert(std::endian::native == std::endian::little);
                if constexpr (kFeature % kCodesPerLoad == 0) std::memcpy(&loaded, row_codes + kFeature, kCodesPerLoad);
                const size_t code = loaded >> (kFeature % 2 * 8) & UINT8_MAX;
                if constexpr (sizeof(Word) == sizeof(uint32_t)) {
                    add_word<kOffset>(bins, code, word);
                } else {
                    (bins + kOffset)[code] += word;
                }
                if constexpr (kFeature % 2) {
                    loaded >>= 16;
                    asm("" : "+r"(loaded));  // or the compiler would copy and shift for each code
                }
            }
        };
        const auto add_all = [&]<size_t... kFeatures>(std::index_sequence<kFeatures...>)
                                 __attribute__((always_inline)) { (add.template operator()<kFeatures>(), ...); };
        add_all(std::make_index_sequence<kWidth>());
    }
    return carries;
}

template <class Word, bool kWatch>
Carry* add_rows(size_t width, const RowsToAdd& job) {
    static constexpr auto kByWidth = []<size_t... kWidths>(std::index_sequence<kWidths...>) {
        return std::array{&add_rows<Word, kWatch, kWidths + 1>...};
    }(std::make_index_sequence<kSlabWidth>());
    return kByWidth[width - 1](job);
}

}  // namespace aranya
