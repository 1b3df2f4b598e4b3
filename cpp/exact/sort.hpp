#pragma once

#include <array>
#include <utility>

#include "criteria.hpp"

namespace aranya {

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
