#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "../kernels/kernels.hpp"
#include "../matrix.hpp"
#include "../weighted_trees.hpp"

namespace aranya {

// Exact Shapley values of a sum of trees, where an absent player's splits send a row both ways in the
// proportions of the cover. Several features may belong to one player.
class TreeShap {
public:
    // Returns so many Gauss-Legendre positions in [0, 1], followed by their weights.
    using Quadrature = std::function<std::vector<double>(size_t points)>;

    // `covers` has an entry for each leaf, and `players` for each feature.
    TreeShap(const WeightedTrees&, std::span<const double> covers, std::span<const int32_t> players, const Quadrature&);

    // Adds to `values`, which has the shape (rows, players, outputs).
    void add(const Matrix&, double* values, size_t players, size_t outputs, int threads) const;

    size_t cost() const { return cost_; }  // of a row, in visits to an edge
    bool fits(size_t columns, size_t players, size_t outputs) const;

private:
    struct Split {
        double threshold;
        size_t levels_begin;
        uint32_t column, level_count;
        bool missing_left;
    };
    // One output of one tree, without the branches whose leaves are all 0: most, in a forest of many classes.
    struct Walk {
        size_t begin, end;
        const std::vector<double>* rule;
    };
    struct Account {
        size_t player, output;
    };
    struct Scratch;
    class Planner;

    void route(const Matrix&, size_t begin, size_t end, Scratch&) const;

    std::vector<Split> splits_;
    std::vector<int32_t> levels_, features_;  // the latter: those in use, by column
    std::vector<ShapEdge> edges_;
    std::vector<Walk> walks_;
    std::vector<Account> accounts_;
    std::map<size_t, std::vector<double>> rules_;
    size_t depth_ = 0, level_limit_ = 0, cost_ = 0;
};

}  // namespace aranya
