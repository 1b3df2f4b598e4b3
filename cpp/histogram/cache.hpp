#pragma once

#include <utility>
#include <vector>

#include "../buffer.hpp"
#include "../growth.hpp"
#include "../kernels/kernels.hpp"

namespace aranya {

// Keeps nodes' histograms for sibling subtraction, and reuses their memory from tree to tree. A histogram never
// moves, and is safe from eviction until its node has a split.
class HistogramCache {
public:
    explicit HistogramCache(size_t bins) : bins_(bins) {}

    // Forgets every node.
    void clear() {
        by_node_.clear();
        free_.clear();
        for (auto buffer = buffers_.rbegin(); buffer != buffers_.rend(); ++buffer) free_.push_back(buffer->data());
    }

    // Call it before naming a new node.
    void make_room(size_t nodes) { by_node_.resize(nodes); }

    // Gives the node a histogram with stale contents.
    Bin* allot(const TreeBuilder& tree, int32_t node) {
        if (free_.empty() && buffers_.size() * bins_ * sizeof(Bin) > kBudgetBytes) evict(tree);
        if (free_.empty()) free_.push_back(buffers_.emplace_back(Buffer<Bin>::for_overwrite(bins_)).data());
        by_node_[node] = free_.back();
        free_.pop_back();
        return by_node_[node];
    }

    // Gives the child its parent's histogram. Returns null if that was evicted.
    Bin* hand_down(int32_t parent, int32_t child) { return by_node_[child] = std::exchange(by_node_[parent], nullptr); }

    void release(int32_t node) {
        if (by_node_[node]) free_.push_back(std::exchange(by_node_[node], nullptr));
    }

private:
    static constexpr size_t kBudgetBytes = size_t{256} << 20;

    // The node with the least gain is the least likely to be split.
    void evict(const TreeBuilder& tree) {
        int32_t weakest = -1;
        for (int32_t node = 0; node < std::ssize(by_node_); ++node) {
            const Split& split = tree.nodes[node].split;
            if (by_node_[node] && split.found() && (weakest < 0 || split.gain < tree.nodes[weakest].split.gain))
                weakest = node;
        }
        if (weakest >= 0) release(weakest);
    }

    size_t bins_;
    std::vector<Buffer<Bin>> buffers_;
    std::vector<Bin*> by_node_, free_;
};

}  // namespace aranya
