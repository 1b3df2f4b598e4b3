#pragma once

#include <array>
#include <utility>

#include "criteria.hpp"

namespace aranya {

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

// Some of a node's buckets of neighbouring codes.
class BucketSet {
public:
    static constexpr size_t kMostBuckets = 512;

    BucketSet(uint32_t lowest, int shift) : lowest_(lowest), shift_(shift) {}

    // In rising order.
    void add(uint32_t bucket) {
        bits_[bucket / 32] |= 1u << bucket % 32;
        first_ = std::min(first_, bucket);
        last_ = bucket;
    }
    bool empty() const { return first_ == kMostBuckets; }

    // Returns the sorted keys of the rows in these buckets. The two buffers have room for a key each row, and 4 more.
    std::span<Key> sort_rows(std::span<const uint32_t> codes, Key* keys, Key* spare) const {
        auto* const places = reinterpret_cast<uint32_t*>(spare);
        const size_t size = kernels().places_in_buckets(codes.data(), codes.size(), lowest_, shift_, bits_, places);
        for (size_t i = 0; i < size; ++i) keys[i] = make_key(codes[places[i]], places[i]);
        return {sort_keys(keys, spare, size, lowest_ + (first_ << shift_), lowest_ + ((last_ + 1) << shift_) - 1),
                size};
    }

private:
    uint32_t bits_[kMostBuckets / 32] = {};
    uint32_t first_ = kMostBuckets;
    uint32_t last_ = 0;
    uint32_t lowest_;
    int shift_;
};

}  // namespace aranya
