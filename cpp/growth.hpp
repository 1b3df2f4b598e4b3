#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "binned.hpp"
#include "rules/gains.hpp"

// The one growth loop. A splitter owns the rows and searches for splits; the loop decides which to make.
namespace aranya {

struct CategorySides {
    std::vector<uint32_t> left, right;  // sorted codes; any other code goes with the missing values
    double trust = 1;                   // the share of the true gain that the split competed with
};

struct Split {
    double gain = -kInfinity;
    double threshold = 0;
    double middle = 0;  // between the children's values: where a monotone constraint bounds them
    int32_t feature = -1;
    uint32_t cut = 0;  // the last code that goes left
    Missing missing = Missing::kUnseen;
    std::shared_ptr<CategorySides> categories;

    bool found() const { return feature >= 0; }

    // Makes it a split on categories. list(put) calls put(code, goes_left) once for each of the node's levels.
    template <class List>
    void name_levels(uint32_t missing_code, List list) {
        CategorySides& sides = *(categories = std::make_shared<CategorySides>());
        list([&](uint32_t code, bool goes_left) {
            if (code == missing_code) {
                missing = goes_left ? Missing::kLeft : Missing::kRight;
            } else {
                (goes_left ? sides.left : sides.right).push_back(code);
            }
        });
        std::ranges::sort(sides.left);
        std::ranges::sort(sides.right);
    }
};

struct Node {
    Split split;  // the best one, made or not
    double lower = -kInfinity;
    double upper = kInfinity;
    double cover = 0;
    uint64_t seed = 0;  // follows the path from the root, not the order of growth
    int64_t rows = 0;
    int32_t left = -1;  // the right child is left + 1
    int32_t parent = -1;
    int32_t depth = 0;
    bool is_split = false;  // a node can have children that were never adopted
};

struct GrowthLimits {
    int64_t max_leaves = 0;  // 0 for no limit, which grows depth first
    int32_t max_depth = INT32_MAX;
    int64_t min_rows_to_split = 2;
    int64_t min_rows = 1;
    int32_t features_per_split = INT32_MAX;
    double min_gain = 0;
    uint32_t few_levels = UINT32_MAX;  // for exact trees, like the next: see TreePlan
    double level_margin = 0;
    bool random_cuts = false;
    std::vector<int8_t> monotone;  // empty, or -1, 0 or 1 for each feature

    int direction(size_t feature) const { return monotone.empty() ? 0 : monotone[feature]; }
    bool may_split(const Node& node) const {
        return node.depth < max_depth && node.rows >= std::max(min_rows_to_split, 2 * min_rows);
    }
};

// A tree while it grows.
struct TreeBuilder {
    std::vector<Node> nodes;
    std::vector<int32_t> order;  // the adopted nodes as the finished tree numbers them: parents first

    // For a pass in that order, forwards or back: a deep tree's nodes are too many for the cache.
    Node& in_order(size_t i, ptrdiff_t step = 1) {
        if (const size_t ahead = i + 12 * step; ahead < order.size()) {
            __builtin_prefetch(&nodes[order[ahead]]);
            __builtin_prefetch(&nodes[order[ahead]].is_split);
        }
        return nodes[order[i]];
    }

    void add_children(int32_t parent, const GrowthLimits& limits) {
        const auto left = static_cast<int32_t>(nodes.size());
        nodes.resize(nodes.size() + 2);
        Node& node = nodes[parent];
        node.left = left;
        const int direction = limits.direction(node.split.feature);
        for (int side = 0; side < 2; ++side) {
            Node& child = nodes[left + side];
            child.parent = parent;
            child.depth = node.depth + 1;
            child.seed = hash64(node.seed, ~uint64_t(side));
            child.lower = direction == (side ? 1 : -1) ? node.split.middle : node.lower;
            child.upper = direction == (side ? -1 : 1) ? node.split.middle : node.upper;
        }
    }

    // Once the leaves have their covers: sums them upwards, and sends unseen missing values to the heavier child.
    void settle() {
        for (size_t i = order.size(); i-- > 0;) {
            Node& node = in_order(i, -1);
            if (!node.is_split) continue;
            const double left = nodes[node.left].cover;
            const double right = nodes[node.left + 1].cover;
            node.cover = left + right;
            // The margin keeps a tie a tie when all weights are scaled.
            const bool left_heavier = left > right * (1 + 1e-9);
            if (node.split.missing == Missing::kUnseen)
                node.split.missing = left_heavier ? Missing::kLeft : Missing::kRight;
        }
    }
};

// Draws distinct features for one node, one at a time.
class FeatureDraws {
public:
    explicit FeatureDraws(size_t features) : deck_(features) {
        for (size_t f = 0; f < features; ++f) deck_[f] = static_cast<int32_t>(f);
    }

    void start(uint64_t seed) {
        for (; !picks_.empty(); picks_.pop_back()) std::swap(deck_[picks_.size() - 1], deck_[picks_.back()]);
        seed_ = seed;
    }

    bool exhausted() const { return picks_.size() == deck_.size(); }

    int32_t next() {
        const auto drawn = static_cast<uint32_t>(picks_.size());
        picks_.push_back(drawn + below(hash64(~seed_, drawn), static_cast<uint32_t>(deck_.size()) - drawn));
        std::swap(deck_[drawn], deck_[picks_.back()]);
        return deck_[drawn];
    }

private:
    std::vector<int32_t> deck_;
    std::vector<uint32_t> picks_;
    uint64_t seed_ = 0;
};

// How many nodes a splitter would like to split at once. Any beyond the first are guesses at what comes next, and never
// change the tree.
struct BatchSize {
    size_t parents = 1;
    double least_gain = -kInfinity;  // of a guess
};

// Decides which of a tree's nodes to split. It pauses whenever it needs children that haven't been searched yet, so
// that a GPU can grow several trees at once.
class GrowthLoop {
public:
    // Makes the tree a lone root.
    static void plant(TreeBuilder& tree, uint64_t seed) {
        tree.nodes.assign(1, Node{});
        tree.nodes[0].seed = seed;
        tree.order.clear();
    }

    // The root must have its row count and its best split.
    GrowthLoop(const GrowthLimits& limits, TreeBuilder& tree)
        : limits_(limits),
          tree_(tree),
          best_first_(limits.max_leaves > 0),
          budget_(best_first_ ? limits.max_leaves - 1 : INT64_MAX) {
        adopt(0);
    }

    // Returns the parents to expand before the next call, or none once the tree is finished.
    std::span<const int32_t> next_batch(BatchSize size) {
        if (!batch_.empty()) split(batch_[0]);
        batch_.clear();
        while (budget_ > 0 && !frontier_.empty()) {
            if (best_first_) std::ranges::pop_heap(frontier_, is_later());
            const int32_t id = frontier_.back();
            frontier_.pop_back();
            if (!best_first_) tree_.order.push_back(id);
            if (!worth_splitting(id)) continue;

            --budget_;
            if (tree_.nodes[id].left >= 0) {
                split(id);
                continue;
            }
            batch_.push_back(id);
            if (best_first_ && size.parents > 1) add_guesses(size);
            for (const int32_t parent : batch_) tree_.add_children(parent, limits_);
            break;
        }
        return batch_;
    }

    // Whether the batch's children could still be split.
    bool needs_search() const { return budget_ > 0; }

private:
    struct IsLater {
        const std::vector<Node>& nodes;

        bool operator()(int32_t a, int32_t b) const {
            return nodes[a].split.gain != nodes[b].split.gain ? nodes[a].split.gain < nodes[b].split.gain
                                                              : nodes[a].seed < nodes[b].seed;
        }
    };

    IsLater is_later() const { return {tree_.nodes}; }

    bool worth_splitting(int32_t id) const {
        const Split& best = tree_.nodes[id].split;
        return best.found() && best.gain >= limits_.min_gain;
    }

    void adopt(int32_t id) {
        if (best_first_) tree_.order.push_back(id);
        if (best_first_ && !worth_splitting(id)) return;
        frontier_.push_back(id);
        if (best_first_) std::ranges::push_heap(frontier_, is_later());
    }

    void split(int32_t id) {
        tree_.nodes[id].is_split = true;
        adopt(tree_.nodes[id].left + !best_first_);
        adopt(tree_.nodes[id].left + best_first_);
    }

    // Plays the growth forward through the nodes that are known, and takes those at which it would have to wait.
    void add_guesses(BatchSize size) {
        std::vector<int32_t> ahead = frontier_;
        for (int64_t splits = budget_; splits > 0 && !ahead.empty() && batch_.size() < size.parents; --splits) {
            std::ranges::pop_heap(ahead, is_later());
            const int32_t id = ahead.back();
            const int32_t left = tree_.nodes[id].left;
            ahead.pop_back();
            if (tree_.nodes[id].split.gain < size.least_gain) return;
            if (left < 0) {
                batch_.push_back(id);
                continue;
            }
            for (const int32_t child : {left, left + 1}) {
                if (!worth_splitting(child)) continue;
                ahead.push_back(child);
                std::ranges::push_heap(ahead, is_later());
            }
        }
    }

    const GrowthLimits& limits_;
    TreeBuilder& tree_;
    bool best_first_;
    int64_t budget_;  // of splits
    std::vector<int32_t> frontier_, batch_;
};

// A splitter has:
//   start(tree)                    gives the root its row count and its best split;
//   expand(tree, parents, search)  shares out each parent's rows, and if `search` finds the children's splits;
//   batch_size()                   see BatchSize.
template <class Splitter>
void grow(Splitter& splitter, const GrowthLimits& limits, uint64_t seed, TreeBuilder& tree) {
    GrowthLoop::plant(tree, seed);
    splitter.start(tree);
    GrowthLoop loop(limits, tree);
    for (std::span<const int32_t> parents; !(parents = loop.next_batch(splitter.batch_size())).empty();)
        splitter.expand(tree, parents, loop.needs_search());
}

// The arrays of Python's Tree.
struct TreeArrays {
    std::vector<int32_t> left, right, feature, category_counts, categories;
    std::vector<int64_t> rows;
    std::vector<uint8_t> missing_left;
    std::vector<double> threshold, gain, cover, impurity, value;

    // Gives an empty tree so many nodes, with no splits or values.
    void make_leaves(size_t size) {
        for (auto* ids : {&left, &right, &feature}) ids->assign(size, -1);
        for (auto* numbers : {&threshold, &gain, &cover, &impurity}) numbers->assign(size, 0);
        category_counts.resize(size);
        rows.resize(size);
        missing_left.resize(size);
    }

    TreeArrays() = default;
    TreeArrays(TreeBuilder& tree, const Binned& data) {
        const size_t size = tree.order.size();
        std::vector<int32_t> number(tree.nodes.size());
        for (size_t i = 0; i < size; ++i) number[tree.order[i]] = static_cast<int32_t>(i);
        make_leaves(size);

        for (size_t i = 0; i < size; ++i) {
            const Node& node = tree.in_order(i);
            const Split& split = node.split;
            rows[i] = node.rows;
            cover[i] = node.cover;
            if (!node.is_split) continue;
            // A stored category set always goes left, and all else right.
            const bool swapped = split.categories && split.missing == Missing::kLeft;
            left[i] = number[node.left + swapped];
            right[i] = number[node.left + !swapped];
            feature[i] = split.feature;
            gain[i] = split.gain;
            if (!split.categories) {
                threshold[i] = split.threshold;
                missing_left[i] = split.missing == Missing::kLeft;
                continue;
            }
            gain[i] /= split.categories->trust;
            const auto& codes = swapped ? split.categories->right : split.categories->left;
            category_counts[i] = static_cast<int32_t>(codes.size());
            for (const uint32_t code : codes)
                categories.push_back(static_cast<int32_t>(data.edges_of(split.feature)[code]));
        }
    }
};

}  // namespace aranya
