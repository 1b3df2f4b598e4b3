#pragma once

#include <vector>

#include "../weighted_trees.hpp"
#include "shap_table.hpp"

namespace aranya {

// Exact Shapley values and interactions against background rows, where a feature may depend on several players.
// Such a feature's value depends on both rows at once, so each pair of rows goes down the trees by itself.
//
// A pair's "hybrids" list, for one feature after another, its values for all 2^n ways to take its n players from the
// two rows. Bit i of the way is set if player i comes from the row, and not from the background row.
class HybridShap {
public:
    static constexpr size_t kMostPlayers = 6;  // of a feature, so that a set of ways fits in a word

    // `players` are those of each feature.
    HybridShap(const WeightedTrees&, const std::vector<std::vector<uint32_t>>& players);

    // Adds the sum over the background rows. `hybrids` has the shape (rows, background rows, values).
    void add(const double* hybrids, size_t rows, size_t background_rows, const ShapTable&, int threads) const;

    bool fits(size_t hybrids, const ShapTable&) const;

private:
    struct Node {
        double threshold;
        size_t first;  // of a split's levels, or of a leaf's payments
        uint32_t count, first_hybrid, players_begin;
        int32_t children[2];  // right, then left; -1 at a leaf
        uint8_t players;
        bool missing_left;
    };
    struct Payment {
        size_t output;
        double value;
    };
    class Walker;

    std::vector<std::vector<Node>> trees_;
    std::vector<Payment> payments_;
    std::vector<int32_t> levels_;
    std::vector<uint32_t> players_;
    size_t hybrids_ = 0;
};

}  // namespace aranya
