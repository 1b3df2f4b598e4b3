#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "../growth.hpp"

namespace aranya {

// Clips a tree's values, of which each node has one, so that each constrained split has its sides in order.
// model/monotone.py has the definition, and a test holds this to it.
inline void enforce_monotone(TreeArrays& tree, std::span<const int8_t> directions) {
    std::vector<double>& values = tree.value;
    std::vector<double> totals(values.size());
    for (size_t node = values.size(); node-- > 0;) {
        const double cover = std::max(tree.cover[node], std::numeric_limits<double>::min());
        if (tree.left[node] < 0) {
            totals[node] = values[node] * cover;
            continue;
        }
        totals[node] = totals[tree.left[node]] + totals[tree.right[node]];
        values[node] = totals[node] / cover;
    }

    std::vector<std::pair<double, double>> bounds(values.size(), {-kInfinity, kInfinity});
    for (size_t node = 0; node < values.size(); ++node) {
        const int32_t left = tree.left[node];
        const int32_t right = tree.right[node];
        if (left < 0) continue;
        const auto [lower, upper] = bounds[left] = bounds[right] = bounds[node];
        for (const int32_t child : {left, right}) values[child] = std::min(std::max(values[child], lower), upper);
        const int direction = directions[tree.feature[node]];
        if (direction == 0) continue;
        const double middle = values[left] / 2 + values[right] / 2;
        const int32_t low_side = direction > 0 ? left : right;
        const int32_t high_side = direction > 0 ? right : left;
        bounds[low_side].second = middle;
        bounds[high_side].first = middle;
        values[low_side] = std::min(values[low_side], middle);
        values[high_side] = std::max(values[high_side], middle);
    }
}

}  // namespace aranya
