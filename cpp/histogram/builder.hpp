#pragma once

#include <span>
#include <vector>

#include "../binned.hpp"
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

// A narrow word that filled up. Its count has wrapped to 0.
struct Carry {
    uint32_t bin, sums;
};

// Adds rows into scratch histograms, and drains those into cumulative ones. Small nodes are shared between
// threads by strip. Large ones are shared by shard, so that each row is fetched once.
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

private:
    struct Slab {  // up to 32 features, row by row
        size_t first, last, stride;
        Buffer<uint8_t> codes;
    };
    struct SparseSlab {  // a strip's entries, row by row, as places in the histogram
        std::vector<size_t> row_starts;
        Buffer<uint32_t> places;
        alignas(64) Bin total{};
    };
    struct Scratch {
        Buffer<uint32_t> narrow;
        Buffer<Bin> wide;
        Buffer<uint8_t> carried;  // by feature: whether narrow words have spilled into `wide`
        Buffer<Carry> carries;
    };

    void lay_out_dense(int threads);
    void lay_out_sparse(int threads);
    void add_dense(const Slab&, size_t first, size_t last, size_t place, const ShardRows&, const RoundedGradients&,
                   int thread);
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
