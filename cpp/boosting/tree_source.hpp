#pragma once

#include <deque>
#include <optional>

#include "../histogram/grower.hpp"
#include "../histogram/leaf_sums.hpp"
#include "../histogram/router.hpp"

namespace aranya {

struct TreeRequest {
    size_t number;                     // among the booster's trees, from 0
    const double *gradient, *hessian;  // the second may be null
    uint64_t seed;
    uint32_t sample_seed;
};

// A booster's binned rows. `held_out`, `weights` and `row_ids` may be null.
struct BoostedRows {
    const Binned& data;
    const Binned* held_out;
    const double* weights;
    const uint32_t* row_ids;
};

// Where a booster's trees get their splits. It makes a round's trees `trees_at_once` at a time, on a thread each. Those
// that are left over, or all if that is 1, share `threads` in turn. Each way to make one has a slot with its buffers.
class TreeSource {
public:
    TreeSource(const BoostedRows& rows, double subsample, int trees_at_once, int threads)
        : rows(rows), subsample(subsample), trees_at_once_(trees_at_once), threads_(threads) {
        for (int slot = 0; rows.held_out && slot < slots(); ++slot)
            routers_.emplace_back(*rows.held_out, threads_of(slot));
    }
    TreeSource(const TreeSource&) = delete;
    virtual ~TreeSource() = default;

    size_t all_rows() const { return rows.data.rows + (rows.held_out ? rows.held_out->rows : 0); }

    int slots() const { return trees_at_once_ + (trees_at_once_ > 1 && threads_ > 1); }
    int threads_of(int slot) const { return slot == slots() - 1 ? threads_ : 1; }

    // Calls body(tree, slot) for each of so many.
    template <class Body>
    void for_each_tree(size_t count, const Body& body) const {
        const size_t side_by_side = slots() > trees_at_once_ ? count - count % trees_at_once_ : count;
        parallel_for(side_by_side, trees_at_once_, body);
        for (size_t tree = side_by_side; tree < count; ++tree) body(tree, slots() - 1);
    }

    // Returns a tree whose values are each leaf's gradient and Hessian sums. It writes the leaves of the training rows,
    // and then those of the held-out rows.
    TreeArrays make_tree(const TreeRequest& request, int slot, int32_t* leaves) {
        TreeArrays tree = on_training_rows(request, slot, leaves);
        if (rows.held_out) routers_[slot].route(tree, leaves + rows.data.rows);
        return tree;
    }

    const BoostedRows rows;
    const double subsample;  // the share of the rows that a tree's leaves are summed over

private:
    virtual TreeArrays on_training_rows(const TreeRequest&, int slot, int32_t* leaves) = 0;

    int trees_at_once_, threads_;
    std::deque<TreeRouter> routers_;
};

// Grows new trees.
class GrownTrees : public TreeSource {
public:
    GrownTrees(const BoostedRows& rows, HistogramSettings settings, const Communicator& communicator, int trees_at_once)
        : TreeSource(rows, settings.subsample, trees_at_once, settings.threads) {
        if (!rows.data.sparse()) codes_.emplace(rows.data, settings.limits, std::max(trees_at_once, settings.threads));
        for (int slot = 0; slot < slots(); ++slot) {
            settings.threads = threads_of(slot);
            growers_.emplace_back(rows.data, codes_ ? &*codes_ : nullptr, rows.weights, rows.row_ids, settings,
                                  communicator);
        }
    }

private:
    TreeArrays on_training_rows(const TreeRequest& request, int slot, int32_t* leaves) override {
        return growers_[slot].grow_tree(request.gradient, request.hessian, request.seed, request.sample_seed, leaves);
    }

    std::optional<RowMajorCodes> codes_;
    std::deque<HistogramGrower> growers_;
};

// The tree may have been grown on other bins. Afterwards, values go where their codes do.
inline void move_thresholds_to_edges(TreeArrays& tree, const Binned& data) {
    for_each_split(tree, [&](int32_t node, std::span<const int32_t> levels) {
        if (!levels.empty()) return;
        const size_t feature = tree.feature[node];
        const double* edges = data.edges_of(feature);
        double& threshold = tree.threshold[node];
        const uint32_t below = RowSplit::codes_up_to(threshold, feature, data);
        if (below == data.code_counts[feature]) {
            threshold = kInfinity;
        } else if (below > 0 && threshold == edges[below - 1]) {
            return;  // two infinities have no distance
        } else if (below > 0 && threshold - edges[below - 1] <= edges[below] - threshold) {
            threshold = edges[below - 1];
        } else {
            threshold = edges[below];
        }
    });
}

// Keeps the splits of trees that were grown before, and sums their leaves over all of these rows.
class GivenTrees : public TreeSource {
public:
    GivenTrees(const BoostedRows& rows, std::vector<TreeArrays> trees, Communicator communicator, int trees_at_once,
               int threads)
        : TreeSource(rows, 1, trees_at_once, threads),
          trees_(std::move(trees)),
          communicator_(std::move(communicator)) {
        for (int slot = 0; slot < slots(); ++slot) {
            routers_.emplace_back(rows.data, threads_of(slot));
            gradients_.emplace_back(rows.data, rows.weights, rows.row_ids, communicator_, threads_of(slot));
        }
    }

private:
    TreeArrays on_training_rows(const TreeRequest& request, int slot, int32_t* leaves) override {
        TreeArrays tree = trees_.at(request.number);
        move_thresholds_to_edges(tree, rows.data);
        gradients_[slot].plan(request.gradient, request.hessian);
        routers_[slot].route(tree, leaves);
        sum_leaves_afresh(tree, {leaves, rows.data.rows}, gradients_[slot], communicator_, threads_of(slot));
        return tree;
    }

    std::vector<TreeArrays> trees_;
    Communicator communicator_;
    std::deque<TreeRouter> routers_;
    std::deque<RoundedGradients> gradients_;
};

}  // namespace aranya
