#pragma once

#include <optional>
#include <vector>

#include "row_partition.hpp"

namespace aranya {

// Finds the leaves of a binned table's rows in finished trees. A small tree sweeps over blocks of a dense table, as it
// does in prediction. Otherwise the rows are partitioned, node by node.
class TreeRouter {
public:
    TreeRouter(const Binned& data, int threads);

    // Whether the tree would be swept, which is several times quicker.
    bool sweeps(const TreeArrays& tree) const;
    void route(const TreeArrays& tree, int32_t* leaves);

private:
    // A feature's codes, in the form that one kind of split needs.
    enum LaneKind : uint8_t { kMissingRight, kMissingLeft, kSet, kLaneKinds };
    struct Lane {
        size_t feature;
        LaneKind kind;
    };

    void plan_sweep(const TreeArrays& tree);
    uint32_t lane_for(size_t feature, LaneKind);
    bool has_missing(size_t feature);
    void fill_lanes(size_t first_row, size_t rows, uint8_t* codes) const;

    Binned data_;
    int threads_;
    std::optional<RowPartition> partition_;

    std::vector<SweepSplit> splits_;
    std::vector<uint8_t> sets_;
    std::vector<Lane> lanes_;
    std::vector<int32_t> lane_numbers_;             // by feature and kind; -1 if the tree has no such lane
    std::vector<std::optional<bool>> has_missing_;  // by feature, once it is needed
    std::array<int32_t, kByteCodes> node_in_slot_{};
    std::vector<Buffer<uint8_t>> codes_;  // by thread: a block's lanes
};

}  // namespace aranya
