#pragma once

#include "feature_chooser.hpp"

namespace aranya {

// What a tree on gradients is grown by, on the CPU or a GPU.
struct HistogramSettings {
    GrowthLimits limits;
    Penalties penalties;
    PathLimits path_limits;
    double subsample = 1;
    int threads = 1;
};

}  // namespace aranya
