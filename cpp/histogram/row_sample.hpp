#pragma once

#include <optional>

#include "row_partition.hpp"

namespace aranya {

// The rows that one tree is grown on, and those left out. Whether a row is drawn depends only on the seed and its id.
class RowSample {
public:
    // Without `row_ids`, a row's id is its place.
    RowSample(const Binned& data, double share, const uint32_t* row_ids, int threads)
        : share_(share), row_ids_(row_ids), drawn_(data, threads) {
        if (share < 1) left_out_.emplace(data, threads);
    }

    // Puts each row at the root of one of the two partitions.
    void draw(uint32_t seed) {
        if (!left_out_) return drawn_.take_all();
        drawn_.take_drawn(seed, row_ids_, highest_draw(share_), *left_out_);
    }

    RowPartition& drawn() { return drawn_; }
    const RowPartition& drawn() const { return drawn_; }
    bool is_whole_table() const { return !left_out_; }

    // Writes the leaves of the rows that were left out.
    void route_left_out(const TreeArrays& tree, int32_t* leaves) {
        if (left_out_) left_out_->route(tree, leaves);
    }

private:
    double share_;
    const uint32_t* row_ids_;
    RowPartition drawn_;
    std::optional<RowPartition> left_out_;
};

}  // namespace aranya
