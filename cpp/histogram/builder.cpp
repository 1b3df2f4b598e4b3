#include "builder.hpp"

#include <array>
#include <numeric>
#include <utility>

namespace aranya {
namespace {

constexpr size_t kSlabWidth = 32, kPrefetch = 24;
constexpr size_t kScratchStride = 260;  // not 256, at which every feature's first bins would share a cache set

struct DenseJob {
    const uint8_t* codes;
    size_t stride;
    std::span<const uint16_t> rows;
    const void* words;
    void* bins;
    Carry* carries;
};

// Returns the carry. Compilers spend two more instructions on this than it needs, in the hottest loop of all.
template <size_t kOffset>
inline bool add_word(uint32_t* bins, size_t code, uint32_t word) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    bool carry;
    asm volatile("addl %k[word], %c[offset](%[bins], %[code], 4)"
                 : "=@ccc"(carry)
                 : [word] "r"(word), [offset] "i"(4 * kOffset), [bins] "r"(bins), [code] "r"(code)
                 : "memory");
    return carry;
#else
    return __builtin_add_overflow(bins[kOffset + code], word, &bins[kOffset + code]);
#endif
}

// Returns the end of the carries, which are the words that filled up and were reset.
template <class Word, size_t kWidth>
Carry* add_rows(const DenseJob& job) {
    const uint8_t* const codes = job.codes;
    const size_t stride = job.stride;
    const auto* const words = static_cast<const Word*>(job.words);
    auto* const bins = static_cast<Word*>(job.bins);
    Carry* carries = job.carries;
    const auto prefetch = [&](size_t row) {
        __builtin_prefetch(codes + row * stride, 0, 3);
        __builtin_prefetch(words + row, 0, 3);
    };
    const uint16_t *row = job.rows.data(), *const end = row + job.rows.size();
    for (size_t i = 0; i < std::min(kPrefetch, job.rows.size()); ++i) prefetch(row[i]);
    for (; row != end; ++row) {
        prefetch(row[kPrefetch]);
        const uint8_t* row_codes = codes + *row * stride;
        const Word word = words[*row];
        const auto add = [&]<size_t kFeature>() __attribute__((always_inline)) {
            const size_t code = row_codes[kFeature];
            constexpr size_t kOffset = kFeature * kScratchStride;
            if constexpr (sizeof(Word) != 4) {
                (bins + kOffset)[code] += word;
            } else if (add_word<kOffset>(bins, code, word)) [[unlikely]] {
                *carries++ = {static_cast<uint32_t>(kOffset + code), std::exchange(bins[kOffset + code], 0)};
            }
        };
        [&]<size_t... kFeatures>(std::index_sequence<kFeatures...>) __attribute__((always_inline)) {
            (add.template operator()<kFeatures>(), ...);
        }(std::make_index_sequence<kWidth>());
    }
    return carries;
}

template <class Word, size_t... kWidths>
constexpr auto by_width(std::index_sequence<kWidths...>) {
    return std::array{&add_rows<Word, kWidths + 1>...};
}

size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace

HistogramBuilder::HistogramBuilder(const Binned& data, int threads) : data_(data), starts_{0} {
    // Each feature has a bin for gaps, and room for a scan to overrun its last cut.
    for (size_t f = 0; f < data.features; ++f)
        starts_.push_back(starts_.back() + divide_up(data.code_counts[f] + 3, 4) * 4);
    data.sparse() ? lay_out_sparse(threads) : lay_out_dense(threads);
}

void HistogramBuilder::lay_out_dense(int threads) {
    const size_t features = data_.features, slabs = divide_up(features, kSlabWidth);
    by_shard_ = threads > 1 && slabs < 4 * static_cast<size_t>(threads);
    const size_t strips_each = by_shard_ && slabs % threads ? threads : 1;
    for (size_t s = 0; s < slabs; ++s) {
        const size_t first = features * s / slabs, last = features * (s + 1) / slabs,
                     stride = std::bit_ceil(last - first);
        slabs_.push_back({first, last, stride, Buffer<uint8_t>(data_.rows * stride)});
        const size_t parts = std::min(strips_each, last - first);
        for (size_t part = 0; part < parts; ++part) {
            strips_.push_back({first + (last - first) * part / parts, first + (last - first) * (part + 1) / parts, s});
        }
    }
    parallel_blocks(data_.rows, 512, threads, [&](size_t begin, size_t end, int) {
        for (const Slab& slab : slabs_) {
            const size_t stride = slab.stride;
            for (size_t f = slab.first; f < slab.last; ++f) {
                const uint8_t* column = data_.byte_codes + f * data_.rows;
                uint8_t* out = slab.codes.data() + (f - slab.first);
                for (size_t row = begin; row < end; ++row) out[row * stride] = column[row];
            }
        }
    });
    const size_t size = (by_shard_ ? features : kSlabWidth) * kScratchStride;
    for (int thread = 0; thread < threads; ++thread) {
        scratch_.push_back({Buffer<uint32_t>(size), Buffer<Bin>(size), Buffer<uint8_t>(size / kScratchStride), {}});
    }
}

void HistogramBuilder::lay_out_sparse(int threads) {
    const size_t wanted = threads == 1 ? 1 : 2 * threads;
    for (size_t f = 0; f < data_.features; ++f) {
        if (starts_[f] * wanted >= size() * strips_.size()) strips_.push_back({f, f, strips_.size()});
        strips_.back().last = f + 1;
    }
    sparse_slabs_.resize(strips_.size());
    parallel_for(strips_.size(), threads, [&](size_t s, int) {
        const int64_t* starts = data_.column_starts;
        const Strip& strip = strips_[s];
        auto& [row_starts, places, total] = sparse_slabs_[s];
        row_starts.assign(data_.rows + 2, 0);
        for (int64_t at = starts[strip.first]; at < starts[strip.last]; ++at) ++row_starts[data_.entry_rows[at] + 2];
        std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());
        places = Buffer<uint32_t>(row_starts.back());
        for (size_t f = strip.first; f < strip.last; ++f) {
            for (int64_t at = starts[f]; at < starts[f + 1]; ++at) {
                places[row_starts[data_.entry_rows[at] + 1]++] =
                    static_cast<uint32_t>(starts_[f] + data_.byte_codes[at]);
            }
        }
    });
    scratch_.push_back({{}, Buffer<Bin>(size()), {}, {}});  // strips don't overlap, so one serves all
}

void HistogramBuilder::add_dense(const Slab& slab, size_t first, size_t last, size_t place, const ShardRows& shard,
                                 const RoundedGradients& gradients, int thread) {
    static constexpr auto kNarrow = by_width<uint32_t>(std::make_index_sequence<kSlabWidth>());
    static constexpr auto kWide = by_width<Bin>(std::make_index_sequence<kSlabWidth>());
    Scratch& scratch = scratch_[thread];
    Bin* wide = scratch.wide.data() + place * kScratchStride;
    const uint8_t* codes = slab.codes.data() + shard.first_row * slab.stride + (first - slab.first);
    if (!gradients.is_narrow) {
        kWide[last - first - 1](
            {codes, slab.stride, shard.rows, gradients.wide.data() + shard.first_row, wide, nullptr});
        return;
    }
    // A word takes at least 64 rows, but each may be about to fill up.
    Carry* carry = scratch.carries.at_least(kSlabWidth * (65536 / 64 + 256));
    const Carry* end =
        kNarrow[last - first - 1]({codes, slab.stride, shard.rows, gradients.narrow.data() + shard.first_row,
                                   scratch.narrow.data() + place * kScratchStride, carry});
    for (const int64_t rows = int64_t{1} << (32 - gradients.format.count_shift); carry != end; ++carry) {
        wide[carry->bin] += gradients.widen(carry->sums, rows);
        scratch.carried[place + carry->bin / kScratchStride] = true;
    }
}

void HistogramBuilder::add_to_strip(const Strip& strip, const ShardRows& shard, const RoundedGradients& gradients,
                                    int thread) {
    if (!data_.sparse()) return add_dense(slabs_[strip.slab], strip.first, strip.last, 0, shard, gradients, thread);
    SparseSlab& slab = sparse_slabs_[strip.slab];
    const uint32_t* places = slab.places.data();
    Bin *bins = scratch_[0].wide.data(), total{};
    for (const uint16_t local : shard.rows) {
        const size_t row = shard.first_row + local;
        const Bin word = gradients.wide[row];
        total += word;
        for (size_t at = slab.row_starts[row], end = slab.row_starts[row + 1]; at < end; ++at) bins[places[at]] += word;
    }
    slab.total += total;
}

void HistogramBuilder::add_to_all(const ShardRows& shard, const RoundedGradients& gradients, int thread) {
    for (const Slab& slab : slabs_) add_dense(slab, slab.first, slab.last, slab.first, shard, gradients, thread);
}

void HistogramBuilder::drain_dense(size_t feature, size_t place, Scratch& scratch, const RoundedGradients& gradients,
                                   bool add, Bin* cumulative) {
    if (gradients.is_narrow) {
        kernels().drain_narrow(&scratch.narrow[place * kScratchStride], bins(feature), gradients.format,
                               gradients.grid.count_bits, add, cumulative);
        if (!std::exchange(scratch.carried[place], false)) return;
    }
    kernels().drain_wide(&scratch.wide[place * kScratchStride], bins(feature), add || gradients.is_narrow, cumulative);
}

void HistogramBuilder::drain_strip(const Strip& strip, size_t feature, const RoundedGradients& gradients, int thread,
                                   Bin* cumulative) {
    if (!data_.sparse())
        return drain_dense(feature, feature - strip.first, scratch_[thread], gradients, false, cumulative);
    const size_t size = bins(feature);
    kernels().drain_wide(&scratch_[0].wide[start(feature)], size, false, cumulative);
    // Rows with no entry belong to the bin of zero.
    Bin& total = sparse_slabs_[strip.slab].total;
    const Bin absent = total - cumulative[size - 1];
    for (size_t bin = data_.zero_codes[feature]; bin < size; ++bin) cumulative[bin] += absent;
    if (feature + 1 == strip.last) total = Bin{};
}

void HistogramBuilder::drain_all(size_t feature, const RoundedGradients& gradients, Bin* cumulative) {
    for (size_t thread = 0; thread < scratch_.size(); ++thread)
        drain_dense(feature, feature, scratch_[thread], gradients, thread > 0, cumulative);
}

}  // namespace aranya
