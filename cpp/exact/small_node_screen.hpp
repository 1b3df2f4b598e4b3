#pragma once

#include "best_split.hpp"
#include "node_columns.hpp"
#include "random_cut.hpp"
#include "variance_criterion.hpp"

namespace aranya {

// Most of a deep tree's nodes have few rows. There it is quickest to work out every feature's best gain without
// constraints, eight features at once, and then to search only those that can win.
class SmallNodeScreen {
public:
    // For the best cut, the screen compares every pair of rows.
    static bool suits(size_t rows, size_t features, bool random_cuts, RowCells by_row) {
        return random_cuts ? features >= 4 && by_row.values : features >= 8 && rows <= kMostScreenedRows;
    }

    // Calls search(feature), which updates `best`, for the features that may be better than it.
    template <class Search>
    void run(const Binned& data, RowCells by_row, Rows rows, std::span<const size_t> features,
             const VarianceCriterion& criterion, const BestSplit& best, Search search) {
        const ScreenedNode node{criterion.moments(), rows.size(), criterion.sum, criterion.total_weight,
                                criterion.node_unit};
        bounds_.resize(features.size() + 7);
        for (size_t first = 0; first < features.size(); first += 8) {
            size_t eight[8];
            for (size_t f = 0; f < 8; ++f) eight[f] = features[std::min(first + f, features.size() - 1)];
            if (by_row.values) {
                bound_random_cuts(data, by_row.values, rows, eight, node, best.seed(), &bounds_[first]);
            } else {
                bound_best_cuts(data, by_row.words, rows, eight, node, &bounds_[first]);
            }
        }
        // The likely winner goes first.
        const double top = std::ranges::max(std::span(bounds_).first(features.size()));
        if (top < 0) return;
        size_t first = 0;
        uint64_t first_lot = UINT64_MAX;
        for (size_t i = 0; i < features.size(); ++i) {
            const uint64_t lot = bounds_[i] == top ? tie_lot(best.seed(), features[i]) : UINT64_MAX;
            first = lot < first_lot ? i : first;
            first_lot = std::min(lot, first_lot);
        }
        search(features[first]);
        if (best.bar == top) return;
        for (size_t i = 0; i < features.size(); ++i) {
            if (i != first && bounds_[i] >= std::max(0.0, best.bar)) search(features[i]);
        }
    }

private:
    static void bound_best_cuts(const Binned& data, const uint32_t* by_row, Rows rows, const size_t* features,
                                const ScreenedNode& node, double* bounds) {
        alignas(64) int32_t codes[kMostScreenedRows][8];
        int32_t missing[8];
        for (size_t f = 0; f < 8; ++f)
            missing[f] = data.categorical[features[f]] ? 0 : static_cast<int32_t>(data.missing_code(features[f]));
        for (size_t i = 0; i < rows.size(); ++i) {
            if (by_row) {
                const uint32_t* row = by_row + rows[i] * data.features;
                for (size_t f = 0; f < 8; ++f) codes[i][f] = static_cast<int32_t>(row[features[f]]);
            } else {
                for (size_t f = 0; f < 8; ++f)
                    codes[i][f] = static_cast<int32_t>(data.stored_code(features[f] * data.rows + rows[i]));
            }
        }
        kernels().bound_gains(node, {codes, missing}, bounds);
    }

    void bound_random_cuts(const Binned& data, const double* by_row, Rows rows, const size_t* features,
                           const ScreenedNode& node, uint64_t seed, double* bounds) {
        double shares[8];
        int64_t gaps_left[8];
        for (size_t f = 0; f < 8; ++f) {
            const RandomCut cut(seed, features[f]);
            shares[f] = cut.share(), gaps_left[f] = -int64_t{cut.sends_gaps_left()};
        }
        kernels().bound_random_gains(
            node, {by_row, rows.data(), data.features, features, shares, gaps_left, values_.at_least(8 * rows.size())},
            bounds);
        for (size_t f = 0; f < 8; ++f) bounds[f] = data.categorical[features[f]] ? kInfinity : bounds[f];
    }

    std::vector<double> bounds_;
    Buffer<double> values_;
};

}  // namespace aranya
