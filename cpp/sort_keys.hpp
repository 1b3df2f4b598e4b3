#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/kernels.hpp"

namespace aranya {

using Key = uint64_t;  // a code above a place, such as a row's in its node
inline uint32_t code_of(Key key) { return static_cast<uint32_t>(key >> 32); }
inline uint32_t place_of(Key key) { return static_cast<uint32_t>(key); }
inline Key make_key(uint32_t code, size_t place) { return Key{code} << 32 | place; }

// Sorts keys by their codes, which lie in [lowest, highest]. Returns whichever buffer holds the result.
inline Key* sort_keys(Key* keys, Key* spare, size_t size, uint32_t lowest, uint32_t highest) {
    if (size <= kSmallSort && highest < kSmallSortCodes) {
        uint32_t codes[kSmallSort + kSortPadding];
        std::fill_n(codes + size, kSortPadding, 0);
        for (size_t i = 0; i < size; ++i) codes[i] = code_of(keys[i]);
        kernels().sort_small(codes, size, spare);
        for (size_t i = 0; i < size; ++i) spare[i] = keys[place_of(spare[i])];
        return spare;
    }
    const int bits = static_cast<int>(std::bit_width(highest - lowest));
    const int widest = std::clamp(static_cast<int>(std::bit_width(size)) + 1, 6, 11);
    const int passes = (bits + widest - 1) / widest;
    std::array<uint32_t, 2048> starts;
    for (int pass = 0; pass < passes; ++pass) {
        const int width = (bits + passes - 1) / passes;
        const int shift = pass * width;
        const uint32_t digits = 1u << width;
        const auto digit = [=](Key key) { return (code_of(key) - lowest) >> shift & (digits - 1); };
        std::fill_n(starts.begin(), digits, 0);
        for (size_t i = 0; i < size; ++i) ++starts[digit(keys[i])];
        for (uint32_t d = 0, sum = 0; d < digits; ++d) sum += std::exchange(starts[d], sum);
        for (size_t i = 0; i < size; ++i) spare[starts[digit(keys[i])]++] = keys[i];
        std::swap(keys, spare);
    }
    return keys;
}

}  // namespace aranya
