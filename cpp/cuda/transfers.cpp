#include "transfers.hpp"

#include <cstring>
#include <vector>

#include "../thread_pool.hpp"

namespace aranya::cuda {
namespace {

// Copies bytes [begin, end) of the runs, as they would lie end to end.
void pack(const HostRuns& runs, size_t begin, size_t end, std::byte* to) {
    while (begin < end) {
        const size_t within = begin % runs.bytes_each;
        const size_t bytes = std::min(end - begin, runs.bytes_each - within);
        std::memcpy(to, runs.first + static_cast<ptrdiff_t>(begin / runs.bytes_each) * runs.stride + within, bytes);
        to += bytes;
        begin += bytes;
    }
}

}  // namespace

// Calls body(begin, end, buffer). It must wait for its copies, on the stream of its thread.
template <class Body>
void Transfers::for_each_piece(size_t bytes, int threads, Body body) {
    const std::lock_guard lock(busy_);
    device_.wait(device_.stream());
    parallel_blocks(bytes, piece_bytes_, std::clamp(threads, 1, kMostThreads),
                    [&](size_t begin, size_t end, int thread) {
                        if (!buffers_[thread]) buffers_[thread].emplace(device_, piece_bytes_);
                        body(begin, end, buffers_[thread]->data());
                    });
}

void Transfers::write(void* to, const HostRuns& from, int threads) {
    if (from.bytes() <= piece_bytes_) {
        std::vector<std::byte> packed(from.count > 1 ? from.bytes() : 0);
        pack(from, 0, packed.size(), packed.data());
        device_.send(to, from.count > 1 ? packed.data() : from.first, from.bytes(), device_.stream());
        return device_.wait(device_.stream());
    }
    for_each_piece(from.bytes(), threads, [&](size_t begin, size_t end, std::byte* buffer) {
        pack(from, begin, end, buffer);
        device_.send(static_cast<std::byte*>(to) + begin, buffer, end - begin, Device::kStreamOfThread);
        device_.wait(Device::kStreamOfThread);
    });
}

void Transfers::read(std::span<std::byte> to, const void* from, int threads) {
    if (to.size() <= piece_bytes_) {
        device_.fetch(to.data(), from, to.size(), device_.stream());
        return device_.wait(device_.stream());
    }
    for_each_piece(to.size(), threads, [&](size_t begin, size_t end, std::byte* buffer) {
        device_.fetch(buffer, static_cast<const std::byte*>(from) + begin, end - begin, Device::kStreamOfThread);
        device_.wait(Device::kStreamOfThread);
        std::memcpy(to.data() + begin, buffer, end - begin);
    });
}

}  // namespace aranya::cuda
