#pragma once

#include "builder.hpp"
#include "cache.hpp"
#include "exchange.hpp"
#include "node_search.hpp"
#include "row_sample.hpp"
#include "settings.hpp"
#include "sparse_builder.hpp"

namespace aranya {

// Grows trees on gradients, from histograms of byte codes. It is the growth loop's finder for boosting.
class HistogramGrower {
public:
    // `weights` and `row_ids` may be null. The ids key the rows' random draws, and default to their places.
    HistogramGrower(const Binned& data, const double* weights, const uint32_t* row_ids, HistogramSettings settings,
                    Team team);
    HistogramGrower(const HistogramGrower&) = delete;  // its parts refer to each other

    // Returns a tree whose values are each leaf's gradient and Hessian sums, and fills in every row's leaf.
    TreeArrays grow_tree(const double* gradient, const double* hessian, uint64_t seed, uint32_t sample_seed,
                         int32_t* leaves);
    // The leaves of the last tree for other rows with the same bins.
    void route(const Binned& other, int32_t* leaves) const;

    // For the growth loop.
    void start(Sapling&);
    void expand(Sapling&, std::span<const int32_t> parents, bool search);
    size_t batch_size() const { return exchange_.nodes_per_message(settings_.limits.max_leaves); }

private:
    // A node whose histogram is built from its rows. A sibling's starts as the parent's, and is found by subtraction.
    struct Job {
        int32_t node;
        Bin* histogram;
        int32_t sibling = -1;
        Bin* sibling_histogram = nullptr;
    };

    void make_room();
    void expand_one(int32_t parent, bool search);
    void run(const Job&, ParentRows);
    void build_whole(const Job&, ParentRows);
    void search_sparse(const Job&);
    void search_built(const Job&);
    void begin_search(const Job&);
    void search_feature(const Job&, size_t feature, size_t slot);
    void end_search(const Job&);
    void record_split(int32_t node, Candidate);

    Binned data_;
    HistogramSettings settings_;
    Team team_;
    HistogramLayout layout_;
    RoundedGradients gradients_;
    RowSample sample_;
    std::optional<HistogramBuilder> dense_;  // one of these two
    std::optional<SparseBuilder> sparse_;
    size_t bins_;
    HistogramCache cache_;
    HistogramExchange exchange_;
    FeatureChooser chooser_;
    NodeSearch node_search_, sibling_search_;

    Sapling tree_;
    std::vector<Bin> totals_, left_totals_;  // by node: the sums of its rows, and of those that its split sends left
    std::vector<Job> awaiting_exchange_;
};

}  // namespace aranya
