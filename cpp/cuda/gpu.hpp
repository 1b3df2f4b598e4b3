#pragma once

#include "shared_trips.hpp"
#include "transfers.hpp"

namespace aranya::cuda {

// A device, with all that its users share.
struct Gpu : Device {
    // A booster's histograms take about `histogram_bytes` at most. Large copies go in pieces of `piece_bytes`.
    Gpu(const Addresses& calls, uintptr_t context, Addresses kernels, size_t resident_blocks, size_t histogram_bytes,
        size_t piece_bytes)
        : Device(calls, context, std::move(kernels), resident_blocks),
          histogram_bytes(histogram_bytes),
          transfers(*this, piece_bytes),
          trips(*this) {}

    const size_t histogram_bytes;
    Transfers transfers;
    SharedTrips trips;
};

}  // namespace aranya::cuda
