#pragma once

#include <tuple>

#include "criteria.hpp"

namespace aranya {

inline uint64_t tie_priority(uint64_t seed, size_t feature) { return hash64(seed, feature); }

// Equal gains go to a feature drawn at random, and within it to the lowest cut.
inline bool is_better(const Split& a, const Split& b, uint64_t seed) {
    if (a.gain != b.gain) return a.gain > b.gain;
    if (a.feature != b.feature) return tie_priority(seed, a.feature) < tie_priority(seed, b.feature);
    return std::tie(a.missing, a.cut) < std::tie(b.missing, b.cut);
}

// The best of the splits that are offered for one node, among those that its constraints allow.
class BestSplit {
public:
    explicit BestSplit(const GrowthLimits& limits) : limits_(limits) {}

    void start(const Node& node, double min_weight) {
        node_ = &node;
        min_weight_ = min_weight;
        split = {};
        bar = -1;
    }
    uint64_t seed() const { return node_->seed; }
    int64_t min_rows() const { return limits_.min_rows; }
    bool needs_sides(size_t of_feature) const { return min_weight_ > 0 || limits_.direction(of_feature) != 0; }

    // `sides` has the left side first, unless `mirrored`. Returns whether the split is the best so far.
    template <class MakeSides>
    bool offer(double gain, uint32_t cut, Missing missing, bool mirrored, MakeSides make_sides) {
        Split offered{gain, threshold, 0, static_cast<int32_t>(feature), cut, missing, nullptr};
        if (!is_better(offered, split, node_->seed)) return false;
        if (needs_sides(feature)) {
            const Sides sides = make_sides();
            if (std::min(sides.weight, sides.other_weight) < min_weight_) return false;
            const int direction = limits_.direction(feature) * (mirrored ? -1 : 1);
            const auto [low, high] = std::minmax(sides.value, sides.other_value);
            if (direction &&
                (low < node_->lower || high > node_->upper || direction * (sides.other_value - sides.value) < 0))
                return false;
            offered.middle = low / 2 + high / 2;
        }
        split = std::move(offered);
        bar = std::max(bar, gain);
        return true;
    }

    // Where no constraint needs the sides.
    bool offer_free(double gain, uint32_t cut, Missing missing) {
        return offer(gain, cut, missing, false, [] { return Sides{}; });
    }

    Split split;
    double bar = -1;       // no lower gain is worth offering
    size_t feature = 0;    // of the coming offers, like the next
    double threshold = 0;  // of a random cut; that of any other is set when the rows are parted

private:
    const GrowthLimits& limits_;
    const Node* node_ = nullptr;
    double min_weight_ = 0;
};

}  // namespace aranya
