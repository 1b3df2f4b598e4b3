#pragma once

#include "../../rules/gains.hpp"
#include "../simd.hpp"

// A vector holds four bins, which is a cache line and the unit of a histogram's layout.
namespace aranya {
namespace {

constexpr size_t kBinsAhead = 256;  // how far to prefetch: about one feature

inline UInt64s in_each_bin(uint64_t first, uint64_t second) {
    return UInt64s{first, second, first, second, first, second, first, second};
}

// Writes or adds to `cumulative` the running sums of the bins that take_four(first bin) returns.
template <class TakeFour>
inline void accumulate(size_t size, bool add, Bin* cumulative, TakeFour take_four) {
    const auto run = [&]<bool kAdd>() {
        UInt64s last_bins{};
        UInt64s last_pairs{};
        UInt64s running{};
        for (size_t bin = 0; bin < size; bin += 4) {
            __builtin_prefetch(cumulative + bin + kBinsAhead, 1);
            // Each running sum moves on by four bins, so one vector waits for only one addition of the last.
            const UInt64s bins = take_four(bin);
            const UInt64s pairs = bins + __builtin_shufflevector(last_bins, bins, 6, 7, 8, 9, 10, 11, 12, 13);
            running += pairs + __builtin_shufflevector(last_pairs, pairs, 4, 5, 6, 7, 8, 9, 10, 11);
            store(cumulative + bin, kAdd ? load<UInt64s>(cumulative + bin) + running : running);
            last_bins = bins;
            last_pairs = pairs;
        }
    };
    add ? run.template operator()<true>() : run.template operator()<false>();
}

// Turns narrow or long words into bins. Each word is copied to both halves of its bin, where a mask picks a field and a
// rotation puts it in its place. Then the gradient loses each row's offset, and the Hessian gains the count.
class WordUnpacker {
public:
    WordUnpacker(const NarrowFormat& format, int count_shift, int gradient_shift, int count_bits) {
        const uint64_t sums = (uint64_t{1} << count_shift) - 1;
        const uint64_t hessian = (uint64_t{1} << gradient_shift) - 1;
        const bool count_is_hessian = format.hessian_max == 0;
        count_shifts_ = in_each_bin(count_shift, count_shift);
        masks_ = in_each_bin(sums ^ hessian, count_is_hessian ? ~sums : hessian);
        rotations_ = in_each_bin(-gradient_shift, count_is_hessian ? count_bits - count_shift : count_bits);
        count_factors_ = in_each_bin(-format.gradient_offset, 1);
    }

    // These leave zeros behind.
    UInt64s take_four(uint32_t* words) const {
        const __m512i four = _mm512_castsi128_si512(load<__m128i>(words));
        store(words, _mm_setzero_si128());
        return unpack(_mm512_maskz_permutexvar_epi32(0x5555, wide(kWordOfLane), four));
    }
    UInt64s take_four(uint64_t* words) const {
        const __m512i four = _mm512_castsi256_si512(load<__m256i>(words));
        store(words, _mm256_setzero_si256());
        return unpack(_mm512_permutexvar_epi64(wide(kWordOfLane), four));
    }

private:
    static constexpr UInt64s kWordOfLane{0, 0, 1, 1, 2, 2, 3, 3};
    static __m512i wide(UInt64s lanes) { return std::bit_cast<__m512i>(lanes); }

    UInt64s unpack(__m512i words) const {
        const __m512i fields = _mm512_rolv_epi64(words & wide(masks_), wide(rotations_));
        const __m512i counts = _mm512_srlv_epi64(words, wide(count_shifts_));
        return std::bit_cast<UInt64s>(_mm512_add_epi64(fields, _mm512_mul_epi32(counts, wide(count_factors_))));
    }

    UInt64s count_shifts_, masks_, rotations_, count_factors_;
};

void drain_narrow(uint32_t* words, size_t size, const NarrowFormat& format, int count_bits, bool add, Bin* cumulative) {
    const WordUnpacker unpacker(format, format.count_shift, format.gradient_shift, count_bits);
    accumulate(size, add, cumulative, [&](size_t bin) { return unpacker.take_four(words + bin); });
}

void drain_long(uint64_t* words, size_t size, const NarrowFormat& format, int count_bits, bool add, Bin* cumulative) {
    const int gradient_shift = format.hessian_max ? LongFormat::kGradientShift : 0;
    const WordUnpacker unpacker(format, LongFormat::kCountShift, gradient_shift, count_bits);
    accumulate(size, add, cumulative, [&](size_t bin) { return unpacker.take_four(words + bin); });
}

void drain_wide(Bin* bins, size_t size, bool add, Bin* cumulative) {
    accumulate(size, add, cumulative, [bins](size_t bin) {
        const auto four = load<UInt64s>(bins + bin);
        store(bins + bin, UInt64s{});
        return four;
    });
}

bool spill_narrow(uint32_t* words, size_t size, const NarrowFormat& format, int count_bits, Bin* bins) {
    uint32_t any = 0;
    for (size_t bin = 0; bin < size; ++bin) any |= words[bin];
    if (any >> 31 == 0) return false;
    const WordUnpacker unpacker(format, format.count_shift, format.gradient_shift, count_bits);
    for (size_t bin = 0; bin < size; bin += 4)
        store(bins + bin, load<UInt64s>(bins + bin) + unpacker.take_four(words + bin));
    return true;
}

void subtract(Bin* from, const Bin* bins, size_t size) {
    for (size_t bin = 0; bin < size; bin += 4) {
        __builtin_prefetch(from + bin + kBinsAhead, 1);
        store(from + bin, load<Int64s>(from + bin) - load<Int64s>(bins + bin));
    }
}

double score_cuts(const Bin* cumulative, size_t cuts, const CutScan& settings, double* scores) {
    const CutScan scan = settings;
    const double gradient = static_cast<double>(scan.total[0]);
    const double hessian = static_cast<double>(scan.total[1] >> scan.count_bits);
    const int64_t added_hessian = scan.shift[1] >> scan.count_bits;
    __m512d best = _mm512_setzero_pd();
    for (size_t cut = 0; cut < cuts; cut += 8) {
        const auto present = static_cast<__mmask8>(first_lanes(cuts - cut));
        const auto first = load<Int64s>(cumulative + cut);
        const auto second = cuts - cut > 4 ? load<Int64s>(cumulative + cut + 4) : first;
        const Int64s gradients = __builtin_shufflevector(first, second, 0, 2, 4, 6, 8, 10, 12, 14);
        const Int64s hessians = __builtin_shufflevector(first, second, 1, 3, 5, 7, 9, 11, 13, 15) >> scan.count_bits;
        const Doubles left = __builtin_convertvector(gradients + scan.shift[0], Doubles);
        const Doubles left_hessian = __builtin_convertvector(hessians + added_hessian, Doubles);
        const Doubles score = contrast_score(left, left_hessian, gradient, hessian, scan.l2);
        _mm512_mask_storeu_pd(scores + cut, present, score);
        best = _mm512_mask_max_pd(best, present, score, best);
    }
    return _mm512_reduce_max_pd(best);
}

bool any_cut_reaches(const Bin* cumulative, size_t cuts, const CutTest& given) {
    const CutTest test = given;
    // For each byte of a word, the bit that it starts from: the shifted sum, and then the word's own low half.
    const auto starts = [](uint64_t shift) { return 0x1810080018100800 + shift * 0x01010101; };
    const auto fields =
        std::bit_cast<__m512i>(in_each_bin(starts(test.gradient_shift), starts(test.hessian_shift + test.count_bits)));
    const auto all = [](float value) { return _mm512_set1_ps(value); };
    Int32s passed{};
    const auto try_sixteen = [&](const Bin* bins) __attribute__((always_inline)) {
        // Each bin becomes its gradient, a spare, its Hessian and its rows. The order of the cuts doesn't matter.
        const auto four = [&](size_t at) {
            return _mm512_castsi512_ps(_mm512_multishift_epi64_epi8(fields, load<__m512i>(bins + at)));
        };
        const __m512 quads[] = {four(0), four(4), four(8), four(12)};
        const __m512 first_sums = _mm512_shuffle_ps(quads[0], quads[1], 0x88);
        const __m512 second_sums = _mm512_shuffle_ps(quads[2], quads[3], 0x88);
        const __m512 g = _mm512_cvtepi32_ps(_mm512_castps_si512(_mm512_shuffle_ps(first_sums, second_sums, 0x88)));
        const __m512 h = _mm512_cvtepi32_ps(_mm512_castps_si512(_mm512_shuffle_ps(first_sums, second_sums, 0xDD)));
        const __m512 counts =
            _mm512_shuffle_ps(_mm512_unpackhi_ps(quads[0], quads[1]), _mm512_unpackhi_ps(quads[2], quads[3]), 0xEE);
        const Int32s rows = std::bit_cast<Int32s>(counts) & ((1 << test.count_bits) - 1);
        const __m512 distance = g - _mm512_fmadd_ps(all(test.expected[1]), h, all(test.expected[0]));
        const __m512 least =
            _mm512_fmadd_ps(_mm512_fmadd_ps(all(test.least[2]), h, all(test.least[1])), h, all(test.least[0]));
        // Only the signs count.
        passed |= std::bit_cast<Int32s>(_mm512_fnmadd_ps(distance, distance, least)) &
                  ~((rows - test.fewest_rows) | (test.most_rows - rows));
    };
    for (size_t cut = 0; cut + 16 < cuts; cut += 16) try_sixteen(cumulative + cut);
    try_sixteen(cumulative + cuts - 16);
    return mask_of(passed) != 0;
}

}  // namespace
}  // namespace aranya
