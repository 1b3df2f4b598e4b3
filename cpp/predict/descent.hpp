#pragma once

#include "../matrix.hpp"
#include "compact_trees.hpp"

namespace aranya {

// Adds trees [first, last) to `raw`, which has `outputs` columns. Many rows or trees descend in step and
// without branches, so their cache misses overlap. It serves any tree and any matrix.
void descend(const CompactTrees&, const Matrix&, size_t first, size_t last, double* raw, size_t outputs, int threads);

// Writes the key of each row's leaf, with a row of `keys` for each tree.
void route(const CompactTrees&, const Matrix&, int32_t* keys, int threads);

}  // namespace aranya
