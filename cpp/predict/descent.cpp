#include "descent.hpp"

#include <cmath>
#include <cstring>

#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kBlockKeys = size_t{1} << 19;
constexpr size_t kMaxBlockRows = 16384;  // a large block spreads the cost of fetching a tree
constexpr int kStepsBetweenRetirements = 4;

// Some rows as keys. The second set of lanes is only there if the rows may have missing values.
class Block {
public:
    Block(const CompactTrees& trees, const Matrix& matrix) : trees_(trees), matrix_(matrix) {}

    void load(size_t begin, size_t end) {
        if (matrix_.sparse()) fill(true);  // quicker than clearing every key
        begin_ = begin;
        end_ = end;
        for (has_missing_ = has_missing_ || matrix_.sparse();; has_missing_ = true) {
            stride_ = trees_.lanes.size() + (has_missing_ ? trees_.missing_goes_right() : 0);
            keys_.resize(std::max(keys_.size(), (end - begin) * stride_));
            if (!fill(false) || has_missing_) return;
        }
    }

    size_t first_row() const { return begin_; }
    size_t rows() const { return end_ - begin_; }
    size_t stride() const { return stride_; }

    DescentStep step() const {
        return {trees_.nodes.data(),
                trees_.tests.empty() ? nullptr : trees_.tests.data(),
                keys_.data(),
                (trees_.missing_goes_right() << has_missing_) - 1,
                trees_.has_levels ? trees_.by_levels() : 0,
                trees_.by_set(),
                trees_.distance_shift()};
    }

    // Whether an undecided walker belongs at the second child.
    bool goes_right(const Walkers& walkers, size_t i) const {
        const uint32_t lane = walkers.test[i] & (trees_.missing_goes_right() - 1);
        if (walkers.test[i] & trees_.by_set())
            return !trees_.sets.has(walkers.node_key[i], keys_[walkers.first_key[i] + lane]);
        const double value = matrix_.at(begin_ + walkers.first_key[i] / stride_, trees_.lanes[lane].feature);
        return value > trees_.threshold_above(walkers.node[i]);
    }

private:
    // Returns whether a number was missing.
    bool fill(bool with_zeros) {
        bool any_missing = false;
        const size_t second = has_missing_ ? trees_.missing_goes_right() : 0;
        const std::span lanes = trees_.lanes;
        matrix_.with_values([&](const auto* values) {
            for (size_t row = begin_; row < end_; ++row) {
                int32_t* keys = keys_.data() + (row - begin_) * stride_;
                const auto put = [&](size_t lane, double value) {
                    if (lanes[lane].holds_levels) return void(keys[lane] = level_key(value));
                    const bool is_missing = std::isnan(value);
                    const int32_t key = number_key(value);
                    keys[second + lane] = is_missing ? INT32_MAX : key;
                    keys[lane] = is_missing ? INT32_MIN : key;
                    any_missing |= is_missing;
                };
                keys[0] = INT32_MIN;
                if (!matrix_.sparse()) {
                    for (size_t lane = 1; lane < lanes.size(); ++lane)
                        put(lane, values[matrix_.offset(row, lanes[lane].feature)]);
                    continue;
                }
                for (int64_t at = matrix_.row_starts[row]; at < matrix_.row_starts[row + 1]; ++at) {
                    for (const uint32_t lane : std::span(&trees_.lanes_of[2 * size_t(matrix_.indices[at])], 2)) {
                        if (lane) put(lane, with_zeros ? 0 : values[at]);
                    }
                }
            }
        });
        return any_missing;
    }

    const CompactTrees& trees_;
    const Matrix& matrix_;
    std::vector<int32_t> keys_;
    size_t begin_ = 0;
    size_t end_ = 0;
    size_t stride_ = 0;
    bool has_missing_ = false;
};

void walk_to_leaves(const Block& block, Walkers& walkers) {
    const DescentStep step = block.step();
    for (uint32_t* padded : {walkers.node, walkers.first_key, walkers.id}) std::fill_n(padded + walkers.size, 8, 0);
    for (walkers.done = 0; walkers.size > 0; kernels().retire(walkers)) {
        for (int pass = 0; pass < kStepsBetweenRetirements; ++pass) {
            if (!kernels().step_down(step, walkers)) continue;
            for (size_t first = 0; first < walkers.size; first += 64) {
                uint64_t open;
                std::memcpy(&open, walkers.undecided + first / 8, 8);
                if (walkers.size - first < 64) open &= (uint64_t{1} << (walkers.size - first)) - 1;
                for (; open; open &= open - 1) {
                    const size_t i = first + std::countr_zero(open);
                    walkers.node[i] += block.goes_right(walkers, i);
                }
            }
        }
    }
}

// Takes `rows` of the block's rows from `begin` through trees [first, last) at once, and writes their leaves' keys.
void find_keys(const CompactTrees& trees, const Block& block, size_t begin, size_t rows, size_t first, size_t last,
               int32_t* leaves) {
    Walkers walkers;
    walkers.size = rows * (last - first);
    const auto stride = static_cast<uint32_t>(block.stride());
    for (size_t tree = first, at = 0; tree < last; ++tree, at += rows) {
        const uint32_t root = trees.roots[tree];
        for (size_t i = 0; i < rows; ++i) {
            walkers.node[at + i] = root;
            walkers.first_key[at + i] = static_cast<uint32_t>(begin + i) * stride;
            walkers.id[at + i] = static_cast<uint32_t>(at + i);
        }
    }
    walk_to_leaves(block, walkers);
    for (size_t i = 0; i < walkers.done; ++i) leaves[walkers.done_id[i]] = walkers.done_key[i];
}

// `raw` starts at the first of the rows that reached these leaves.
void add_values(const CompactTrees& trees, size_t tree, std::span<const int32_t> leaves, double* raw, size_t outputs) {
    const size_t rows = leaves.size();
    if (!trees.entries.empty()) {
        for (size_t i = 0; i < rows; ++i) {
            for (const auto* entry = &trees.entries[leaves[i]]; entry->output >= 0; ++entry)
                raw[i * outputs + entry->output] += entry->value;
        }
        return;
    }
    const auto add = [&](size_t k, auto count) {
        constexpr size_t kAtOnce = decltype(count)::value;
        const double* __restrict values = trees.values.data() + k;
        double* __restrict out = raw + trees.outputs[tree] + k;
#pragma GCC unroll 4
        for (size_t i = 0; i < rows; ++i) {
            double sums[kAtOnce];
            for (size_t j = 0; j < kAtOnce; ++j) sums[j] = out[i * outputs + j] + values[leaves[i] + j];
            std::memcpy(out + i * outputs, sums, sizeof sums);
        }
    };
    for (size_t k = 0; k + 1 < trees.width; k += 2) add(k, std::integral_constant<size_t, 2>());
    if (trees.width % 2) add(trees.width - 1, std::integral_constant<size_t, 1>());
}

template <class Visit>
void visit_block(const CompactTrees& trees, const Block& block, size_t first, size_t last, const Visit& visit) {
    const size_t rows = block.rows();
    const size_t trees_at_once = std::max<size_t>(1, Walkers::kMost / rows);
    int32_t leaves[Walkers::kMost];
    for (; first < last; first += trees_at_once) {
        const size_t end = std::min(last, first + trees_at_once);
        // A tree that these rows will mostly visit is quicker to fetch in order, while the one before it is at work.
        const size_t next = trees.roots[end];
        const size_t size = trees.roots[std::min(last, end + trees_at_once)] - next;
        const size_t fetched = size < std::min<size_t>(16 * rows, 65536) ? size : 0;
        for (size_t begin = 0, node = 0; begin < rows; begin += Walkers::kMost) {
            const size_t some = std::min(Walkers::kMost, rows - begin);
            for (; node < fetched * (begin + some) / rows; node += 8)
                __builtin_prefetch(&trees.nodes[next + node], 0, 2);
            find_keys(trees, block, begin, some, first, end, leaves);
            for (size_t tree = first; tree < end; ++tree)
                visit(tree, block.first_row() + begin, std::span<const int32_t>(leaves + (tree - first) * some, some));
        }
    }
}

// Calls visit(tree, first row, keys of the leaves) for runs of rows. Each row meets trees [first, last) in order.
template <class Visit>
void visit_leaves(const CompactTrees& trees, const Matrix& matrix, size_t first, size_t last, int threads,
                  const Visit& visit) {
    if (first >= last || matrix.rows == 0) return;
    if (matrix.rows * (last - first) < 4096) threads = 1;
    const size_t most_rows = std::clamp<size_t>(kBlockKeys / trees.lanes.size(), 8, kMaxBlockRows);
    const size_t rows = divide_up(matrix.rows, divide_up(matrix.rows, most_rows * threads) * threads);
    std::vector<Block> blocks(threads, Block(trees, matrix));
    parallel_blocks(matrix.rows, rows, threads, [&](size_t begin, size_t end, int thread) {
        blocks[thread].load(begin, end);
        visit_block(trees, blocks[thread], first, last, visit);
    });
}

}  // namespace

void descend(const CompactTrees& trees, const Matrix& matrix, size_t first, size_t last, double* raw, size_t outputs,
             int threads) {
    visit_leaves(trees, matrix, first, last, threads, [&](size_t tree, size_t row, std::span<const int32_t> leaves) {
        add_values(trees, tree, leaves, raw + row * outputs, outputs);
    });
}

void route(const CompactTrees& trees, const Matrix& matrix, int32_t* keys, int threads) {
    const auto copy = [&](size_t tree, size_t row, std::span<const int32_t> leaves) {
        std::ranges::copy(leaves, keys + tree * matrix.rows + row);
    };
    visit_leaves(trees, matrix, 0, trees.outputs.size(), threads, copy);
}

}  // namespace aranya
