#include "sweep.hpp"

#include <map>

#include "../binary_search.hpp"
#include "../buffer.hpp"
#include "../sort_keys.hpp"
#include "../thread_pool.hpp"
#include "compact_trees.hpp"

namespace aranya {

using Node = WeightedTrees::Node;

namespace {

// A radix sort at the precision of a float32 seldom leaves anything for the slower comparison sort to do.
std::vector<double> distinct_in_order(std::span<const double> numbers) {
    const size_t size = numbers.size();
    std::vector<Key> keys(2 * size);
    for (size_t i = 0; i < size; ++i) keys[i] = make_key(static_cast<uint32_t>(number_key(numbers[i])) ^ 1u << 31, i);
    std::vector<double> sorted;
    sorted.reserve(size);
    for (const Key key : std::span(sort_keys(keys.data(), keys.data() + size, size, 0, UINT32_MAX), size))
        sorted.push_back(numbers[place_of(key)]);
    if (!std::ranges::is_sorted(sorted)) std::ranges::sort(sorted);
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    return sorted;
}

}  // namespace

std::unique_ptr<Sweep> Sweep::plan(const WeightedTrees& trees) {
    if (std::ranges::max(trees.sizes) > 511) return nullptr;
    // A feature's thresholds, then its category levels.
    const auto kind_of = [&](const Node& split) { return 2 * size_t(trees.feature[split.at]) + !split.levels.empty(); };
    struct Edges {
        std::vector<double> list;
        size_t first_coder;
    };
    std::map<size_t, Edges> edges;
    trees.for_each([&](size_t, std::span<const Node> nodes) {
        for (const Node& node : nodes) {
            if (node.is_leaf()) continue;
            auto& list = edges[kind_of(node)].list;
            list.insert(list.end(), node.levels.begin(), node.levels.end());
            if (node.levels.empty()) list.push_back(trees.threshold[node.at]);
        }
    });
    auto sweep = std::make_unique<Sweep>();
    sweep->width_ = trees.width;
    for (auto& [kind, column_edges] : edges) {
        auto& list = column_edges.list;
        list = distinct_in_order(list);
        const bool categorical = kind % 2;
        if (categorical && list.size() > ByteCoder::kMaxEdges) return nullptr;
        column_edges.first_coder = sweep->coders_.size();
        for (size_t first = 0; first < list.size(); first += ByteCoder::kMaxEdges) {
            const auto chunk = std::span(list).subspan(first, std::min(ByteCoder::kMaxEdges, list.size() - first));
            sweep->coders_.push_back(
                {ByteCoder(chunk, categorical, 255), static_cast<int32_t>(kind / 2), categorical, {kUnused, kUnused}});
        }
    }

    trees.for_each([&](size_t tree, std::span<const Node> nodes) {
        const size_t slots = nodes.size() / 2 + 1;
        const size_t first_value = sweep->values_.size();
        sweep->trees_.push_back({sweep->splits_.size(), slots - 1, first_value, trees.outputs[tree]});
        sweep->values_.resize(first_value + slots * trees.width);
        std::array<uint8_t, 511> slot_of{};
        uint8_t newest = 0;
        for (size_t i = 0; i < nodes.size(); ++i) {
            const Node& node = nodes[i];
            if (node.is_leaf()) {
                for (size_t k = 0; k < trees.width; ++k)
                    sweep->values_[first_value + k * slots + slot_of[i]] = trees.weighted_value(tree, node, k);
                continue;
            }
            const Edges& column_edges = edges[kind_of(node)];
            sweep->add_split(column_edges.list, column_edges.first_coder, trees.threshold[node.at], node.levels,
                             trees.missing_left[node.at], slot_of[i]);
            slot_of.at(node.left) = slot_of[i];
            slot_of.at(node.right) = ++newest;
        }
    });
    if (trees.width == 1) std::ranges::stable_sort(sweep->trees_, {}, &Tree::output);
    return sweep;
}

void Sweep::add_split(std::span<const double> edges, size_t coder, double threshold, std::span<const int32_t> levels,
                      bool missing_left, uint8_t slot) {
    const auto rank = [&](double edge) { return count_up_to(edges.data() + 1, edges.size() - 1, edge); };
    SweepSplit split{0, -1, slot, 0};
    if (levels.empty()) {
        const size_t place = rank(threshold);
        coder += place / ByteCoder::kMaxEdges;
        split.cut = static_cast<uint8_t>(place % ByteCoder::kMaxEdges ^ 0x80);
    } else {
        split.categories = static_cast<int32_t>(sets_.size() / 32);
        uint8_t* set = &*sets_.insert(sets_.end(), 32, 0);
        for (const int32_t level : levels) set[rank(level) / 8] |= static_cast<uint8_t>(1 << rank(level) % 8);
    }
    uint32_t& lane = coders_[coder].lanes[!missing_left];
    if (lane == kUnused) lane = lanes_++;
    split.lane = lane;
    splits_.push_back(split);
}

struct Sweep::Block {
    Buffer<uint8_t> lanes;
    Buffer<double> sums;  // an output after another
    alignas(64) uint8_t slots[4][kSweepRows];
};

void Sweep::fill_lanes(const Matrix& matrix, size_t begin, size_t end, uint8_t* lanes) const {
    alignas(64) uint8_t codes[kSweepRows] = {};
    for (const Coder& coder : coders_) {
        const bool has_missing = coder.bytes.encode(matrix, coder.feature, begin, end, codes);
        const uint8_t flip = coder.categorical ? 0 : 0x80;
        for (const bool missing_right : {false, true}) {
            if (coder.lanes[missing_right] == kUnused) continue;
            uint8_t* lane = lanes + size_t{coder.lanes[missing_right]} * kSweepRows;
            for (size_t i = 0; i < kSweepRows; ++i) lane[i] = codes[i] ^ flip;
            if (!has_missing || missing_right || coder.categorical) continue;
            for (size_t row = begin; row < end; ++row)
                lane[row - begin] = std::isnan(matrix.at(row, coder.feature)) ? flip : lane[row - begin];
        }
    }
}

// Four trees share each load and store of a sum, and still add in the ensemble's order.
void Sweep::add_trees(Block& block, size_t rows) const {
    for (size_t first = 0; first < trees_.size();) {
        const Tree* trees = &trees_[first];
        size_t group = 1;
        while (group < 4 && first + group < trees_.size() && trees[group].output == trees[0].output) ++group;
        if (group < 4) group = 1;
        for (size_t t = 0; t < group; ++t) {
            kernels().sweep(splits_.data() + trees[t].first_split, trees[t].splits, block.lanes.data(), sets_.data(),
                            rows, block.slots[t]);
        }
        for (size_t k = 0; k < width_; ++k) {
            double* __restrict sums = &block.sums[(trees[0].output + k) * kSweepRows];
            const auto values = [&](size_t t) { return &values_[trees[t].first_value + k * (trees[t].splits + 1)]; };
            const auto& slots = block.slots;
            if (group == 1) {
                const double* only = values(0);
                for (size_t i = 0; i < rows; ++i) sums[i] += only[slots[0][i]];
                continue;
            }
            const double* a = values(0);
            const double* b = values(1);
            const double* c = values(2);
            const double* d = values(3);
#pragma GCC unroll 4
            for (size_t i = 0; i < rows; ++i)
                sums[i] = sums[i] + a[slots[0][i]] + b[slots[1][i]] + c[slots[2][i]] + d[slots[3][i]];
        }
        first += group;
    }
}

void Sweep::add(const Matrix& matrix, double* raw, size_t outputs, int threads) const {
    std::vector<Block> blocks(std::min<size_t>(threads, (matrix.rows + kSweepRows - 1) / kSweepRows));
    threads = static_cast<int>(blocks.size());
    parallel_blocks(matrix.rows, kSweepRows, threads, [&](size_t begin, size_t end, int thread) {
        Block& block = blocks[thread];
        double* sums = block.sums.at_least(outputs * kSweepRows);
        fill_lanes(matrix, begin, end, block.lanes.at_least(size_t{lanes_} * kSweepRows));
        for (size_t k = 0; k < outputs; ++k) {
            for (size_t row = begin; row < end; ++row) sums[k * kSweepRows + row - begin] = raw[row * outputs + k];
        }
        add_trees(block, end - begin);
        for (size_t k = 0; k < outputs; ++k) {
            for (size_t row = begin; row < end; ++row) raw[row * outputs + k] = sums[k * kSweepRows + row - begin];
        }
    });
}

}  // namespace aranya
