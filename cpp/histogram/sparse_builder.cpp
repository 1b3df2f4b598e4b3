#include "sparse_builder.hpp"

#include <numeric>

namespace aranya {
namespace {

constexpr size_t kStripsPerThread = 2;
constexpr size_t kBinsAnEntry = 3;  // that can be cleared, summed and subtracted for what a second look at one costs
constexpr size_t kCachedBytes = size_t{4} << 20;
constexpr double kShareByColumn = 0.15;

}  // namespace

SparseBuilder::SparseBuilder(const Binned& data, const HistogramLayout& layout, const RoundedGradients& gradients,
                             const RowPartition& partition, int64_t min_rows, int threads)
    : data_(data),
      layout_(layout),
      gradients_(gradients),
      partition_(partition),
      min_rows_(min_rows),
      threads_(threads) {
    const size_t wanted = threads == 1 ? 1 : kStripsPerThread * threads;
    for (size_t f = 0; f < data.features; ++f) {
        if (layout.start(f) * wanted >= layout.size() * strips_.size()) strips_.push_back({f, f, {}, {}});
        strips_.back().last = f + 1;
        feature_of_line_.resize(layout.start(f + 1) / kBinsPerLine, static_cast<uint32_t>(f));
    }
    parallel_for(strips_.size(), threads, [&](size_t s, int) { fill(strips_[s]); });
}

void SparseBuilder::fill(Strip& strip) const {
    const int64_t* starts = data_.column_starts;
    auto& row_starts = strip.row_starts;
    // Counts go two places on, so that filling in the entries leaves each start in its own place.
    row_starts.assign(data_.rows + 2, 0);
    for (int64_t at = starts[strip.first]; at < starts[strip.last]; ++at) ++row_starts[data_.entry_rows[at] + 2];
    std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());
    strip.places = Buffer<uint32_t>(row_starts.back());
    for (size_t f = strip.first; f < strip.last; ++f) {
        for (int64_t at = starts[f]; at < starts[f + 1]; ++at) {
            strip.places[row_starts[data_.entry_rows[at] + 1]++] =
                static_cast<uint32_t>(layout_.start(f) + data_.byte_codes[at]);
        }
    }
}

// Calls take(place, the row's sums).
template <class Take>
void SparseBuilder::for_each_entry(const Strip& strip, int32_t node, Take take) const {
    constexpr size_t kFarAhead = 16, kNearAhead = 8;  // a row's start must arrive before its entries can be fetched
    const uint32_t* places = strip.places.data();
    for (size_t s = 0; s < partition_.shards(); ++s) {
        const auto [rows, first_row] = partition_.rows(node, s);
        const size_t* starts = strip.row_starts.data() + first_row;
        const Bin* words = gradients_.wide.data() + first_row;
        for (size_t i = 0, last = rows.size() - 1; i < rows.size(); ++i) {
            const uint16_t later = rows[std::min(i + kFarAhead, last)], sooner = rows[std::min(i + kNearAhead, last)];
            __builtin_prefetch(starts + later);
            __builtin_prefetch(words + later);
            __builtin_prefetch(places + starts[sooner]);
            const Bin word = words[rows[i]];
            for (size_t at = starts[rows[i]], end = starts[rows[i] + 1]; at < end; ++at) take(places[at], word);
        }
    }
}

void SparseBuilder::build_whole(int32_t node, Bin* histogram) {
    const bool by_column = mark_if_quicker_by_column(node);
    parallel_for(strips_.size(), threads_, [&](size_t s, int) { add_all(strips_[s], node, by_column, histogram); });
    Bin total{};
    for (size_t s = 0; s < partition_.shards(); ++s) {
        const auto [rows, first_row] = partition_.rows(node, s);
        for (const uint16_t row : rows) total += gradients_.wide[first_row + row];
    }
    histogram[layout_.size() + data_.features] = total;
}

void SparseBuilder::build(int32_t node, Bin* histogram, Bin* parent) {
    const bool by_column = mark_if_quicker_by_column(node);
    const double share = share_of(node);
    parallel_for(strips_.size(), threads_, [&](size_t s, int) {
        const Strip& strip = strips_[s];
        const size_t first = layout_.start(strip.first), bins = layout_.start(strip.last) - first;
        if (!by_column && share * static_cast<double>(kBinsAnEntry * strip.places.size()) < static_cast<double>(bins)) {
            add_useful(strip, node, histogram, parent);
        } else {
            add_all(strip, node, by_column, histogram);
            if (parent) kernels().subtract(parent + first, histogram + first, bins);
        }
        for (size_t at = layout_.size() + strip.first; parent && at < layout_.size() + strip.last; ++at)
            parent[at] -= histogram[at];
    });
}

// Row by row, each entry of a large histogram misses the cache. Column by column none does, but all are read.
bool SparseBuilder::mark_if_quicker_by_column(int32_t node) {
    if (layout_.size() * sizeof(Bin) < kCachedBytes || share_of(node) < kShareByColumn) return false;
    Bin* marked = marked_.at_least(data_.rows);
    parallel_for(partition_.shards(), threads_, [&](size_t s, int) {
        const auto [rows, first_row] = partition_.rows(node, s);
        std::fill(marked + first_row, marked + partition_.first_row(s + 1), Bin{});
        for (const uint16_t row : rows) marked[first_row + row] = gradients_.wide[first_row + row];
    });
    return true;
}

void SparseBuilder::add_all(const Strip& strip, int32_t node, bool by_column, Bin* histogram) const {
    if (!by_column) {
        std::fill(histogram + layout_.start(strip.first), histogram + layout_.start(strip.last), Bin{});
        for_each_entry(strip, node, [histogram](uint32_t place, Bin word) { histogram[place] += word; });
    }
    const Bin* marked = marked_.data();
    const uint8_t* codes = data_.byte_codes;
    const int32_t* rows = data_.entry_rows;
    for (size_t f = strip.first; f < strip.last; ++f) {
        const std::span bins(histogram + layout_.start(f), layout_.bins(f));
        if (by_column) {
            std::ranges::fill(bins, Bin{});
            for (int64_t at = data_.column_starts[f], end = data_.column_starts[f + 1]; at < end; ++at)
                bins[codes[at]] += marked[rows[at]];
        }
        Bin total{};
        for (const Bin bin : bins) total += bin;
        histogram[layout_.size() + f] = total;
    }
}

void SparseBuilder::add_useful(const Strip& strip, int32_t node, Bin* histogram, Bin* parent) const {
    Bin* totals = histogram + layout_.size();
    const uint32_t* features = feature_of_line_.data();
    std::fill(totals + strip.first, totals + strip.last, Bin{});
    for_each_entry(strip, node, [=](uint32_t place, Bin word) {
        totals[features[place / kBinsPerLine]] += word;
        if (parent) parent[place] -= word;
    });
    for (size_t f = strip.first; f < strip.last; ++f) {
        if (has_enough(totals[f])) std::fill_n(histogram + layout_.start(f), layout_.bins(f), Bin{});
    }
    Bin unused{};  // takes the other features' entries, which spares a branch
    Bin* const targets[] = {&unused, histogram};
    for_each_entry(strip, node, [&, grid = gradients_.grid, least = min_rows_](uint32_t place, Bin word) {
        const bool is_useful = grid.rows(totals[features[place / kBinsPerLine]]) >= least;
        targets[is_useful][place * is_useful] += word;
    });
}

}  // namespace aranya
