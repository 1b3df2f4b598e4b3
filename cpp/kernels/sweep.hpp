#pragma once

#include "simd.hpp"

namespace aranya {
namespace {

// Each row's slot sits in a byte lane; split i moves the rows that go right to slot i + 1. Number lanes hold
// code ^ 0x80, because bytes compare as signed.
void sweep(const SweepSplit* splits, size_t size, const uint8_t* lanes, const uint8_t* sets, size_t rows,
           uint8_t* slots) {
    using UInt8s = uint8_t __attribute__((vector_size(kVectorBytes)));
    constexpr size_t kVectors = 8;
    for (size_t first = 0; first < rows; first += kVectors * kVectorBytes) {
        UInt8s slot[kVectors] = {};
        UInt8s next{};
        for (const SweepSplit* split = splits; split != splits + size; ++split) {
            const uint8_t* codes = lanes + size_t{split->lane} * kSweepRows + first;
            next += 1;
            const auto move_if = [&](auto goes_right) __attribute__((always_inline)) {
                // Read afresh, or GCC would hoist both branches' compares and run out of registers.
                const UInt8s from = UInt8s{} + *static_cast<const volatile uint8_t*>(&split->slot);
#pragma GCC unroll 8
                for (size_t v = 0; v < kVectors; ++v) {
                    const Int8s moves = goes_right(load<Int8s>(codes + v * kVectorBytes)) & (slot[v] == from);
#ifdef __AVX2__
                    const auto wide = [](auto bytes) { return std::bit_cast<__m256i>(bytes); };
                    slot[v] = std::bit_cast<UInt8s>(_mm256_blendv_epi8(wide(slot[v]), wide(next), wide(moves)));
#elif defined(__aarch64__)
                    slot[v] = vbslq_u8(std::bit_cast<uint8x16_t>(moves), next, slot[v]);
#else
                    const UInt8s target = next & std::bit_cast<UInt8s>(moves);
                    slot[v] = target > slot[v] ? target : slot[v];
#endif
                }
            };
            if (split->categories < 0) [[likely]] {
                const Int8s cut = Int8s{} + static_cast<int8_t>(split->cut);
                move_if([&](Int8s code) { return code > cut; });
            } else {
                move_if([&](Int8s code) { return outside_set(code, sets + 32 * size_t(split->categories)); });
            }
        }
#pragma GCC unroll 8
        for (size_t v = 0; v < kVectors; ++v) store(slots + first + v * kVectorBytes, slot[v]);
    }
}

}  // namespace
}  // namespace aranya
