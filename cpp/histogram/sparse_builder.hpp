#pragma once

#include <vector>

#include "layout.hpp"
#include "node_search.hpp"
#include "rounded_gradients.hpp"
#include "row_partition.hpp"

namespace aranya {

// The histograms of a sparse table, at a cost that follows a node's entries. Their bins hold plain sums, so that an
// entry changes just one. After the bins come each feature's total over its entries, and then the root's total.
//
// A node with far fewer entries than bins keeps no histogram. Its entries are grouped by feature, and each feature's
// bins last only while it is searched.
class SparseBuilder {
public:
    SparseBuilder(const Binned& data, const HistogramLayout& layout, const RoundedGradients& gradients,
                  const RowPartition& partition, int64_t min_rows, int threads);

    static size_t size(const Binned& data, const HistogramLayout& layout) {
        return layout.size() + (data.features / kBinsPerLine + 1) * kBinsPerLine;
    }
    size_t slots() const { return strips_.size(); }
    Bin total(const Bin* histogram) const { return histogram[layout_.size() + data_.features]; }
    bool is_worth_a_histogram(int64_t rows) const;

    void build(int32_t node, Bin* histogram);
    // Searches a node, from its histogram if it has one. Given its parent's, it leaves the sibling's there and searches
    // that too.
    void search(int32_t node, const Bin* histogram, NodeSearch& node_search, Bin* parent, NodeSearch& sibling);

private:
    struct Place {
        uint32_t code : 8, feature : 24;  // the feature is counted from its strip's first
    };
    struct Strip {  // a run of features that one task handles, and their entries, row by row
        size_t first, last;
        std::vector<size_t> row_starts{};
        Buffer<Place> places{};
    };
    struct Entry {
        uint32_t row;
        Place place;
    };
    struct alignas(kCacheLine) Groups {  // a node's entries in one strip, feature by feature
        std::vector<Entry> by_row, entries;
        std::vector<uint32_t> ends;
    };

    void fill(Strip&) const;
    template <class Take>
    void for_each_entry(const Strip&, int32_t node, Take) const;
    double share_of(int64_t rows) const {
        return static_cast<double>(rows) / static_cast<double>(std::max<size_t>(1, data_.rows));
    }
    bool mark_if_quicker_by_column(int32_t node);
    void add_all(const Strip&, int32_t node, bool by_column, Bin* histogram) const;
    void group(const Strip&, int32_t node, Groups&) const;
    void search_entries(size_t feature, std::span<const Entry>, NodeSearch&, size_t slot) const;
    void search_stored(size_t feature, const Bin* histogram, NodeSearch&, size_t slot) const;
    void search_bins(size_t feature, const Bin* bins, Bin of_entries, NodeSearch&, size_t slot) const;

    Binned data_;
    const HistogramLayout& layout_;
    const RoundedGradients& gradients_;
    const RowPartition& partition_;
    int64_t min_rows_;  // every split has a side of entries alone, so a feature needs so many
    int threads_;
    std::vector<Strip> strips_;
    std::vector<Groups> groups_;  // by thread
    Buffer<Bin> marked_;          // by row: its sums if it is in the node, and otherwise 0
};

}  // namespace aranya
