#pragma once

#include <optional>

#include "device.hpp"

namespace aranya::cuda {

// Runs of bytes on the host, a stride apart. On the device they lie end to end.
struct HostRuns {
    std::byte* first;
    size_t count, bytes_each;
    ptrdiff_t stride;

    size_t bytes() const { return count * bytes_each; }
};

// Copies arrays to and from the device, after all that is queued there, and waits for them.
//
// The driver takes ordinary memory through a buffer of its own, on one thread. So a large array goes in pieces instead,
// through a pinned buffer for each of several threads.
class Transfers {
public:
    Transfers(const Device& device, size_t piece_bytes) : device_(device), piece_bytes_(piece_bytes) {}

    void write(void* to, const HostRuns& from, int threads);
    void read(std::span<std::byte> to, const void* from, int threads);

private:
    static constexpr int kMostThreads = 8;

    template <class Body>
    void for_each_piece(size_t bytes, int threads, Body body);

    const Device& device_;
    size_t piece_bytes_;
    std::mutex busy_;
    std::optional<PinnedBuffer> buffers_[kMostThreads];  // kept, since pinning costs more than a copy
};

}  // namespace aranya::cuda
