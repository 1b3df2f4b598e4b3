#include "descent.hpp"

#include <cmath>

#include "../thread_pool.hpp"

namespace aranya {
namespace {

// A large block spreads the cost of fetching a tree. A small window of it keeps the rows in the L1 cache.
constexpr size_t kBlockCells = size_t{1} << 18, kMaxBlockRows = 16384, kWindow = 64;

struct Walker {
    int32_t link;
    uint32_t cell;  // where its row starts in the block
    uint32_t id;
};

bool in_set(const Forest& forest, const Forest::Fork& fork, double value) {
    if (!(value >= 0 && value < 0x1p31)) return false;
    const auto level = static_cast<uint32_t>(value);
    const Forest::CategorySet& set = forest.sets[static_cast<size_t>(fork.threshold)];
    if (set.bits == 0) return std::ranges::binary_search(forest.levels_of(fork), static_cast<int32_t>(level));
    return level < set.bits && (forest.level_bits[set.bits_begin + level / 64] >> level % 64 & 1);
}

class Descent {
public:
    // Scores rows [begin, end).
    void run(const Forest& forest, const Matrix& matrix, size_t begin, size_t end, size_t first, size_t last,
             double* raw, size_t outputs) {
        const size_t rows = end - begin, columns = forest.features.size(), width = forest.width;
        cells_.resize(std::max(cells_.size(), rows * columns));
        const bool plain = !load(forest, matrix, begin, end, false) && forest.sets.empty();
        const size_t group = std::min(last - first, std::max<size_t>(1, 4 * kWindow / rows));
        ends_.resize(std::max(ends_.size(), group * rows));
        for (size_t tree = first; tree < last; tree += group) {
            const auto roots = std::span(forest.roots).subspan(tree, std::min(group, last - tree));
            plain ? walk<true>(forest, roots, rows) : walk<false>(forest, roots, rows);
            const int32_t* ends = ends_.data();
            for (const Forest::Root& root : roots) {
                for (size_t k = 0; k < width; ++k) {
                    const double* values = forest.values.data() + k;
                    double* out = raw + begin * outputs + root.output + k;
                    for (size_t row = 0; row < rows; ++row) out[row * outputs] += values[~ends[row]];
                }
                ends += rows;
            }
        }
        if (matrix.sparse()) load(forest, matrix, begin, end, true);
    }

private:
    // Copies the columns in use, or for `erase` puts a sparse block's zeros back. Returns whether there are gaps.
    bool load(const Forest& forest, const Matrix& matrix, size_t begin, size_t end, bool erase) {
        const size_t columns = forest.features.size();
        bool gaps = false;
        matrix.with_values([&](const auto* values) {
            for (size_t row = begin; row < end; ++row) {
                double* cells = cells_.data() + (row - begin) * columns;
                const auto put = [&](size_t column, double value) { gaps |= std::isnan(cells[column] = value); };
                if (!matrix.sparse()) {
                    for (size_t column = 0; column < columns; ++column)
                        put(column, values[matrix.offset(row, forest.features[column])]);
                    continue;
                }
                for (int64_t at = matrix.row_starts[row]; at < matrix.row_starts[row + 1]; ++at) {
                    if (const int32_t column = forest.columns[matrix.indices[at]]; column >= 0)
                        put(column, erase ? 0 : values[at]);
                }
            }
        });
        return gaps;
    }

    // Each pass moves a window of walkers down a level. Those that reach a leaf give way to new ones in a pass
    // of its own, or each load would wait for the address of the store before it.
    template <bool kPlain>
    void walk(const Forest& forest, std::span<const Forest::Root> roots, size_t rows) {
        const Forest::Fork* forks = forest.forks.data();
        const double* cells = cells_.data();
        const size_t columns = forest.features.size();
        int32_t* ends = ends_.data();
        Walker walkers[kWindow];
        uint8_t finished[kWindow];
        size_t active = 0, root = 0, row = 0;
        const auto admit = [&](Walker& walker) __attribute__((always_inline)) {
            for (; root < roots.size() && roots[root].link < 0; ++root)
                std::fill_n(ends + root * rows, rows, roots[root].link);
            if (root == roots.size()) return false;
            walker = {roots[root].link, static_cast<uint32_t>(row * columns), static_cast<uint32_t>(root * rows + row)};
            if (columns <= 32) {
                for (size_t line = 0; line < 4; ++line) __builtin_prefetch(cells + (row + 16) * columns + 8 * line);
            }
            if (++row == rows) row = 0, ++root;
            return true;
        };
        while (active < kWindow && admit(walkers[active])) ++active;
        while (active > 0) {
#pragma GCC unroll 4
            for (size_t i = 0; i < active; ++i) {
                const Forest::Fork& fork = forks[walkers[i].link];
                const double value = cells[walkers[i].cell + fork.column()];
                size_t right = value > fork.threshold;
                if constexpr (!kPlain) {
                    right |= std::isnan(value) & fork.test;
                    if (fork.test & Forest::Fork::kCategorical) right = !in_set(forest, fork, value);
                }
                walkers[i].link = fork.links[right];
            }
            size_t count = 0;
#pragma GCC unroll 4
            for (size_t i = 0; i < active; ++i) {
                finished[count] = static_cast<uint8_t>(i);
                count += walkers[i].link < 0;
            }
            while (count > 0) {
                Walker& walker = walkers[finished[--count]];
                ends[walker.id] = walker.link;
                if (!admit(walker)) walker = walkers[--active];
            }
        }
    }

    std::vector<double> cells_;
    std::vector<int32_t> ends_;
};

}  // namespace

void descend(const Forest& forest, const Matrix& matrix, size_t first, size_t last, double* raw, size_t outputs,
             int threads) {
    if (first >= last || matrix.rows == 0) return;
    if (matrix.rows * (last - first) < 4096) threads = 1;
    const size_t fair = (matrix.rows + threads - 1) / threads;
    const size_t block =
        std::min(fair, std::clamp<size_t>(kBlockCells / (forest.features.size() + 1), 16, kMaxBlockRows));
    std::vector<Descent> descents(threads);
    parallel_blocks(matrix.rows, block, threads, [&](size_t begin, size_t end, int thread) {
        descents[thread].run(forest, matrix, begin, end, first, last, raw, outputs);
    });
}

}  // namespace aranya
