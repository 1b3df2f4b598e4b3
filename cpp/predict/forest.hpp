#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace aranya {

// An ensemble's trees in the form that both prediction engines start from.
struct Forest {
    // A link is a split's index, or the complement of an index into `values`.
    struct [[gnu::packed, gnu::aligned(4)]] Fork {
        double threshold;  // of a category split: the index of its set
        int32_t links[2];
        uint32_t test;  // column << 2 | kCategorical | kMissingRight

        static constexpr uint32_t kMissingRight = 1, kCategorical = 2;
        uint32_t column() const { return test >> 2; }
    };
    struct Root {
        int32_t link, output, splits;
    };
    // A set of levels: a bit each if that is small enough, and otherwise a sorted list.
    struct CategorySet {
        size_t levels_begin, levels_end, bits_begin;
        uint32_t bits;
    };

    // Python's TreeStack and Ensemble, already validated.
    struct Arrays {
        std::span<const int32_t> sizes, left, right, feature, category_counts, categories, outputs;
        std::span<const double> threshold, value, weights;
        std::span<const bool> missing_left;
        size_t width, features;
    };

    explicit Forest(const Arrays&);

    std::span<const int32_t> levels_of(const Fork& fork) const {
        const CategorySet& set = sets[static_cast<size_t>(fork.threshold)];
        return {levels.data() + set.levels_begin, levels.data() + set.levels_end};
    }

    std::vector<Fork> forks;  // a tree after another, parents first
    std::vector<Root> roots;
    std::vector<double> values;  // already weighted
    std::vector<CategorySet> sets;
    std::vector<int32_t> levels;
    std::vector<uint64_t> level_bits;
    std::vector<int32_t> features, columns;  // the feature of each column in use, and each feature's column or -1
    size_t width;
};

}  // namespace aranya
