#pragma once

#include "../simd.hpp"

namespace aranya {
namespace {

// A binary search of 256 edges, for a vector of values at once. Each step's edges lie in vectors of their own, where a
// permutation looks them up.
template <class Real>
class EdgeSearch {
public:
    typedef Real Reals __attribute__((vector_size(kVectorBytes)));
    using Counts = decltype(Reals{} < Reals{});
    static constexpr size_t kPerVector = kVectorBytes / sizeof(Real);

    // The last step takes every other edge, the step before takes every other one of the rest, and so on.
    explicit EdgeSearch(const Real* edges) {
        Counts evens{};
        for (int lane = 0; lane < int{kPerVector}; ++lane) evens[lane] = 2 * lane;
        Reals rest[kByteCodes / kPerVector];
        std::memcpy(rest, edges, sizeof rest);
#pragma GCC unroll 8
        for (size_t step = kSteps; step > 0; --step) {
            const size_t vectors = vectors_of(step - 1);
#pragma GCC unroll 16
            for (size_t v = 0; v < vectors; ++v) {
                edges_[step - 1][v] = pick(rest[2 * v], rest[2 * v + 1], evens);
                rest[v] = pick(rest[2 * v], rest[2 * v + 1], evens + 1);
            }
        }
    }

    template <size_t kStep = 0>
    Counts count_below(Reals values, Counts so_far = Counts{}) const {
        if constexpr (kStep == kSteps) {
            return so_far;
        } else {
            const Reals edges = look_up<vectors_of(kStep)>(edges_[kStep], so_far);
            const Counts doubled = so_far + so_far;
            return count_below<kStep + 1>(values, edges < values ? doubled + 1 : doubled);
        }
    }

    static auto low_bytes(Counts counts) {
        if constexpr (sizeof(Real) == 4) {
            return _mm512_cvtepi32_epi8(std::bit_cast<__m512i>(counts));
        } else {
            return _mm_cvtsi128_si64(_mm512_cvtepi64_epi8(std::bit_cast<__m512i>(counts)));
        }
    }

private:
    static constexpr size_t kSteps = 8;
    static constexpr size_t vectors_of(size_t step) { return divide_up(size_t{1} << step, kPerVector); }

    static Reals pick(Reals first, Reals second, Counts places) {
        if constexpr (sizeof(Real) == 4) {
            return _mm512_permutex2var_ps(first, std::bit_cast<__m512i>(places), second);
        } else {
            return _mm512_permutex2var_pd(first, std::bit_cast<__m512i>(places), second);
        }
    }

    template <size_t kVectors>
    static Reals look_up(const Reals* table, Counts places) {
        if constexpr (kVectors <= 2) {
            return pick(table[0], table[kVectors - 1], places);
        } else {
            constexpr size_t kHalf = kVectors / 2;
            const Reals low = look_up<kHalf>(table, places);
            const Reals high = look_up<kHalf>(table + kHalf, places);
            return (places & int{kHalf * kPerVector}) != 0 ? high : low;
        }
    }

    Reals edges_[kSteps][kByteCodes / 2 / kPerVector];
};

template <class Real>
[[gnu::flatten]] bool count_below(const Real* values, ptrdiff_t stride, size_t size, const Real* edges,
                                  uint8_t* __restrict codes) {
    using Search = EdgeSearch<Real>;
    using Reals = typename Search::Reals;
    constexpr size_t kBatch = 256;
    const Search search(edges);
    typename Search::Counts is_missing{};
    for (size_t first = 0; first < size; first += kBatch) {
        const size_t count = smaller(kBatch, size - first);
        alignas(64) Real batch[kBatch + Search::kPerVector];
        uint8_t batch_codes[kBatch];
        const volatile Real* value = values + static_cast<ptrdiff_t>(first) * stride;  // quicker left scalar
#pragma GCC unroll 8
        for (size_t i = 0; i < count; ++i) batch[i] = value[static_cast<ptrdiff_t>(i) * stride];
        store(batch + count, Reals{});
        for (size_t i = 0; i < count; i += Search::kPerVector) {
            const auto these = load<Reals>(batch + i);
            store(batch_codes + i, Search::low_bytes(search.count_below(these)));
            is_missing |= these != these;
        }
        std::memcpy(codes + first, batch_codes, count);
    }
    return mask_of(std::bit_cast<Int32s>(is_missing)) != 0;
}

}  // namespace
}  // namespace aranya
