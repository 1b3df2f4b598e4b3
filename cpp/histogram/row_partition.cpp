#include "row_partition.hpp"

#include <numeric>

#include "../binary_search.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsWorthAThread = 4096;
constexpr size_t kStoreOverrun = 8;  // part_rows stores whole vectors

}  // namespace

RowSplit::RowSplit(const TreeBuilder& tree, int32_t node, const Binned& data)
    : parent(node), left(tree.nodes[node].left), right(left + 1), feature(tree.nodes[node].split.feature) {
    const Split& split = tree.nodes[node].split;
    const bool missing_left = split.missing == Missing::kLeft;
    if (split.categories) {
        left_codes.fill(missing_left ? UINT8_MAX : 0);
        for (const uint32_t code : missing_left ? split.categories->right : split.categories->left) flip(code);
    } else {
        send_first_codes_left(split.cut + 1);
        if (missing_left) flip(data.missing_code(feature));
    }
}

RowSplit::RowSplit(const TreeArrays& tree, int32_t node, std::span<const int32_t> levels, const Binned& data)
    : parent(node), left(tree.left[node]), right(tree.right[node]), feature(tree.feature[node]) {
    if (levels.empty()) {
        send_first_codes_left(codes_up_to(tree.threshold[node], feature, data));
        if (tree.missing_left[node]) flip(data.missing_code(feature));
    }
    for (const int32_t level : levels) {
        const uint32_t codes = codes_up_to(level, feature, data);
        if (codes > 0 && data.edges_of(feature)[codes - 1] == level) flip(codes - 1);
    }
}

uint32_t RowSplit::codes_up_to(double threshold, size_t feature, const Binned& data) {
    return static_cast<uint32_t>(count_up_to(data.edges_of(feature), data.code_counts[feature], threshold));
}

void RowSplit::send_first_codes_left(uint32_t count) {
    std::fill_n(left_codes.begin(), count / 8, UINT8_MAX);
    left_codes[count / 8] = static_cast<uint8_t>((1 << count % 8) - 1);
}

RowPartition::RowPartition(const Binned& data, int threads) : data_(data), threads_(threads) {
    shards_ = std::max<size_t>(1, divide_up(data.rows, kMostShardRows));
    const size_t busy_threads = std::min<size_t>(threads, data.rows / kRowsWorthAThread);
    if (busy_threads > 1) shards_ = divide_up(shards_, busy_threads) * busy_threads;
    shard_rows_ = divide_up(data.rows, shards_);
    order_ = Buffer<uint16_t>(shards_ * (shard_rows_ + kMostRowsAhead));
    ranges_.resize(shards_);
    make_room(1);
    for (int thread = 0; thread < threads; ++thread) {
        spare_.emplace_back(shard_rows_ + kStoreOverrun);
        columns_.emplace_back(data.sparse() ? shard_rows_ : 0);
    }
}

void RowPartition::make_room(size_t nodes) {
    if (nodes <= ranges_[0].size()) return;
    for (auto& shard_ranges : ranges_) shard_ranges.resize(2 * nodes);
}

void RowPartition::take_all() {
    parallel_for(shards_, threads_, [&](size_t shard, int) {
        const size_t size = first_row(shard + 1) - first_row(shard);
        std::iota(order_of(shard), order_of(shard) + size, uint16_t{0});
        ranges_[shard][0] = {0, static_cast<uint32_t>(size)};
    });
}

void RowPartition::take_drawn(uint32_t seed, const uint32_t* row_ids, uint32_t highest_draw, RowPartition& rest) {
    parallel_for(shards_, threads_, [&](size_t shard, int) {
        const size_t first = first_row(shard);
        const size_t size = first_row(shard + 1) - first;
        const RowDraws draws{seed, row_ids ? row_ids + first : nullptr, static_cast<uint32_t>(first)};
        const size_t taken = kernels().sample_rows(draws, size, highest_draw, order_of(shard), rest.order_of(shard));
        ranges_[shard][0] = {0, static_cast<uint32_t>(taken)};
        rest.ranges_[shard][0] = {0, static_cast<uint32_t>(size - taken)};
    });
}

void RowPartition::split(const TreeBuilder& tree, std::span<const int32_t> parents) {
    splits_.clear();
    size_t rows = 0;
    for (const int32_t parent : parents) {
        splits_.emplace_back(tree, parent, data_);
        rows += tree.nodes[parent].rows;
    }
    parallel_for(shards_, rows < kRowsWorthAThread ? 1 : threads_, [&](size_t shard, int thread) {
        for (const RowSplit& split : splits_) split_shard(split, shard, thread);
        data_.finished_rows(first_row(shard), first_row(shard + 1));
    });
}

void RowPartition::split_shard(const RowSplit& split, size_t shard, int thread) {
    const Range range = ranges_[shard][split.parent];
    const size_t size = range.end - range.begin;
    uint16_t* rows = order_of(shard) + range.begin;
    const uint8_t* codes = size ? column(split.feature, shard, thread) : nullptr;
    const size_t lefts = kernels().part_rows(rows, size, codes, split.left_codes.data(), spare_[thread].data());
    const auto middle = static_cast<uint32_t>(range.begin + lefts);
    ranges_[shard][split.left] = {range.begin, middle};
    ranges_[shard][split.right] = {middle, range.end};
}

void RowPartition::label_shard(const TreeBuilder& tree, size_t shard, int32_t* leaves) const {
    leaves += first_row(shard);
    for (size_t i = 0; i < tree.order.size(); ++i) {
        if (tree.nodes[tree.order[i]].is_split) continue;
        for (const uint16_t row : rows(tree.order[i], shard).rows) leaves[row] = static_cast<int32_t>(i);
    }
}

void RowPartition::route(const TreeArrays& tree, int32_t* leaves) {
    splits_.clear();
    for_each_split(tree, [&](int32_t node, auto levels) { splits_.emplace_back(tree, node, levels, data_); });
    make_room(tree.left.size());
    parallel_for(shards_, threads_, [&](size_t shard, int thread) {
        for (const RowSplit& split : splits_) split_shard(split, shard, thread);
        int32_t* shard_leaves = leaves + first_row(shard);
        for (int32_t node = 0; node < std::ssize(tree.left); ++node) {
            if (tree.left[node] >= 0) continue;
            for (const uint16_t row : rows(node, shard).rows) shard_leaves[row] = node;
        }
    });
}

// A sparse column is written out in full.
const uint8_t* RowPartition::column(size_t feature, size_t shard, int thread) const {
    const size_t first = first_row(shard);
    const size_t last = first_row(shard + 1);
    if (!data_.sparse()) return data_.byte_codes + feature * data_.rows + first;
    uint8_t* codes = columns_[thread].data();
    std::fill_n(codes, last - first, static_cast<uint8_t>(data_.zero_codes[feature]));
    const int32_t* end = data_.entry_rows + data_.column_starts[feature + 1];
    const int32_t* row =
        std::lower_bound(data_.entry_rows + data_.column_starts[feature], end, static_cast<int32_t>(first));
    for (; row != end && static_cast<size_t>(*row) < last; ++row)
        codes[*row - first] = data_.byte_codes[row - data_.entry_rows];
    return codes;
}

}  // namespace aranya
