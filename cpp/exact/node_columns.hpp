#pragma once

#include <atomic>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include "criteria.hpp"

namespace aranya {

// The table row by row, which suits small nodes. Trees grown at once share one.
class TableByRow {
public:
    struct Entry {
        uint32_t feature, code;
    };

    explicit TableByRow(const Binned& data) : data_(data) {
        if (!data.sparse()) return;
        entries_.resize(data.column_starts[data.features]);
        starts_.assign(data.rows + 2, 0);
        for (size_t at = 0; at < entries_.size(); ++at) ++starts_[data.entry_rows[at] + 2];
        std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
        for (uint32_t f = 0; f < data.features; ++f) {
            for (int64_t at = data.column_starts[f]; at < data.column_starts[f + 1]; ++at) {
                entries_[starts_[data.entry_rows[at] + 1]++] = {f, data.stored_code(at)};
            }
        }
    }

    size_t entries() const { return entries_.size(); }
    std::span<const Entry> of(size_t row) const {
        return {entries_.data() + starts_[row], entries_.data() + starts_[row + 1]};
    }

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
    std::vector<size_t> starts_;
    std::vector<Entry> entries_;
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

// One node's entries of a sparse table, feature by feature, in time that follows the non-zeros. It filters
// the columns asked for, or regroups the node's rows when that is less work.
class SparseNodeColumns {
public:
    SparseNodeColumns(const Binned& data, const TableByRow& by_row)
        : data_(data),
          by_row_(by_row),
          places_(data.sparse() ? data.rows : 0),
          groups_(data.sparse() ? data.features : 0) {}

    void load(Rows rows, size_t features_wanted) {
        rows_ = rows;
        for (const int32_t feature : filled_) groups_[feature] = {};
        filled_.clear();
        size_t entries = 0;
        for (uint32_t place = 0; place < rows.size(); ++place) {
            places_[rows[place]] = place;
            entries += by_row_.of(rows[place]).size();
        }
        regrouped_ =
            features_wanted >= data_.features || 3 * entries * data_.features < features_wanted * by_row_.entries();
        if (!regrouped_) return;
        for (const uint32_t row : rows) {
            for (const auto entry : by_row_.of(row)) {
                if (groups_[entry.feature].size++ == 0) filled_.push_back(static_cast<int32_t>(entry.feature));
            }
        }
        size_t start = 0;
        for (const int32_t feature : filled_) {
            groups_[feature].start = start;
            start += std::exchange(groups_[feature].size, 0);
        }
        Key* keys = keys_.at_least(entries);
        for (size_t place = 0; place < rows.size(); ++place) {
            for (const auto entry : by_row_.of(rows[place])) {
                Group& group = groups_[entry.feature];
                keys[group.start + group.size++] = make_key(entry.code, place);
            }
        }
    }

    // The features with an entry in the node. Only after a load that wanted them all.
    const std::vector<int32_t>& filled() const { return filled_; }

    // Writes the feature's entries whose code isn't that of zero, and returns their number.
    size_t gather(size_t feature, Key* keys) const {
        size_t size = 0;
        const auto keep = [&, zero = data_.zero_codes[feature]](Key key) {
            keys[size] = key;
            size += code_of(key) != zero;
        };
        if (regrouped_) {
            for (size_t i = 0; i < groups_[feature].size; ++i) keep(keys_[groups_[feature].start + i]);
            return size;
        }
        for (int64_t at = data_.column_starts[feature]; at < data_.column_starts[feature + 1]; ++at) {
            const uint32_t row = data_.entry_rows[at];
            const uint32_t place = places_[row];
            if (place < rows_.size() && rows_[place] == row) keep(make_key(data_.stored_code(at), place));
        }
        return size;
    }

private:
    struct Group {
        size_t start = 0;
        size_t size = 0;
    };

    const Binned& data_;
    const TableByRow& by_row_;
    Rows rows_;
    bool regrouped_ = false;
    std::vector<uint32_t> places_;
    std::vector<Group> groups_;
    std::vector<int32_t> filled_;
    Buffer<Key> keys_;
};

}  // namespace aranya
