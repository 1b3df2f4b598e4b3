#pragma once

#include "../matrix.hpp"
#include "compact_trees.hpp"

namespace aranya {

// Adds trees [first, last) to `raw`, which has `outputs` columns. Many rows or trees descend in step and
// without branches, so their cache misses overlap. It serves any tree and any matrix.
void descend(const CompactTrees&, const Matrix&, size_t first, size_t last, double* raw, size_t outputs, int threads);

}  // namespace aranya
