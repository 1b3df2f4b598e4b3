#pragma once

#include <span>
#include <vector>

#include "../binned.hpp"
#include "add_rows.hpp"
#include "rounded_gradients.hpp"

namespace aranya {

// A run of features that one task handles.
struct Strip {
    size_t first, last;
    size_t slab;
};

// The rows of one node within one shard.
struct ShardRows {
    std::span<const uint16_t> rows;
    size_t first_row;
};

struct NodeRows {
    std::vector<ShardRows> shards;
    int64_t size = 0;
};

// Adds rows into scratch histograms, and drains those into cumulative ones. Small nodes are shared between
// threads by strip. Large ones are shared by shard, so that each row is fetched once.
//
// Watching narrow words for carries takes a quarter of the time. Where rows spread evenly over many bins, words
// seldom fill up, so they go unwatched, and a feature whose counts come out short is built again.
class HistogramBuilder {
public:
    HistogramBuilder(const Binned& data, int threads);

    const std::vector<Strip>& strips() const { return strips_; }
    size_t size() const { return starts_.back(); }
    size_t start(size_t feature) const { return starts_[feature]; }
    size_t bins(size_t feature) const { return starts_[feature + 1] - starts_[feature]; }
    bool shares_by_shard(int64_t rows) const {
        return by_shard_ && rows >= 3000 * static_cast<int64_t>(scratch_.size());
    }

    void add_to_strip(const Strip&, const ShardRows&, const RoundedGradients&, int thread);
    void drain_strip(const Strip&, size_t feature, const RoundedGradients&, int thread, Bin* cumulative);

    void add_to_all(const ShardRows&, const RoundedGradients&, int thread);
    void drain_all(size_t feature, const RoundedGradients&, Bin* cumulative);

    // Call the first after draining a feature of narrow words, and the second after the last feature.
    void mend(const Strip&, size_t feature, const NodeRows&, const RoundedGradients&, Bin* cumulative);
    void end_node(const NodeRows&);

    // One feature alone, from narrow words.
    void build_from_column(size_t feature, const NodeRows&, const RoundedGradients&, Bin* cumulative) const;

private:
    struct Slab {  // up to 32 features, row by row
        size_t first, last, stride;
        Buffer<uint8_t> codes;
        bool is_even;                   // whether its words go unwatched
        int64_t added = 0, mended = 0;  // cells
    };
    struct SparseSlab {  // a strip's entries, row by row, as places in the histogram
        std::vector<size_t> row_starts;
        Buffer<uint32_t> places;
        alignas(64) Bin total{};
    };
    struct Scratch {
        Buffer<uint32_t> narrow;
        Buffer<Bin> wide;
        Buffer<uint8_t> spilled;  // by feature: whether narrow words have spilled into `wide`
        Buffer<Carry> carries;
        std::vector<size_t> unchecked;  // by slab: rows since the last look for half-full words
    };

    void lay_out_dense(int threads);
    void lay_out_sparse(int threads);
    void add_dense(const Strip&, size_t place, const ShardRows&, const RoundedGradients&, int thread);
    void drain_dense(size_t feature, size_t place, Scratch&, const RoundedGradients&, bool add, Bin* cumulative);

    Binned data_;
    std::vector<size_t> starts_;
    std::vector<Strip> strips_;
    std::vector<Slab> slabs_;
    std::vector<SparseSlab> sparse_slabs_;
    std::vector<Scratch> scratch_;
    bool by_shard_ = false;
};

}  // namespace aranya
