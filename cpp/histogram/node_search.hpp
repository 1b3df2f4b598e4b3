#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "cut_search.hpp"
#include "feature_chooser.hpp"

namespace aranya {

// Finds one node's best split over its features, which may come in any order and from several threads. Calls that
// overlap must use different slots.
class NodeSearch {
public:
    NodeSearch(const Binned& data, const GrowthLimits& limits, const Penalties& penalties,
               const RoundedGradients& gradients, FeatureChooser& chooser, size_t slots)
        : data_(data),
          limits_(limits),
          penalties_(penalties),
          gradients_(gradients),
          chooser_(chooser),
          slots_(slots) {}

    // The tree may not gain nodes until `finish`. A node that the limits keep from splitting is not searched.
    void begin(const TreeBuilder& tree, int32_t node, Bin total) {
        if (!limits_.may_split(tree.nodes[node])) return;
        cuts_.emplace(data_, limits_, penalties_, gradients_, tree.nodes[node], total);
        if (!chooser_.chooses_all()) chooser_.choose(tree, node, chosen_);
    }

    bool wants(size_t feature) const { return cuts_ && (chosen_.empty() || chosen_[feature]); }
    Bin total() const { return cuts_->total(); }

    void try_feature(size_t feature, const Bin* cumulative, size_t slot) {
        if (wants(feature)) cuts_->improve(feature, cumulative, slots_[slot].best);
    }

    Candidate finish() {
        Candidate best;
        for (Slot& slot : slots_) {
            if (!slot.best.split.found()) continue;
            if (best.loses_to(slot.best.split.gain, slot.best.split.feature)) best = std::move(slot.best);
            slot.best.split = {};
        }
        best.name_levels(data_);
        cuts_.reset();
        return best;
    }

private:
    struct alignas(kCacheLine) Slot {  // so that threads share no cache line
        Candidate best;
    };

    const Binned& data_;
    const GrowthLimits& limits_;
    const Penalties& penalties_;
    const RoundedGradients& gradients_;
    FeatureChooser& chooser_;
    std::vector<Slot> slots_;
    std::vector<uint8_t> chosen_;  // empty for all
    std::optional<CutSearch> cuts_;
};

}  // namespace aranya
