#include "router.hpp"

#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kMostSweptNodes = 2 * kByteCodes - 1;  // a row's leaf must fit a byte
constexpr size_t kRowsPerTask = 8 * kSweepRows;
constexpr uint8_t kSignBit = 0x80;  // the sweep compares bytes as signed

}  // namespace

TreeRouter::TreeRouter(const Binned& data, int threads) : data_(data), threads_(threads), codes_(threads) {
    if (data.sparse()) return;
    lane_numbers_.assign(kLaneKinds * data.features, -1);
    has_missing_.resize(data.features);
}

bool TreeRouter::sweeps(const TreeArrays& tree) const { return !data_.sparse() && tree.left.size() <= kMostSweptNodes; }

void TreeRouter::route(const TreeArrays& tree, int32_t* leaves) {
    if (!sweeps(tree)) {
        if (!partition_) partition_.emplace(data_, threads_);
        partition_->take_all();
        return partition_->route(tree, leaves);
    }
    plan_sweep(tree);
    parallel_blocks(data_.rows, kRowsPerTask, threads_, [&](size_t begin, size_t end, int thread) {
        uint8_t* codes = codes_[thread].at_least(lanes_.size() * kSweepRows);
        alignas(kCacheLine) uint8_t slots[kSweepRows];
        for (size_t first = begin; first < end; first += kSweepRows) {
            const size_t rows = std::min(kSweepRows, end - first);
            fill_lanes(first, rows, codes);
            kernels().sweep(splits_.data(), splits_.size(), codes, sets_.data(), rows, slots);
#pragma GCC unroll 8
            for (size_t i = 0; i < rows; ++i) leaves[first + i] = node_in_slot_[slots[i]];
        }
        data_.finished_rows(begin, end);
    });
}

// A left child keeps its parent's slot, and a right one takes the next.
void TreeRouter::plan_sweep(const TreeArrays& tree) {
    for (const Lane& lane : lanes_) lane_numbers_[kLaneKinds * lane.feature + lane.kind] = -1;
    lanes_.clear();
    splits_.clear();
    sets_.clear();
    std::array<uint8_t, kMostSweptNodes> slot_of{};
    node_in_slot_[0] = 0;
    for_each_split(tree, [&](int32_t node, std::span<const int32_t> levels) {
        const size_t feature = tree.feature[node];
        const uint32_t left_codes = levels.empty() ? RowSplit::codes_up_to(tree.threshold[node], feature, data_) : 0;
        SweepSplit split{0, -1, slot_of[node], 0};
        if (left_codes > 0) {
            split.lane =
                lane_for(feature, tree.missing_left[node] && has_missing(feature) ? kMissingLeft : kMissingRight);
            split.cut = static_cast<uint8_t>((left_codes - 1) ^ kSignBit);
        } else {
            const auto set = RowSplit(tree, node, levels, data_).left_codes;
            split.lane = lane_for(feature, kSet);
            split.categories = static_cast<int32_t>(sets_.size() / set.size());
            sets_.insert(sets_.end(), set.begin(), set.end());
        }
        splits_.push_back(split);
        slot_of[tree.left[node]] = split.slot;
        slot_of[tree.right[node]] = static_cast<uint8_t>(splits_.size());
        node_in_slot_[split.slot] = tree.left[node];
        node_in_slot_[splits_.size()] = tree.right[node];
    });
}

uint32_t TreeRouter::lane_for(size_t feature, LaneKind kind) {
    int32_t& number = lane_numbers_[kLaneKinds * feature + kind];
    if (number < 0) {
        number = static_cast<int32_t>(lanes_.size());
        lanes_.push_back({feature, kind});
    }
    return number;
}

bool TreeRouter::has_missing(size_t feature) {
    std::optional<bool>& known = has_missing_[feature];
    if (!known) {
        const uint8_t* column = data_.byte_codes + feature * data_.rows;
        known = data_.rows > 0 && std::memchr(column, static_cast<int>(data_.missing_code(feature)), data_.rows);
        data_.finished_rows(0, data_.rows);
    }
    return *known;
}

void TreeRouter::fill_lanes(size_t first_row, size_t rows, uint8_t* __restrict codes) const {
    constexpr size_t kBlocksAhead = 1;  // there may be more columns than the processor follows by itself
    for (const Lane& lane : lanes_) {
        const uint8_t* __restrict column = data_.byte_codes + lane.feature * data_.rows + first_row;
        for (size_t i = 0; i < kSweepRows; i += kCacheLine) __builtin_prefetch(column + kBlocksAhead * kSweepRows + i);
        if (lane.kind == kMissingLeft) {
            const auto missing = static_cast<uint8_t>(data_.missing_code(lane.feature));
            for (size_t i = 0; i < rows; ++i) codes[i] = (column[i] == missing ? 0 : column[i]) ^ kSignBit;
        } else {
            const uint8_t flip = lane.kind == kSet ? 0 : kSignBit;
#pragma GCC unroll 4
            for (size_t i = 0; i < rows; ++i) codes[i] = column[i] ^ flip;
        }
        codes += kSweepRows;
    }
}

}  // namespace aranya
