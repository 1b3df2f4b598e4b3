#pragma once

#include <span>
#include <vector>

#include "row_major_codes.hpp"

namespace aranya {

// A node whose histogram is to be built from its rows.
struct Build {
    int32_t node;
    Bin* histogram;                  // null if each feature's bins need only last while they are searched
    std::vector<int32_t> columns{};  // if any, the other features' bins are left stale
};

// One task: a run of one slab's lanes for one node, or else one of a build's columns.
struct Strip {
    static constexpr uint32_t kWhole = UINT32_MAX;

    uint32_t build, slab;
    uint32_t first, last;
    // A task may take only a part of the node's rows. The sums of all the parts are merged in a second step.
    uint32_t merge = kWhole;
    uint32_t part = 0;
    uint32_t parts = 1;
};

// Shares the building of a batch of nodes among threads. A large node is cut by rows, so that each is fetched once, but
// among no more threads than its share of the batch needs, since each of those leaves sums to be merged. A small node
// is cut by lanes, or not at all.
class BatchPlan {
public:
    BatchPlan(const RowMajorCodes& codes, int threads) : codes_(codes), threads_(threads), by_thread_(threads) {}

    void plan(const TreeBuilder& tree, std::span<const Build> builds);

    std::vector<Strip> strips;   // the first step's tasks
    std::vector<size_t> starts;  // of each thread's own, and then their end
    std::vector<Strip> merged;   // the second step's
    uint32_t merges = 0;

private:
    struct Share {
        std::vector<Strip> strips;
        double cost = 0;
    };

    void cut_by_rows(Strip, int64_t rows, double cost);
    void cut_by_lanes(Strip, size_t count, std::vector<Strip>& out) const;
    void deal(std::span<const Strip>, double cost);
    Share& least_busy();

    const RowMajorCodes& codes_;
    size_t threads_;
    double cost_a_thread_ = 0;
    std::vector<Share> by_thread_;
    std::vector<uint32_t> order_;
    std::vector<Strip> of_build_, to_merge_;
};

}  // namespace aranya
