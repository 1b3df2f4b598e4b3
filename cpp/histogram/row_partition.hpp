#pragma once

#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "../buffer.hpp"
#include "../growth.hpp"
#include "../kernels/kernels.hpp"

namespace aranya {

// The set of byte codes that a split sends left.
struct Router {
    size_t feature;
    std::array<uint8_t, 32> left_codes{};

    Router(const Split& split, const Binned& data) : feature(split.feature) {
        const bool missing_left = split.missing == Missing::kLeft;
        if (split.categories) {
            left_codes.fill(missing_left ? 255 : 0);
            for (const uint32_t code : missing_left ? split.categories->right : split.categories->left) flip(code);
        } else {
            std::fill_n(left_codes.begin(), split.cut / 8, 255);
            left_codes[split.cut / 8] = static_cast<uint8_t>((2 << split.cut % 8) - 1);
            if (missing_left) flip(data.missing_code(feature));
        }
    }

private:
    void flip(uint32_t code) { left_codes[code / 8] ^= static_cast<uint8_t>(1 << code % 8); }
};

// Which rows each node holds. The table is cut into shards that are partitioned independently, so threads
// share nothing, and a row's index within its shard fits 16 bits.
class RowPartition {
public:
    // Rows that a prefetch may read past a node's end, so shards are that far apart.
    static constexpr size_t kOverrun = 64;

    RowPartition(const Binned& data, int threads) : data_(data) {
        shards_ = std::max<size_t>(1, (data.rows + kMaxShard - 1) / kMaxShard);
        const size_t fair = std::min<size_t>(threads, data.rows / 4096);
        if (fair > 1) shards_ = (shards_ + fair - 1) / fair * fair;
        shard_rows_ = (data.rows + shards_ - 1) / shards_;
        order_ = Buffer<uint16_t>(shards_ * (shard_rows_ + kOverrun));
        for (int thread = 0; thread < threads; ++thread) {
            spare_.emplace_back(shard_rows_ + 8);
            columns_.emplace_back(data.sparse() ? shard_rows_ : 0);
        }
    }

    size_t shards() const { return shards_; }
    size_t first_row(size_t shard) const { return std::min(data_.rows, shard * shard_rows_); }
    void make_room(size_t nodes) { ranges_.resize(std::max(ranges_.size(), nodes * shards_)); }

    std::span<const uint16_t> rows(int32_t node, size_t shard) const {
        const Range range = ranges_[node * shards_ + shard];
        return {order_of(shard) + range.begin, range.end - range.begin};
    }

    void take_all(size_t shard) {
        const size_t first = first_row(shard), size = first_row(shard + 1) - first;
        std::iota(order_of(shard), order_of(shard) + size, uint16_t{0});
        ranges_[shard] = {0, static_cast<uint32_t>(size)};
    }

    // Gives the root the rows whose draw is at most `limit`, and the root of `rest` the others.
    void take(size_t shard, uint32_t seed, const uint32_t* row_ids, uint32_t limit, RowPartition& rest) {
        const size_t first = first_row(shard), size = first_row(shard + 1) - first;
        const RowDraws draws{seed, row_ids ? row_ids + first : nullptr, static_cast<uint32_t>(first)};
        const auto taken =
            static_cast<uint32_t>(kernels().sample_rows(draws, size, limit, order_of(shard), rest.order_of(shard)));
        ranges_[shard] = {0, taken};
        rest.ranges_[shard] = {0, static_cast<uint32_t>(size) - taken};
    }

    void split(size_t shard, int32_t parent, int32_t left, const Router& router, int thread) {
        const Range range = ranges_[parent * shards_ + shard];
        const size_t size = range.end - range.begin;
        uint16_t* rows = order_of(shard) + range.begin;
        const uint8_t* codes = size ? column(router.feature, shard, thread) : nullptr;
        const size_t lefts = kernels().part_rows(rows, size, codes, router.left_codes.data(), spare_[thread].data());
        const auto middle = static_cast<uint32_t>(range.begin + lefts);
        ranges_[left * shards_ + shard] = {range.begin, middle};
        ranges_[(left + 1) * shards_ + shard] = {middle, range.end};
    }

private:
    static constexpr size_t kMaxShard = 65536;
    struct Range {
        uint32_t begin, end;
    };

    uint16_t* order_of(size_t shard) const { return order_.data() + shard * (shard_rows_ + kOverrun); }

    const uint8_t* column(size_t feature, size_t shard, int thread) const {
        const size_t first = first_row(shard), last = first_row(shard + 1);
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

    Binned data_;
    size_t shards_, shard_rows_;
    Buffer<uint16_t> order_;
    std::vector<Range> ranges_;
    std::vector<Buffer<uint16_t>> spare_;
    std::vector<Buffer<uint8_t>> columns_;
};

}  // namespace aranya
