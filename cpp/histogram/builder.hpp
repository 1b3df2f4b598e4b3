#pragma once

#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "batch_plan.hpp"
#include "rounded_gradients.hpp"
#include "row_partition.hpp"

namespace aranya {

// Adds nodes' rows of a dense table into scratch histograms, and drains those into cumulative ones. It builds a batch
// of nodes at once, since one alone may take little longer than its threads take to meet.
//
// Coarse sums are added in 64-bit words. Where rows spread evenly over many bins, 32-bit ones seldom fill up and fit
// the L1 cache better, so those are used, and a feature whose counts come out short is built again.
class HistogramBuilder {
public:
    // Called as visit(the build's index, feature, running sums, thread).
    using Visit = std::function<void(size_t, size_t, const Bin*, size_t)>;

    HistogramBuilder(const Binned& data, const RowMajorCodes& codes, const HistogramLayout& layout,
                     const RoundedGradients& gradients, const RowPartition& partition, int threads);

    // How many nodes are worth building at once.
    size_t batch_size() const;
    // Whether to keep one, or to build both children from their rows. It would have to leave the cache and come back.
    bool is_worth_a_histogram(int64_t rows) const { return rows * data_.features >= layout_.size(); }
    bool is_quicker_by_column(size_t features) const {
        return gradients_.is_narrow && kColumnCost * features <= codes_.lanes().size();
    }

    // Writes the histograms of this worker's rows, and visits each feature as soon as its bins are complete.
    void build(const TreeBuilder& tree, std::span<const Build>, const Visit& visit);
    // Only visits.
    void for_each_feature(std::span<const Build>, const Visit& visit) const;

private:
    static constexpr size_t kColumnCost = 4;  // of a cell that is read by column, against one read by row

    struct Scratch {  // for a strip's lanes. It is all zeros between uses
        Buffer<uint32_t> narrow{kSlabWidth * kScratchStride};
        Buffer<uint64_t> longs{kSlabWidth * kScratchStride};
        Buffer<Bin> wide{kSlabWidth * kScratchStride};
        std::array<bool, kSlabWidth> spilled{};  // by lane: whether its words have spilled into `wide`
        size_t rows_unchecked = 0;               // since the last spill
    };
    struct alignas(kCacheLine) ThreadScratch {
        std::deque<Scratch> all;
        size_t taken = 0;                 // the first so many hold sums that are still to be merged
        std::vector<Scratch*> for_merge;  // null if this thread has added none of its parts
    };
    struct SlabWords {
        bool are_narrow;
        int64_t cells_rebuilt = 0;
    };

    void build_strip(const Strip&, const Build&, int thread, const Visit&);
    void merge_strip(const Strip&, const Build&, int thread, const Visit&);
    void add_part(const Strip&, int32_t node, Scratch&) const;
    void add_rows_of_shard(const Strip&, const ShardRows&, Scratch&) const;
    void spill(const Strip&, Scratch&) const;
    // Drains the strip's lanes from all of these scratches, which start at `first_lane`, and visits their features.
    void finish(const Strip&, const Build&, std::span<Scratch* const>, size_t first_lane, int thread, const Visit&);
    void drain(size_t slab, size_t place, size_t bins, Scratch&, bool add, Bin* cumulative) const;
    void build_column(size_t feature, int32_t node, Bin* cumulative) const;

    Binned data_;
    const RowMajorCodes& codes_;
    const HistogramLayout& layout_;
    const RoundedGradients& gradients_;
    const RowPartition& partition_;
    int threads_;
    std::vector<SlabWords> words_;
    std::vector<ThreadScratch> scratch_;
    alignas(kCacheLine) BatchPlan plan_;
    int64_t rows_added_ = 0;
};

}  // namespace aranya
