#include "device.hpp"

#include <cstdint>

namespace aranya::cuda {
namespace {

// From CUDA 13's cuda.h.
constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kDeviceOrdinal = 9;
constexpr unsigned kNonBlocking = 1;

}  // namespace

// Other libraries on this thread may be using another GPU, so the context is put back.
template <class Call, class... Arguments>
int Device::in_context(Call call, Arguments... arguments) const {
    if (const int status = push_(context_)) return status;
    const int status = call(arguments...);
    uintptr_t popped;
    pop_(&popped);
    return status;
}

void Device::check(int status) const {
    if (status == 0) return;
    if (status == kOutOfMemory) throw DeviceMemoryError();
    const char* text = nullptr;
    describe_(status, &text);
    throw DeviceError("The GPU failed with CUDA error " + std::to_string(status) + ": " + (text ? text : "?"));
}

Device::Device(const Addresses& calls, uintptr_t context, Addresses kernels, size_t resident_blocks)
    : resident_blocks(resident_blocks), context_(context), kernels_(std::move(kernels)) {
    const auto find = [&]<class Call>(Call& call, const char* name) { call = reinterpret_cast<Call>(calls.at(name)); };
    find(push_, "cuCtxPushCurrent");
    find(pop_, "cuCtxPopCurrent");
    find(describe_, "cuGetErrorString");
    find(allocate_, "cuMemAlloc");
    find(free_, "cuMemFree");
    find(allocate_pinned_, "cuMemHostAlloc");
    find(free_pinned_, "cuMemFreeHost");
    find(memory_info_, "cuMemGetInfo");
    find(pointer_attribute_, "cuPointerGetAttribute");
    find(copy_, "cuMemcpyAsync");
    find(set_, "cuMemsetD8Async");
    find(launch_, "cuLaunchKernel");
    find(create_stream_, "cuStreamCreate");
    find(wait_, "cuStreamSynchronize");
    find(create_event_, "cuEventCreate");
    find(record_event_, "cuEventRecord");
    find(elapsed_time_, "cuEventElapsedTime");
    check(in_context(create_stream_, &stream_, kNonBlocking));
}

void* Device::allocate(size_t bytes) const {
    if (bytes == 0) return nullptr;
    void* memory = nullptr;
    check(in_context(allocate_, &memory, bytes));
    ++traffic.allocations;
    return memory;
}

// The driver doesn't promise that freeing waits for the work that uses the memory.
void Device::free(void* memory) const noexcept {
    if (!memory) return;
    drain();
    in_context(free_, memory);
}

void* Device::allocate_pinned(size_t bytes) const {
    void* memory = nullptr;
    check(in_context(allocate_pinned_, &memory, bytes, 0u));
    return memory;
}

void Device::free_pinned(void* memory) const noexcept {
    drain();
    in_context(free_pinned_, memory);
}

size_t Device::free_bytes() const {
    size_t free = 0;
    size_t total = 0;
    check(in_context(memory_info_, &free, &total));
    return free;
}

int Device::ordinal_of(const void* memory) const {
    int ordinal = -1;
    const int status = in_context(pointer_attribute_, &ordinal, kDeviceOrdinal, memory);
    if (status == kInvalidValue) return -1;
    check(status);
    return ordinal;
}

void Device::send(void* to, const void* from, size_t bytes, Stream stream) const {
    if (bytes == 0) return;
    check(in_context(copy_, to, from, bytes, stream));
    traffic.bytes_to_device += bytes;
}

void Device::fetch(void* to, const void* from, size_t bytes, Stream stream) const {
    if (bytes == 0) return;
    check(in_context(copy_, to, from, bytes, stream));
    traffic.bytes_to_host += bytes;
    ++traffic.reads;
}

void Device::copy(void* to, const void* from, size_t bytes) const {
    if (bytes) check(in_context(copy_, to, from, bytes, stream_));
}

void Device::zero(void* memory, size_t bytes) const {
    if (bytes) check(in_context(set_, memory, uint8_t{0}, bytes, stream_));
}

void Device::wait(Stream stream) const {
    ++traffic.waits;
    check(in_context(wait_, stream));
}

void Device::drain() const noexcept { in_context(wait_, stream_); }

void Device::launch_untimed(const LaunchShape& shape, const void* argument) const {
    if (shape.blocks > INT32_MAX) throw std::length_error("the table is too large for device='cuda'");
    const void* arguments[] = {argument};
    check(in_context(launch_, kernels_.find(shape.kernel)->second, static_cast<unsigned>(shape.blocks), 1u, 1u,
                     static_cast<unsigned>(shape.threads), 1u, 1u, static_cast<unsigned>(shape.shared_bytes), stream_,
                     arguments, nullptr));
    ++traffic.launches;
}

void Device::launch(const LaunchShape& shape, const void* argument) const {
    if (!times_kernels_) return launch_untimed(shape, argument);
    const std::lock_guard lock(timing_);
    for (Event& event : events_) {
        if (!event) check(in_context(create_event_, &event, 0u));
    }
    check(in_context(record_event_, events_[0], stream_));
    launch_untimed(shape, argument);
    check(in_context(record_event_, events_[1], stream_));
    wait(stream_);
    float milliseconds = 0;
    check(in_context(elapsed_time_, &milliseconds, events_[0], events_[1]));
    kernel_seconds_[shape.kernel] += milliseconds / 1000;
}

std::map<std::string, double> Device::kernel_seconds() const {
    const std::lock_guard lock(timing_);
    return kernel_seconds_;
}

}  // namespace aranya::cuda
