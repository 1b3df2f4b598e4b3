#include "leaf_quantiles.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>

namespace aranya {
namespace {

constexpr double kLevelMargin = 1 - 1e-12;  // so that rounding can't step past a row that has exactly the share

// Moves `at` on to the first entry with weight at which the running sum reaches `wanted`, or else to the last entry
// with weight. `before` is the sum up to `at`.
void advance(const double* weights, size_t end, double wanted, size_t& at, double& before) {
    double sum = before;
    for (size_t i = at; i < end; sum += weights[i++]) {
        if (weights[i] <= 0) continue;
        at = i;
        before = sum;
        if (sum + weights[i] >= wanted) return;
    }
}

}  // namespace

LeafRows::LeafRows(const int32_t* leaves, std::span<const int32_t> leaf_counts, const double* weights, size_t rows)
    : rows_(rows), first_leaves_(1, 0), members_(leaf_counts.size() * rows) {
    if (weights) weights_.assign(weights, weights + rows);
    for (const int32_t count : leaf_counts) first_leaves_.push_back(first_leaves_.back() + std::max(count, 0));
    leaves_.resize(first_leaves_.back() + 1, {0, 0});
    for (size_t tree = 0; tree < trees(); ++tree, leaves += rows) {
        const std::span of_tree(&leaves_[first_leaves_[tree]], first_leaves_[tree + 1] - first_leaves_[tree]);
        for (size_t row = 0; row < rows; ++row) {
            if (static_cast<size_t>(leaves[row]) >= of_tree.size()) throw std::invalid_argument("no such leaf");
            ++of_tree[leaves[row]].start;
            of_tree[leaves[row]].weight += weight_of(row);
        }
        size_t end = tree * rows;
        for (Leaf& leaf : of_tree) leaf.start = end += leaf.start;
        for (size_t row = rows; row-- > 0;) members_[--of_tree[leaves[row]].start] = static_cast<uint32_t>(row);
    }
    leaves_.back().start = members_.size();
}

// Weights are added up by row and by block of rows, so a quantile takes two short scans and no sort.
void LeafRows::find_quantiles(const double* leaves, const int64_t* left_out, size_t queries,
                              std::span<const double> levels, int64_t* found) const {
    const int block_bits = static_cast<int>(std::bit_width(rows_)) / 2;
    std::vector<double> by_block((rows_ >> block_bits) + 1);
    std::vector<double> by_row(by_block.size() << block_bits);
    std::vector<const Leaf*> reached;
    for (size_t query = 0; query < queries; ++query, leaves += trees()) {
        reached.clear();
        for (size_t tree = 0; tree < trees(); ++tree) {
            if (!(leaves[tree] >= 0 && leaves[tree] < first_leaves_[tree + 1] - first_leaves_[tree])) continue;
            reached.push_back(&leaves_[first_leaves_[tree] + static_cast<size_t>(leaves[tree])]);
            __builtin_prefetch(reached.back());
        }
        for (const Leaf* leaf : reached) __builtin_prefetch(members_.data() + leaf->start);

        const int64_t skipped = left_out ? left_out[query] : -1;
        for (const Leaf* leaf : reached) {
            const double total = leaf->weight - (skipped < 0 ? 0 : weight_of(skipped));
            const double share = total > 0 ? 1 / total : 0;
            for (size_t at = leaf->start; at < leaf[1].start; ++at) {
                const uint32_t row = members_[at];
                const double weight = row == skipped ? 0 : share * weight_of(row);
                by_row[row] += weight;
                by_block[row >> block_bits] += weight;
            }
        }

        const double total = std::accumulate(by_block.begin(), by_block.end(), 0.0);
        size_t block = 0;
        double before_block = 0;
        for (const double level : levels) {
            advance(by_block.data(), by_block.size(), level * kLevelMargin * total, block, before_block);
            size_t row = block << block_bits;
            double before_row = before_block;
            advance(by_row.data(), (block + 1) << block_bits, level * kLevelMargin * total, row, before_row);
            *found++ = total > 0 ? static_cast<int64_t>(row) : -1;
        }

        std::ranges::fill(by_block, 0);
        for (const Leaf* leaf : reached) {
            for (size_t at = leaf->start; at < leaf[1].start; ++at) by_row[members_[at]] = 0;
        }
    }
}

}  // namespace aranya
