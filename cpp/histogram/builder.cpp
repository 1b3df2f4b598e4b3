#include "builder.hpp"

#include <optional>
#include <utility>

namespace aranya {
namespace {

constexpr size_t kSlabsToBusyAThread = 4;   // with fewer, large nodes are shared by shard
constexpr int64_t kRowsWorthShards = 6000;  // and a node is large from so many rows, on any number of threads
constexpr size_t kTransposeRows = 512;
constexpr uint32_t kFinelyBinnedCodes = 128;
constexpr int64_t kRebuildCost = 16;  // of a cell, against watching one for carries

// Half-full words are spilled after this many words' worth of rows, so one overflows only if it gets over a 32nd of
// the rows between.
constexpr size_t kWordsBetweenSpills = 16;

// For one shard. Each word may be about to fill up when it starts.
constexpr size_t kMostCarries = kSlabWidth * (kMostShardRows / RoundedGradients::kFewestRowsPerWord + kByteCodes);

}  // namespace

HistogramBuilder::HistogramBuilder(const Binned& data, const HistogramLayout& layout, const RoundedGradients& gradients,
                                   RowPartition& partition, int threads)
    : data_(data), layout_(layout), gradients_(gradients), partition_(partition), threads_(threads) {
    const size_t features = data_.features, slabs = divide_up(features, kSlabWidth);
    may_share_by_shard_ = threads_ > 1 && slabs < kSlabsToBusyAThread * static_cast<size_t>(threads_);
    const size_t strips_each = may_share_by_shard_ && slabs % threads_ ? threads_ : 1;
    for (size_t s = 0; s < slabs; ++s) {
        const size_t first = features * s / slabs, last = features * (s + 1) / slabs,
                     stride = std::bit_ceil(last - first);
        bool finely_binned = true;
        for (size_t f = first; f < last; ++f)
            finely_binned &= data_.code_counts[f] >= kFinelyBinnedCodes && !data_.categorical[f];
        slabs_.push_back(
            {first, last, stride, Buffer<uint8_t>::for_overwrite(data_.rows * stride + kCodesPerLoad), finely_binned});
        const size_t parts = std::min(strips_each, last - first);
        for (size_t part = 0; part < parts; ++part) {
            strips_.push_back({first + (last - first) * part / parts, first + (last - first) * (part + 1) / parts, s});
        }
    }
    parallel_blocks(data_.rows, kTransposeRows, threads_, [&](size_t begin, size_t end, int) {
        for (const Slab& slab : slabs_) {
            const size_t stride = slab.stride;
            for (size_t f = slab.first; f < slab.last; ++f) {
                const uint8_t* column = data_.byte_codes + f * data_.rows;
                uint8_t* out = slab.codes.data() + (f - slab.first);
                for (size_t row = begin; row < end; ++row) out[row * stride] = column[row];
            }
        }
    });
    const size_t size = (may_share_by_shard_ ? features : kSlabWidth) * kScratchStride;
    for (int thread = 0; thread < threads_; ++thread) {
        scratch_.push_back({Buffer<uint32_t>(size),
                            Buffer<Bin>(size),
                            Buffer<uint8_t>(size / kScratchStride),
                            {},
                            std::vector<size_t>(slabs)});
    }
}

void HistogramBuilder::build(const Sapling& tree, int32_t node, ParentRows parent_rows, Bin* histogram) {
    build(tree, node, parent_rows, histogram, [](size_t, size_t) {});
}

bool HistogramBuilder::shares_by_shard(int64_t rows) const {
    return may_share_by_shard_ && partition_.shards() > 1 && rows >= kRowsWorthShards;
}

// One task splits a shard and adds it, which spares the threads a wait between the two.
void HistogramBuilder::add_by_shard(const Sapling& tree, int32_t node, ParentRows parent_rows) {
    std::optional<RowSplit> split;
    if (parent_rows == ParentRows::kToSplit) split.emplace(tree, tree.nodes[node].parent, data_);
    parallel_for(partition_.shards(), threads_, [&](size_t shard, int thread) {
        if (split) partition_.split_shard(*split, shard, thread);
        const ShardRows rows = partition_.rows(node, shard);
        for (size_t s = 0; s < slabs_.size(); ++s)
            add_shard({slabs_[s].first, slabs_[s].last, s}, slabs_[s].first, rows, thread);
    });
}

void HistogramBuilder::add_strip(const Strip& strip, int32_t node, int thread) {
    for (size_t shard = 0; shard < partition_.shards(); ++shard)
        add_shard(strip, 0, partition_.rows(node, shard), thread);
}

void HistogramBuilder::add_shard(const Strip& strip, size_t place, const ShardRows& shard, int thread) {
    const Slab& slab = slabs_[strip.slab];
    Scratch& scratch = scratch_[thread];
    const size_t width = strip.last - strip.first;
    Bin* wide = scratch.wide.data() + place * kScratchStride;
    const uint8_t* codes = slab.codes.data() + shard.first_row * slab.stride + (strip.first - slab.first);
    if (!gradients_.is_narrow) {
        add_rows<Bin, false>(width, {codes, slab.stride, shard.rows, &gradients_.wide[shard.first_row], wide, nullptr});
        return;
    }
    uint32_t* narrow = scratch.narrow.data() + place * kScratchStride;
    const RowsToAdd job{codes, slab.stride, shard.rows, &gradients_.narrow[shard.first_row], narrow, nullptr};
    slab.is_unwatched ? add_unwatched(job, strip, place, scratch) : add_watched(job, width, place, scratch);
}

inline void HistogramBuilder::add_watched(RowsToAdd job, size_t width, size_t place, Scratch& scratch) {
    Bin* wide = scratch.wide.data() + place * kScratchStride;
    const int64_t rows_per_word = gradients_.rows_per_word();
    job.carries = scratch.carries.at_least(kMostCarries);
    for (const Carry carry : std::span(job.carries, add_rows<uint32_t, true>(width, job))) {
        wide[carry.bin] += gradients_.widen(carry.sums, rows_per_word);
        scratch.spilled[place + carry.bin / kScratchStride] = true;
    }
}

inline void HistogramBuilder::add_unwatched(RowsToAdd job, const Strip& strip, size_t place, Scratch& scratch) {
    const size_t width = strip.last - strip.first,
                 rows_between_spills = kWordsBetweenSpills * gradients_.rows_per_word();
    size_t& unchecked = scratch.rows_unchecked[strip.slab];
    for (auto rest = job.rows; !rest.empty(); rest = rest.subspan(job.rows.size())) {
        if (unchecked >= rows_between_spills) {
            unchecked = 0;
            for (size_t f = 0; f < width; ++f) {
                const size_t at = (place + f) * kScratchStride;
                scratch.spilled[place + f] |=
                    kernels().spill_narrow(&scratch.narrow[at], layout_.bins(strip.first + f), gradients_.format,
                                           gradients_.grid.count_bits, &scratch.wide[at]);
            }
        }
        job.rows = rest.first(std::min(rest.size(), rows_between_spills - unchecked));
        add_rows<uint32_t, false>(width, job);
        unchecked += job.rows.size();
    }
}

// A word that overflowed has lost rows from its count.
void HistogramBuilder::rebuild_if_short(const Strip& strip, size_t feature, int32_t node, int64_t rows,
                                        Bin* cumulative) {
    if (gradients_.grid.rows(cumulative[layout_.bins(feature) - 1]) == rows) return;
    build_column(feature, node, cumulative);
    __atomic_fetch_add(&slabs_[strip.slab].cells_rebuilt, rows, __ATOMIC_RELAXED);
}

void HistogramBuilder::build_column(size_t feature, int32_t node, Bin* cumulative) const {
    const size_t size = layout_.bins(feature);
    uint32_t words[kScratchStride] = {};
    Bin carried[kScratchStride] = {};
    for (size_t s = 0; s < partition_.shards(); ++s) {
        const ShardRows shard = partition_.rows(node, s);
        const uint8_t* codes = data_.byte_codes + feature * data_.rows + shard.first_row;
        const uint32_t* own = &gradients_.narrow[shard.first_row];
        for (const uint16_t row : shard.rows) {
            if (const size_t code = codes[row]; add_word<0>(words, code, own[row])) [[unlikely]]
                carried[code] += gradients_.widen(std::exchange(words[code], 0), gradients_.rows_per_word());
        }
    }
    kernels().drain_narrow(words, size, gradients_.format, gradients_.grid.count_bits, false, cumulative);
    kernels().drain_wide(carried, size, true, cumulative);
}

void HistogramBuilder::end_node(int64_t rows) {
    for (Scratch& scratch : scratch_) std::ranges::fill(scratch.rows_unchecked, 0);
    for (Slab& slab : slabs_) {
        slab.cells_added += rows * static_cast<int64_t>(slab.last - slab.first);
        slab.is_unwatched &= kRebuildCost * slab.cells_rebuilt <= slab.cells_added;
    }
}

void HistogramBuilder::drain(size_t feature, size_t place, Scratch& scratch, bool add, Bin* cumulative) {
    if (gradients_.is_narrow) {
        kernels().drain_narrow(&scratch.narrow[place * kScratchStride], layout_.bins(feature), gradients_.format,
                               gradients_.grid.count_bits, add, cumulative);
        if (!std::exchange(scratch.spilled[place], false)) return;
    }
    kernels().drain_wide(&scratch.wide[place * kScratchStride], layout_.bins(feature), add || gradients_.is_narrow,
                         cumulative);
}

void HistogramBuilder::drain_all_threads(size_t feature, Bin* cumulative) {
    for (size_t thread = 0; thread < scratch_.size(); ++thread)
        drain(feature, feature, scratch_[thread], thread > 0, cumulative);
}

}  // namespace aranya
