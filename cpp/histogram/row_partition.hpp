#pragma once

#include <array>
#include <span>
#include <vector>

#include "../buffer.hpp"
#include "../growth.hpp"
#include "layout.hpp"

namespace aranya {

inline constexpr size_t kMostShardRows = UINT16_MAX;
static_assert(kMostShardRows <= LongFormat::kMostRows);

// The rows of one node within one shard, counted from the shard's first.
struct ShardRows {
    std::span<const uint16_t> rows;
    size_t first_row;
};

// A node's split, as the set of byte codes that it sends left.
struct RowSplit {
    int32_t parent, left, right;
    size_t feature;
    std::array<uint8_t, kByteCodes / 8> left_codes{};  // a bit each

    RowSplit(const TreeBuilder& tree, int32_t parent, const Binned& data);
    // Of a finished tree, which may have been grown on other bins. `levels` are the node's categories.
    RowSplit(const TreeArrays& tree, int32_t parent, std::span<const int32_t> levels, const Binned& data);

    // How many codes go left of a threshold: those whose bins end at or below it.
    static uint32_t codes_up_to(double threshold, size_t feature, const Binned& data);

private:
    void send_first_codes_left(uint32_t count);
    void flip(uint32_t code) { left_codes[code / 8] ^= static_cast<uint8_t>(1 << code % 8); }
};

// Calls body(node, its categories) for each split of a finished tree, parents first.
template <class Body>
void for_each_split(const TreeArrays& tree, Body body) {
    const int32_t* levels = tree.categories.data();
    for (int32_t node = 0; node < std::ssize(tree.left); levels += tree.category_counts[node++]) {
        if (tree.left[node] >= 0) body(node, std::span(levels, tree.category_counts[node]));
    }
}

// Which rows each node holds. The table is cut into shards that are partitioned independently, so threads
// share nothing, and a row's index within its shard fits 16 bits.
class RowPartition {
public:
    RowPartition(const Binned& data, int threads);

    size_t shards() const { return shards_; }
    size_t first_row(size_t shard) const { return std::min(data_.rows, shard * shard_rows_); }

    ShardRows rows(int32_t node, size_t shard) const {
        const Range range = ranges_[shard][node];
        return {{order_of(shard) + range.begin, range.end - range.begin}, first_row(shard)};
    }

    int64_t count(int32_t node) const {
        int64_t total = 0;
        for (size_t shard = 0; shard < shards_; ++shard) total += std::ssize(rows(node, shard).rows);
        return total;
    }

    // These start a tree. The second gives the root the rows whose draw is at most `highest_draw`, and the root of
    // `rest` the others.
    void take_all();
    void take_drawn(uint32_t seed, const uint32_t* row_ids, uint32_t highest_draw, RowPartition& rest);

    // Call it before naming a new node.
    void make_room(size_t nodes);
    // Shares parents' rows out between their children.
    void split(const TreeBuilder& tree, std::span<const int32_t> parents);

    // Writes the finished tree's number for each row's leaf. `leaves` spans the whole table.
    void label_shard(const TreeBuilder& tree, size_t shard, int32_t* leaves) const;
    // Sends the root's rows down a finished tree, and labels them.
    void route(const TreeArrays& tree, int32_t* leaves);

private:
    struct Range {
        uint32_t begin, end;
    };

    uint16_t* order_of(size_t shard) const { return order_.data() + shard * (shard_rows_ + kMostRowsAhead); }
    void split_shard(const RowSplit&, size_t shard, int thread);
    const uint8_t* column(size_t feature, size_t shard, int thread) const;

    Binned data_;
    int threads_;
    size_t shards_, shard_rows_;
    Buffer<uint16_t> order_;
    std::vector<std::vector<Range>> ranges_;  // by shard, so that threads share no cache line, and then node
    std::vector<RowSplit> splits_;            // of the current step
    std::vector<Buffer<uint16_t>> spare_;     // by thread, like the next
    std::vector<Buffer<uint8_t>> columns_;    // sparse only
};

}  // namespace aranya
