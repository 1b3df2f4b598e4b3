#pragma once

#include <memory>

#include "../losses/fused_loss.hpp"
#include "arrays.hpp"

// What the bindings of losses, leaves and the boosting loop share.
namespace aranya {

// Python's FusedLoss, which keeps the arrays that its loss reads alive.
struct HeldLoss {
    std::vector<nb::ndarray<nb::ro>> arrays;
    std::shared_ptr<FusedLoss> loss;
};

// Checks once, so that the loops needn't.
inline std::span<const int32_t> checked_leaves(const In<int32_t>& leaves, size_t nodes) {
    bool is_any_wrong = false;
    for (const int32_t leaf : view(leaves)) is_any_wrong |= static_cast<uint32_t>(leaf) >= static_cast<uint32_t>(nodes);
    require(!is_any_wrong, "no such leaf");
    return view(leaves);
}

struct LoopSettings;

// From a TreeStack, which has been validated: all that a tree keeps when its leaves are refitted.
std::vector<TreeArrays> read_splits(nb::handle stack, size_t features);
// From a LoopSettings.
LoopSettings read_loop_settings(nb::handle settings);

void bind_boosting(nb::module_&);

}  // namespace aranya
