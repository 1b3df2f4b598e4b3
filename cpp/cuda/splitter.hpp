#pragma once

#include <optional>

#include "../histogram/settings.hpp"
#include "gpu.hpp"

namespace aranya::cuda {

// A table's codes on the device, in both layouts. Boosters share it.
struct DeviceCodes {
    const Binned& bins;  // which has no codes
    Columns columns;
    const uint8_t* groups;

    uint32_t group_count() const { return static_cast<uint32_t>(divide_up(bins.features, kGroupWidth)); }
};

// The working memory of a booster's splitters, of which there are as many as pay and fit.
struct SplitterMemory {
    SplitterMemory(Gpu&, const Binned&, const HistogramSettings&, size_t trees_a_round);

    size_t histogram_size, most_kept, most_parents, splitters;
    DeviceBuffer<Feature> features;
    // Each splitter has an equal part of the rest.
    DeviceBuffer<Entry> entries;  // two lists, which nodes at even and odd depths use
    DeviceBuffer<Bin> wide, built, kept;
    DeviceBuffer<uint32_t> counts;
    DeviceBuffer<FoundSplit> candidates;
    DeviceBuffer<SearchRules> rules;
};

struct TreeSeeds {
    uint64_t seed;
    Sample sample;
};

// Grows one tree at a time. A batch of parents takes one round trip, with four kinds of task: part the rows, build the
// smaller children's histograms, search each feature, and choose among the features.
class DeviceSplitter {
public:
    // All must outlive it. `number` picks its part of the memory.
    DeviceSplitter(const DeviceCodes&, const HistogramSettings&, const SplitterMemory&, size_t number);

    // Each returns whether it has added to the trip. If so, call `resume` after that has run. If not, the tree is
    // grown.
    bool start(Trip&, TreeBuilder&, const GradientRows&, const Rounding&, const TreeSeeds&);
    bool resume(Trip&);

private:
    struct NodeState {
        size_t first_entry = 0;
        int64_t left_rows = 0;  // under its best split
        Bin* kept = nullptr;    // its running sums, if there was room for them
    };

    // Two siblings with the smaller first, or the root and -1.
    struct Pair {
        int32_t nodes[2];
        Bin* parent;
    };

    template <class T>
    T* part_of(const DeviceBuffer<T>& buffer) const {
        return buffer.data() + buffer.size() / memory_.splitters * number_;
    }

    void take_results();
    void pair_children(std::span<const int32_t> parents, bool search);
    Entry* entries_of(int32_t node) const;
    bool is_searched(int32_t node) const;
    Bin* take_room();
    void release(Bin*& kept);
    void part_rows(Trip&);
    void build(Trip&, const uint32_t* counted_size);
    std::vector<uint8_t> choose_features();
    void search(Trip&);
    Split split_of(const FoundSplit&) const;

    const DeviceCodes& codes_;
    const Binned& data_;
    const HistogramSettings& settings_;
    const SplitterMemory& memory_;
    size_t number_;
    FeatureChooser chooser_;

    TreeBuilder* tree_ = nullptr;
    Rounding rounding_;
    std::optional<GrowthLoop> loop_;  // once the root has been searched
    std::vector<NodeState> states_;
    std::vector<Bin*> free_;
    std::vector<Pair> pairs_;
    std::vector<uint32_t> sample_counts_;
    std::vector<FoundSplit> found_;
};

// The codes that a node's split sends left.
CodeSet left_codes_of(const TreeBuilder&, int32_t node, const Binned&);

}  // namespace aranya::cuda
