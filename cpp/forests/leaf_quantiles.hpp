#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "../buffer.hpp"

namespace aranya {

// Some rows' leaves in a forest, with a row for each tree. A leaf is numbered among its own tree's.
struct LeafTable {
    const int32_t* leaves;
    size_t trees, rows;

    std::span<const int32_t> of_tree(size_t tree) const { return {leaves + tree * rows, rows}; }
};

// The training rows in each leaf of a forest. Rows are numbered in the order of their targets.
class LeafRows {
public:
    // `weights` may be null. Rows of no weight are left out.
    LeafRows(const LeafTable& training, const double* weights);

    // Each tree shares a weight of 1 among the rows of a query's leaf. For each of the rising levels, this writes the
    // first row at which the running weight reaches that share of the total, or -1 if there is no weight.
    // A negative leaf skips the tree. `left_out` may name a row for each query, which then gets no weight.
    void find_quantiles(const LeafTable& queries, const int64_t* left_out, std::span<const double> levels,
                        int64_t* found, int threads) const;

    size_t trees() const { return first_leaves_.size() - 1; }

private:
    class Search;

    void list_rows(size_t tree, std::span<const int32_t> leaves);

    size_t rows_;
    std::vector<double> weights_;
    std::vector<size_t> first_leaves_;  // where each tree's are in starts_, and then their end
    Buffer<uint32_t> starts_;           // of each leaf among its tree's members, and after a tree's leaves their end
    Buffer<uint32_t> members_;          // rows_ places for each tree, with each leaf's rows in order
    Buffer<double> running_weights_;    // of its leaf, up to and with each member. Only if there are weights
};

}  // namespace aranya
