#include "sweep.hpp"

#include "../buffer.hpp"
#include "../thread_pool.hpp"

namespace aranya {

using Fork = Forest::Fork;

std::unique_ptr<Sweep> Sweep::plan(const Forest& forest) {
    if (std::ranges::any_of(forest.roots, [](const Forest::Root& root) { return root.splits > 255; })) return nullptr;
    // A column's thresholds, then its category levels.
    const auto kind_of = [](const Fork& fork) {
        return 2 * size_t{fork.column()} + bool(fork.test & Fork::kCategorical);
    };
    std::vector<std::vector<double>> edges(2 * forest.features.size());
    for (const Fork& fork : forest.forks) {
        auto& list = edges[kind_of(fork)];
        if (fork.test & Fork::kCategorical) {
            list.insert(list.end(), forest.levels_of(fork).begin(), forest.levels_of(fork).end());
        } else {
            list.push_back(fork.threshold);
        }
    }
    auto sweep = std::make_unique<Sweep>();
    std::vector<size_t> first_coders;
    for (size_t kind = 0; kind < edges.size(); ++kind) {
        auto& list = edges[kind];
        std::ranges::sort(list);
        list.erase(std::unique(list.begin(), list.end()), list.end());
        const bool categorical = kind % 2;
        if (categorical && list.size() > ByteCoder::kMaxEdges) return nullptr;
        first_coders.push_back(sweep->coders_.size());
        for (size_t first = 0; first < list.size(); first += ByteCoder::kMaxEdges) {
            const auto chunk = std::span(list).subspan(first, std::min(ByteCoder::kMaxEdges, list.size() - first));
            sweep->coders_.push_back(
                {ByteCoder(chunk, categorical, 255), forest.features[kind / 2], categorical, {kUnused, kUnused}});
        }
    }

    std::vector<Forest::Root> roots = forest.roots;
    if (forest.width == 1) std::ranges::stable_sort(roots, {}, &Forest::Root::output);
    for (const Forest::Root& root : roots) {
        const size_t slots = root.splits + 1, first_value = sweep->values_.size();
        sweep->trees_.push_back({sweep->splits_.size(), slots - 1, first_value, root.output});
        sweep->values_.resize(first_value + slots * forest.width);
        uint8_t slot_of[256] = {};
        const auto arrive = [&](int32_t link, size_t slot) {
            if (link >= 0) slot_of[link - root.link] = static_cast<uint8_t>(slot);
            for (size_t k = 0; link < 0 && k < forest.width; ++k)
                sweep->values_[first_value + k * slots + slot] = forest.values[~link + k];
        };
        arrive(root.link, 0);
        for (int32_t i = 0; i < root.splits; ++i) {
            const Fork& fork = forest.forks[root.link + i];
            const auto& list = edges[kind_of(fork)];
            const auto rank = [&](double edge) {
                return static_cast<size_t>(std::ranges::lower_bound(list, edge) - list.begin());
            };
            SweepSplit split{0, -1, slot_of[i], 0};
            size_t chunk = 0;
            if (fork.test & Fork::kCategorical) {
                split.categories = static_cast<int32_t>(sweep->sets_.size() / 32);
                uint8_t* set = &*sweep->sets_.insert(sweep->sets_.end(), 32, 0);
                for (const int32_t level : forest.levels_of(fork))
                    set[rank(level) / 8] |= static_cast<uint8_t>(1 << rank(level) % 8);
            } else {
                chunk = rank(fork.threshold) / ByteCoder::kMaxEdges;
                split.cut = static_cast<uint8_t>(rank(fork.threshold) % ByteCoder::kMaxEdges ^ 0x80);
            }
            uint32_t& lane = sweep->coders_[first_coders[kind_of(fork)] + chunk].lanes[fork.test & Fork::kMissingRight];
            if (lane == kUnused) lane = sweep->lanes_++;
            split.lane = lane;
            sweep->splits_.push_back(split);
            arrive(fork.links[0], split.slot);
            arrive(fork.links[1], i + 1);
        }
    }
    return sweep;
}

struct Sweep::Block {
    Buffer<uint8_t> lanes;
    Buffer<double> sums;  // an output after another
    alignas(64) uint8_t slots[4][kSweepRows];
};

void Sweep::fill_lanes(const Matrix& matrix, size_t begin, size_t end, uint8_t* lanes) const {
    alignas(64) uint8_t codes[kSweepRows] = {};
    for (const Coder& coder : coders_) {
        const bool gaps = coder.bytes.encode(matrix, coder.feature, begin, end, codes);
        const uint8_t flip = coder.categorical ? 0 : 0x80;
        for (const bool gaps_right : {false, true}) {
            if (coder.lanes[gaps_right] == kUnused) continue;
            uint8_t* lane = lanes + size_t{coder.lanes[gaps_right]} * kSweepRows;
            for (size_t i = 0; i < kSweepRows; ++i) lane[i] = codes[i] ^ flip;
            if (!gaps || gaps_right || coder.categorical) continue;
            for (size_t row = begin; row < end; ++row)
                lane[row - begin] = std::isnan(matrix.at(row, coder.feature)) ? flip : lane[row - begin];
        }
    }
}

// Four trees share each load and store of a sum, and still add in the ensemble's order.
void Sweep::add_trees(size_t width, Block& block) const {
    for (size_t first = 0; first < trees_.size();) {
        const Tree* trees = &trees_[first];
        size_t group = 1;
        while (group < 4 && first + group < trees_.size() && trees[group].output == trees[0].output) ++group;
        if (group < 4) group = 1;
        for (size_t t = 0; t < group; ++t) {
            kernels().sweep(splits_.data() + trees[t].first_split, trees[t].splits, block.lanes.data(), sets_.data(),
                            block.slots[t]);
        }
        for (size_t k = 0; k < width; ++k) {
            double* __restrict sums = &block.sums[(trees[0].output + k) * kSweepRows];
            const auto values = [&](size_t t) { return &values_[trees[t].first_value + k * (trees[t].splits + 1)]; };
            const auto& slots = block.slots;
            if (group == 1) {
                const double* only = values(0);
                for (size_t i = 0; i < kSweepRows; ++i) sums[i] += only[slots[0][i]];
                continue;
            }
            const double *a = values(0), *b = values(1), *c = values(2), *d = values(3);
            for (size_t i = 0; i < kSweepRows; ++i)
                sums[i] = sums[i] + a[slots[0][i]] + b[slots[1][i]] + c[slots[2][i]] + d[slots[3][i]];
        }
        first += group;
    }
}

void Sweep::add(const Forest& forest, const Matrix& matrix, double* raw, size_t outputs, int threads) const {
    std::vector<Block> blocks(std::min<size_t>(threads, (matrix.rows + kSweepRows - 1) / kSweepRows));
    parallel_blocks(matrix.rows, kSweepRows, static_cast<int>(blocks.size()),
                    [&](size_t begin, size_t end, int thread) {
                        Block& block = blocks[thread];
                        double* sums = block.sums.at_least(outputs * kSweepRows);
                        fill_lanes(matrix, begin, end, block.lanes.at_least(size_t{lanes_} * kSweepRows));
                        for (size_t k = 0; k < outputs; ++k) {
                            for (size_t row = begin; row < end; ++row)
                                sums[k * kSweepRows + row - begin] = raw[row * outputs + k];
                        }
                        add_trees(forest.width, block);
                        for (size_t k = 0; k < outputs; ++k) {
                            for (size_t row = begin; row < end; ++row)
                                raw[row * outputs + k] = sums[k * kSweepRows + row - begin];
                        }
                    });
}

}  // namespace aranya
