#pragma once

#include <vector>

#include "layout.hpp"
#include "rounded_gradients.hpp"
#include "row_partition.hpp"

namespace aranya {

// The histograms of a sparse table, at a cost that follows a node's entries. Their bins hold plain sums, so that an
// entry changes just one. After the bins come each feature's total over its entries, and then the node's total.
//
// Every split has a side of entries alone. So a feature with fewer entries than a leaf needs is of no use in a node or
// below it, and its bins are left stale.
class SparseBuilder {
public:
    SparseBuilder(const Binned& data, const HistogramLayout& layout, const RoundedGradients& gradients,
                  const RowPartition& partition, int64_t min_rows, int threads);

    static size_t size(const Binned& data, const HistogramLayout& layout) {
        return layout.size() + (data.features / kBinsPerLine + 1) * kBinsPerLine;
    }
    size_t slots() const { return strips_.size(); }
    Bin total(const Bin* histogram) const { return histogram[layout_.size() + data_.features]; }

    // Writes every bin, as is needed if other workers have more of the node's rows.
    void build_whole(int32_t node, Bin* histogram);
    // Also takes the node's rows out of `parent`, if there is one.
    void build(int32_t node, Bin* histogram, Bin* parent);

    // Calls visit(feature, running sums, slot), from any thread, for the wanted features that have enough entries.
    template <class Wants, class Visit>
    void for_each_feature(const Bin* histogram, Bin total, const Wants& wants, const Visit& visit) const {
        parallel_for(strips_.size(), threads_, [&](size_t slot, int) {
            alignas(kCacheLine) Bin cumulative[kMostPaddedBins];
            const Bin* totals = histogram + layout_.size();
            for (size_t feature = strips_[slot].first; feature < strips_[slot].last; ++feature) {
                if (!has_enough(totals[feature]) || !wants(feature)) continue;
                const Bin* bins = histogram + layout_.start(feature);
                const size_t zero = data_.zero_codes[feature], size = layout_.bins(feature);
                Bin running{};
                for (size_t bin = 0; bin < zero; ++bin) cumulative[bin] = running += bins[bin];
                running += total - totals[feature];  // rows with no entry belong to the bin of zero
                for (size_t bin = zero; bin < size; ++bin) cumulative[bin] = running += bins[bin];
                visit(feature, cumulative, slot);
            }
        });
    }

private:
    struct Strip {  // a run of features that one task handles, and their entries, row by row
        size_t first, last;
        std::vector<size_t> row_starts;
        Buffer<uint32_t> places;  // in the histogram
    };

    bool has_enough(Bin entries) const { return gradients_.grid.rows(entries) >= min_rows_; }
    void fill(Strip&) const;
    template <class Take>
    void for_each_entry(const Strip&, int32_t node, Take) const;
    double share_of(int32_t node) const {
        return static_cast<double>(partition_.count(node)) / static_cast<double>(std::max<size_t>(1, data_.rows));
    }
    bool mark_if_quicker_by_column(int32_t node);
    void add_all(const Strip&, int32_t node, bool by_column, Bin* histogram) const;
    void add_useful(const Strip&, int32_t node, Bin* histogram, Bin* parent) const;

    Binned data_;
    const HistogramLayout& layout_;
    const RoundedGradients& gradients_;
    const RowPartition& partition_;
    int64_t min_rows_;
    int threads_;
    std::vector<Strip> strips_;
    std::vector<uint32_t> feature_of_line_;
    Buffer<Bin> marked_;  // by row: its sums if it is in the node, and otherwise 0
};

}  // namespace aranya
