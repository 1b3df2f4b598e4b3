#pragma once

#include <memory>

#include "../byte_coder.hpp"
#include "../weighted_trees.hpp"

namespace aranya {

// The engine for small trees on dense rows. It turns a block of rows into byte lanes once, then applies each
// split to all of the rows with vector compares.
class Sweep {
public:
    // Null unless every tree has at most 256 leaves and every column at most 255 category levels in use.
    static std::unique_ptr<Sweep> plan(const WeightedTrees&);
    void add(const Matrix&, double* raw, size_t outputs, int threads) const;

private:
    // Codes one column against up to 255 of its thresholds. Splits that send missing values left and right need a lane
    // each.
    struct Coder {
        ByteCoder bytes;
        int32_t feature;
        bool categorical;
        uint32_t lanes[2];  // by whether missing values go right
    };
    struct Tree {
        size_t first_split, splits, first_value;
        int32_t output;
    };
    struct Block;

    void add_split(std::span<const double> edges, size_t first_coder, double threshold, std::span<const int32_t> levels,
                   bool missing_left, uint8_t slot);
    void fill_lanes(const Matrix&, size_t begin, size_t end, uint8_t* lanes) const;
    void add_trees(Block&, size_t rows) const;

    static constexpr uint32_t kUnused = UINT32_MAX;
    std::vector<Coder> coders_;
    uint32_t lanes_ = 0;
    size_t width_ = 0;
    std::vector<Tree> trees_;  // grouped by output
    std::vector<SweepSplit> splits_;
    std::vector<uint8_t> sets_;
    std::vector<double> values_;  // for each tree and output, a value per slot
};

}  // namespace aranya
