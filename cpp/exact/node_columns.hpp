#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "sparse_columns.hpp"

namespace aranya {

// The table row by row, which suits small nodes. Trees grown at once share one.
class TableByRow {
public:
    explicit TableByRow(const Binned& data) : sparse(data), data_(data) {}

    const SparseTable sparse;  // empty for a dense table

    // A dense table's codes, and the values that they stand for. Each is made on first use, so shallow trees
    // never pay for it.
    const uint32_t* words() const {
        return transposed(words_, [](size_t, uint32_t code) { return code; });
    }
    RowValues values() const {
        std::call_once(widths_compared_, [this] {
            const std::span edges(data_.edges, data_.edge_starts[data_.features]);
            floats_suffice_ = std::ranges::all_of(edges, [](double edge) { return static_cast<float>(edge) == edge; });
        });
        const auto value = [this](size_t feature, uint32_t code) {
            return code == data_.missing_code(feature) ? NAN : data_.edges_of(feature)[code];
        };
        return floats_suffice_ ? RowValues{.floats = transposed(floats_, value)}
                               : RowValues{.doubles = transposed(doubles_, value)};
    }

private:
    template <class Cell>
    struct Copy {
        std::once_flag allotted;
        std::atomic<size_t> rows_claimed = 0;
        std::atomic<size_t> rows_done = 0;
        Buffer<Cell> cells;
    };

    // Every thread that needs the copy helps to make it.
    template <class Cell, class CellOf>
    const Cell* transposed(Copy<Cell>& copy, CellOf cell_of) const {
        constexpr size_t kBlockRows = 512;
        const size_t rows = data_.rows;
        const size_t features = data_.features;
        if (copy.rows_done == rows) return copy.cells.data();
        std::call_once(copy.allotted, [&] { copy.cells = Buffer<Cell>::for_overwrite(rows * features); });
        for (size_t first; (first = copy.rows_claimed.fetch_add(kBlockRows)) < rows;) {
            const size_t last = std::min(first + kBlockRows, rows);
            for (size_t f = 0; f < features; ++f) {
                for (size_t row = first; row < last; ++row)
                    copy.cells[row * features + f] = static_cast<Cell>(cell_of(f, data_.stored_code(f * rows + row)));
            }
            copy.rows_done += last - first;
        }
        while (copy.rows_done < rows) std::this_thread::yield();
        return copy.cells.data();
    }

    const Binned& data_;
    mutable Copy<uint32_t> words_;
    mutable Copy<float> floats_;
    mutable Copy<double> doubles_;
    mutable std::once_flag widths_compared_;
    mutable bool floats_suffice_ = false;
};

// How to read a node of a dense table: from one of the copies by row, or with neither by column.
struct RowCells {
    const uint32_t* words = nullptr;
    RowValues values{};
};

}  // namespace aranya
