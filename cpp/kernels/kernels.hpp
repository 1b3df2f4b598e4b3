#pragma once

#include <cstddef>
#include <cstdint>

#include "../rules/losses.hpp"
#include "../rules/rounding.hpp"

// The vector loops. They are compiled once per instruction set, and every build gives the same bits.
namespace aranya {

// One row or bucket of the exact search: weighted target, weight, distance from the node's mean, rows.
using Moments = double __attribute__((vector_size(32)));

// A row's draw is a hash of the seed and its id. Without `ids`, they run from `first_id`.
struct RowDraws {
    uint32_t seed;
    const uint32_t* ids;
    uint32_t first_id;
};

// A narrow word's fields spread over 64 bits, where they have room for the sums of kMostRows.
struct LongFormat {
    static constexpr int kCountShift = 48;
    static constexpr int kGradientShift = 24;  // without a Hessian, the gradient starts at 0
    static constexpr size_t kMostRows = 65535;
    uint64_t gradient_mask, factor, count;

    static LongFormat of(NarrowFormat narrow) {
        const uint64_t one_row = uint64_t{1} << narrow.count_shift;
        const int moved = narrow.hessian_max ? kGradientShift - narrow.gradient_shift : 0;
        return {one_row - (1u << narrow.gradient_shift), (uint64_t{1} << moved) - 1,
                (uint64_t{1} << kCountShift) - one_row};
    }
    uint64_t lengthen(uint64_t word) const { return word + (word & gradient_mask) * factor + count; }
};

inline constexpr size_t kMostScalarCuts = 3;  // more go to score_cuts, which reads up to three bins past the last

struct CutScan {
    Bin total, shift;  // `shift` is added to each left side: the missing rows, when they go left
    int count_bits;
    double l2;
};

// With g and h a left side's shifted sums, a cut passes if (g - expected(h))² is at least least(h). See CutScreen.
struct CutTest {
    int gradient_shift, hessian_shift, count_bits;
    int32_t fewest_rows, most_rows;
    float expected[2], least[3];  // polynomials, from the constant up
};

// One query in order of falling score. The arrays are padded with zeros to a multiple of 8, plus 8.
struct RankedQuery {
    const double *score, *gain, *discount;
    double *gradient, *hessian, *scratch;
    size_t size, padded, top;
    bool divide_by_score_difference;
};

inline constexpr size_t kSweepRows = 512;
inline constexpr size_t kSmallSortBits = 8;
inline constexpr size_t kSmallSort = 1 << kSmallSortBits;
inline constexpr size_t kSortPadding = 64;
inline constexpr size_t kMostCountedRows = 192;
inline constexpr uint32_t kSmallSortCodes = 1u << (31 - kSmallSortBits);

// A small node, with the sums that VarianceCriterion has for it.
struct ScreenedNode {
    const Moments* rows;
    size_t size;
    double sum, weight, unit;
};

// Or a node of any size with SlotCriterion's, in which each output of a row adds an amount to one slot. That is the
// row's weight to its class, or its weighted target to the output's own slot.
struct SlottedNode {
    static constexpr size_t kTableCuts = 64;  // a table of sums has so many for each slot, and then for the weight
    static constexpr size_t kPadding = 8;     // of `amounts`
    const double* amounts;                    // `width` to a row: any weighted targets, and then the weight
    const uint32_t* classes;                  // a slot for each output of a row; null for regression
    const double *totals, *inverse_totals;    // by slot; the inverses only for a gain of logarithms
    const uint32_t* slot_ends;                // by output
    size_t size, outputs, width, slots;
    double weight, unit;
    bool uses_logs, needs_positive_sums;

    // The doubles of scratch that any kernel needs for it. screen_slots needs `slots + 1` more for each row of classes.
    size_t scratch_size() const { return kTableCuts * (slots + kPadding); }
};

// Or one whose weights are whole numbers, with a sum under kMostCountedWeight. Its rows lie class by class.
inline constexpr int32_t kMostCountedWeight = 4096;
struct CountedNode {
    struct Class {
        uint32_t end;  // of its rows
        int32_t weight;
    };
    const int32_t* weights;
    const Class* classes;
    size_t size, class_count;
};

// Its codes on eight features, row by row, with room for kScreenPadding more rows. Either the rows or the codes are at
// most kMostCountedRows.
using ScreenedCodes = const int32_t (*)[8];
inline constexpr size_t kScreenPadding = 8;

// A table's values row by row, as floats if that loses nothing.
struct RowValues {
    const float* floats = nullptr;
    const double* doubles = nullptr;

    explicit operator bool() const { return floats || doubles; }
};

// Or an extra tree's cuts on eight features of a table that lies row by row. See RandomCut.
struct ScreenedCuts {
    RowValues table;
    const uint32_t* rows;
    size_t stride;
    const size_t* features;
    const double* shares;
    const int64_t* missing_left;  // all ones or 0
    void* scratch;                // for eight of the table's values to a row
    uint32_t* goes_right;         // for each row, a bit for each feature
    int64_t min_rows;
};

// Each feature's best gain with no constraints: infinity if it needs a full search.
struct Screened {
    static constexpr double kConstant = -1;
    static constexpr double kNoCutAllowed = -0.5;
    double gains[8];
    double cuts[8];          // the last code that goes left, or a random cut's threshold
    int32_t highest[8];      // code, for best cuts
    int64_t has_missing[8];  // for random cuts
};

// A row goes left if its code, within `mask`, is up to `last_left` or is `also_left`.
struct CodeCut {
    uint32_t last_left = 0;
    uint32_t also_left = 0;
    uint32_t mask = UINT32_MAX;
};

// Rows in `slot` whose byte in `lane` is above `cut`, or outside `categories`, move to a new slot.
struct SweepSplit {
    uint32_t lane;
    int32_t categories;  // the index of a 256-bit set, or -1
    uint8_t slot, cut;
};

// Trees for descent; see CompactTrees. A test is a lane, with three flags above it.
struct CompactNode {
    int32_t key;    // or a mask of levels under 31, the index of a set, or at a leaf that of its values
    uint32_t link;  // the distance to the children, above the test
};

struct DescentStep {
    const CompactNode* nodes;
    const uint32_t* tests;  // null unless they don't fit in the links
    const int32_t* keys;    // row by row
    uint32_t lane_mask, by_levels, by_set;
    int distance_shift;
};

// Pairs of a row and a tree, on their way down. Entries past `size` are read too, and must stay in range.
struct alignas(64) Walkers {
    static constexpr size_t kMost = 256;
    static constexpr size_t kRoom = kMost + 8;
    uint32_t node[kRoom], first_key[kRoom], id[kRoom];
    uint32_t test[kRoom], done_id[kRoom];
    int32_t node_key[kRoom], done_key[kRoom];
    uint8_t undecided[kMost / 8];  // a bit each
    size_t size, done;
};

using ShapBits = uint64_t;  // a bit for each row of a block
inline constexpr size_t kShapRows = 8 * sizeof(ShapBits);
inline constexpr size_t kShapPoints = 6;

// The way from a node to one child. "Before" is the last edge above with the same player, or else the root.
struct ShapEdge {
    double share, share_before;  // of the cover: this edge's, and the product of the player's earlier ones
    double value;                // 0 unless the child is a leaf
    uint32_t depth, depth_before, split, account;
    bool is_left;
    uint32_t pairs_begin = 0;
    uint32_t pairs_end = 0;
};

// Another player above an edge: the depth of its last edge there, and the account of their interaction.
struct ShapPair {
    uint32_t depth, account;
};

// One edge of the current path, at each quadrature point and for each row.
struct alignas(64) ShapLevel {
    double product[kShapPoints][kShapRows], total[kShapPoints][kShapRows];  // the total is over the leaves below
    double pay_if_passes[kShapPoints], pay_if_fails[kShapPoints], slope_if_passes[kShapPoints];
    const ShapEdge* edge;
    ShapBits passed, passing;  // the rows that pass all of the player's tests, before and with this one
};

// One tree's edges in depth-first order, and up to kShapPoints points of its quadrature rule.
struct ShapWalk {
    const ShapEdge* edges;
    size_t size, points;
    const double *positions, *weights;
    const ShapBits* goes_left;  // for each split
    ShapLevel* levels;
    double* accounts;  // kShapRows sums each
    const ShapPair* pairs = nullptr;
};

struct Kernels {
    const char* name;
    bool (*count_floats_below)(const float*, ptrdiff_t stride, size_t, const float* edges, uint8_t* codes);
    bool (*count_doubles_below)(const double*, ptrdiff_t stride, size_t, const double* edges, uint8_t* codes);

    void (*exp)(const double* values, size_t size, double* out);
    void (*log)(const double* values, size_t size, double* out);
    // These take up to kLossBlock rows, and return their weighted loss.
    double (*squared_error)(const LossRows&);
    double (*logistic)(const LossRows&);
    double (*softmax)(const LossRows&);
    double (*tweedie)(const LossRows&);
    // For each score, how many are higher. It reads and writes up to the next multiple of 8.
    void (*count_higher)(const double* scores, size_t size, int64_t* counts);
    void (*count_higher_keys)(const int64_t* keys, size_t size, int64_t* counts);
    double (*pull_pairs_apart)(const RankedQuery&);

    GradientSummary (*summarise)(const GradientRows&);
    void (*round_narrow)(const GradientRows&, const Rounding&, const RowDraws&, uint32_t* words);
    void (*round_wide)(const GradientRows&, const Rounding&, Bin* bins);
    // These zero a multiple of 4 bins, and write or add their running sums to `cumulative`.
    void (*drain_narrow)(uint32_t* words, size_t size, const NarrowFormat&, int count_bits, bool add, Bin* cumulative);
    void (*drain_long)(uint64_t* words, size_t size, const NarrowFormat&, int count_bits, bool add, Bin* cumulative);
    void (*drain_wide)(Bin* bins, size_t size, bool add, Bin* cumulative);
    // If any word is half full, moves them all into `bins` and returns true.
    bool (*spill_narrow)(uint32_t* words, size_t size, const NarrowFormat&, int count_bits, Bin* bins);
    void (*spill_long)(uint64_t* words, size_t size, const NarrowFormat&, int count_bits, Bin* bins);  // always
    void (*subtract)(Bin* from, const Bin* bins, size_t size);
    // Writes each cut's contrast_score, and returns the largest. It may read and write up to 3 places too far.
    double (*score_cuts)(const Bin* cumulative, size_t cuts, const CutScan&, double* scores);
    // Takes at least 16 cuts. It is null where it would be no quicker than scoring them.
    bool (*any_cut_reaches)(const Bin* cumulative, size_t cuts, const CutTest&);
    // Moves the rows whose code is in the 256-bit set to the front, in order, and returns their number. The rows rise.
    // It may read 64 rows too far; `spare` has room for the rows and 8 more.
    size_t (*part_rows)(uint16_t* rows, size_t size, const uint8_t* codes, const uint8_t* left_codes, uint16_t* spare);
    // Lists the rows whose draw is at most `limit` in `chosen` and the others in `rest`, each with room for 8 more.
    // Returns the number chosen.
    size_t (*sample_rows)(const RowDraws&, size_t size, uint32_t limit, uint16_t* chosen, uint16_t* rest);

    // These also write the lowest and highest code to `range`. Without `rows`, they take all in order.
    void (*gather_bytes)(const uint8_t* column, size_t stride, const uint32_t* rows, size_t size, uint32_t* codes,
                         uint32_t* range);
    void (*gather_words)(const uint32_t* column, size_t stride, const uint32_t* rows, size_t size, uint32_t* codes,
                         uint32_t* range);
    // Sums the rows into `count` buckets of neighbouring codes. `buckets` has room for 512.
    void (*fill_buckets)(const uint32_t* codes, const Moments* rows, size_t size, uint32_t lowest, int shift,
                         size_t count, Moments* buckets);
    // Lists the places whose bucket is in the 512-bit set, with room for 8 more, and returns their number.
    size_t (*places_in_buckets)(const uint32_t* codes, size_t size, uint32_t lowest, int shift, const uint32_t* set,
                                uint32_t* places);
    // Moves the rows that the cut sends left to the front in order, and returns their number. It writes the nearest
    // code on each side of the cut to `nearest`.
    size_t (*part_by_cut)(uint32_t* rows, const uint32_t* codes, size_t size, CodeCut, uint32_t* spare,
                          uint32_t* nearest);
    // Sorts up to kSmallSort codes below kSmallSortCodes into keys of (code << 32 | position). It reads, and ignores,
    // up to kSortPadding more.
    void (*sort_small)(const uint32_t* codes, size_t size, uint64_t* keys);
    // Copies the rows' codes on eight features, from a table that lies row by row.
    void (*pick_codes)(const uint32_t* table, size_t stride, const uint32_t* rows, size_t size, const size_t* features,
                       int32_t (*codes)[8]);
    void (*screen_squares)(ScreenedNode, ScreenedCodes, Screened&);
    void (*screen_gini)(CountedNode, ScreenedCodes, Screened&);
    void (*screen_slots)(const SlottedNode&, ScreenedCodes, double* scratch, Screened&);
    void (*screen_random_squares)(ScreenedNode, const ScreenedCuts&, Screened&);
    void (*screen_random_slots)(const SlottedNode&, const ScreenedCuts&, double* scratch, Screened&);
    // Writes the gains of the first `cuts` in a table of sums, up to the next multiple of 8. Any that is under `bar`
    // may come out as minus infinity.
    void (*score_slots)(const SlottedNode&, const double* table, size_t cuts, double bar, double* gains);
    // The same for the cuts after `first` to `last` of the sorted keys, at those places of `gains`. A cut between equal
    // codes has minus infinity. Returns the largest.
    double (*scan_slots)(const SlottedNode&, const uint64_t* keys, size_t first, size_t last, double bar,
                         double* scratch, double* gains);

    // Takes the first `rows` of a block, and perhaps more of it, through one tree.
    void (*sweep)(const SweepSplit*, size_t splits, const uint8_t* lanes, const uint8_t* sets, size_t rows,
                  uint8_t* slots);
    // Moves each walker down a level, and returns whether any is undecided. Those have gone to the first child.
    bool (*step_down)(const DescentStep&, Walkers&);
    // Moves the walkers that were at a leaf before the last step to the list of those that are done.
    void (*retire)(Walkers&);
    void (*walk_for_shap)(const ShapWalk&);
};

extern const Kernels* active_kernels;
inline const Kernels& kernels() { return *active_kernels; }

// Returns false if this processor or build lacks the named set.
bool use_instruction_set(const char* name);

}  // namespace aranya
