#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace aranya::cuda {

// Python sees these as the classes of the same names in aranya.cuda.errors.
struct DeviceError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct DeviceMemoryError : DeviceError {
    DeviceMemoryError() : DeviceError("device='cuda' ran out of GPU memory. device='cpu' gives the same result.") {}
};

// What has been asked of a device so far.
struct Traffic {
    std::atomic<uint64_t> launches{}, bytes_to_device{}, bytes_to_host{};
    std::atomic<uint64_t> reads{};  // copies to the host that it waited for
    std::atomic<uint64_t> waits{};  // for any reason
    std::atomic<uint64_t> allocations{};
};

struct LaunchShape {
    const char* kernel;
    size_t blocks, threads, shared_bytes;
};

// Calls into NVIDIA's driver. Python opens the GPU and finds the addresses, so the core links to nothing of CUDA's.
//
// All threads queue their work on one stream, so it runs in the order of the calls. Only large copies use others.
class Device {
public:
    using Addresses = std::map<std::string, uintptr_t, std::less<>>;
    using Stream = uintptr_t;

    static constexpr Stream kStreamOfThread = 2;

    // `resident_blocks` of AddRows run at once.
    Device(const Addresses& calls, uintptr_t context, Addresses kernels, size_t resident_blocks);
    Device(const Device&) = delete;

    void* allocate(size_t bytes) const;
    void free(void* memory) const noexcept;
    void* allocate_pinned(size_t bytes) const;
    void free_pinned(void* memory) const noexcept;
    size_t free_bytes() const;
    // The number of the GPU that has this memory, or -1 if none does.
    int ordinal_of(const void* memory) const;

    // These only queue their work. The host's side of a copy must stay as it is until `wait`.
    void send(void* to, const void* from, size_t bytes, Stream) const;
    void fetch(void* to, const void* from, size_t bytes, Stream) const;
    void copy(void* to, const void* from, size_t bytes) const;
    void zero(void* memory, size_t bytes) const;
    void launch(const LaunchShape&, const void* argument) const;

    void wait(Stream) const;
    // Waits for the shared stream, whatever has gone wrong.
    void drain() const noexcept;
    Stream stream() const { return stream_; }

    // While it is on, each launch is waited for, and timed on the device.
    void time_kernels(bool on) { times_kernels_ = on; }
    std::map<std::string, double> kernel_seconds() const;

    const size_t resident_blocks;
    mutable Traffic traffic;

private:
    using Event = uintptr_t;

    template <class Call, class... Arguments>
    int in_context(Call call, Arguments... arguments) const;
    void check(int status) const;
    void launch_untimed(const LaunchShape&, const void* argument) const;

    uintptr_t context_;
    Addresses kernels_;
    Stream stream_ = 0;

    std::atomic<bool> times_kernels_ = false;
    mutable std::mutex timing_;
    mutable std::array<Event, 2> events_{};
    mutable std::map<std::string, double> kernel_seconds_;

    int (*push_)(uintptr_t);
    int (*pop_)(uintptr_t*);
    int (*describe_)(int, const char**);
    int (*allocate_)(void**, size_t);
    int (*free_)(void*);
    int (*allocate_pinned_)(void**, size_t, unsigned);
    int (*free_pinned_)(void*);
    int (*memory_info_)(size_t*, size_t*);
    int (*pointer_attribute_)(void*, int, const void*);
    int (*copy_)(void*, const void*, size_t, Stream);
    int (*set_)(void*, uint8_t, size_t, Stream);
    int (*launch_)(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
                   const void**, void**);
    int (*create_stream_)(Stream*, unsigned);
    int (*wait_)(Stream);
    int (*create_event_)(Event*, unsigned);
    int (*record_event_)(Event, Stream);
    int (*elapsed_time_)(float*, Event, Event);
};

// Owns some of the device's memory. An empty one's data is null.
template <class T>
class DeviceBuffer {
public:
    DeviceBuffer(const Device& device, size_t size)
        : device_(device), data_(static_cast<T*>(device.allocate(size * sizeof(T)))), size_(size) {}
    DeviceBuffer(const DeviceBuffer&) = delete;
    ~DeviceBuffer() { device_.free(data_); }

    T* data() const { return data_; }
    size_t size() const { return size_; }
    void zero() const { device_.zero(data_, size_ * sizeof(T)); }

private:
    const Device& device_;
    T* data_;
    size_t size_;
};

// Owns some of the host's memory, which the device can copy to and from by itself.
class PinnedBuffer {
public:
    PinnedBuffer(const Device& device, size_t bytes)
        : device_(device), data_(static_cast<std::byte*>(device.allocate_pinned(bytes))) {}
    PinnedBuffer(const PinnedBuffer&) = delete;
    ~PinnedBuffer() { device_.free_pinned(data_); }

    std::byte* data() const { return data_; }

private:
    const Device& device_;
    std::byte* data_;
};

}  // namespace aranya::cuda
