#pragma once

#include "best_split.hpp"
#include "node_columns.hpp"
#include "random_cut.hpp"

namespace aranya {

// Works out every feature's cut without constraints, eight features at once, and then searches only those that can win
// and might break one. It serves random cuts, and best cuts where those are few: in small nodes, which are most of a
// deep tree, and on features with few values.
//
// Both ways in update `best`, if need be by search(feature). Like that, they return whether anything varies.
class NodeScreen {
public:
    explicit NodeScreen(const Binned& data) : data_(data) {
        for (size_t feature = 0; feature < data.features; ++feature) any_few_valued_ |= is_few_valued(feature);
    }

    // Moves the features that have few cuts in any node to the front, and returns their number.
    size_t put_few_valued_first(std::span<size_t> features) const {
        if (!any_few_valued_) return 0;
        size_t count = 0;
        for (size_t& feature : features) {
            const bool has_few = is_few_valued(feature);
            std::swap(feature, has_few ? features[count] : feature);
            count += has_few;
        }
        return count;
    }

    // `screener` is a criterion or ClassCounts. Without `by_row`, the codes are read by column.
    template <class Screener, class Search>
    bool try_best_cuts(const uint32_t* by_row, Rows rows, std::span<const size_t> features, Screener& screener,
                       BestSplit& best, Search search) {
        codes_ = reinterpret_cast<int32_t (*)[8]>(code_cells_.at_least(8 * (rows.size() + kScreenPadding)));
        for_each_eight(features, [&](size_t, const size_t* eight, Results& out) {
            pick_codes(by_row, rows, eight);
            screener.screen(codes_, out);
            bool any_missing = false;
            for (size_t f = 0; f < 8; ++f) {
                const bool has_missing = static_cast<uint32_t>(out.highest[f]) == data_.missing_code(eight[f]);
                out.missing[f] = has_missing ? Missing::kRight : Missing::kUnseen;
                any_missing |= has_missing;
            }
            if (any_missing) try_missing_left(rows.size(), eight, screener, out);
        });
        return choose(features, best, [&](size_t i) {
            if (gain(i) == kInfinity || best.min_rows() > 1 || best.needs_sides(features[i]))
                return search(features[i]);
            const Results& results = results_[i / 8];
            best.feature = features[i];
            best.offer_free(gain(i), static_cast<uint32_t>(results.cuts[i % 8]), results.missing[i % 8]);
            return true;
        });
    }

    // If the best split comes straight from the screen, `winning_bit` says which bit of each row's `goes_right` is its.
    template <class Criterion, class Search>
    bool try_random_cuts(RowValues by_row, Rows rows, std::span<const size_t> features, Criterion& criterion,
                         BestSplit& best, Search search, uint32_t* goes_right, int32_t& winning_bit) {
        const size_t size = rows.size();
        void* values = values_.at_least((by_row.floats ? 4 : 8) * size);
        uint32_t* later_sides = later_sides_.at_least((features.size() - 1) / 8 * size);
        const auto sides_of = [&](size_t group) { return group ? later_sides + (group - 1) * size : goes_right; };
        for_each_eight(features, [&](size_t first, const size_t* eight, Results& out) {
            double shares[8] = {};
            int64_t missing_left[8] = {};
            for (size_t f = 0; f < std::min<size_t>(8, features.size() - first); ++f) {
                const RandomCut cut(best.seed(), eight[f]);
                shares[f] = cut.share();
                missing_left[f] = -int64_t{cut.sends_missing_left()};
            }
            criterion.screen(ScreenedCuts{by_row, rows.data(), data_.features, eight, shares, missing_left, values,
                                          sides_of(first / 8), best.min_rows()},
                             out);
        });
        size_t winner = SIZE_MAX;
        const bool varies = choose(features, best, [&](size_t i) {
            if (gain(i) == kInfinity || best.needs_sides(features[i])) return search(features[i]);
            const Results& results = results_[i / 8];
            const Missing missing = RandomCut(best.seed(), features[i]).side_of_missing(results.has_missing[i % 8]);
            best.feature = features[i];
            best.threshold = results.cuts[i % 8];
            if (best.offer_free(gain(i), 0, missing)) winner = i;
            return true;
        });
        if (winner == SIZE_MAX || static_cast<size_t>(best.split.feature) != features[winner]) return varies;
        if (winner >= 8) std::copy_n(sides_of(winner / 8), size, goes_right);
        winning_bit = static_cast<int32_t>(winner % 8);
        return varies;
    }

private:
    struct Results : Screened {
        Missing missing[8];  // for best cuts
    };

    static constexpr uint32_t kFewValues = 5;

    bool is_few_valued(size_t feature) const {
        return (data_.code_counts[feature] <= kFewValues) & !data_.categorical[feature];
    }
    double gain(size_t i) const { return results_[i / 8].gains[i % 8]; }

    // Calls screen(the first one's place, eight features, their results). The last feature fills any spare lanes.
    template <class Screen>
    void for_each_eight(std::span<const size_t> features, Screen screen) {
        results_.resize(std::max(results_.size(), divide_up(features.size(), 8)));
        for (size_t first = 0; first < features.size(); first += 8) {
            size_t eight[8];
            for (size_t f = 0; f < 8; ++f) eight[f] = features[std::min(first + f, features.size() - 1)];
            Results& out = results_[first / 8];
            screen(first, eight, out);
            for (size_t f = 0; has_categories_ && f < 8; ++f)
                out.gains[f] = data_.categorical[eight[f]] ? kInfinity : out.gains[f];
        }
    }

    // Calls take(place) for the features that can win, from the likely winner on.
    template <class Take>
    bool choose(std::span<const size_t> features, const BestSplit& best, Take take) const {
        double top = Screened::kConstant;
        for (size_t i = 0; i < features.size(); ++i) top = std::max(top, gain(i));
        if (top < 0) return top != Screened::kConstant;
        size_t first = 0;
        uint64_t first_priority = UINT64_MAX;
        for (size_t i = 0; i < features.size(); ++i) {
            // Ties are too common, and too irregular, for a branch.
            const uint64_t priority = tie_priority(best.seed(), features[i]) | -uint64_t{gain(i) != top};
            first = priority < first_priority ? i : first;
            first_priority = std::min(priority, first_priority);
        }
        bool varies = take(first);
        if (best.bar == top) return varies;
        for (size_t i = 0; i < features.size(); ++i) {
            if (i != first && gain(i) >= std::max(0.0, best.bar)) varies |= take(i);
            varies |= gain(i) == Screened::kNoCutAllowed;
        }
        return varies;
    }

    void pick_codes(const uint32_t* by_row, Rows rows, const size_t* features) {
        if (by_row) return kernels().pick_codes(by_row, data_.features, rows.data(), rows.size(), features, codes_);
        const auto copy = [&](const auto* table) {
            size_t offsets[8];
            for (size_t f = 0; f < 8; ++f) offsets[f] = features[f] * data_.rows;
            for (size_t i = 0; i < rows.size(); ++i) {
                for (size_t f = 0; f < 8; ++f) codes_[i][f] = static_cast<int32_t>(table[rows[i] + offsets[f]]);
            }
        };
        data_.word_codes ? copy(data_.word_codes) : copy(data_.byte_codes);
    }

    // Missing values have the highest code, so they went right. With the lowest one, they go left of every cut.
    template <class Screener>
    void try_missing_left(size_t size, const size_t* features, Screener& screener, Results& out) {
        int32_t missing[8], lowest[8];
        for (size_t f = 0; f < 8; ++f) lowest[f] = missing[f] = static_cast<int32_t>(data_.missing_code(features[f]));
        for (size_t i = 0; i < size; ++i) {
            for (size_t f = 0; f < 8; ++f) lowest[f] = std::min(lowest[f], codes_[i][f]);
        }
        for (size_t i = 0; i < size; ++i) {
            for (size_t f = 0; f < 8; ++f) codes_[i][f] = codes_[i][f] == missing[f] ? lowest[f] : codes_[i][f];
        }
        Screened left;
        screener.screen(codes_, left);
        for (size_t f = 0; f < 8; ++f) {
            if (left.gains[f] <= out.gains[f]) continue;
            out.gains[f] = left.gains[f];
            out.cuts[f] = left.cuts[f];
            out.missing[f] = Missing::kLeft;
        }
    }

    const Binned& data_;
    const bool has_categories_ = any_categorical(data_);
    bool any_few_valued_ = false;
    std::vector<Results> results_;
    Buffer<double> values_;
    Buffer<uint32_t> later_sides_;  // of the features past the first eight
    Buffer<int32_t> code_cells_;
    int32_t (*codes_)[8] = nullptr;  // the same, row by row
};

}  // namespace aranya
