#pragma once

#include "rows.cuh"

// What is done with a finished tree.
namespace aranya::cuda {

static inline int32_t leaf_of(const Fork* forks, const Columns& columns, size_t row) {
    int32_t node = 0;
    for (int32_t feature; (feature = forks[node].feature) >= 0;)
        node = forks[node].children[!forks[node].left_codes.has(columns.code(feature, row))];
    return node;
}

// One block's sums, `kFields` for each node. In the totals, a node's are `stride` after those of the one before.
template <uint32_t kFields>
class NodeSums {
public:
    NodeSums(int64_t* totals, uint32_t nodes, size_t stride)
        : shared_(shared_of<LeafSumming>()),
          totals_(totals),
          stride_(stride),
          shared_size_(nodes <= LeafSumming::kMostSharedSums / kFields ? kFields * nodes : 0) {
        for (uint32_t i = threadIdx.x; i < shared_size_; i += LeafSumming::kThreads)
            shared_.low[i] = shared_.high[i] = 0;
        __syncthreads();
    }

    void add(uint32_t node, uint32_t field, int64_t amount) const {
        if (shared_size_) {
            add_by_halves(shared_.low + kFields * node + field, shared_.high + kFields * node + field, amount);
        } else {
            add_atomically(totals_ + stride_ * node + field, amount);
        }
    }

    void hand_in() const {
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < shared_size_; i += LeafSumming::kThreads)
            add_atomically(totals_ + stride_ * (i / kFields) + i % kFields, joined(shared_.low[i], shared_.high[i]));
    }

private:
    LeafSumming::Shared& shared_;
    int64_t* totals_;
    size_t stride_;
    uint32_t shared_size_;
};

ARANYA_KERNEL(sum_leaves, SumLeaves) {
    const NodeSums<SumLeaves::kFields> sums(in.totals, in.nodes, in.kFields);
    const size_t first = size_t{block} * in.kTile;
    const size_t end = smaller(first + in.kTile, in.rows.size);
    for (size_t row = first + threadIdx.x; row < end; row += in.kThreads) {
        if (!in.sample.has(row)) {
            in.leaves[row] = kLeftOut;
            continue;
        }
        const Bin bin = fine_bin(in.rows, in.rounding, row);
        const int32_t leaf = in.leaves[row] = leaf_of(in.forks, in.columns, row);
        sums.add(leaf, 0, bin[kGradient]);
        sums.add(leaf, 1, bin[kHessianAndRows]);
        if (in.rows.weight) sums.add(leaf, 2, round_to_int(in.rows.weight[row] * in.rounding.weight_scale));
    }
    sums.hand_in();
}

ARANYA_KERNEL(sum_vectors, SumVectors) {
    const size_t output = block % in.outputs;
    const NodeSums<SumVectors::kFields> sums(in.totals + in.kFields * output, in.nodes,
                                             size_t{in.kFields} * in.outputs);
    const size_t first = size_t{block / in.outputs} * in.kTile;
    const size_t end = smaller(first + in.kTile, in.rows.size);
    for (size_t row = first + threadIdx.x; row < end; row += in.kThreads) {
        const int32_t leaf = in.leaves[row];
        if (leaf == kLeftOut) continue;
        const double weight = in.rows.weight ? in.rows.weight[row] : 1.0;
        sums.add(leaf, 0, round_to_int(in.rows.gradient[output * in.rows.size + row] * weight * in.scale));
        sums.add(leaf, 1, round_to_int(in.rows.hessian[output * in.rows.size + row] * weight * in.scale));
    }
    sums.hand_in();
}

ARANYA_KERNEL(label_rows, LabelRows) {
    const size_t row = size_t{block} * in.kThreads + threadIdx.x;
    if (row < in.columns.rows && (!in.only_left_out || in.leaves[row] == kLeftOut))
        in.leaves[row] = leaf_of(in.forks, in.columns, row);
}

ARANYA_KERNEL(find_leaf_values, FindLeafValues) {
    const size_t place = size_t{block} * in.kThreads + threadIdx.x;
    if (place >= in.size) return;
    const Bin sums{in.totals[in.fields * place], in.totals[in.fields * place + 1]};
    in.values[place] = in.rule.newton_value(in.grid.gradient(sums), in.grid.hessian(sums));
}

ARANYA_KERNEL(add_leaf_values, AddLeafValues) {
    const uint32_t output = block % in.width;
    const double* values = in.values + output;
    double* raw = in.raw + output * in.rows;
    const size_t first = size_t{block / in.width} * in.kTile + threadIdx.x;
    double sums[AddLeafValues::kEach] = {};
    ARANYA_UNROLL
    for (uint32_t k = 0; k < AddLeafValues::kEach; ++k) {
        if (const size_t row = first + k * in.kThreads; row < in.rows)
            sums[k] = raw[row] + values[size_t{in.width} * in.leaves[row]];
    }
    ARANYA_UNROLL
    for (uint32_t k = 0; k < AddLeafValues::kEach; ++k) {
        if (const size_t row = first + k * in.kThreads; row < in.rows) raw[row] = sums[k];
    }
}

}  // namespace aranya::cuda
