#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "../buffer.hpp"
#include "../kernels/kernels.hpp"
#include "../weighted_trees.hpp"

namespace aranya {

// Numbers as integers in the same order, at the precision of a float32. Zero is 0.
inline int32_t number_key(double value) {
    const auto bits = std::bit_cast<int32_t>(static_cast<float>(value));
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

inline int32_t level_key(double value) { return value >= 0 && value < 0x1p31 ? static_cast<int32_t>(value) : -1; }

// Sets of levels: a bit each where that is small enough, and otherwise a sorted list.
class LevelSets {
public:
    int32_t add(std::span<const int32_t> levels);

    bool has(int32_t index, int32_t level) const {
        const Set& set = sets_[index];
        const uint32_t* words = words_.data() + set.begin;
        const auto wanted = static_cast<uint32_t>(level);
        if (!set.as_bits) return std::binary_search(words, words + set.size, wanted);
        return wanted / 32 < set.size && (words[wanted / 32] >> wanted % 32 & 1);
    }

private:
    struct Set {
        size_t begin;
        uint32_t size;
        bool as_bits;
    };
    std::vector<Set> sets_;
    std::vector<uint32_t> words_;
};

// Trees laid out for descent, in 8 bytes a node unless they are both huge and wide. A row is a key in each lane.
//
// Children lie side by side, and a row moves to the second if its key is above the node's. Where the two keys are
// equal, the float64 threshold decides. A leaf leads to itself, so a descent needs no test for one.
struct CompactTrees {
    struct Lane {
        int32_t feature;
        bool holds_levels;
    };

    struct Entry {
        double value;
        int32_t output;  // -1 ends a leaf
    };

    // What a leaf's key is: the place of its values or entries, or else its number among its tree's leaves.
    enum class LeafKeys { kValues, kNumbers };

    CompactTrees(const WeightedTrees&, size_t features, LeafKeys = LeafKeys::kValues);

    // The flags. The first also moves on to a second set of lanes, in which missing values have the highest key.
    uint32_t missing_goes_right() const { return 1u << lane_bits; }
    uint32_t by_levels() const { return 2u << lane_bits; }
    uint32_t by_set() const { return 4u << lane_bits; }
    int distance_shift() const { return tests.empty() ? lane_bits + 3 : 0; }

    // The threshold of the split whose children are at this place.
    double threshold_above(size_t children) const {
        const size_t trees = std::ranges::upper_bound(roots, children) - roots.begin();
        return thresholds[(children - trees) / 2];
    }

    Buffer<CompactNode> nodes;
    std::vector<uint32_t> tests;  // empty unless they don't fit in the links
    std::vector<uint32_t> roots;  // and then the number of nodes
    std::vector<int32_t> outputs;
    std::vector<double> values;          // already weighted
    std::vector<Entry> entries;          // in their place if most are 0: each leaf's others, and then an end
    std::span<const double> thresholds;  // not owned
    std::vector<Lane> lanes;             // leaves read the first, which always has the lowest key
    std::vector<uint32_t> lanes_of;      // two for each feature: its lane of numbers and of levels, or 0
    LevelSets sets;
    size_t width;
    int lane_bits;
    bool has_levels;
};

}  // namespace aranya
