#pragma once

#include "../../rules/gains.hpp"
#include "../../rules/leaf_step.hpp"
#include "../../rules/losses.hpp"
#include "launch.hpp"

// The tasks of the kernels that grow trees and keep a booster's scores.
namespace aranya::cuda {

inline constexpr uint32_t kGroupWidth = 32;   // features whose codes lie together, one for each bank of shared memory
inline constexpr uint32_t kMostParents = 32;  // in one tree's batch

// A row in a node's list, with its derivatives on the coarse grid if the tree has one.
// It is one integer so that it moves in one access.
struct Entry {
    uint64_t bits;

    static Entry of(uint32_t row, int32_t gradient, int32_t hessian) {
        return {uint64_t{static_cast<uint32_t>(gradient << 16 | hessian)} << 32 | row};
    }
    uint32_t row() const { return static_cast<uint32_t>(bits); }
    int32_t gradient() const { return static_cast<int32_t>(bits >> 32) >> 16; }
    uint32_t hessian() const { return static_cast<uint16_t>(bits >> 32); }
};

struct CodeSet {
    uint32_t words[kByteCodes / 32];

    bool has(uint32_t code) const { return words[code / 32] >> code % 32 & 1; }
};

// Codes with a column after another.
struct Columns {
    const uint8_t* codes;
    size_t rows;

    uint32_t code(uint32_t feature, size_t row) const { return codes[feature * rows + row]; }
};

struct Sample {
    const uint32_t* row_ids;  // without them, a row's id is its place
    uint32_t seed, highest_draw;

    uint32_t id(size_t row) const { return row_ids ? row_ids[row] : static_cast<uint32_t>(row); }
    bool is_whole_table() const { return highest_draw == ~0u; }
    bool has(size_t row) const { return is_whole_table() || hash32(seed, id(row)) <= highest_draw; }
};

// Losses, and their derivatives unless `rows.gradient` is null: a block for each kLossBlock rows.
enum class LossKind : uint8_t { kSquaredError, kLogistic, kSoftmax, kTweedie };

struct Differentiate {
    static constexpr const char* kName = "differentiate";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 16;
    struct Shared {
        double losses[kLossBlock], factors[kLossBlock], sums[kLossLanes], logs[kLossLanes];
    };

    LossKind kind;
    LossRows rows;
    double* block_losses;

    size_t blocks() const { return divide_up(rows.size, kLossBlock); }
};

// For vector leaves: the derivatives of all outputs along one direction.
struct SketchOutputs {
    static constexpr const char* kName = "sketch_outputs";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 8;
    using Shared = NothingShared;

    const double *gradients, *hessians;  // with a row for each output
    const double* direction;
    size_t outputs, rows;
    double *gradient, *hessian;

    size_t blocks() const { return divide_up(rows, kThreads); }
};

// A block for each kSummaryBlock rows.
struct Summarise {
    static constexpr const char* kName = "summarise";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 32;
    static constexpr uint32_t kTile = 512;
    static constexpr uint32_t kTerms = 4;
    struct Shared {
        double terms[kTerms][kTile + kSummaryLanes];  // the padding puts the terms in different banks
        double sums[kTerms][kSummaryLanes], maxima[kTerms][kSummaryLanes];
    };

    GradientRows rows;
    GradientSummary* summaries;

    size_t blocks() const { return divide_up(rows.size, kSummaryBlock); }
};

// What all of one tree's searches go by. It is too large to repeat in each of their tasks.
struct SearchRules {
    Penalties penalties;
    Rounding rounding;
    int64_t min_rows;
    bool random_cuts, has_constraints;
};

// The kernels that move entries between lists. A block takes kTile of them.
struct Sharing {
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 64;
    static constexpr uint32_t kEach = 8;
    static constexpr uint32_t kTile = kThreads * kEach;
    struct Shared {
        uint32_t counts[2], firsts[2];
        CodeSet left_codes;
    };
};

// Starts a tree: rounds the derivatives, and lists the sample's rows before the others.
struct ListRoot : Sharing {
    static constexpr const char* kName = "list_root";

    GradientRows rows;
    SearchRules rules;
    SearchRules* stored_rules;  // where it leaves them for the searches
    uint32_t rounding_seed;
    Sample sample;
    Entry* entries;
    Bin* wide;         // by row; written only if the grid is the fine one
    uint32_t* counts;  // unless all rows are drawn, two that start at 0: of the rows in the sample, and of the others

    size_t blocks() const { return divide_up(rows.size, kTile); }
};

// Shares out one parent's rows.
struct PartRows : Sharing {
    static constexpr const char* kName = "part_rows";

    const uint8_t* codes;  // of the split's feature
    const Entry* from;
    Entry* to;         // the left child's entries come first
    uint32_t* counts;  // two that start at 0
    uint32_t size;
    CodeSet left_codes;

    size_t blocks() const { return divide_up(size, kTile); }
};

// Copies the codes into groups of kGroupWidth features, each of which lies row by row.
struct GroupCodes {
    static constexpr const char* kName = "group_codes";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    using Shared = NothingShared;

    Columns columns;
    uint32_t features, group_count;
    uint8_t* groups;

    size_t blocks() const { return divide_up(columns.rows, kThreads / 2) * group_count; }
};

// Adds a node's rows to its histogram of kByteCodes Bins a feature. A block takes some of the rows on one group.
struct AddRows {
    static constexpr uint32_t kThreads = 512;
    static constexpr uint32_t kMostTasks = 64;
    struct Shared {
        uint32_t words[kByteCodes][2][kGroupWidth];
    };

    const uint8_t* groups;
    const Bin* wide;
    const Entry* entries;
    const uint32_t* counted_size;  // of a sampled root, for which the host's `size` is only a bound; otherwise null
    Bin* histogram;
    uint32_t table_rows, size, features, group_count;
    int count_bits;
    uint32_t rows_per_block = 0;  // set once all of a round trip's tasks are known
};

struct AddCoarseRows : AddRows {
    static constexpr const char* kName = "add_coarse_rows";
    static constexpr uint32_t kParts = 1;

    size_t blocks() const { return divide_up(size, rows_per_block) * group_count * kParts; }
};

// A block has room for only one of a Bin's two words, so there are twice as many.
struct AddFineRows : AddRows {
    static constexpr const char* kName = "add_fine_rows";
    static constexpr uint32_t kParts = 2;

    size_t blocks() const { return divide_up(size, rows_per_block) * group_count * kParts; }
};

struct Feature {
    uint32_t codes;
    int8_t direction;
    bool is_categorical;
};

struct alignas(16) FoundSplit {
    double gain, middle;  // the gain is minus infinity if there is no split
    int64_t left_rows;
    uint32_t feature;
    uint8_t cut;
    Missing missing;
    CodeSet levels, left_levels;  // for categories, with the missing code if any rows go with it
};

// Searches a pair of siblings: a block for each feature.
struct SearchFeatures {
    static constexpr const char* kName = "search_features";
    static constexpr uint32_t kThreads = kWarp;
    static constexpr uint32_t kMostTasks = 64;
    struct Shared {
        Bin cumulative[kByteCodes], ordered[kByteCodes], sums_by_thread[kThreads];
        int64_t keys[kByteCodes];
        double best_by_thread[kThreads];
        uint16_t cut_by_thread[kThreads], ranks[kByteCodes];
    };
    struct Node {
        uint64_t seed;
        double lower, upper;
        Bin* kept;  // where to leave its running sums, if anywhere
    };

    const SearchRules* rules;
    const Feature* features;
    const uint8_t* chosen;  // by node and feature, like the next two; or null for all
    Bin* built;             // left at 0 for the next batch
    FoundSplit* candidates;
    const Bin* parent;  // running sums, from which the second node's follow; or null if both were built
    uint32_t feature_count;
    bool is_searched[2] = {};
    Node nodes[2] = {};

    size_t blocks() const { return feature_count; }
};

// Keeps the best of each node's candidates: a block for each node of one tree's batch.
struct ChooseSplits {
    static constexpr const char* kName = "choose_splits";
    static constexpr uint32_t kThreads = kWarp;
    static constexpr uint32_t kMostTasks = 32;
    struct Shared {
        double gains[kThreads];
        uint32_t features[kThreads];
    };

    uint32_t nodes, feature_count;
    const FoundSplit* candidates;
    FoundSplit* best;
    uint32_t* counts;  // PartRows's, which it sets to 0 for the next batch

    size_t blocks() const { return nodes; }
};

// A node of a finished tree.
struct Fork {
    int32_t feature;  // -1 at a leaf
    int32_t children[2];
    CodeSet left_codes;
};

inline constexpr int32_t kLeftOut = -1;

// The kernels that sum rows by leaf. Each node has kFields totals, which start at 0.
struct LeafSumming {
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 16;
    static constexpr uint32_t kTile = 8 * kThreads;
    static constexpr uint32_t kMostSharedSums = 1536;  // a larger tree is summed straight into the totals
    struct Shared {
        uint32_t low[kMostSharedSums], high[kMostSharedSums];
    };
};

// Labels the sample's rows with their leaves and the others with kLeftOut, and sums each leaf on the fine grid.
struct SumLeaves : LeafSumming {
    static constexpr const char* kName = "sum_leaves";
    static constexpr uint32_t kFields = 3;  // a Bin's two words, and the weight

    Columns columns;
    GradientRows rows;
    Rounding rounding;
    Sample sample;
    const Fork* forks;
    uint32_t nodes;
    int32_t* leaves;
    int64_t* totals;

    size_t blocks() const { return divide_up(rows.size, kTile); }
};

// For vector leaves: sums every output's derivatives by those labels, in whole steps of 1 / scale.
struct SumVectors : LeafSumming {
    static constexpr const char* kName = "sum_vectors";
    static constexpr uint32_t kFields = 2;

    GradientRows rows;  // the derivatives have a row for each output
    uint32_t outputs, nodes;
    double scale;
    const int32_t* leaves;
    int64_t* totals;  // by node, output and field

    size_t blocks() const { return divide_up(rows.size, kTile) * outputs; }
};

struct LabelRows {
    static constexpr const char* kName = "label_rows";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 32;
    using Shared = NothingShared;

    Columns columns;
    const Fork* forks;
    bool only_left_out;
    int32_t* leaves;

    size_t blocks() const { return divide_up(columns.rows, kThreads); }
};

// From the totals of SumLeaves or SumVectors, of which each value has `fields`.
struct FindLeafValues {
    static constexpr const char* kName = "find_leaf_values";
    static constexpr uint32_t kThreads = 128;
    static constexpr uint32_t kMostTasks = 16;
    using Shared = NothingShared;

    const int64_t* totals;
    uint32_t fields, size;
    Grid grid;
    StepRule rule;
    double* values;

    size_t blocks() const { return divide_up(size, kThreads); }
};

struct AddLeafValues {
    static constexpr const char* kName = "add_leaf_values";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 32;
    static constexpr uint32_t kEach = 4;
    static constexpr uint32_t kTile = kThreads * kEach;
    using Shared = NothingShared;

    const int32_t* leaves;
    const double* values;  // `width` for each node
    double* raw;           // a row for each of those
    size_t rows;
    uint32_t width;

    size_t blocks() const { return divide_up(rows, kTile) * width; }
};

}  // namespace aranya::cuda
