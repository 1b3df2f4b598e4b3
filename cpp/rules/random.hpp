#pragma once

#include "portable.hpp"

// Draws are hashes of what they are drawn for, so they don't depend on threads, workers or order.
namespace aranya {

static inline uint64_t hash64(uint64_t seed, uint64_t item) {
    uint64_t x = seed + (item + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

// For rows: 32-bit products vectorise.
static inline uint32_t hash32(uint32_t seed, uint32_t item) {
    uint32_t x = item * 0x9E3779B1u + seed;
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

static inline double unit_interval(uint64_t hash) { return static_cast<double>(hash >> 11) * 0x1p-53; }

static inline uint32_t below(uint64_t hash, uint32_t bound) {
    return static_cast<uint32_t>(((hash >> 32) * bound) >> 32);
}

}  // namespace aranya
