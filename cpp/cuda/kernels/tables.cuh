#pragma once

#include "cells.cuh"

// Taking parts of tables, and binning them.
namespace aranya::cuda {

template <class Cell>
static inline void gather(const GatherCells& in, size_t first) {
    const size_t end = smaller(first + in.kTile, in.rows * in.columns);
    for (size_t place = first + threadIdx.x; place < end; place += in.kThreads) {
        const size_t row = place / in.columns;
        const size_t column = place - row * in.columns;
        const auto from_row = static_cast<int64_t>(in.chosen_rows ? in.chosen_rows[row] : row);
        const auto from_column = static_cast<int64_t>(in.chosen_columns ? in.chosen_columns[column] : column);
        const unsigned char* cell = in.from + (from_row * in.row_stride + from_column * in.column_stride);
        reinterpret_cast<Cell*>(in.to)[place] = *reinterpret_cast<const Cell*>(cell);
    }
}

ARANYA_KERNEL(gather_cells, GatherCells) {
    const size_t first = size_t{block} * in.kTile;
    if (in.cell_bytes == 1) gather<uint8_t>(in, first);
    if (in.cell_bytes == 2) gather<uint16_t>(in, first);
    if (in.cell_bytes == 4) gather<uint32_t>(in, first);
    if (in.cell_bytes == 8) gather<uint64_t>(in, first);
}

ARANYA_KERNEL(find_distinct, FindDistinct) {
    const size_t row = size_t{block} * in.kThreads + threadIdx.x;
    if (row >= in.rows) return;
    const double value = read_real(in.column, row);
    if (value != value) return;
    const uint64_t bits = holds_integers(in.column) ? read_whole(in.column, row) : bits_as<uint64_t>(value + 0.0);
    const unsigned long long key = bits ^ in.kVacant;
    auto* slots = reinterpret_cast<unsigned long long*>(in.slots);
    uint32_t place = below(hash64(0, key), in.slot_count);
    for (uint32_t probe = 0; probe < in.kMostProbes; ++probe) {
        // A slot changes only once. So a stale reading can only be 0, which the exchange corrects.
        unsigned long long held = slots[place];
        if (held == 0) held = atomicCAS(slots + place, 0ull, key);
        if (held == 0 || held == key) return;
        place = place + 1 == in.slot_count ? 0 : place + 1;
    }
    atomicAdd(in.overflows, 1u);
}

ARANYA_KERNEL(code_columns, CodeColumns) {
    const auto groups = static_cast<uint32_t>(divide_up(in.feature_count, in.kWidth));
    const size_t row = size_t{block / groups} * in.kThreads + threadIdx.x;
    const size_t first = size_t{block % groups} * in.kWidth;
    if (row >= in.rows) return;
    for (size_t number = first; number < smaller(first + in.kWidth, in.feature_count); ++number) {
        const CodeColumns::Feature feature = in.features[number];
        const double* edges = in.edges + feature.first_edge;
        const double value = read_real(feature.column, row);
        const uint32_t code = count_below(edges, feature.edge_count, value);
        const bool is_known =
            feature.is_categorical ? code < feature.edge_count && edges[code] == value : value == value;
        in.codes[number * in.code_stride + row] = static_cast<uint8_t>(is_known ? code : feature.edge_count);
    }
}

}  // namespace aranya::cuda
