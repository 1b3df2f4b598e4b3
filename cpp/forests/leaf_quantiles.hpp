#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace aranya {

// The training rows in each leaf of a forest. Rows are numbered in the order of their targets.
class LeafRows {
public:
    // `leaves` has a row for each tree, with each training row's leaf among that tree's. `weights` may be null.
    LeafRows(const int32_t* leaves, std::span<const int32_t> leaf_counts, const double* weights, size_t rows);

    // Each tree shares a weight of 1 among the rows of a query's leaf. For each of the rising levels, this writes the
    // first row at which the running weight reaches that share of the total, or -1 if there is no weight.
    // `leaves` has a row for each query, where a negative leaf skips the tree. `left_out` may name a row for each
    // query, which is in all of its leaves and gets no weight.
    void find_quantiles(const double* leaves, const int64_t* left_out, size_t queries, std::span<const double> levels,
                        int64_t* found) const;

    size_t trees() const { return first_leaves_.size() - 1; }
    size_t rows() const { return rows_; }

private:
    struct Leaf {
        size_t start;  // in members_
        double weight;
    };

    double weight_of(size_t row) const { return weights_.empty() ? 1 : weights_[row]; }

    size_t rows_;
    std::vector<double> weights_;
    std::vector<size_t> first_leaves_;  // of each tree, and then their end
    std::vector<Leaf> leaves_;          // and then their end
    std::vector<uint32_t> members_;
};

}  // namespace aranya
