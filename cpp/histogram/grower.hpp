#pragma once

#include "builder.hpp"
#include "cache.hpp"
#include "exchange.hpp"
#include "node_search.hpp"
#include "row_sample.hpp"
#include "settings.hpp"
#include "sparse_builder.hpp"

namespace aranya {

// Grows trees on gradients, from histograms of byte codes. It is the growth loop's splitter for boosting.
class HistogramGrower {
public:
    // `codes` is null for a sparse table. `weights` and `row_ids` may be null. The ids key the rows' random draws, and
    // default to their places.
    HistogramGrower(const Binned& data, const RowMajorCodes* codes, const double* weights, const uint32_t* row_ids,
                    HistogramSettings settings, Communicator communicator);
    HistogramGrower(const HistogramGrower&) = delete;  // its parts refer to each other

    // Returns a tree whose values are each leaf's gradient and Hessian sums, and fills in every row's leaf.
    TreeArrays grow_tree(const double* gradient, const double* hessian, uint64_t seed, uint32_t sample_seed,
                         int32_t* leaves);

    // For the growth loop.
    void start(TreeBuilder&);
    void expand(TreeBuilder&, std::span<const int32_t> parents, bool search);
    BatchSize batch_size() const;

private:
    // A built node's larger sibling. Its histogram, if it has one, starts as the parent's and is found by subtraction.
    struct Sibling {
        int32_t node = -1;
        Bin* histogram = nullptr;
    };

    void make_room();
    void plan_children(int32_t parent, bool search);
    void plan(int32_t node, Sibling);
    void build_whole();
    void search(bool are_built);
    void search_feature(size_t build, size_t feature, const Bin* built, size_t slot);
    void record_split(int32_t node, Candidate);

    Binned data_;
    HistogramSettings settings_;
    Communicator communicator_;
    HistogramLayout layout_;
    RoundedGradients gradients_;
    RowSample sample_;
    std::optional<HistogramBuilder> dense_;  // one of these two
    std::optional<SparseBuilder> sparse_;
    size_t bins_;
    HistogramCache cache_;
    HistogramExchange exchange_;
    FeatureChooser chooser_;
    // The batch in hand.
    std::vector<Build> builds_;
    std::vector<Sibling> siblings_;     // one for each build
    std::vector<NodeSearch> searches_;  // and two

    alignas(kCacheLine) TreeBuilder tree_;
    std::vector<Bin> totals_, left_totals_;  // by node: the sums of its rows, and of those that its split sends left
    double missed_gain_ = kInfinity;         // the most of any split that the last tree left out
};

}  // namespace aranya
