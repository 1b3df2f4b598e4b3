#include "leaf_values.hpp"

#include <vector>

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

using Pair = double __attribute__((vector_size(16)));

// Stores are the bottleneck, so one serves two outputs.
template <bool kWeighted>
void sum_two_by_leaf(const double* first, const double* second, const double* weights, Pair scales,
                     std::span<const int32_t> leaves, Bin* __restrict sums) {
    const size_t rows = leaves.size();
#pragma GCC unroll 4
    for (size_t row = 0; row < rows; ++row) {
        Pair values{first[row], second[row]};
        if constexpr (kWeighted) values *= weights[row];
        sums[leaves[row]] += bits_as<Bin>(values * scales + kRounder) - bits_as<int64_t>(kRounder);
    }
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
    const size_t outputs = scales.size();
    parallel_for(divide_up(outputs, 2), threads_for(outputs * rows, threads), [&](size_t pair, int) {
        const size_t first = 2 * pair;
        const size_t second = std::min(first + 1, outputs - 1);
        std::vector<Bin> both(nodes);
        const auto sum = weights ? sum_two_by_leaf<true> : sum_two_by_leaf<false>;
        sum(values + first * rows, values + second * rows, weights, Pair{scales[first], scales[second]}, leaves,
            both.data());
        for (size_t node = 0; node < nodes; ++node) {
            sums[first * nodes + node] = both[node][0];
            sums[second * nodes + node] = both[node][1];
        }
    });
}

}  // namespace aranya
