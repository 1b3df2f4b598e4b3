#pragma once

#include "cells.cuh"

// Prediction. A block's rows and a few trees at a time lie in shared memory.
namespace aranya::cuda {

// One thread's way down the trees.
class RowWalker {
public:
    RowWalker(const AddTrees& in, size_t row) : in_(in), shared_(shared_of<AddTrees>()), row_(row) {
        for (uint32_t lane = 0; lane < in.shared_lanes(); ++lane)
            shared_.codes[lane][threadIdx.x] = code_of(in.lanes[lane]);
    }

    ARANYA_INLINE void add_stage(const AddTrees::Stage& stage, const AddTrees::Node* nodes) const {
        const uint32_t tree_count = stage.tree_count;
        double* scores = in_.raw + (stage.output * in_.rows + row_);
        double first = scores[0];  // most leaves have no other
        for (uint32_t tree = 0; tree < tree_count; ++tree) {
            const double* values = in_.values + size_t{leaf_of(nodes + stage.roots[tree])} * in_.width;
            first += values[0];
            for (uint32_t place = 1; place < in_.width; ++place) scores[place * in_.rows] += values[place];
        }
        scores[0] = first;
    }

private:
    // Returns the leaf's row of the values.
    uint32_t leaf_of(const AddTrees::Node* tree) const {
        const uint32_t lane_mask = (1u << in_.lane_bits) - 1;
        AddTrees::Node node = tree[0];
        while (node.link) node = tree[(node.link >> in_.lane_bits) + goes_right(node.link & lane_mask, node.test)];
        return node.test;
    }

    uint32_t code_of(const AddTrees::Lane& lane) const {
        const double* edges = in_.edges + lane.first_edge;
        const double value = read_real(lane.column, row_);
        if (!lane.holds_levels) return value == value ? 1 + count_below(edges, lane.edge_count, value) : 0;
        if (!(value >= 0 && value < 0x1p31)) return 0;
        const double level = static_cast<int32_t>(value);
        const uint32_t rank = count_below(edges, lane.edge_count, level);
        return rank < lane.edge_count && edges[rank] == level ? 1 + rank : 0;
    }

    bool goes_right(uint32_t lane, uint32_t test) const {
        const uint32_t key = test / 4;
        const uint32_t kind = test % 4;
        const bool is_shared = lane < AddTrees::kSharedLanes;
        if (kind >= AddTrees::kInBits)
            return !is_in_set(is_shared ? shared_.codes[lane][threadIdx.x] : code_of(in_.lanes[lane]), key, kind);
        if (is_shared) return shared_.codes[lane][threadIdx.x] - kind > key;
        const double value = read_real(in_.lanes[lane].column, row_);
        return value == value ? value > in_.edges[in_.lanes[lane].first_edge + key + kind - 1] : kind;
    }

    bool is_in_set(uint32_t code, uint32_t key, uint32_t kind) const {
        const uint32_t* words = in_.sets + key;
        if (kind == AddTrees::kInBits) return words[code / 32] >> code % 32 & 1;
        const uint32_t rank = count_leading(words[0], [&](uint32_t place) { return words[1 + place] < code; });
        return rank < words[0] && words[1 + rank] == code;
    }

    const AddTrees& in_;
    AddTrees::Shared& shared_;
    size_t row_;
};

ARANYA_KERNEL(add_trees, AddTrees) {
    const size_t row = size_t{block} * in.kThreads + threadIdx.x;
    const bool has_row = row < in.rows;  // the others still help to fetch the trees
    const RowWalker walker(in, has_row ? row : 0);
    AddTrees::Node* staged = shared_of<AddTrees>().nodes;
    for (const AddTrees::Stage* stage = in.stages; stage < in.stages + in.stage_count; ++stage) {
        const AddTrees::Node* nodes = in.nodes + stage->first_node;
        const uint32_t node_count = stage->node_count;
        const bool is_staged = node_count <= in.kStageNodes;
        __syncthreads();
        for (uint32_t i = threadIdx.x; is_staged && i < node_count; i += in.kThreads) staged[i] = nodes[i];
        __syncthreads();
        if (!has_row) continue;
        // Two calls, so that each knows which memory it reads.
        if (is_staged) {
            walker.add_stage(*stage, staged);
        } else {
            walker.add_stage(*stage, nodes);
        }
    }
}

}  // namespace aranya::cuda
