#include "sparse_builder.hpp"

#include <numeric>

namespace aranya {
namespace {

constexpr size_t kStripsPerThread = 2;
constexpr size_t kMostStripFeatures = size_t{1} << 24;
constexpr double kBinsAnEntry = 3;  // that can be cleared, summed and subtracted for what it costs to group one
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
      threads_(threads),
      groups_(threads) {
    const size_t wanted = threads == 1 ? 1 : kStripsPerThread * threads;
    for (size_t f = 0; f < data.features; ++f) {
        if (layout.start(f) * wanted >= layout.size() * strips_.size() || f % kMostStripFeatures == 0)
            strips_.push_back({f, f});
        strips_.back().last = f + 1;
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
    strip.places = Buffer<Place>::for_overwrite(row_starts.back());
    for (size_t f = strip.first; f < strip.last; ++f) {
        for (int64_t at = starts[f]; at < starts[f + 1]; ++at) {
            strip.places[row_starts[data_.entry_rows[at] + 1]++] = {data_.byte_codes[at],
                                                                    static_cast<uint32_t>(f - strip.first)};
        }
    }
}

// Calls take(place, row, the row's sums).
template <class Take>
void SparseBuilder::for_each_entry(const Strip& strip, int32_t node, Take take) const {
    constexpr size_t kFarAhead = 16;
    constexpr size_t kNearAhead = 8;  // a row's start must arrive before its entries can be fetched
    const Place* places = strip.places.data();
    for (size_t s = 0; s < partition_.shards(); ++s) {
        const auto [rows, first_row] = partition_.rows(node, s);
        const size_t* starts = strip.row_starts.data() + first_row;
        const Bin* words = gradients_.wide.data() + first_row;
        for (size_t i = 0, last = rows.size() - 1; i < rows.size(); ++i) {
            const uint16_t later = rows[std::min(i + kFarAhead, last)];
            const uint16_t sooner = rows[std::min(i + kNearAhead, last)];
            __builtin_prefetch(starts + later);
            __builtin_prefetch(words + later);
            __builtin_prefetch(places + starts[sooner]);
            __builtin_prefetch(places + (starts[sooner] + starts[sooner + 1]) / 2);
            __builtin_prefetch(places + starts[sooner + 1]);
            const Bin word = words[rows[i]];
            for (size_t at = starts[rows[i]], end = starts[rows[i] + 1]; at < end; ++at)
                take(places[at], first_row + rows[i], word);
        }
    }
}

void SparseBuilder::build(int32_t node, Bin* histogram) {
    const bool by_column = mark_if_quicker_by_column(node);
    parallel_for(strips_.size(), threads_, [&](size_t s, int) { add_all(strips_[s], node, by_column, histogram); });
    Bin total{};  // any node but the root gets its total from its parent's split
    for (size_t s = 0; node == 0 && s < partition_.shards(); ++s) {
        const auto [rows, first_row] = partition_.rows(node, s);
        for (const uint16_t row : rows) total += gradients_.wide[first_row + row];
    }
    histogram[layout_.size() + data_.features] = total;
}

bool SparseBuilder::is_worth_a_histogram(int64_t rows) const {
    const double entries = share_of(rows) * static_cast<double>(data_.column_starts[data_.features]);
    return kBinsAnEntry * entries >= static_cast<double>(layout_.size());
}

// Row by row, each entry of a large histogram misses the cache. Column by column none does, but all are read.
bool SparseBuilder::mark_if_quicker_by_column(int32_t node) {
    if (layout_.size() * sizeof(Bin) < kCachedBytes || share_of(partition_.count(node)) < kShareByColumn) return false;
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
        for_each_entry(strip, node,
                       [histogram, starts = layout_.starts() + strip.first](Place place, size_t, Bin word) {
                           histogram[starts[place.feature] + place.code] += word;
                       });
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

void SparseBuilder::group(const Strip& strip, int32_t node, Groups& groups) const {
    groups.ends.assign(strip.last - strip.first, 0);
    uint32_t* ends = groups.ends.data();
    size_t entries = 0;
    for (size_t s = 0; s < partition_.shards(); ++s) {
        const auto [rows, first_row] = partition_.rows(node, s);
        const size_t* starts = strip.row_starts.data() + first_row;
        for (const uint16_t row : rows) entries += starts[row + 1] - starts[row];
    }
    for (auto* list : {&groups.by_row, &groups.entries}) list->resize(std::max(list->size(), entries));
    Entry* next = groups.by_row.data();
    for_each_entry(strip, node, [&](Place place, size_t row, Bin) {
        *next++ = {static_cast<uint32_t>(row), place};
        ++ends[place.feature];
    });
    uint32_t size = 0;
    for (uint32_t& end : groups.ends) size += std::exchange(end, size);
    Entry* grouped = groups.entries.data();
    for (const Entry entry : std::span(groups.by_row).first(entries)) grouped[ends[entry.place.feature]++] = entry;
}

void SparseBuilder::search(int32_t node, const Bin* histogram, NodeSearch& node_search, Bin* parent,
                           NodeSearch& sibling) {
    parallel_for(strips_.size(), threads_, [&](size_t slot, int thread) {
        const Strip& strip = strips_[slot];
        const size_t totals = layout_.size();
        if (histogram) {
            const size_t first = layout_.start(strip.first);
            if (parent) kernels().subtract(parent + first, histogram + first, layout_.start(strip.last) - first);
            for (size_t f = strip.first; f < strip.last; ++f) {
                search_stored(f, histogram, node_search, slot);
                if (parent) {
                    parent[totals + f] -= histogram[totals + f];
                    search_stored(f, parent, sibling, slot);
                }
            }
            return;
        }
        Groups& groups = groups_[thread];
        group(strip, node, groups);
        const Bin* words = gradients_.wide.data();
        const Entry* begin = groups.entries.data();
        for (size_t f = strip.first; f < strip.last; ++f) {
            const std::span entries(begin,
                                    static_cast<const Entry*>(groups.entries.data()) + groups.ends[f - strip.first]);
            begin += entries.size();
            if (std::ssize(entries) >= min_rows_ && node_search.wants(f)) search_entries(f, entries, node_search, slot);
            if (!parent) continue;
            Bin taken{};
            Bin* bins = parent + layout_.start(f);
            for (const Entry entry : entries) {
                bins[entry.place.code] -= words[entry.row];
                taken += words[entry.row];
            }
            parent[totals + f] -= taken;
            search_stored(f, parent, sibling, slot);
        }
    });
}

void SparseBuilder::search_entries(size_t feature, std::span<const Entry> entries, NodeSearch& search,
                                   size_t slot) const {
    Bin bins[kMostPaddedBins];
    Bin total{};
    std::fill_n(bins, layout_.bins(feature), Bin{});
    for (const Entry entry : entries) {
        bins[entry.place.code] += gradients_.wide[entry.row];
        total += gradients_.wide[entry.row];
    }
    search_bins(feature, bins, total, search, slot);
}

inline void SparseBuilder::search_stored(size_t feature, const Bin* histogram, NodeSearch& search, size_t slot) const {
    const Bin total = histogram[layout_.size() + feature];
    if (gradients_.grid.rows(total) >= min_rows_ && search.wants(feature))
        search_bins(feature, histogram + layout_.start(feature), total, search, slot);
}

void SparseBuilder::search_bins(size_t feature, const Bin* bins, Bin of_entries, NodeSearch& search,
                                size_t slot) const {
    alignas(kCacheLine) Bin cumulative[kMostPaddedBins];
    const size_t zero = data_.zero_codes[feature];
    const size_t size = layout_.bins(feature);
    Bin running{};
    for (size_t bin = 0; bin < zero; ++bin) cumulative[bin] = running += bins[bin];
    running += search.total() - of_entries;  // rows with no entry belong to the bin of zero
    size_t bin = zero;
    for (; bin % kBinsPerLine; ++bin) cumulative[bin] = running += bins[bin];
    for (; bin < size; bin += kBinsPerLine) {
        __builtin_prefetch(bins + bin + 2 * kByteCodes, 1);
        // A line waits for only one addition of the last.
        static_assert(kBinsPerLine == 4);
        const Bin two = bins[bin] + bins[bin + 1];
        const Bin three = two + bins[bin + 2];
        const Bin four = three + bins[bin + 3];
        cumulative[bin] = running + bins[bin];
        cumulative[bin + 1] = running + two;
        cumulative[bin + 2] = running + three;
        cumulative[bin + 3] = running += four;
    }
    search.try_feature(feature, cumulative, slot);
}

}  // namespace aranya
