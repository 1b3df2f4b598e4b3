#pragma once

#include "../growth.hpp"
#include "rounded_gradients.hpp"

namespace aranya {

struct Penalties {
    double l1 = 0, l2 = 0, min_hessian = 0;
    double category_smoothing = 0;  // in rows of average weight: lighter levels go with the missing values
    double category_cost = 0;       // per level, as a share of what a split gains from noise alone
};

struct Candidate {
    Split split;
    Bin left{};

    bool loses_to(double gain, size_t feature) const {
        return gain > split.gain || (gain == split.gain && static_cast<int32_t>(feature) < split.feature);
    }
};

// Finds one node's best split on a feature from the feature's cumulative histogram.
class CutSearch {
public:
    CutSearch(const Binned&, const GrowthLimits&, const Penalties&, const RoundedGradients&, const Node&, Bin total);

    // Replaces `best` if this feature does better.
    void improve(size_t feature, const Bin* cumulative, Candidate& best) const;

private:
    struct Cut {
        double gain = -kInfinity, middle = 0;
        size_t index = 0;
    };

    // `also_left` joins each cut's left side: it is the missing rows, or nothing.
    Cut best_cut(size_t feature, const Bin* cumulative, size_t cuts, Bin also_left, double to_beat) const;
    void improve_by_categories(size_t feature, const Bin* cumulative, Candidate& best) const;
    double plain_score(Bin left) const;
    double score_few_cuts(const Bin* cumulative, size_t cuts, Bin also_left, double* scores) const;
    double gain_of(double score) const;
    bool may_gain(double plain_score, double gain) const;
    double value(Bin) const;
    double score(Bin, double value) const;

    const Binned& data_;
    const GrowthLimits& limits_;
    const Penalties& penalties_;
    const Node& node_;
    Grid grid_;
    CutScan scan_;
    int64_t min_hessian_;
    double score_unit_, score_base_, parent_score_, level_prior_, level_cost_;
};

}  // namespace aranya
