#pragma once

#include "../kernels/kernels.hpp"
#include "../rules/exp_log.hpp"

namespace aranya {

// SlotCriterion's gain, for one cut or a vector of them. near_of(slot) gives the sums on the near side.
//
// Entropy and Poisson both score a side as Σ S log(S / E) over its slots, where E is the part of the slot's total that
// the side's weight would lead one to expect. Gini and squared error score it as Σ (S - E)² / weight.
template <class Bits, class Real, class NearOf>
static inline Real slot_gain(const SlottedNode& node, NearOf near_of, Real near_weight) {
    const Real far_weight = node.weight - near_weight;
    Real sum{};
    if (!node.uses_logs) {
        for (size_t slot = 0; slot < node.slots; ++slot) {
            const Real near = near_of(slot);
            const Real contrast = near * far_weight - (node.totals[slot] - near) * near_weight;
            sum += contrast * contrast;
        }
        return sum / (near_weight * far_weight) * node.unit;
    }
    const Real per_near_share = node.weight / near_weight;
    const Real per_far_share = node.weight / far_weight;
    Real least = Real{} + kInfinity;
    for (size_t slot = 0; slot < node.slots; ++slot) {
        const Real near = near_of(slot);
        const Real far = node.totals[slot] - near;
        sum += near * portable_log<Bits>(near * node.inverse_totals[slot] * per_near_share) +
               far * portable_log<Bits>(far * node.inverse_totals[slot] * per_far_share);
        least = smaller(smaller(near, far), least);
    }
    const Real gain = larger(sum * node.unit, Real{});
    if (!node.needs_positive_sums) return gain;
    return least > 0 ? gain : Real{} - kInfinity;  // a mean of 0 has no finite deviance
}

}  // namespace aranya
