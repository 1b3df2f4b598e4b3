#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

// A key's place is the number of smaller keys: quadratic, but with no branch to mispredict.
template <size_t kVectors>
inline void sort_by_counting(const uint32_t* codes, size_t size, uint64_t* keys) {
    constexpr size_t kPerVector = kVectorBytes / 4;
    constexpr size_t kWidth = kVectors * kPerVector;
    static_assert(kWidth <= kSortPadding);
    int32_t tagged[kSmallSort], place[kSmallSort];
    Int32s lane{};
    for (size_t i = 0; i < kPerVector; ++i) lane[i] = static_cast<int32_t>(i);
    for (size_t at = 0; at < (size + kWidth - 1) / kWidth * kWidth; at += kPerVector)
        store(tagged + at, load<Int32s>(codes + at) << kSmallSortBits | (lane + static_cast<int32_t>(at)));
    for (size_t first = 0; first < size; first += kWidth) {
        Int32s mine[kVectors];
        Int32s places[kVectors] = {};
        for (size_t v = 0; v < kVectors; ++v) mine[v] = load<Int32s>(tagged + first + v * kPerVector);
        for (size_t i = 0; i < size; ++i) {
            for (size_t v = 0; v < kVectors; ++v) places[v] = add_where(mine[v] > tagged[i], places[v], 1);
        }
        for (size_t v = 0; v < kVectors; ++v) store(place + first + v * kPerVector, places[v]);
    }
    for (size_t i = 0; i < size; ++i) keys[place[i]] = uint64_t{codes[i]} << 32 | i;
}

void sort_small(const uint32_t* codes, size_t size, uint64_t* keys) {
    if (size <= kVectorBytes / 4) return sort_by_counting<1>(codes, size, keys);
    if (size <= kVectorBytes / 2) return sort_by_counting<2>(codes, size, keys);
    sort_by_counting<4>(codes, size, keys);
}

}  // namespace
}  // namespace aranya
