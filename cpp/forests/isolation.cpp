#include "isolation.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "../rules/random.hpp"

namespace aranya {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();

class IsolationGrower {
public:
    IsolationGrower(const Matrix& table, const bool* categorical, std::span<const int64_t> rows,
                    std::span<const int64_t> features, uint64_t seed)
        : table_(table),
          categorical_(categorical),
          rows_(rows.begin(), rows.end()),
          features_(features.begin(), features.end()),
          values_(rows.size()),
          goes_left_(rows.size()),
          right_rows_(rows.size()),
          seed_(seed) {}

    IsolationTree grow(int max_depth) {
        add_node(0, rows_.size(), 0);
        for (size_t node = 0; node < starts_.size(); ++node) {
            if (tree_.rows[node] > 1 && tree_.depth[node] < max_depth) split(node);
        }
        return std::move(tree_);
    }

private:
    uint64_t draw() { return hash64(seed_, draws_++); }

    void add_node(size_t start, size_t size, int depth) {
        starts_.push_back(start);
        tree_.left.push_back(-1);
        tree_.feature.push_back(-1);
        tree_.depth.push_back(depth);
        tree_.rows.push_back(static_cast<int32_t>(size));
        tree_.category_counts.push_back(0);
        tree_.threshold.push_back(0);
        tree_.missing_left.push_back(false);
    }

    void split(size_t node) {
        const std::span rows(rows_.data() + starts_[node], tree_.rows[node]);
        const std::span values(values_.data(), rows.size());
        for (size_t tried = 0; tried < features_.size(); ++tried) {
            std::swap(features_[tried], features_[tried + below(draw(), features_.size() - tried)]);
            const int64_t feature = features_[tried];
            for (size_t i = 0; i < rows.size(); ++i) values[i] = table_.at(rows[i], feature);
            if (!(categorical_[feature] ? part_levels(node, values) : cut_numbers(node, values))) continue;

            size_t lefts = 0;
            for (size_t i = 0; i < rows.size(); ++i) {
                right_rows_[i - lefts] = rows[lefts] = rows[i];
                lefts += goes_left_[i];
            }
            std::copy_n(right_rows_.begin(), rows.size() - lefts, rows.begin() + lefts);
            tree_.feature[node] = static_cast<int32_t>(feature);
            tree_.left[node] = static_cast<int32_t>(starts_.size());
            add_node(starts_[node], lefts, tree_.depth[node] + 1);
            add_node(starts_[node] + lefts, rows.size() - lefts, tree_.depth[node] + 1);
            return;
        }
    }

    // Missing values take a random side. Where the node has none, later ones will go with the most rows.
    bool cut_numbers(size_t node, std::span<const double> values) {
        double low = kInfinity;
        double high = -kInfinity;
        bool has_missing = false;
        for (const double value : values) {
            low = std::min(low, value);  // both pass over a NaN
            high = std::max(high, value);
            has_missing |= std::isnan(value);
        }
        if (low > high || (low == high && !has_missing)) return false;
        double threshold = kInfinity;  // parts only the missing values from the rest
        bool missing_left = false;
        if (low < high) {
            const uint64_t random = draw();
            const double share = unit_interval(random);
            threshold = std::max(low, -kLargest) * (1 - share) + std::min(high, kLargest) * share;
            if (!(low <= threshold && threshold < high)) threshold = low;
            missing_left = random % 2;
        }
        size_t lefts = 0;
        for (size_t i = 0; i < values.size(); ++i) {
            const bool is_missing = std::isnan(values[i]);
            goes_left_[i] = (values[i] <= threshold) | (is_missing & missing_left);
            lefts += goes_left_[i];
        }
        tree_.threshold[node] = threshold;
        tree_.missing_left[node] = has_missing ? missing_left : 2 * lefts > values.size();
        return true;
    }

    // Missing and unseen levels always go right. Unless the node has some, that is made the side with fewer rows.
    bool part_levels(size_t node, std::span<double> levels) {
        for (double& level : levels) level = std::isnan(level) ? -1 : level;
        const auto [lowest, highest] = std::ranges::minmax(levels);
        if (lowest == highest) return false;
        size_t lefts = 0;
        uint64_t coins = 0;
        const auto is_heads = [&](double level) { return hash64(coins, static_cast<uint64_t>(level + 1)) >> 63; };
        while (lefts == 0 || lefts == levels.size()) {
            coins = draw();
            lefts = std::ranges::count_if(levels, is_heads);
        }
        const bool heads_go_right = lowest < 0 ? is_heads(-1) : 2 * lefts < levels.size();
        std::vector<int32_t>& listed = tree_.categories;
        const size_t first = listed.size();
        for (size_t i = 0; i < levels.size(); ++i) {
            goes_left_[i] = is_heads(levels[i]) != heads_go_right;
            if (goes_left_[i]) listed.push_back(static_cast<int32_t>(levels[i]));
        }
        std::sort(listed.begin() + first, listed.end());
        listed.erase(std::unique(listed.begin() + first, listed.end()), listed.end());
        tree_.category_counts[node] = static_cast<int32_t>(listed.size() - first);
        return true;
    }

    const Matrix& table_;
    const bool* categorical_;
    std::vector<int64_t> rows_;      // each node's are a range
    std::vector<int64_t> features_;  // shuffled as they are drawn
    std::vector<double> values_;     // of the node's rows, like the next two
    std::vector<uint8_t> goes_left_;
    std::vector<int64_t> right_rows_;
    std::vector<size_t> starts_;  // by node
    uint64_t seed_;
    uint64_t draws_ = 0;
    IsolationTree tree_;
};

}  // namespace

IsolationTree grow_isolation_tree(const Matrix& table, const bool* categorical, std::span<const int64_t> rows,
                                  std::span<const int64_t> features, int max_depth, uint64_t seed) {
    return IsolationGrower(table, categorical, rows, features, seed).grow(max_depth);
}

// Floyd's algorithm, with an open hash table of what has been drawn.
void draw_sample(uint64_t seed, uint32_t size, bool with_replacement, std::span<int64_t> drawn) {
    std::vector<int64_t> taken(std::bit_ceil(4 * drawn.size()), -1);
    const auto take = [&](uint32_t number) {
        size_t slot = hash32(0, number) & (taken.size() - 1);
        for (; taken[slot] >= 0; slot = (slot + 1) & (taken.size() - 1)) {
            if (taken[slot] == number) return false;
        }
        taken[slot] = number;
        return true;
    };
    for (size_t i = 0; i < drawn.size(); ++i) {
        const auto last = static_cast<uint32_t>(with_replacement ? size - 1 : size - drawn.size() + i);
        drawn[i] = below(hash64(seed, i), last + 1);
        if (!with_replacement && !take(drawn[i])) take(drawn[i] = last);
    }
}

}  // namespace aranya
