#pragma once

#include <span>
#include <vector>

#include "communicator.hpp"
#include "rounded_gradients.hpp"
#include "row_sample.hpp"

namespace aranya {

struct LeafSums {
    double gradient, hessian, cover;

    // From sums on the fine grid. Without a `weight`, each row counts as 1.
    static LeafSums of(const Node& leaf, const Rounding& rounding, Bin bin, const int64_t* weight) {
        return {rounding.fine_grid.gradient(bin), rounding.fine_grid.hessian(bin),
                weight ? static_cast<double>(*weight) / rounding.weight_scale : static_cast<double>(leaf.rows)};
    }
};

// Settles a tree by its leaves' covers, and returns it with their gradient and Hessian sums as its values.
TreeArrays finish_tree(TreeBuilder& tree, std::span<const LeafSums> sums, const Binned& data);

// Writes the leaf of each drawn row, and returns the sums over all workers' drawn rows, in the finished tree's order.
// Inner nodes get zeros. `totals` are the nodes' sums in the histograms, which serve unless they are coarse.
// The labels of the rows that were left out are spoilt, so route those afterwards.
std::vector<LeafSums> label_and_sum_leaves(const TreeBuilder& tree, std::span<const Bin> totals,
                                           const RowSample& sample, const RoundedGradients& gradients,
                                           const Communicator& communicator, int threads, int32_t* leaves);

// Gives a finished tree the row counts and covers of the rows with these leaves, over all workers, and their gradient
// and Hessian sums as its values.
void sum_leaves_afresh(TreeArrays& tree, std::span<const int32_t> leaves, const RoundedGradients& gradients,
                       const Communicator& communicator, int threads);

// The same from three sums for each node, on the fine grid: a Bin's two words, and the weight.
void take_leaf_sums(TreeArrays& tree, std::span<const int64_t> sums, const Rounding&, bool has_weights);

}  // namespace aranya
