#pragma once

#include "criteria.hpp"

namespace aranya {

// A small node's classes and weights, for the Gini screen. It serves one output whose weights are whole numbers, as a
// bootstrap's are.
class ClassCounts {
public:
    // Once per tree. Each split tries the best cuts of so many features, which may be none.
    void prepare(const Targets& targets, Rows rows, size_t table_rows, size_t features) {
        most_rows_ = 0;
        if (features == 0) return;
        if (targets.impurity != Impurity::kGini || targets.outputs > 1 || targets.width() > kMostClasses) return;
        uint32_t* tags = tags_.at_least(table_rows);
        double heaviest = 1;
        for (const uint32_t row : rows) {
            const double weight = targets.weight(row);
            if (weight >= kMostCountedWeight || weight != round_to_whole(weight)) return;
            tags[row] = static_cast<uint32_t>(targets.y[row] * kMostCountedWeight + weight);
            heaviest = std::max(heaviest, weight);
        }
        // The screen's time for a row grows with the rows, and the other searches' with the features and classes.
        const size_t worthwhile = std::min<size_t>(features, 8) * (targets.width() > 2 ? 24 : 20);
        most_rows_ = std::min(worthwhile, static_cast<size_t>((kMostCountedWeight - 1) / heaviest));
    }

    bool suits(size_t rows) const { return rows <= most_rows_; }

    // Puts the rows in the order of their classes, which their children then keep. Returns false if there is only one.
    bool load(std::span<uint32_t> rows) {
        size_ = rows.size();
        if (!count(rows)) {
            uint32_t classes[kSmallSort] = {};
            uint32_t unsorted[kMostCountedRows];
            Key keys[kMostCountedRows];
            for (size_t i = 0; i < size_; ++i) classes[i] = tags_[unsorted[i] = rows[i]] / kMostCountedWeight;
            kernels().sort_small(classes, size_, keys);
            for (size_t i = 0; i < size_; ++i) rows[i] = unsorted[place_of(keys[i])];
            count(rows);
        }
        return class_count_ > 1;
    }

    void screen(ScreenedCodes codes, Screened& out) const {
        kernels().screen_gini({weights_, classes_, size_, class_count_}, codes, out);
    }

private:
    static constexpr size_t kMostClasses = UINT32_MAX / kMostCountedWeight;

    // Returns whether the classes were in order.
    bool count(Rows rows) {
        uint32_t current = tags_[rows[0]] / kMostCountedWeight;
        uint32_t index = 0;
        int32_t weight = 0;
        bool in_order = true;
        for (uint32_t i = 0; i < rows.size(); ++i) {
            const uint32_t tag = tags_[rows[i]];
            const uint32_t row_class = tag / kMostCountedWeight;
            in_order &= row_class >= current;
            index += row_class != current;
            weight = (weight & -int32_t{row_class == current}) + (weights_[i] = tag % kMostCountedWeight);
            classes_[index] = {i + 1, weight};
            current = row_class;
        }
        class_count_ = index + 1;
        return in_order;
    }

    Buffer<uint32_t> tags_;  // by row: its class above its weight
    size_t most_rows_ = 0;
    size_t size_ = 0;
    size_t class_count_ = 0;
    int32_t weights_[kMostCountedRows];
    CountedNode::Class classes_[kMostCountedRows];
};

}  // namespace aranya
