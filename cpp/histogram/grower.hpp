#pragma once

#include <optional>
#include <utility>

#include "builder.hpp"
#include "cut_search.hpp"
#include "row_partition.hpp"

namespace aranya {

// Grows trees on gradients, from histograms of byte codes. It is the growth loop's finder for boosting.
class HistogramGrower {
public:
    struct Settings {
        GrowthLimits limits;
        Penalties penalties;
        double subsample = 1;
        std::vector<std::vector<int32_t>> interaction_groups;  // sorted; empty for no constraint
        size_t features_per_path = SIZE_MAX;
        size_t columns_per_path = SIZE_MAX;                 // counts the sources of the path's features
        std::vector<std::vector<int32_t>> feature_sources;  // needed only for that
        int threads = 1;
    };

    // `weights` and `row_ids` may be null. The ids key the rows' random draws, and default to their places.
    HistogramGrower(const Binned& data, const double* weights, const uint32_t* row_ids, Settings settings, Team team);

    // Returns a tree whose values are each leaf's gradient and Hessian sums, and fills in every row's leaf.
    TreeArrays grow_tree(const double* gradient, const double* hessian, uint64_t seed, uint32_t sample_seed,
                         int32_t* leaves);
    // The leaves of the last tree for other rows with the same bins.
    void route(const Binned& other, int32_t* leaves) const;

    void start(Sapling&);
    void expand(Sapling&, std::span<const int32_t> parents, bool search);
    size_t batch_size() const;

private:
    struct NodeState {
        Bin total{}, left{};
        int32_t histogram = -1;
    };
    // Build one node's histogram, and if `sibling` is set, turn the parent's histogram into the sibling's.
    struct Job {
        int32_t built, sibling = -1;
        int32_t unparted = -1;  // the parent, if its rows are still to be shared out
    };

    void run(Job);
    void build(const Job&, bool search_too);
    void build_on_path(const Job&);
    const NodeRows& rows_of(int32_t node);
    bool path_is_full(int32_t node);
    void exchange();
    void exchange_and_search();
    void begin_search(const Job&);
    void search_feature(const Job&, size_t feature, size_t best);
    void end_search(const Job&);
    void choose_features(int32_t node, std::vector<uint8_t>& chosen);
    void bar_further_columns(std::vector<uint8_t>& chosen) const;
    void part(int32_t parent);
    void route(RowPartition&, int32_t* leaves) const;
    void label_leaves(const RowPartition&, size_t shard, int32_t* leaves) const;
    std::vector<int64_t> sum_leaves(int32_t* leaves);
    int32_t take_histogram();
    void release_histogram(int32_t node);
    Bin* histogram(int32_t node) const { return histograms_[states_[node].histogram].data(); }

    Binned data_;
    const double* weights_;
    const uint32_t* row_ids_;
    Settings settings_;
    Team team_;
    bool repeat_counts_;

    HistogramBuilder builder_;
    RowPartition sample_;
    std::optional<RowPartition> left_out_;
    RoundedGradients gradients_;
    FeatureDraws draws_;
    Sapling tree_;
    std::vector<NodeState> states_;
    std::vector<Buffer<Bin>> histograms_;
    std::vector<int32_t> free_histograms_;
    std::vector<Job> pending_;
    NodeRows node_rows_;
    Buffer<int64_t> outbox_;

    struct alignas(64) StripBest {
        Candidate of[2];
    };
    std::vector<StripBest> bests_;
    std::vector<int32_t> path_;
    std::vector<uint8_t> chosen_[2];
    std::optional<CutSearch> searches_[2];
};

}  // namespace aranya
