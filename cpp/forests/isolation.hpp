#pragma once

#include <span>
#include <vector>

#include "../matrix.hpp"

namespace aranya {

// A tree of random cuts, with an entry for each node. A split's children lie side by side, after it.
struct IsolationTree {
    std::vector<int32_t> left, feature, depth, rows, category_counts, categories;
    std::vector<double> threshold;
    std::vector<uint8_t> missing_left;
};

// Cuts a feature that is drawn from those that vary, at a uniform place, until rows are alone or at `max_depth`.
// A category column's levels are parted at random.
IsolationTree grow_isolation_tree(const Matrix& table, const bool* categorical, std::span<const int64_t> rows,
                                  std::span<const int64_t> features, int max_depth, uint64_t seed);

// Fills `drawn` with numbers under `size`, in a time that doesn't depend on `size`.
void draw_sample(uint64_t seed, uint32_t size, bool with_replacement, std::span<int64_t> drawn);

}  // namespace aranya
