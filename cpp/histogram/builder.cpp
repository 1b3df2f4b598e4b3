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
    const RoundedGradients* gradients;
    size_t first_row;
    uint32_t* narrow;
    Bin* wide;
};

[[gnu::noinline, gnu::cold]] void spill(const DenseJob& job, size_t bin) {
    job.wide[bin] += job.gradients->format.widen(uint64_t{1} << 32 | job.narrow[bin], job.gradients->grid.count_bits);
    job.narrow[bin] = 0;
}

template <class Word, size_t kWidth>
void add_rows(const DenseJob& job) {
    constexpr bool kNarrow = sizeof(Word) == 4;
    const uint8_t* const codes = job.codes;
    const size_t stride = job.stride;
    const Word* words;
    Word* bins;
    if constexpr (kNarrow) {
        words = job.gradients->narrow.data() + job.first_row, bins = job.narrow;
    } else {
        words = job.gradients->wide.data() + job.first_row, bins = job.wide;
    }
    const auto prefetch = [&](size_t row) {
        __builtin_prefetch(codes + row * stride);
        __builtin_prefetch(words + row);
    };
    const uint16_t *row = job.rows.data(), *const end = row + job.rows.size();
    for (size_t i = 0; i < std::min(kPrefetch, job.rows.size()); ++i) prefetch(row[i]);
    for (; row != end; ++row) {
        prefetch(row[kPrefetch]);
        const uint8_t* code = codes + *row * stride;
        const Word word = words[*row];
#pragma GCC unroll 32
        for (size_t f = 0; f < kWidth; ++f) {
            Word& bin = (bins + f * kScratchStride)[code[f]];
            if constexpr (!kNarrow) {
                bin += word;
            } else if (__builtin_add_overflow(bin, word, &bin)) [[unlikely]] {
                spill(job, f * kScratchStride + *static_cast<const volatile uint8_t*>(code + f));
            }
        }
    }
}

template <class Word, size_t... kWidths>
constexpr auto by_width(std::index_sequence<kWidths...>) {
    return std::array{&add_rows<Word, kWidths + 1>...};
}

size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace

HistogramBuilder::HistogramBuilder(const Binned& data, int threads) : data_(data), starts_{0} {
    for (size_t f = 0; f < data.features; ++f) starts_.push_back(starts_.back() + divide_up(data.code_counts[f] + 1, 4) * 4);
    data.sparse() ? lay_out_sparse(threads) : lay_out_dense(threads);
}

void HistogramBuilder::lay_out_dense(int threads) {
    const size_t features = data_.features, slabs = divide_up(features, kSlabWidth);
    by_shard_ = threads > 1 && slabs < 4 * static_cast<size_t>(threads);
    const size_t strips_each = by_shard_ && slabs % threads ? threads : 1;
    for (size_t s = 0; s < slabs; ++s) {
        const size_t first = features * s / slabs, last = features * (s + 1) / slabs, stride = std::bit_ceil(last - first);
        // A prefetch may name any 16-bit row, but never reads it.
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
    for (int thread = 0; thread < threads; ++thread) scratch_.push_back({Buffer<uint32_t>(size), Buffer<Bin>(size)});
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
                places[row_starts[data_.entry_rows[at] + 1]++] = static_cast<uint32_t>(starts_[f] + data_.byte_codes[at]);
            }
        }
    });
    scratch_.push_back({Buffer<uint32_t>(), Buffer<Bin>(size())});  // strips don't overlap, so one serves all
}

void HistogramBuilder::add_dense(const Slab& slab, size_t first, size_t last, size_t place, const ShardRows& shard,
                                 const RoundedGradients& gradients, int thread) {
    static constexpr auto kNarrow = by_width<uint32_t>(std::make_index_sequence<kSlabWidth>());
    static constexpr auto kWide = by_width<Bin>(std::make_index_sequence<kSlabWidth>());
    const DenseJob job{slab.codes.data() + shard.first_row * slab.stride + (first - slab.first),
                       slab.stride,
                       shard.rows,
                       &gradients,
                       shard.first_row,
                       scratch_[thread].narrow.data() + place * kScratchStride,
                       scratch_[thread].wide.data() + place * kScratchStride};
    (gradients.is_narrow ? kNarrow : kWide)[last - first - 1](job);
}

void HistogramBuilder::add_to_strip(const Strip& strip, const ShardRows& shard, const RoundedGradients& gradients, int thread) {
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

template <bool kFirst>
void HistogramBuilder::drain(size_t feature, size_t place, Scratch& scratch, const RoundedGradients& gradients, Bin* cumulative) {
    const size_t size = bins(feature);
    Bin *wide = scratch.wide.data() + place, running{};
    const auto pour = [&](auto contents) {
#pragma GCC unroll 4
        for (size_t bin = 0; bin < size; ++bin) {
            running += contents(bin);
            cumulative[bin] = kFirst ? running : cumulative[bin] + running;
        }
    };
    if (gradients.is_narrow) {
        uint32_t* narrow = scratch.narrow.data() + place;
        const NarrowFormat format = gradients.format;
        const int count_bits = gradients.grid.count_bits;
        pour([=](size_t bin) { return wide[bin] + format.widen(narrow[bin], count_bits); });
        std::fill_n(narrow, size, 0);
    } else {
        pour([=](size_t bin) { return wide[bin]; });
    }
    std::memset(wide, 0, size * sizeof(Bin));
}

void HistogramBuilder::drain_strip(const Strip& strip, size_t feature, const RoundedGradients& gradients, int thread, Bin* cumulative) {
    if (!data_.sparse()) return drain<true>(feature, (feature - strip.first) * kScratchStride, scratch_[thread], gradients, cumulative);
    // Rows with no entry belong to the bin of zero.
    Bin &total = sparse_slabs_[strip.slab].total, *stored = scratch_[0].wide.data() + start(feature);
    stored[data_.zero_codes[feature]] += total - std::accumulate(stored, stored + bins(feature), Bin{});
    drain<true>(feature, start(feature), scratch_[0], gradients, cumulative);
    if (feature + 1 == strip.last) total = Bin{};
}

void HistogramBuilder::drain_all(size_t feature, const RoundedGradients& gradients, Bin* cumulative) {
    drain<true>(feature, feature * kScratchStride, scratch_[0], gradients, cumulative);
    for (size_t thread = 1; thread < scratch_.size(); ++thread) {
        drain<false>(feature, feature * kScratchStride, scratch_[thread], gradients, cumulative);
    }
}

}  // namespace aranya
