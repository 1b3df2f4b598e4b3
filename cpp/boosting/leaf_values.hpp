#pragma once

#include <cstdint>
#include <span>

// The loops over rows that carry derivatives to leaves, and leaves' values back. Arrays with several outputs have a row
// for each.
namespace aranya {

// Adds each row's leaf's value to its raw score.
void add_leaf_values(double* raw, std::span<const int32_t> leaves, const double* values, int threads);
void add_leaf_vectors(double* raw, std::span<const int32_t> leaves, const double* values, size_t outputs, size_t nodes,
                      int threads);

// Writes factors @ values, added in order.
void combine_outputs(const double* values, std::span<const double> factors, std::span<double> sums, int threads);

// Writes each output's weighted sums by leaf, in whole steps of 1 / its scale. `weights` may be null.
void sum_by_leaf(const double* values, const double* weights, std::span<const double> scales,
                 std::span<const int32_t> leaves, size_t nodes, int64_t* sums, int threads);

}  // namespace aranya
