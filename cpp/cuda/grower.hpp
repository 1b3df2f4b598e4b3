#pragma once

#include <deque>

#include "splitter.hpp"

namespace aranya::cuda {

// A booster's rows. The pointers are to the device, and the last two may be null.
struct DeviceRows {
    DeviceCodes codes;
    Columns held_out;  // which may have no rows
    const double* weights;
    const uint32_t* row_ids;
    bool repeat_counts;  // see are_repeat_counts
};

struct RoundSeeds {
    size_t round;  // among the booster's, from 0
    std::vector<uint64_t> of_trees;
    uint32_t of_sample;
};

// Makes the trees that the CPU does, a round at a time and with all of a round's trees on the same trips. It takes
// dense tables. The first rounds keep the splits of the `given` trees, and sum their leaves over all rows.
//
// A round calls the functions in this order. Those that take a trip add to it, and it must run before the next call.
class DeviceGrower {
public:
    DeviceGrower(Gpu&, const DeviceRows&, HistogramSettings, size_t trees_a_round, std::vector<TreeArrays> given);
    DeviceGrower(const DeviceGrower&) = delete;  // its parts refer to each other

    // The derivatives have a row for each tree, and `hessians` may be null.
    void summarise(Trip&, const double* gradients, const double* hessians);
    void begin(const RoundSeeds&);
    // Call it until it returns false, having added nothing.
    bool grow(Trip&);
    void sum_leaves(Trip&);
    // Returns trees whose values are each leaf's gradient and Hessian sums.
    std::vector<TreeArrays> finish();
    // Labels the rows that the trees weren't grown on. If `knows_every_side`, it may share the trip of `sum_leaves`.
    void label_unseen_rows(Trip&);

    // All of those, for a caller that needs only the trees and the labels.
    std::vector<TreeArrays> make_trees(const double* gradients, const double* hessians, const RoundSeeds&);

    // Missing values that a split never saw go to its heavier side, which with weights is known only from the sums.
    bool knows_every_side() const { return !rows_.weights || is_given() || !has_unseen_rows(); }

    // The trees' labels are consecutive. Each has the training rows' leaves, and then the held-out rows'.
    int32_t* leaves(size_t tree) const { return leaves_.data() + tree * all_rows(); }
    // Once `sum_leaves` has added to a trip:
    size_t nodes(size_t tree) const { return trees_[tree].sums.size() / SumLeaves::kFields; }
    const int64_t* sums_on_trip(size_t tree) const { return trees_[tree].sums_on_trip; }
    const Grid& fine_grid(size_t tree) const { return trees_[tree].rounding.fine_grid; }

    Gpu& gpu() const { return gpu_; }
    const DeviceRows& rows() const { return rows_; }
    size_t all_rows() const { return rows_.codes.columns.rows + rows_.held_out.rows; }
    size_t trees_a_round() const { return trees_.size(); }

private:
    struct Tree {
        GradientRows derivatives{};
        std::vector<GradientSummary> summaries;
        Rounding rounding;
        TreeBuilder builder;
        std::vector<int64_t> sums;
        int64_t* sums_on_trip = nullptr;
    };

    bool is_given() const { return seeds_.round * trees_.size() < given_.size(); }
    bool has_unseen_rows() const { return rows_.held_out.rows > 0 || !sample_.is_whole_table(); }
    const TreeArrays& given_tree(size_t number) const { return given_.at(seeds_.round * trees_.size() + number); }
    std::vector<Fork> forks_of(size_t number) const;
    TreeArrays finish_grown(Tree&) const;

    Gpu& gpu_;
    DeviceRows rows_;
    HistogramSettings settings_;
    std::vector<TreeArrays> given_;
    SplitterMemory memory_;
    DeviceBuffer<int32_t> leaves_;
    std::deque<DeviceSplitter> splitters_;
    std::vector<Tree> trees_;

    RoundSeeds seeds_{};
    Sample sample_{};
    size_t started_ = 0;  // of the round's trees
    std::vector<bool> is_busy_;
};

}  // namespace aranya::cuda
