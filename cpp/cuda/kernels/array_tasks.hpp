#pragma once

#include "launch.hpp"

// The tasks of the kernels that read tables of values: binning, derived features, prediction and links.
namespace aranya::cuda {

// As NumPy names them. A bool is a byte of 0 or 1.
enum class CellType : uint8_t {
    kFloat32,
    kFloat64,
    kFloat16,
    kInt8,
    kInt16,
    kInt32,
    kInt64,
    kUint8,
    kUint16,
    kUint32,
    kUint64
};

// Cells that lie `stride` bytes apart, each aligned for its type.
struct Cells {
    unsigned char* first;
    int64_t stride;
    CellType type;
};

// Copies chosen rows and columns of an array to one that lies row by row.
struct GatherCells {
    static constexpr const char* kName = "gather_cells";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    static constexpr uint32_t kTile = 4 * kThreads;
    using Shared = NothingShared;

    const unsigned char* from;
    int64_t row_stride, column_stride;
    uint32_t cell_bytes;
    const uint32_t *chosen_rows, *chosen_columns;  // null for all, in order
    size_t rows, columns;                          // of the copy
    unsigned char* to;

    size_t blocks() const { return divide_up(rows * columns, kTile); }
};

// Puts a column's distinct values in a hash table: an integer as it is, and any other number as a float64.
struct FindDistinct {
    static constexpr const char* kName = "find_distinct";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    static constexpr uint32_t kMostProbes = 64;
    static constexpr uint64_t kVacant = 0xFFF8'0000'5EED'0001;  // a slot holds the bits that differ from these, a NaN's
    using Shared = NothingShared;

    Cells column;
    size_t rows;
    uint64_t* slots;  // start at 0
    uint32_t slot_count;
    uint32_t* overflows;  // starts at 0

    size_t blocks() const { return divide_up(rows, kThreads); }
};

// Bins some rows of a table, as ByteCoder does. A block takes kThreads rows of kWidth features.
struct CodeColumns {
    static constexpr const char* kName = "code_columns";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    static constexpr uint32_t kWidth = 32;
    using Shared = NothingShared;
    struct Feature {
        Cells column;
        uint32_t first_edge, edge_count;
        bool is_categorical;
    };

    const Feature* features;
    const double* edges;
    size_t rows, feature_count;
    uint8_t* codes;
    size_t code_stride;  // from one feature's codes to the next one's

    size_t blocks() const { return divide_up(rows, kThreads) * divide_up(feature_count, kWidth); }
};

// What an instruction does with its operands a, b and c. A value is 64 bits: a float64, or an int64 where the name
// says "whole". A test gives the whole number 0 or 1.
enum class Operation : int32_t {
    kLoad,
    kLoadWhole,  // the row's cell of column b
    kStore,
    kStoreWhole,  // a, to the row's cell of column b
    kFlag,        // raises the flag if a
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
    kNegative,
    kAbsolute,
    kSign,
    kMinimum,
    kMaximum,
    kFmax,
    kExp,
    kLog,
    kEqual,
    kLess,
    kLessEqual,
    kIsNan,
    kWhere,
    kToWhole,
    kAddWhole,
    kMultiplyWhole,
    kEqualWhole,
    kCountAtMost,
    kCountAtMostWhole,  // of the c sorted constants from place b, how many are at most a
    kTake,              // of the c constants from place b, the one at the whole number a
};

struct Instruction {
    Operation operation;
    int32_t result;   // a slot
    int32_t a, b, c;  // a value is a slot, or if it is negative the constant at ~value
};

// Runs a program for each row. `data/device_program.py` makes them from expressions.
struct Evaluate {
    static constexpr const char* kName = "evaluate";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    static constexpr uint32_t kSharedSlots = 16;
    struct Shared {
        uint64_t slots[kSharedSlots][kThreads];
    };

    const Instruction* program;
    uint32_t size, block_count;
    const uint64_t* constants;
    const Cells* columns;
    size_t rows;
    uint64_t* further_slots;  // by slot, block and thread
    uint32_t* flag;           // starts at 0

    size_t blocks() const { return block_count; }
};

// Adds trees' leaves to raw scores, in the trees' order. `model/device_trees.py` lays the trees out.
//
// A thread takes a row. Its value in each lane becomes a code: 0 if it is missing or an unknown level, and otherwise
// 1 plus the number of the lane's edges below it. Those are the thresholds, or the levels, that the trees name.
struct AddTrees {
    static constexpr const char* kName = "add_trees";
    static constexpr uint32_t kThreads = 256;
    static constexpr uint32_t kMostTasks = 1;
    static constexpr uint32_t kStageTrees = 8;
    static constexpr uint32_t kStageNodes = 1024;  // a larger stage is read from where it lies
    static constexpr uint32_t kSharedLanes = 48;   // the others are read from the table at each split

    enum Test : uint32_t {
        kMissingGoesLeft,   // right if the code is above the key
        kMissingGoesRight,  // right if the code less 1, without a sign, is above the key
        kInBits,            // left if the code's bit is set, in the words from sets[key] on
        kInList,            // left if the code is among the sets[key] sorted ones that follow it
    };
    struct alignas(8) Node {
        uint32_t test;  // the key times 4 plus the Test, or a leaf's row of `values`
        uint32_t link;  // the first child's place in its tree, above the lane; 0 at a leaf
    };
    // Consecutive trees that add to the same outputs.
    struct Stage {
        uint32_t first_node, node_count, tree_count, output;
        uint32_t roots[kStageTrees];  // from the first node
    };
    struct Lane {
        Cells column;
        uint32_t first_edge, edge_count;
        bool holds_levels;
    };
    struct Shared {
        Node nodes[kStageNodes];
        uint32_t codes[kSharedLanes][kThreads];
    };

    const Lane* lanes;
    const Stage* stages;
    const Node* nodes;
    const double *edges, *values;
    const uint32_t* sets;
    uint32_t lane_count, lane_bits, stage_count, width;
    size_t rows;
    double* raw;  // with a row for each output

    size_t blocks() const { return divide_up(rows, kThreads); }
    uint32_t shared_lanes() const { return smaller(lane_count, kSharedLanes); }
    // Fewer lanes leave room for more blocks at once.
    size_t shared_bytes() const {
        return sizeof(Shared) - (kSharedLanes - shared_lanes()) * kThreads * sizeof(uint32_t);
    }
};

}  // namespace aranya::cuda
