#pragma once

#include <numeric>
#include <utility>

#include "criteria.hpp"

namespace aranya {

// A sparse table's entries row by row. Trees grown at once share one.
struct EntriesByRow {
    struct Entry {
        uint32_t feature, code;
    };
    std::vector<size_t> starts;
    std::vector<Entry> entries;

    explicit EntriesByRow(const Binned& data) {
        if (!data.sparse()) return;
        entries.resize(data.column_starts[data.features]);
        starts.assign(data.rows + 2, 0);
        for (size_t at = 0; at < entries.size(); ++at) ++starts[data.entry_rows[at] + 2];
        std::partial_sum(starts.begin(), starts.end(), starts.begin());
        for (uint32_t f = 0; f < data.features; ++f) {
            for (int64_t at = data.column_starts[f]; at < data.column_starts[f + 1]; ++at) {
                entries[starts[data.entry_rows[at] + 1]++] = {f, data.stored_code(at)};
            }
        }
    }

    std::span<const Entry> of(size_t row) const { return {entries.data() + starts[row], entries.data() + starts[row + 1]}; }
};

// One node's entries of a sparse table, feature by feature, in time that follows the non-zeros. It filters
// the columns asked for, or regroups the node's rows when that is less work.
class SparseNodeColumns {
public:
    SparseNodeColumns(const Binned& data, const EntriesByRow& by_row)
        : data_(data), by_row_(by_row), places_(data.sparse() ? data.rows : 0), groups_(data.sparse() ? data.features : 0) {}

    void load(Rows rows, size_t features_wanted) {
        rows_ = rows;
        for (const int32_t feature : filled_) groups_[feature] = {};
        filled_.clear();
        size_t entries = 0;
        for (uint32_t place = 0; place < rows.size(); ++place) {
            places_[rows[place]] = place;
            entries += by_row_.of(rows[place]).size();
        }
        regrouped_ = features_wanted >= data_.features || 3 * entries * data_.features < features_wanted * by_row_.entries.size();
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
            const uint32_t row = data_.entry_rows[at], place = places_[row];
            if (place < rows_.size() && rows_[place] == row) keep(make_key(data_.stored_code(at), place));
        }
        return size;
    }

private:
    struct Group {
        size_t start = 0, size = 0;
    };

    const Binned& data_;
    const EntriesByRow& by_row_;
    Rows rows_;
    bool regrouped_ = false;
    std::vector<uint32_t> places_;
    std::vector<Group> groups_;
    std::vector<int32_t> filled_;
    Buffer<Key> keys_;
};

}  // namespace aranya
