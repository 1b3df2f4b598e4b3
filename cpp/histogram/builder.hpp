#pragma once

#include <span>
#include <vector>

#include "add_rows.hpp"
#include "layout.hpp"
#include "rounded_gradients.hpp"
#include "row_partition.hpp"

namespace aranya {

// Whether a node's rows have still to be parted from its sibling's.
enum class ParentRows { kToSplit, kAlreadySplit };

// Adds a node's rows of a dense table into scratch histograms, and drains those into cumulative ones. Small nodes are
// shared between threads by strip. Large ones are shared by shard, so that each row is fetched once.
//
// Watching narrow words for carries takes a quarter of the time. Where rows spread evenly over many bins, words
// seldom fill up, so they go unwatched, and a feature whose counts come out short is built again.
//
// A `visit` is called as visit(feature, slot), from any thread. Calls that overlap have different slots.
class HistogramBuilder {
public:
    HistogramBuilder(const Binned& data, const HistogramLayout& layout, const RoundedGradients& gradients,
                     RowPartition& partition, int threads);

    size_t slots() const { return std::max<size_t>(strips_.size(), threads_); }

    // Writes the histogram of this worker's rows, and visits each feature as soon as its bins are complete.
    template <class Visit>
    void build(const Sapling& tree, int32_t node, ParentRows, Bin* histogram, const Visit& visit);
    void build(const Sapling& tree, int32_t node, ParentRows, Bin* histogram);

    // The same for a few features, leaving the other bins stale. Call it only where it is quicker.
    template <class Visit>
    void build_by_column(const Sapling& tree, int32_t node, ParentRows, std::span<const int32_t> features,
                         Bin* histogram, const Visit& visit);
    bool is_quicker_by_column(size_t features) const {
        return gradients_.is_narrow && kColumnCost * features <= data_.features;
    }

    template <class Visit>
    void for_each_feature(const Visit& visit) const;

private:
    static constexpr size_t kColumnCost = 4;  // of a cell that is read by column, against one read by row

    struct Strip {  // a run of features that one task handles
        size_t first, last;
        size_t slab;
    };
    struct Slab {  // up to kSlabWidth features, row by row
        size_t first, last, stride;
        Buffer<uint8_t> codes;
        bool is_unwatched;
        int64_t cells_added = 0, cells_rebuilt = 0;
    };
    struct Scratch {
        Buffer<uint32_t> narrow;
        Buffer<Bin> wide;
        Buffer<uint8_t> spilled;  // by feature: whether narrow words have spilled into `wide`
        Buffer<Carry> carries;
        std::vector<size_t> rows_unchecked;  // by slab: since the last look for half-full words
    };

    // A `place` is where a feature, or a strip's first, lies in the scratch histograms.
    bool shares_by_shard(int64_t rows) const;
    void add_by_shard(const Sapling& tree, int32_t node, ParentRows);
    void add_strip(const Strip&, int32_t node, int thread);
    void add_shard(const Strip&, size_t place, const ShardRows&, int thread);
    void add_watched(RowsToAdd, size_t width, size_t place, Scratch&);
    void add_unwatched(RowsToAdd, const Strip&, size_t place, Scratch&);

    void drain_all_threads(size_t feature, Bin* cumulative);
    void drain(size_t feature, size_t place, Scratch&, bool add, Bin* cumulative);

    void rebuild_if_short(const Strip&, size_t feature, int32_t node, int64_t rows, Bin* cumulative);
    void build_column(size_t feature, int32_t node, Bin* cumulative) const;
    void end_node(int64_t rows);

    Binned data_;
    const HistogramLayout& layout_;
    const RoundedGradients& gradients_;
    RowPartition& partition_;
    int threads_;
    std::vector<Strip> strips_;
    std::vector<Slab> slabs_;
    std::vector<Scratch> scratch_;  // by thread
    bool may_share_by_shard_ = false;
};

template <class Visit>
void HistogramBuilder::build(const Sapling& tree, int32_t node, ParentRows parent_rows, Bin* histogram,
                             const Visit& visit) {
    const bool by_shard = shares_by_shard(tree.nodes[node].rows);
    if (by_shard) {
        add_by_shard(tree, node, parent_rows);
    } else if (parent_rows == ParentRows::kToSplit) {
        partition_.split(tree, tree.nodes[node].parent);
    }
    const int64_t rows = partition_.count(node);
    parallel_for(strips_.size(), threads_, [&](size_t slot, int thread) {
        const Strip& strip = strips_[slot];
        if (!by_shard) add_strip(strip, node, thread);
        for (size_t feature = strip.first; feature < strip.last; ++feature) {
            Bin* cumulative = histogram + layout_.start(feature);
            by_shard ? drain_all_threads(feature, cumulative)
                     : drain(feature, feature - strip.first, scratch_[thread], false, cumulative);
            if (gradients_.is_narrow) rebuild_if_short(strip, feature, node, rows, cumulative);
            visit(feature, slot);
        }
    });
    end_node(rows);
}

template <class Visit>
void HistogramBuilder::build_by_column(const Sapling& tree, int32_t node, ParentRows parent_rows,
                                       std::span<const int32_t> features, Bin* histogram, const Visit& visit) {
    if (parent_rows == ParentRows::kToSplit) partition_.split(tree, tree.nodes[node].parent);
    parallel_for(features.size(), threads_, [&](size_t i, int thread) {
        build_column(features[i], node, histogram + layout_.start(features[i]));
        visit(features[i], thread);
    });
}

template <class Visit>
void HistogramBuilder::for_each_feature(const Visit& visit) const {
    parallel_for(strips_.size(), threads_, [&](size_t slot, int) {
        const Strip& strip = strips_[slot];
        for (size_t feature = strip.first; feature < strip.last; ++feature) visit(feature, slot);
    });
}

}  // namespace aranya
