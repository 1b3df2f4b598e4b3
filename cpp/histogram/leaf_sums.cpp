#include "leaf_sums.hpp"

#include <numeric>

namespace aranya {
namespace {

// A node's sums are plain integers in a row, so that a communicator can add them.
enum Field : size_t { kGradientField, kHessianField, kWeightField, kFields };

// Rows labelled `nodes` are passed over.
void sum_rows(size_t first, size_t last, const int32_t* leaves, size_t nodes, const RoundedGradients& gradients,
              bool sums_derivatives, int64_t* sums) {
    constexpr size_t kBlockRows = 256;
    constexpr size_t kAccumulators = 4;  // neighbours often share a leaf, and each sum would wait for the last
    std::vector<Bin> bins(kAccumulators * (nodes + 1));
    std::vector<int64_t> weights(nodes + 1);
    if (sums_derivatives) {
        Bin rounded[kBlockRows];
        for (size_t begin = first; begin < last; begin += kBlockRows) {
            const size_t end = std::min(last, begin + kBlockRows);
            gradients.round_finely(begin, end, rounded);
            for (size_t row = begin; row < end; ++row)
                bins[kAccumulators * leaves[row] + row % kAccumulators] += rounded[row - begin];
        }
    }
    if (const double* weight = gradients.weights()) {
        for (size_t row = first; row < last; ++row)
            weights[leaves[row]] += round_to_int(weight[row] * gradients.weight_scale);
    }
    for (size_t i = 0; i < nodes; ++i, sums += kFields) {
        const Bin total = std::accumulate(&bins[kAccumulators * i], &bins[kAccumulators * (i + 1)], Bin{});
        sums[kGradientField] = total[kGradient];
        sums[kHessianField] = total[kHessianAndRows];
        sums[kWeightField] = weights[i];
    }
}

// Adds the later parts of `sums` to the first, and then over the workers.
void add_up_parts(std::span<int64_t> sums, size_t stride, const Communicator& communicator) {
    for (size_t part = stride; part < sums.size(); part += stride) {
        for (size_t i = 0; i < stride; ++i) sums[i] += sums[part + i];
    }
    if (!communicator.alone()) communicator.sum_integers(sums.first(stride));
}

}  // namespace

std::vector<LeafSums> label_and_sum_leaves(const TreeBuilder& tree, std::span<const Bin> totals,
                                           const RowSample& sample, const RoundedGradients& gradients,
                                           const Communicator& communicator, int threads, int32_t* leaves) {
    const RowPartition& drawn = sample.drawn();
    const size_t nodes = tree.order.size();
    const size_t stride = kFields * nodes;
    const bool needs_rows = gradients.is_coarse || gradients.weights();
    std::vector<int64_t> sums(needs_rows ? stride * drawn.shards() : 0);
    parallel_for(drawn.shards(), threads, [&](size_t shard, int) {
        const size_t first = drawn.first_row(shard);
        const size_t last = drawn.first_row(shard + 1);
        if (needs_rows && !sample.is_whole_table())
            std::fill(leaves + first, leaves + last, static_cast<int32_t>(nodes));
        drawn.label_shard(tree, shard, leaves);
        if (needs_rows) sum_rows(first, last, leaves, nodes, gradients, gradients.is_coarse, &sums[stride * shard]);
    });
    if (needs_rows) add_up_parts(sums, stride, communicator);

    std::vector<LeafSums> result(nodes);
    for (size_t i = 0; i < nodes; ++i) {
        const Node& node = tree.nodes[tree.order[i]];
        if (node.is_split) continue;
        const auto sum = [&](Field field) { return sums[kFields * i + field]; };
        const Bin bin = gradients.is_coarse ? Bin{sum(kGradientField), sum(kHessianField)} : totals[tree.order[i]];
        result[i] =
            LeafSums::of(node, gradients, bin, gradients.weights() ? &sums[kFields * i + kWeightField] : nullptr);
    }
    return result;
}

void sum_leaves_afresh(TreeArrays& tree, std::span<const int32_t> leaves, const RoundedGradients& gradients,
                       const Communicator& communicator, int threads) {
    constexpr size_t kFewestPartRows = 8192;
    const size_t nodes = tree.left.size();
    const size_t stride = kFields * nodes;
    const size_t rows = leaves.size();
    const size_t parts = std::clamp<size_t>(rows / kFewestPartRows, 1, threads > 1 ? 2 * threads : 1);
    std::vector<int64_t> sums(stride * parts);
    parallel_for(parts, threads, [&](size_t part, int) {
        sum_rows(rows * part / parts, rows * (part + 1) / parts, leaves.data(), nodes, gradients, true,
                 &sums[stride * part]);
    });
    add_up_parts(sums, stride, communicator);
    take_leaf_sums(tree, sums, gradients, gradients.weights() != nullptr);
}

void take_leaf_sums(TreeArrays& tree, std::span<const int64_t> sums, const Rounding& rounding, bool has_weights) {
    const size_t nodes = tree.left.size();
    tree.value.assign(2 * nodes, 0);
    for (size_t node = nodes; node-- > 0;) {
        if (const int32_t left = tree.left[node], right = tree.right[node]; left >= 0) {
            tree.rows[node] = tree.rows[left] + tree.rows[right];
            tree.cover[node] = tree.cover[left] + tree.cover[right];
            continue;
        }
        const int64_t* fields = &sums[kFields * node];
        const Bin bin{fields[kGradientField], fields[kHessianField]};
        Node leaf;
        leaf.rows = tree.rows[node] = rounding.fine_grid.rows(bin);
        const LeafSums of_leaf = LeafSums::of(leaf, rounding, bin, has_weights ? fields + kWeightField : nullptr);
        tree.cover[node] = of_leaf.cover;
        tree.value[2 * node] = of_leaf.gradient;
        tree.value[2 * node + 1] = of_leaf.hessian;
    }
}

TreeArrays finish_tree(TreeBuilder& tree, std::span<const LeafSums> sums, const Binned& data) {
    for (size_t i = 0; i < sums.size(); ++i) tree.nodes[tree.order[i]].cover = sums[i].cover;
    tree.settle();
    TreeArrays arrays(tree, data);
    for (const LeafSums& node_sums : sums)
        arrays.value.insert(arrays.value.end(), {node_sums.gradient, node_sums.hessian});
    return arrays;
}

}  // namespace aranya
