#include "leaf_values.hpp"

#include "../rules/fixed_point.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kBlockRows = 1024;
constexpr size_t kRowsPerTask = 32 * kBlockRows;
constexpr size_t kCellsAThread = 100'000;

int threads_for(size_t cells, int threads) {
    return static_cast<int>(std::min<size_t>(threads, 1 + cells / kCellsAThread));
}

}  // namespace

void add_leaf_values(double* raw, std::span<const int32_t> leaves, const double* values, int threads) {
    parallel_blocks(leaves.size(), kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        double* __restrict sums = raw;
        const int32_t* leaf = leaves.data();
        const double* table = values;
#pragma GCC unroll 4
        for (size_t row = begin; row < end; ++row) sums[row] += table[leaf[row]];
    });
}

void add_leaf_vectors(double* raw, std::span<const int32_t> leaves, const double* values, size_t outputs, size_t nodes,
                      int threads) {
    parallel_for(outputs, threads_for(outputs * leaves.size(), threads),
                 [&](size_t k, int) { add_leaf_values(raw + k * leaves.size(), leaves, values + k * nodes, 1); });
}

void combine_outputs(const double* values, std::span<const double> factors, std::span<double> sums, int threads) {
    const size_t rows = sums.size();
    parallel_blocks(rows, kBlockRows, threads_for(factors.size() * rows, threads), [&](size_t begin, size_t end, int) {
        double* __restrict out = sums.data();
        std::fill(out + begin, out + end, 0.0);
        for (size_t k = 0; k < factors.size(); ++k) {
            const double* output_values = values + k * rows;
            const double factor = factors[k];
            if (factor == 0) continue;
            for (size_t row = begin; row < end; ++row) out[row] += factor * output_values[row];
        }
    });
}

void sum_by_leaf(const double* values, const double* weights, std::span<const double> scales,
                 std::span<const int32_t> leaves, size_t nodes, int64_t* sums, int threads) {
    const size_t rows = leaves.size();
    parallel_for(scales.size(), threads_for(scales.size() * rows, threads), [&](size_t k, int) {
        const double* output_values = values + k * rows;
        const double scale = scales[k];
        int64_t* __restrict out = sums + k * nodes;
        std::fill_n(out, nodes, 0);
        if (weights) {
            for (size_t row = 0; row < rows; ++row)
                out[leaves[row]] += round_to_int(output_values[row] * weights[row] * scale);
        } else {
            for (size_t row = 0; row < rows; ++row) out[leaves[row]] += round_to_int(output_values[row] * scale);
        }
    });
}

}  // namespace aranya
