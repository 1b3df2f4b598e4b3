#pragma once

#include <numeric>
#include <utility>

#include "sort.hpp"

namespace aranya {

// A sparse table's entries whose code isn't that of zero: by row, and by column in the order of their codes.
class SparseTable {
public:
    struct Entry {
        uint32_t feature, code;
    };

    explicit SparseTable(const Binned& data) {
        if (!data.sparse()) return;
        column_starts_.assign(1, 0);
        by_column_.reserve(data.column_starts[data.features]);
        row_starts_.assign(data.rows + 2, 0);
        std::vector<Key> keys(data.rows), spare(data.rows);
        for (size_t feature = 0; feature < data.features; ++feature) {
            size_t size = 0;
            for (int64_t at = data.column_starts[feature]; at < data.column_starts[feature + 1]; ++at) {
                if (data.stored_code(at) == data.zero_codes[feature]) continue;
                keys[size++] = make_key(data.stored_code(at), data.entry_rows[at]);
                ++row_starts_[data.entry_rows[at] + 2];
            }
            const Key* sorted = sort_keys(keys.data(), spare.data(), size, 0, data.missing_code(feature));
            by_column_.insert(by_column_.end(), sorted, sorted + size);
            column_starts_.push_back(by_column_.size());
        }
        std::partial_sum(row_starts_.begin(), row_starts_.end(), row_starts_.begin());
        by_row_.resize(by_column_.size());
        for (uint32_t feature = 0; feature < data.features; ++feature) {
            for (const Key key : column(feature)) by_row_[row_starts_[place_of(key) + 1]++] = {feature, code_of(key)};
        }
    }

    size_t entries() const { return by_row_.size(); }
    std::span<const Entry> row(size_t row) const {
        return {by_row_.data() + row_starts_[row], by_row_.data() + row_starts_[row + 1]};
    }
    // Keys of a code and a row.
    std::span<const Key> column(size_t feature) const {
        return {by_column_.data() + column_starts_[feature], by_column_.data() + column_starts_[feature + 1]};
    }

private:
    std::vector<size_t> row_starts_, column_starts_;
    std::vector<Entry> by_row_;
    std::vector<Key> by_column_;
};

// One node's entries of a sparse table, feature by feature, in time that follows the non-zeros. It filters
// the columns asked for, or regroups the node's rows when that is less work.
class SparseNodeColumns {
public:
    SparseNodeColumns(const Binned& data, const SparseTable& table)
        : data_(data),
          table_(table),
          stamps_(data.sparse() ? data.rows : 0),
          groups_(data.sparse() ? data.features : 0) {}

    // About so many of the features will be asked for.
    void load(Rows rows, size_t features_wanted) {
        first_stamp_ += size_;
        size_ = rows.size();
        const size_t column_cost = table_.entries() / data_.features + kCostOfAColumn;
        const size_t row_cost = table_.entries() * kCostOfRegrouping / data_.rows + kCostOfARow;
        regrouped_ = size_ * row_cost < features_wanted * column_cost;
        if (regrouped_) return regroup(rows);
        for (size_t place = 0; place < size_; ++place) stamps_[rows[place]] = first_stamp_ + place;
    }

    // Whether `filled` lists the features that have an entry in the node.
    bool is_regrouped() const { return regrouped_; }
    const std::vector<int32_t>& filled() const { return filled_; }

    // Writes the feature's entries, with room for one more, and returns their number. They are sorted unless regrouped.
    size_t gather(size_t feature, Key* keys) const {
        if (regrouped_) return std::copy_n(&keys_[groups_[feature].start], groups_[feature].size, keys) - keys;
        size_t size = 0;
        for (const uint64_t rows = size_, first = first_stamp_; const Key key : table_.column(feature)) {
            const uint64_t place = stamps_[place_of(key)] - first;
            keys[size] = make_key(code_of(key), 0) + place;
            size += place < rows;
        }
        return size;
    }

private:
    // Against filtering one entry of a column.
    static constexpr size_t kCostOfAColumn = 16;
    static constexpr size_t kCostOfARow = 16;
    static constexpr size_t kCostOfRegrouping = 6;  // an entry

    void regroup(Rows rows) {
        for (const int32_t feature : filled_) groups_[feature] = {};
        // One list first, since each loop over a row's few entries ends in a wrong guess.
        size_t entries = 0;
        for (const uint32_t row : rows) entries += table_.row(row).size();
        const std::span list(list_.at_least(entries), entries);
        Listed* next = list.data();
        for (uint32_t place = 0; place < rows.size(); ++place) {
            for (const auto [feature, code] : table_.row(rows[place])) *next++ = {feature, code, place};
        }
        filled_.resize(std::min(entries, data_.features) + 1);
        size_t features = 0;
        for (const Listed& entry : list) {
            filled_[features] = static_cast<int32_t>(entry.feature);
            features += groups_[entry.feature].size++ == 0;
        }
        filled_.resize(features);
        size_t start = 0;
        for (const int32_t feature : filled_) {
            groups_[feature].start = start;
            start += std::exchange(groups_[feature].size, 0);
        }
        Key* keys = keys_.at_least(entries);
        for (const Listed& entry : list) {
            Group& group = groups_[entry.feature];
            keys[group.start + group.size++] = make_key(entry.code, entry.place);
        }
    }

    struct Group {
        size_t start = 0;
        size_t size = 0;
    };
    struct Listed {
        uint32_t feature, code, place;
    };

    const Binned& data_;
    const SparseTable& table_;
    size_t size_ = 0;
    bool regrouped_ = false;
    // A row's stamp is its place above the node's first stamp, which is past those of all earlier nodes.
    uint64_t first_stamp_ = 1;
    std::vector<uint64_t> stamps_;
    std::vector<Group> groups_;
    std::vector<int32_t> filled_;
    Buffer<Listed> list_;
    Buffer<Key> keys_{1};
};

}  // namespace aranya
