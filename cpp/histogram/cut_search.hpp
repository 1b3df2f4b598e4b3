#pragma once

#include <array>

#include "../growth.hpp"
#include "cut_screen.hpp"
#include "rounded_gradients.hpp"

namespace aranya {

struct Candidate {
    Split split;
    Bin left{};
    std::array<uint64_t, kByteCodes / 64> levels[2] = {};  // of a category: a bit for each that goes right, and left

    // Lists those in the split. It allocates, so it waits until this has won.
    void name_levels(const Binned&);

    bool loses_to(double gain, size_t feature) const {
        return gain > split.gain || (gain == split.gain && static_cast<int32_t>(feature) < split.feature);
    }
};

// Finds one node's best split on a feature from the feature's cumulative histogram.
class CutSearch {
public:
    CutSearch(const Binned&, const GrowthLimits&, const Penalties&, const Rounding&, const Node&, Bin total);

    // Replaces `best` if this feature does better.
    void improve(size_t feature, const Bin* cumulative, Candidate& best) const;
    Bin total() const { return rules_.total; }

private:
    struct Cut : Gain {
        uint32_t index = 0;
    };

    // `also_left` joins each cut's left side: it is the missing rows, or nothing.
    Cut best_cut(size_t feature, const Bin* cumulative, size_t cuts, Bin also_left, double to_beat) const;
    Cut best_cut_among(size_t feature, const Bin* cumulative, size_t cuts, uint32_t first, uint32_t last, Bin also_left,
                       double to_beat) const;
    // The run of cuts that leave both sides large enough.
    std::pair<uint32_t, uint32_t> allowed_cuts(const Bin* cumulative, size_t cuts, Bin also_left) const;
    void improve_by_categories(size_t feature, const Bin* cumulative, Candidate& best) const;
    double score_few_cuts(const Bin* cumulative, size_t cuts, Bin also_left, double* scores) const;

    const Binned& data_;
    const GrowthLimits& limits_;
    const Penalties& penalties_;
    const Rounding& rounding_;
    const Node& node_;
    GainRules rules_;
    CutScreen screen_;
    bool is_plain_;  // there is neither L1 nor a constraint
};

}  // namespace aranya
