#include "leaf_quantiles.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>

#include "../binary_search.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr double kLevelMargin = 1 - 1e-12;      // so that rounding can't step past a row that has exactly the share
constexpr double kTotalMass = 0x1p60;           // of all trees. It is large, so that masses can be rounded to integers
constexpr size_t kCopiedAtOnce = 4;             // members; most leaves of a deep tree have no more
constexpr size_t kMembersWorthABisection = 32;  // for each leaf and level
constexpr size_t kQueriesPerTask = 256;

using Mass = uint64_t;

// Consecutive members of one leaf.
struct Run {
    const uint32_t *begin, *end;
    double share;  // the mass that a unit of weight has

    size_t size() const { return end - begin; }
    const uint32_t* first_after(uint32_t row) const { return begin + count_up_to(begin, size(), row); }
};

// Returns the first place from `place` on at which the running sum reaches `wanted`. `sum` is that before the place.
size_t reach(const Mass* masses, Mass wanted, size_t place, Mass& sum) {
    while (sum + masses[place] < wanted) sum += masses[place++];
    return place;
}

}  // namespace

// Finds one query's quantiles at a time. Large leaves are bisected, until few enough members are left to add up.
class LeafRows::Search {
public:
    Search(const LeafRows& index, std::span<const double> levels) : index_(index), levels_(levels) {}

    void find(const LeafTable& queries, size_t query, int64_t left_out, int64_t* found) {
        runs_.resize(2 * index_.trees());
        size_t count = 0;
        size_t leaves = 0;
        const double mass_of_a_leaf = kTotalMass / static_cast<double>(index_.trees());
        for (size_t tree = 0; tree < index_.trees(); ++tree) {
            Run run = run_of(tree, queries.of_tree(tree)[query]);
            Run rest{run.end, run.end, 0};
            if (left_out >= 0) {
                rest.begin = run.first_after(static_cast<uint32_t>(left_out));
                run.end = rest.begin - (rest.begin > run.begin && rest.begin[-1] == left_out);
            }
            const double weight = weight_of(run) + weight_of(rest);
            if (!(weight > 0)) continue;
            ++leaves;
            run.share = rest.share = mass_of_a_leaf / weight;
            __builtin_prefetch(run.begin);
            if (run.size()) runs_[count++] = run;
            if (rest.size()) runs_[count++] = rest;
        }
        if (leaves == 0) return void(std::fill_n(found, levels_.size(), -1));
        wanted_.clear();
        for (const double level : levels_)
            wanted_.push_back(level * kLevelMargin * mass_of_a_leaf * static_cast<double>(leaves));
        search({runs_.data(), count}, 0, wanted_, found);
    }

private:
    Run run_of(size_t tree, int32_t leaf) const {
        const uint32_t* members = &index_.members_[tree * index_.rows_];
        const size_t place = index_.first_leaves_[tree] + static_cast<size_t>(leaf);
        if (leaf < 0 || place + 1 >= index_.first_leaves_[tree + 1]) return {members, members, 0};
        return {members + index_.starts_[place], members + index_.starts_[place + 1], 0};
    }

    double weight_of(const Run& run) const {
        if (index_.weights_.empty() || run.size() == 0) return static_cast<double>(run.end - run.begin);
        const double* running = &index_.running_weights_[run.begin - index_.members_.data()];
        return running[run.size() - 1] - running[0] + index_.weights_[*run.begin];
    }

    // No run is empty. `before` is the mass of the rows under theirs.
    void search(std::span<const Run> runs, double before, std::span<const double> wanted, int64_t* found) {
        if (wanted.empty()) return;
        size_t members = 0;
        uint32_t lowest = UINT32_MAX;
        uint32_t highest = 0;
        for (const Run& run : runs) {
            members += run.size();
            lowest = std::min(lowest, *run.begin);
            highest = std::max(highest, run.end[-1]);
        }
        if (members <= kMembersWorthABisection * runs.size() * wanted.size()) {
            list_members(runs, members);
            return add_up(members, lowest, highest, before, wanted, found);
        }
        std::vector<Run> lower, upper;
        lower.reserve(runs.size());
        upper.reserve(runs.size());
        double through_lower = before;
        for (const Run& run : runs) {
            const uint32_t* middle = run.first_after(std::midpoint(lowest, highest));
            const Run part{run.begin, middle, run.share};
            through_lower += run.share * weight_of(part);
            if (middle > run.begin) lower.push_back(part);
            if (middle < run.end) upper.push_back({middle, run.end, run.share});
        }
        const size_t in_lower = std::ranges::upper_bound(wanted, through_lower) - wanted.begin();
        search(lower, before, wanted.first(in_lower), found);
        search(upper, through_lower, wanted.subspan(in_lower), found + in_lower);
    }

    // Copies past each run's end, so that its length seldom decides a branch.
    void list_members(std::span<const Run> runs, size_t members) {
        uint32_t* rows = rows_.at_least(members + kCopiedAtOnce);
        Mass* masses = masses_.at_least(members + kCopiedAtOnce);
        for (const Run& run : runs) {
            const size_t size = run.size();
            if (index_.weights_.empty()) {
                const auto mass = static_cast<Mass>(run.share);
                for (size_t i = 0; i < size; i += kCopiedAtOnce) {
                    std::memcpy(rows + i, run.begin + i, kCopiedAtOnce * sizeof(uint32_t));
                    std::fill_n(masses + i, kCopiedAtOnce, mass);
                }
            } else {
                for (size_t i = 0; i < size; ++i) {
                    rows[i] = run.begin[i];
                    masses[i] = 1 + static_cast<Mass>(std::min(kTotalMass, run.share * index_.weights_[rows[i]]));
                }
            }
            rows += size;
            masses += size;
        }
    }

    // Masses are added up by row and by block of rows, so a quantile takes two short scans and no sort.
    void add_up(size_t members, uint32_t lowest, uint32_t highest, double before, std::span<const double> wanted,
                int64_t* found) {
        const int block_bits = static_cast<int>(std::bit_width(highest - lowest)) / 2;
        const size_t blocks = ((highest - lowest) >> block_bits) + 1;
        Mass* by_row = by_row_.at_least(index_.rows_);
        Mass* by_block = by_block_.at_least(blocks);
        const uint32_t* rows = rows_.data();
        const Mass* masses = masses_.data();
        Mass total = 0;
        for (size_t i = 0; i < members; ++i) {
            const Mass mass = masses[i];
            const uint32_t place = rows[i] - lowest;
            by_row[place] += mass;
            by_block[place >> block_bits] += mass;
            total += mass;
        }
        size_t block = 0;
        Mass before_block = 0;
        for (const double of_level : wanted) {
            const Mass mass = std::min(static_cast<Mass>(std::max(of_level - before, 1.0)), total);
            block = reach(by_block, mass, block, before_block);
            Mass before_row = before_block;
            *found++ = static_cast<int64_t>(lowest + reach(by_row, mass, block << block_bits, before_row));
        }
        std::fill_n(by_block, blocks, 0);
        for (size_t i = 0; i < members; ++i) by_row[rows[i] - lowest] = 0;
    }

    const LeafRows& index_;
    std::span<const double> levels_;
    std::vector<Run> runs_;
    std::vector<double> wanted_;  // the mass for each level
    Buffer<uint32_t> rows_;       // the members that are added up, like the next
    Buffer<Mass> masses_;
    Buffer<Mass> by_row_, by_block_;  // zeros between searches
};

LeafRows::LeafRows(const LeafTable& training, const double* weights)
    : rows_(training.rows), first_leaves_(1, 0), members_(training.trees * rows_ + kCopiedAtOnce) {
    if (weights) {
        weights_.assign(weights, weights + rows_);
        running_weights_ = Buffer<double>(members_.size());
    }
    for (size_t tree = 0; tree < training.trees; ++tree) {
        uint32_t last_leaf = 0;
        for (const int32_t leaf : training.of_tree(tree)) last_leaf = std::max(last_leaf, static_cast<uint32_t>(leaf));
        if (last_leaf > INT32_MAX) throw std::invalid_argument("no such leaf");
        first_leaves_.push_back(first_leaves_.back() + last_leaf + 2);
    }
    starts_ = Buffer<uint32_t>(first_leaves_.back());
    for (size_t tree = 0; tree < trees(); ++tree) list_rows(tree, training.of_tree(tree));
}

// A counting sort, from the last row back.
void LeafRows::list_rows(size_t tree, std::span<const int32_t> leaves) {
    const std::span starts(&starts_[first_leaves_[tree]], first_leaves_[tree + 1] - first_leaves_[tree]);
    uint32_t* members = &members_[tree * rows_];
    const auto has_weight = [&](size_t row) { return weights_.empty() || weights_[row] > 0; };
    for (size_t row = 0; row < rows_; ++row) starts[leaves[row]] += has_weight(row);
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (size_t row = rows_; row-- > 0;) {
        if (has_weight(row)) members[--starts[leaves[row]]] = static_cast<uint32_t>(row);
    }
    for (size_t leaf = 0; !weights_.empty() && leaf + 1 < starts.size(); ++leaf) {
        double sum = 0;
        for (size_t at = starts[leaf]; at < starts[leaf + 1]; ++at)
            running_weights_[tree * rows_ + at] = sum += weights_[members[at]];
    }
}

void LeafRows::find_quantiles(const LeafTable& queries, const int64_t* left_out, std::span<const double> levels,
                              int64_t* found, int threads) const {
    std::vector<Search> searches;
    for (int thread = 0; thread < std::clamp(threads, 1, kMaxThreads); ++thread) searches.emplace_back(*this, levels);
    parallel_blocks(queries.rows, kQueriesPerTask, threads, [&](size_t begin, size_t end, int thread) {
        for (size_t query = begin; query < end; ++query)
            searches[thread].find(queries, query, left_out ? left_out[query] : -1, found + query * levels.size());
    });
}

}  // namespace aranya
