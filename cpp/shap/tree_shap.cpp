#include "tree_shap.hpp"

#include <cmath>
#include <memory>
#include <unordered_map>

#include "../thread_pool.hpp"

namespace aranya {

// Lays trees out as edges in depth-first order.
class TreeShap::Planner {
public:
    Planner(TreeShap& plan, const WeightedTrees& trees, std::span<const double> covers,
            std::span<const int32_t> players, const Quadrature& quadrature)
        : plan_(plan),
          trees_(trees),
          covers_(covers),
          players_(players),
          quadrature_(quadrature),
          latest_(players.size()) {}

    void add_tree(size_t tree, std::span<const WeightedTrees::Node> nodes) {
        nodes_.clear();
        for (const WeightedTrees::Node& node : nodes) nodes_.push_back({node, node.is_leaf() ? covers_[node.at] : 0});
        for (size_t k = 0; k < trees_.width; ++k) {
            for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
                if (node->left < 0) {
                    node->value = trees_.weighted_value(tree, *node, k);
                    node->matters = node->value != 0;
                } else {
                    node->cover = nodes_.at(node->left).cover + nodes_.at(node->right).cover;
                    node->matters = nodes_[node->left].matters || nodes_[node->right].matters;
                }
            }
            add_walk(trees_.outputs[tree] + k);
        }
    }

private:
    struct Node : WeightedTrees::Node {
        double cover, value = 0;
        bool matters = false;
    };
    struct Step {
        int32_t node, player;
        uint32_t depth_before, players, children_done;
        double share;  // the product of this player's shares so far
    };

    void add_walk(size_t output) {
        const size_t begin = plan_.edges_.size();
        uint32_t most_players = 0;
        path_.assign(1, {0, 0, 0, 0, 0, 1});
        while (!path_.empty()) {
            Step& step = path_.back();
            const Node& node = nodes_[step.node];
            if (node.left < 0 || step.children_done == 2) {
                latest_[step.player] = step.depth_before;
                path_.pop_back();
                continue;
            }
            const bool is_left = step.children_done++ == 0;
            const int32_t child = is_left ? node.left : node.right, player = players_[trees_.feature[node.at]];
            if (!nodes_[child].matters) continue;
            const uint32_t depth = static_cast<uint32_t>(path_.size()), before = latest_.at(player);
            const uint32_t players = step.players + (before == 0);
            const double share = node.cover > 0 ? nodes_[child].cover / node.cover : 0.5,
                         share_before = path_[before].share;
            plan_.edges_.push_back({share, share_before, nodes_[child].value, depth, before,
                                    static_cast<uint32_t>(node.at), account(player, output), is_left});
            path_.push_back({child, player, before, players, 0, share_before * share});
            latest_[player] = depth;
            most_players = std::max(most_players, players);
            plan_.depth_ = std::max<size_t>(plan_.depth_, depth);
        }
        if (most_players == 0) return;
        const size_t points = (most_players + 1) / 2;  // exact up to degree 2 points - 1
        std::vector<double>& rule = plan_.rules_[points];
        if (rule.empty()) rule = quadrature_(points);
        plan_.walks_.push_back({begin, plan_.edges_.size(), &rule});
        plan_.cost_ += points * (plan_.edges_.size() - begin);
    }

    uint32_t account(size_t player, size_t output) {
        const auto [found, is_new] = accounts_.try_emplace(output << 32 | player, accounts_.size());
        if (is_new) plan_.accounts_.push_back({player, output});
        return found->second;
    }

    TreeShap& plan_;
    const WeightedTrees& trees_;
    std::span<const double> covers_;
    std::span<const int32_t> players_;
    const Quadrature& quadrature_;
    std::vector<Node> nodes_;
    std::vector<Step> path_;
    std::vector<uint32_t> latest_;  // the depth of each player's last edge on the path, or 0
    std::unordered_map<uint64_t, uint32_t> accounts_;
};

TreeShap::TreeShap(const WeightedTrees& trees, std::span<const double> covers, std::span<const int32_t> players,
                   const Quadrature& quadrature)
    : levels_(trees.categories.begin(), trees.categories.end()) {
    std::vector<int32_t> columns(players.size(), -1);
    for (size_t split = 0, level = 0; split < trees.feature.size(); level += trees.category_counts[split++]) {
        int32_t& column = columns.at(trees.feature[split]);
        if (column < 0) column = static_cast<int32_t>(features_.size()), features_.push_back(trees.feature[split]);
        splits_.push_back({trees.threshold[split], level, static_cast<uint32_t>(column),
                           static_cast<uint32_t>(trees.category_counts[split]), trees.missing_left[split]});
    }
    if (!levels_.empty()) level_limit_ = std::ranges::max(levels_) + size_t{1};
    Planner planner(*this, trees, covers, players, quadrature);
    trees.for_each([&](size_t tree, auto nodes) { planner.add_tree(tree, nodes); });
}

bool TreeShap::fits(size_t columns, size_t players, size_t outputs) const {
    return std::ranges::all_of(features_, [&](size_t feature) { return feature < columns; }) &&
           std::ranges::all_of(accounts_,
                               [&](const Account& own) { return own.player < players && own.output < outputs; });
}

struct TreeShap::Scratch {
    explicit Scratch(const TreeShap& plan)
        : cells(plan.features_.size() * kShapRows),
          accounts(plan.accounts_.size() * kShapRows),
          gaps(plan.features_.size()),
          goes_left(plan.splits_.size()),
          in_set(plan.level_limit_),
          levels(new ShapLevel[plan.depth_ + 1]) {}

    std::vector<double> cells, accounts;
    std::vector<ShapBits> gaps, goes_left;
    std::vector<uint8_t> in_set;
    std::unique_ptr<ShapLevel[]> levels;
};

// Finds each row's side at every split, whether or not the row gets there.
void TreeShap::route(const Matrix& matrix, size_t begin, size_t end, Scratch& scratch) const {
    for (size_t column = 0; column < features_.size(); ++column) {
        scratch.gaps[column] = 0;
        for (size_t row = 0; row < end - begin; ++row) {
            const double cell = scratch.cells[column * kShapRows + row] = matrix.at(begin + row, features_[column]);
            scratch.gaps[column] |= ShapBits{std::isnan(cell)} << row;
        }
    }
    for (size_t at = 0; at < splits_.size(); ++at) {
        const Split& split = splits_[at];
        const double* cells = &scratch.cells[split.column * kShapRows];
        const auto rows_where = [&](auto test) {
            ShapBits bits = 0;
#pragma GCC unroll 32
            for (size_t row = 0; row < kShapRows; ++row) bits |= ShapBits{test(cells[row])} << row;
            return bits;
        };
        if (split.level_count == 0) {
            const ShapBits gaps = split.missing_left ? scratch.gaps[split.column] : 0;
            scratch.goes_left[at] = gaps | rows_where([&](double cell) { return cell <= split.threshold; });
            continue;
        }
        const auto set = std::span(levels_).subspan(split.levels_begin, split.level_count);
        const auto limit = static_cast<double>(level_limit_);
        for (const int32_t level : set) scratch.in_set[level] = true;
        scratch.goes_left[at] = rows_where(
            [&](double cell) { return cell >= 0 && cell < limit && scratch.in_set[static_cast<int32_t>(cell)]; });
        for (const int32_t level : set) scratch.in_set[level] = false;
    }
}

void TreeShap::add(const Matrix& matrix, double* values, size_t players, size_t outputs, int threads) const {
    threads = static_cast<int>(std::min<size_t>(threads, matrix.rows / kShapRows + 1));
    std::vector<Scratch> scratches;
    for (int thread = 0; thread < threads; ++thread) scratches.emplace_back(*this);
    parallel_blocks(matrix.rows, kShapRows, threads, [&](size_t begin, size_t end, int thread) {
        Scratch& scratch = scratches[thread];
        route(matrix, begin, end, scratch);
        std::ranges::fill(scratch.accounts, 0.0);
        for (const Walk& walk : walks_) {
            const size_t points = walk.rule->size() / 2;
            for (size_t first = 0; first < points; first += kShapPoints) {
                const double* positions = walk.rule->data() + first;
                kernels().walk_for_shap({&edges_[walk.begin], walk.end - walk.begin,
                                         std::min(kShapPoints, points - first), positions, positions + points,
                                         scratch.goes_left.data(), scratch.levels.get(), scratch.accounts.data()});
            }
        }
        for (size_t row = begin; row < end; ++row) {
            for (size_t at = 0; at < accounts_.size(); ++at) {
                values[(row * players + accounts_[at].player) * outputs + accounts_[at].output] +=
                    scratch.accounts[at * kShapRows + row - begin];
            }
        }
    });
}

}  // namespace aranya
