#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels.hpp"

namespace aranya {
namespace {

#ifdef __AVX2__
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
constexpr size_t kLanes = kVectorBytes / 8;

using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Int64s = int64_t __attribute__((vector_size(kVectorBytes)));
using UInt64s = uint64_t __attribute__((vector_size(kVectorBytes)));
using Int32s = int32_t __attribute__((vector_size(kVectorBytes)));
using Int8s = int8_t __attribute__((vector_size(kVectorBytes)));

template <class Vector = Doubles>
inline Vector load(const void* from, size_t bytes = sizeof(Vector)) {
    Vector vector{};
    std::memcpy(&vector, from, bytes);
    return vector;
}

template <class Vector>
inline void store(void* to, Vector vector, size_t bytes = sizeof(Vector)) {
    std::memcpy(to, &vector, bytes);
}

// Calls body(index, bytes) for each vector of doubles; only the last may be short.
template <class Body>
[[gnu::flatten]] inline void for_vectors(size_t size, Body body) {
    size_t i = 0;
    for (; i + kLanes <= size; i += kLanes) body(i, kVectorBytes);
    if (i < size) body(i, (size - i) % kLanes * 8);
}

inline Doubles larger(Doubles a, Doubles b) { return a > b ? a : b; }
inline Doubles absolute(Doubles x) { return std::bit_cast<Doubles>(std::bit_cast<Int64s>(x) & INT64_MAX); }

inline double largest(Doubles vector) {
    double best = vector[0];
    for (size_t lane = 1; lane < kLanes; ++lane) best = vector[lane] > best ? vector[lane] : best;
    return best;
}

// Adds in the same order whatever the vector width.
inline double sum(const double* values, size_t size) {
    Doubles partial[8 / kLanes] = {};
    size_t i = 0;
    for (; i + 8 <= size; i += 8) {
        for (size_t part = 0; part < 8 / kLanes; ++part) partial[part] += load(values + i + part * kLanes);
    }
    double total = 0;
    for (size_t lane = 0; lane < 8; ++lane) total += partial[lane / kLanes][lane % kLanes];
    for (; i < size; ++i) total += values[i];
    return total;
}

}  // namespace
}  // namespace aranya
