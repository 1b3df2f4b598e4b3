#pragma once

#include "best_split.hpp"
#include "variance_criterion.hpp"

namespace aranya {

// Most of a deep tree's nodes have a handful of rows. There it is quickest to compare every pair of rows on all
// features at once, for each feature's best gain without constraints, and then to search only those that can win.
class SmallNodeScreen {
public:
    static bool suits(size_t rows, size_t features) { return features >= 8 && rows <= kMostScreenedRows; }

    // Calls search(feature), which updates `best`, for the features that may be better than it.
    template <class Search>
    void run(const Binned& data, const uint32_t* by_row, Rows rows, std::span<const size_t> features,
             const VarianceCriterion& criterion, const BestSplit& best, Search search) {
        bound(data, by_row, rows, features, criterion);
        // The likely winner goes first.
        const double top = std::ranges::max(bounds_);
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
    void bound(const Binned& data, const uint32_t* by_row, Rows rows, std::span<const size_t> features,
               const VarianceCriterion& criterion) {
        bounds_.resize((features.size() + 7) / 8 * 8);
        for (size_t first = 0; first < features.size(); first += 8) {
            alignas(64) int32_t codes[kMostScreenedRows][8];
            int32_t missing[8];
            size_t own[8];
            for (size_t f = 0; f < 8; ++f) {
                own[f] = features[std::min(first + f, features.size() - 1)];
                missing[f] = data.categorical[own[f]] ? 0 : static_cast<int32_t>(data.missing_code(own[f]));
            }
            for (size_t i = 0; i < rows.size(); ++i) {
                if (by_row) {
                    const uint32_t* row = by_row + rows[i] * data.features;
                    for (size_t f = 0; f < 8; ++f) codes[i][f] = static_cast<int32_t>(row[own[f]]);
                } else {
                    for (size_t f = 0; f < 8; ++f)
                        codes[i][f] = static_cast<int32_t>(data.stored_code(own[f] * data.rows + rows[i]));
                }
            }
            kernels().bound_gains({codes, missing, criterion.moments(), rows.size(), criterion.sum,
                                   criterion.total_weight, criterion.node_unit},
                                  &bounds_[first]);
        }
    }

    std::vector<double> bounds_;
};

}  // namespace aranya
