#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../rules/random.hpp"
#include "kernels.hpp"

namespace aranya {
namespace {

#ifdef __AVX512F__
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
constexpr size_t kLanes = kVectorBytes / 8;

using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Int64s = int64_t __attribute__((vector_size(kVectorBytes)));
using UInt64s = uint64_t __attribute__((vector_size(kVectorBytes)));
using Int32s = int32_t __attribute__((vector_size(kVectorBytes)));
using UInt32s = uint32_t __attribute__((vector_size(kVectorBytes)));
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

inline Doubles absolute(Doubles x) { return std::bit_cast<Doubles>(std::bit_cast<Int64s>(x) & INT64_MAX); }

// `sum` plus `amount`, in the lanes that are all ones.
template <class Flags, class Vector, class Number>
inline Vector add_where(Flags flags, Vector sum, Number amount) {
#ifdef __AVX512F__
    return flags ? sum + amount : sum;
#else
    using Bits = std::conditional_t<sizeof amount == 8, int64_t, int32_t>;
    return sum + std::bit_cast<Vector>(flags & std::bit_cast<Bits>(amount));
#endif
}

// Writes two vectors, whose 8-byte lanes come from `first` and `second` in turn.
template <class Vector>
inline void interleave(Vector first, Vector second, Vector* halves) {
#ifdef __AVX512F__
    halves[0] = __builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11);
    halves[1] = __builtin_shufflevector(first, second, 4, 12, 5, 13, 6, 14, 7, 15);
#elif defined(__AVX2__)
    const Vector even = __builtin_shufflevector(first, second, 0, 4, 2, 6);
    const Vector odd = __builtin_shufflevector(first, second, 1, 5, 3, 7);
    halves[0] = __builtin_shufflevector(even, odd, 0, 1, 4, 5);
    halves[1] = __builtin_shufflevector(even, odd, 2, 3, 6, 7);
#else
    halves[0] = __builtin_shufflevector(first, second, 0, 2);
    halves[1] = __builtin_shufflevector(first, second, 1, 3);
#endif
}

inline double largest(Doubles vector) {
    double best = vector[0];
    for (size_t lane = 1; lane < kLanes; ++lane) best = vector[lane] > best ? vector[lane] : best;
    return best;
}

inline void draw(const RowDraws draws, size_t first, size_t size, uint32_t* out) {
    if (draws.ids) {
        for (size_t i = 0; i < size; ++i) out[i] = hash32(draws.seed, draws.ids[first + i]);
        return;
    }
    for (auto id = static_cast<uint32_t>(draws.first_id + first); size > 0; --size) *out++ = hash32(draws.seed, id++);
}

// A bit for each lane that is all ones.
inline unsigned mask_of(Int32s flags) {
#ifdef __AVX512F__
    return _mm512_movepi32_mask(std::bit_cast<__m512i>(flags));
#elif defined(__AVX2__)
    return _mm256_movemask_ps(std::bit_cast<__m256>(flags));
#elif defined(__aarch64__)
    return vaddvq_u32(std::bit_cast<uint32x4_t>(flags & Int32s{1, 2, 4, 8}));
#else
    return (flags[0] & 1) | (flags[1] & 2) | (flags[2] & 4) | (flags[3] & 8);
#endif
}

inline unsigned mask_of_wide(Int64s flags) {
#ifdef __AVX512F__
    return _mm512_movepi64_mask(std::bit_cast<__m512i>(flags));
#elif defined(__AVX2__)
    return _mm256_movemask_pd(std::bit_cast<__m256d>(flags));
#else
    return (flags[0] & 1) | (flags[1] & 2);
#endif
}

#ifdef __AVX512F__
// All ones in the lanes of vector `v` whose bits are set.
inline Int64s lanes_of(uint64_t bits, size_t v) {
    return std::bit_cast<Int64s>(_mm512_movm_epi64(static_cast<__mmask8>(bits >> v * kLanes)));
}
#else
// For each pattern of kLanes bits, a mask in each lane.
struct LaneMasks {
    constexpr LaneMasks() {
        for (size_t i = 0; i < (kLanes << kLanes); ++i)
            lanes[i / kLanes][i % kLanes] = -static_cast<int64_t>(i / kLanes >> i % kLanes & 1);
    }

    alignas(64) int64_t lanes[1 << kLanes][kLanes] = {};
};
constexpr LaneMasks kLaneMasks;

inline Int64s lanes_of(uint64_t bits, size_t v) {
    return load<Int64s>(kLaneMasks.lanes[bits >> v * kLanes & ((1 << kLanes) - 1)]);
}
#endif

// For each 8-bit mask, the marked lanes in order and then the first lane, with each as kBytes byte indices.
template <int kBytes>
struct Packings {
    alignas(16) uint8_t of[256][8 * kBytes] = {};
    constexpr Packings() {
        for (int mask = 0; mask < 256; ++mask) {
            for (int byte = 0, out = 0; byte < 8 * kBytes; ++byte) {
                of[mask][byte] = static_cast<uint8_t>(byte % kBytes);
                if (mask >> byte / kBytes & 1) of[mask][out++] = static_cast<uint8_t>(byte);
            }
        }
    }
};

// The marked lanes, and after them copies of the first lane.
inline Int32s packed(Int32s lanes, unsigned mask) {
#ifdef __AVX512F__
    const auto all = std::bit_cast<__m512i>(lanes);
    const auto first = std::bit_cast<__m512i>(Int32s{} + lanes[0]);
    return std::bit_cast<Int32s>(_mm512_mask_compress_epi32(first, static_cast<__mmask16>(mask), all));
#elif defined(__AVX2__)
    static constexpr Packings<1> kPackings;
    const __m256i wide = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(kPackings.of[mask])));
    return std::bit_cast<Int32s>(_mm256_permutevar8x32_epi32(std::bit_cast<__m256i>(lanes), wide));
#elif defined(__aarch64__)
    static constexpr Packings<4> kPackings;
    return std::bit_cast<Int32s>(vqtbl1q_u8(std::bit_cast<uint8x16_t>(lanes), vld1q_u8(kPackings.of[mask])));
#else
    static constexpr Packings<1> kPackings;
    const uint8_t* order = kPackings.of[mask];
    return Int32s{lanes[order[0]], lanes[order[1]], lanes[order[2]], lanes[order[3]]};
#endif
}

#ifdef __AVX512F__
// A bit for each lane whose code is not in the 256-bit set.
inline uint64_t outside_set(__m512i codes, const uint8_t* set) {
    const __m512i twice = _mm512_broadcast_i64x4(load<__m256i>(set));  // so the shift may bring in any sixth bit
    const __m512i byte = _mm512_permutexvar_epi8(_mm512_srli_epi16(codes, 3), twice);
    const __m512i bit = _mm512_permutexvar_epi8(codes, _mm512_set1_epi64(0x8040201008040201));
    return _mm512_testn_epi8_mask(byte, bit);
}

// A mask of the first `count` lanes, or of all 64.
inline uint64_t first_lanes(size_t count) { return count < 64 ? (uint64_t{1} << count) - 1 : UINT64_MAX; }
#else
// All ones in the lanes whose code is not in the 256-bit set.
inline Int8s outside_set(Int8s codes, const uint8_t* set) {
#ifdef __AVX2__
    const __m256i code = std::bit_cast<__m256i>(codes), byte = _mm256_srli_epi16(code, 3) & _mm256_set1_epi8(15);
    const auto half = [&](int at) {
        return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(set + at)), byte);
    };
    const __m256i bit = _mm256_shuffle_epi8(_mm256_set1_epi64x(0x8040201008040201ull), code & _mm256_set1_epi8(7));
    return std::bit_cast<Int8s>(_mm256_blendv_epi8(half(0), half(16), code) & bit) == 0;
#elif defined(__aarch64__)
    const auto code = std::bit_cast<uint8x16_t>(codes);
    const uint8x16_t byte = vqtbl2q_u8(uint8x16x2_t{{vld1q_u8(set), vld1q_u8(set + 16)}}, code >> 3);
    return std::bit_cast<Int8s>(byte & vshlq_u8(vdupq_n_u8(1), std::bit_cast<int8x16_t>(code & 7))) == 0;
#else
    Int8s outside{};
    for (size_t lane = 0; lane < kVectorBytes; ++lane) {
        const uint8_t code = static_cast<uint8_t>(codes[lane]);
        outside[lane] = static_cast<int8_t>((set[code / 8] >> (code % 8) & 1) - 1);
    }
    return outside;
#endif
}
#endif

// Adds in the same order whatever the vector width.
inline double sum(const double* values, size_t size) {
    static_assert(kLossLanes == 8);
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
