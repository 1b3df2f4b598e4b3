#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "matrix.hpp"
#include "thread_pool.hpp"

// Passes over a table before the first tree. Each goes by tiles of rows, which stay in cache in either layout.
namespace aranya {

inline constexpr size_t kTileRows = 128;
inline constexpr size_t kLongTileRows = 4096;  // for a table that lies column by column
inline constexpr size_t kCellsPerTask = 1 << 16;

// Calls body(begin, end) for each tile. A small table is one task, and so wakes no thread.
template <class Body>
void for_each_tile(size_t rows, size_t columns, int threads, size_t tile_rows, const Body& body) {
    const size_t rows_per_task = tile_rows * (kCellsPerTask / (tile_rows * (columns + 1)) + 1);
    parallel_blocks(rows, rows_per_task, threads, [&](size_t begin, size_t end, int) {
        for (size_t first = begin; first < end; first += tile_rows) body(first, std::min(end, first + tile_rows));
    });
}

// Writes the chosen cells to `out`, a column after another. Without `rows`, it takes the first `size`.
template <class Real>
void take_columns(const Matrix& table, const int64_t* rows, size_t size, std::span<const int64_t> columns, Real* out,
                  int threads) {
    table.with_values([&](const auto* values) {
        const auto take = [&](size_t place, size_t begin, size_t end) {
            const auto* column = values + table.offset(0, columns[place]);
            const ptrdiff_t stride = table.row_stride;
            Real* __restrict to = out + place * size;
            if (!rows) {
                for (size_t i = begin; i < end; ++i)
                    to[i] = static_cast<Real>(column[static_cast<ptrdiff_t>(i) * stride]);
                return;
            }
#pragma GCC unroll 4
            for (size_t i = begin; i < end; ++i) to[i] = static_cast<Real>(column[rows[i] * stride]);
        };
        const size_t tile_rows = table.row_stride == 1 ? kLongTileRows : kTileRows;
        for_each_tile(size, columns.size(), threads, tile_rows, [&](size_t begin, size_t end) {
            for (size_t place = 0; place < columns.size(); ++place) take(place, begin, end);
        });
    });
}

// Equal numbers get equal bits, as do all missing values, and 0 gets 0.
inline uint64_t mixed_bits(double value) {
    uint64_t bits = std::bit_cast<uint64_t>(value == value ? value + 0.0 : std::numeric_limits<double>::quiet_NaN());
    bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ull;
    return (bits ^ (bits >> 32)) * 0xD6E8FEB86659FD93ull;
}

// As std::rint, which is a library call on the x86-64 baseline.
inline double nearest_whole(double value) {
    const double shift = std::copysign(std::abs(value) < 0x1p52 ? 0x1p52 : 0.0, value);
    return (value + shift) - shift;
}

// A row's hash is a sum over its cells. A zero adds nothing, so a sparse table and its dense form agree.
// With `scales`, each cell is first multiplied by its column's and rounded, and a scale of 0 leaves the column out.
inline void hash_table_rows(const Matrix& table, const double* scales, uint64_t* hashes, int threads) {
    const auto factor_of = [&](size_t column) {
        return scales && scales[column] == 0 ? 0 : mixed_bits(static_cast<double>(column + 1)) | 1;
    };
    const auto bits_of = [&](double value, size_t column) {
        return mixed_bits(scales ? nearest_whole(value * scales[column]) : value);
    };
    table.with_values([&](const auto* values) {
        for_each_tile(table.rows, table.columns, threads, kTileRows, [&](size_t begin, size_t end) {
            std::fill(hashes + begin, hashes + end, 0);
            if (table.sparse()) {
                for (size_t row = begin; row < end; ++row) {
                    for (int64_t at = table.row_starts[row]; at < table.row_starts[row + 1]; ++at)
                        hashes[row] += bits_of(values[at], table.indices[at]) * factor_of(table.indices[at]);
                }
                return;
            }
            const ptrdiff_t stride = table.row_stride;
            for (size_t column = 0; column < table.columns; ++column) {
                const uint64_t factor = factor_of(column);
                const auto* cell = values + table.offset(begin, column);
                for (size_t row = begin; row < end; ++row, cell += stride)
                    hashes[row] += bits_of(*cell, column) * factor;
            }
        });
    });
}

// Writes the product of a matrix and its transpose. BLAS would wake threads of its own, which spin long after so small
// a job, and its last digits depend on the processor.
inline void gram_matrix(const double* matrix, size_t height, size_t length, double* products) {
    using Pair = double __attribute__((vector_size(16)));
    constexpr size_t kStretch = 512;  // of every row, so that they stay in cache
    constexpr size_t kDown = 4;
    constexpr size_t kAcross = 2;
    std::fill_n(products, height * height, 0.0);
    const auto add_block = [&](size_t top, size_t left, size_t begin, size_t end) {
        const double* rows[kDown + kAcross];
        for (size_t i = 0; i < kDown + kAcross; ++i)
            rows[i] = matrix + std::min(i < kDown ? top + i : left + i - kDown, height - 1) * length;
        Pair sums[kDown][kAcross] = {};
        const auto add = [&](auto load) {
            for (size_t i = 0; i < kDown; ++i) {
                for (size_t j = 0; j < kAcross; ++j) sums[i][j] += load(rows[i]) * load(rows[kDown + j]);
            }
        };
        size_t at = begin;
        for (; at + 1 < end; at += 2) add([&](const double* row) { return Pair{row[at], row[at + 1]}; });
        if (at < end) add([&](const double* row) { return Pair{row[at], 0}; });
        for (size_t i = 0; i < kDown && top + i < height; ++i) {
            for (size_t j = 0; j < kAcross && left + j < height; ++j)
                products[(top + i) * height + left + j] += sums[i][j][0] + sums[i][j][1];
        }
    };
    for (size_t begin = 0; begin < length; begin += kStretch) {
        for (size_t top = 0; top < height; top += kDown) {
            for (size_t left = top; left < height; left += kAcross)
                add_block(top, left, begin, std::min(length, begin + kStretch));
        }
    }
    for (size_t i = 0; i < height; ++i) {
        for (size_t j = 0; j < i; ++j) products[i * height + j] = products[j * height + i];
    }
}

// See Projection. `weights` has a row for each fold, and without `folds` every row is in the first.
struct LinearScore {
    std::span<const int64_t> columns;
    const double *low, *centres, *high, *weights;

    void compute(const Matrix& table, const uint8_t* folds, double* scores, int threads) const {
        table.with_values([&](const auto* values) {
            for_each_tile(table.rows, columns.size(), threads, kTileRows, [&](size_t begin, size_t end) {
                double sums[kTileRows] = {};
                size_t first_weights[kTileRows] = {};
                for (size_t row = begin; folds && row < end; ++row)
                    first_weights[row - begin] = folds[row] * columns.size();
                for (size_t place = 0; place < columns.size(); ++place) {
                    const auto* column = values + table.offset(begin, columns[place]);
                    for (size_t i = 0; i < end - begin; ++i) {
                        const double value = column[static_cast<ptrdiff_t>(i) * table.row_stride];
                        const double centred = std::min(std::max(value, low[place]), high[place]) - centres[place];
                        sums[i] += weights[first_weights[i] + place] * (value == value ? centred : 0.0);
                    }
                }
                std::copy_n(sums, end - begin, scores + begin);
            });
        });
    }
};

}  // namespace aranya
