// A GPU and its driver, played by the host. It runs the kernels' own source, with a block's threads as fibres. Blocks
// run in shuffled orders, and so do threads, between barriers and now and then at an atomic addition. New memory,
// shared or not, is full of noise and no larger than was asked for, so that a sanitizer sees what goes past it.
// What is queued on a stream is put off until something waits for that stream, so that a missing wait shows.
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "cuda/kernels/all_tasks.hpp"

namespace {

enum Status {
    kSuccess = 0,
    kInvalidValue = 1,
    kOutOfMemory = 2,
    kNotInitialized = 3,
    kInvalidDevice = 101,
    kInvalidImage = 200,
    kInvalidContext = 201,
    kInvalidHandle = 400,
    kNotFound = 500,
    kNotReady = 600,
    kLaunchFailed = 719,
};
enum class State { kRunning, kAtBarrier, kDone };

constexpr size_t kMostThreads = 1024;
constexpr size_t kStackBytes = 1 << 15;

struct Fibre {
    void* registers[5];
    State state;
    std::unique_ptr<char[]> stack;
};

struct {
    unsigned x;
} threadIdx, blockIdx;

unsigned char* shared_memory;
std::mutex busy;
using Allocations = std::map<const char*, size_t>;
Allocations allocations, pinned_allocations;
size_t capacity = SIZE_MAX;
size_t allocated;
uint64_t draws;
thread_local int context_depth;

Fibre fibres[kMostThreads], scheduler;
void (*kernel)(const void*);
const void* arguments;

uint64_t draw() { return aranya::hash64(0, draws++); }

void shuffle(std::vector<unsigned>& items) {
    for (unsigned i = items.size(); i > 1; --i) std::swap(items[i - 1], items[aranya::below(draw(), i)]);
}

// These skip the signal masks, which make swapcontext a hundred times slower.
#define UNINSTRUMENTED __attribute__((noipa, no_sanitize("address", "thread", "undefined")))
UNINSTRUMENTED void resume(Fibre& fibre) { __builtin_longjmp(fibre.registers, 1); }
UNINSTRUMENTED void pass(Fibre& from, Fibre& to) {
    if (!__builtin_setjmp(from.registers)) resume(to);
}

void give_way(State state) {
    Fibre& fibre = fibres[threadIdx.x];
    fibre.state = state;
    pass(fibre, scheduler);
}

void serve() {
    for (;;) {
        give_way(State::kDone);
        kernel(arguments);
    }
}

UNINSTRUMENTED void start_fibre(unsigned thread) {
    ucontext_t context{};
    getcontext(&context);
    fibres[thread].stack.reset(new char[kStackBytes + thread % 64 * 64]);  // staggered, or all would share a cache set
    context.uc_stack = {.ss_sp = fibres[thread].stack.get(), .ss_flags = 0, .ss_size = kStackBytes + thread % 64 * 64};
    makecontext(&context, serve, 0);
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

// Returns false if some threads ended while others wait at a barrier.
bool run_block(unsigned threads) {
    std::vector<unsigned> running;
    for (;;) {
        running.resize(threads);
        std::iota(running.begin(), running.end(), 0u);
        while (!running.empty()) {
            shuffle(running);
            for (const unsigned thread : running) pass(scheduler, fibres[threadIdx.x = thread]);
            std::erase_if(running, [](unsigned thread) { return fibres[thread].state != State::kRunning; });
        }
        const auto done = std::ranges::count(fibres, fibres + threads, State::kDone, &Fibre::state);
        if (done) return done == threads;
    }
}

void __syncthreads() { give_way(State::kAtBarrier); }

template <class Number>
Number atomicAdd(Number* sum, Number amount) {
    static uint32_t until_pause = 1;
    if (--until_pause == 0) {
        until_pause = 1 + draw() % 128;
        give_way(State::kRunning);
    }
    return (*sum += amount) - amount;
}

template <class Number>
Number atomicCAS(Number* place, Number expected, Number desired) {
    if (draw() % 4 == 0) give_way(State::kRunning);
    const Number found = *place;
    if (found == expected) *place = desired;
    return found;
}

uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    const auto byte = [&](int place) {
        return uint8_t((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * place & 7));
    };
    return byte(0) | byte(1) << 8 | byte(2) << 16 | uint32_t{byte(3)} << 24;
}

// Whether one allocation has all of these bytes.
bool holds(const Allocations& among, const void* memory, size_t bytes = 1) {
    const auto* first = static_cast<const char*>(memory);
    auto after = among.upper_bound(first);
    return after != among.begin() && (--after, first + bytes <= after->first + after->second);
}

using Kernel = void (*)(const void*);

std::map<uintptr_t, size_t>& argument_sizes() {
    static std::map<uintptr_t, size_t> sizes;
    return sizes;
}

Status run_grid(Kernel function, unsigned blocks, unsigned threads, unsigned shared_bytes, const void* argument) {
    for (unsigned thread = 0; thread < threads; ++thread) {
        if (!fibres[thread].stack) start_fibre(thread);
    }
    const auto shared = std::make_unique<unsigned char[]>(shared_bytes);
    kernel = function;
    arguments = argument;
    shared_memory = shared.get();
    std::vector<unsigned> order(blocks);
    std::iota(order.begin(), order.end(), 0u);
    shuffle(order);
    for (const unsigned block : order) {
        blockIdx.x = block;
        std::memset(shared_memory, 1 + draw() % 255, shared_bytes);
        if (run_block(threads)) continue;
        for (Fibre& fibre : fibres) fibre.stack.reset();
        return kLaunchFailed;
    }
    return kSuccess;
}

struct Stream {
    std::vector<std::function<Status()>> queued;

    Status finish() {
        for (const auto& work : std::exchange(queued, {})) {
            if (const Status status = work()) return status;
        }
        return kSuccess;
    }
};

constexpr uintptr_t kLegacyStream = 1;
constexpr uintptr_t kStreamOfThread = 2;
std::map<uintptr_t, Stream> streams{{kLegacyStream, {}}};

// Null if there is no such stream, or no context.
Stream* find_stream(uintptr_t handle) {
    thread_local Stream of_thread;
    if (context_depth == 0) return nullptr;
    if (handle == kStreamOfThread) return &of_thread;
    return streams.contains(handle) ? &streams.at(handle) : nullptr;
}

Status enqueue(uintptr_t handle, std::function<Status()> work) {
    Stream* stream = find_stream(handle);
    if (!stream) return kInvalidHandle;
    stream->queued.push_back(std::move(work));
    return kSuccess;
}

struct Event {
    std::chrono::steady_clock::time_point time;
    bool has_happened = false;
};

Status allocate(Allocations& among, void** memory, size_t bytes) {
    if (context_depth == 0) return kInvalidContext;
    if (bytes == 0) return kInvalidValue;
    *memory = std::memset(std::malloc(bytes), 1 + draw() % 255, bytes);
    among[static_cast<char*>(*memory)] = bytes;
    return kSuccess;
}

// It waits for no stream, and spoils the memory for whatever is still queued.
Status release(Allocations& among, void* memory) {
    const auto allocation = among.extract(static_cast<char*>(memory));
    if (allocation.empty()) return kInvalidValue;
    explicit_bzero(memory, allocation.mapped());
    return std::free(memory), kSuccess;
}

}  // namespace

#define ARANYA_ENTRY(name, Task)                                                                                   \
    extern "C" void name(const Launch<Task>&);                                                                     \
    static const size_t name##_bytes = argument_sizes()[reinterpret_cast<uintptr_t>(name)] = sizeof(Launch<Task>); \
    extern "C" void name(const Launch<Task>& launch)
#define ARANYA_INLINE inline
#define ARANYA_UNROLL
#include "cuda/kernels/all.cu"

extern "C" {

size_t bytes_copied;  // between the host and the device
size_t launches, reads;
size_t allocations_left = SIZE_MAX;
int gpu_of_all_memory = 0;

size_t bytes_allocated() { return allocated; }
void set_capacity(size_t bytes) { capacity = bytes; }

int cuCtxPushCurrent(uintptr_t) {
    ++context_depth;
    return kSuccess;
}

int cuCtxPopCurrent(uintptr_t*) {
    if (context_depth == 0) return kInvalidContext;
    --context_depth;
    return kSuccess;
}

int cuGetErrorString(int status, const char** text) {
    *text =
        status == kLaunchFailed ? "a block's threads did not all reach a barrier" : "the stand-in refuses this call";
    return kSuccess;
}

int cuMemAlloc(void** memory, size_t bytes) {
    const std::lock_guard lock(busy);
    if (bytes > capacity - allocated || allocations_left == 0) return kOutOfMemory;
    --allocations_left;
    const Status status = allocate(allocations, memory, bytes);
    if (status == kSuccess) allocated += bytes;
    return status;
}

int cuMemFree(void* memory) {
    const std::lock_guard lock(busy);
    allocated -= allocations.at(static_cast<char*>(memory));
    return release(allocations, memory);
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
    const std::lock_guard lock(busy);
    return allocate(pinned_allocations, memory, bytes);
}

int cuMemFreeHost(void* memory) {
    const std::lock_guard lock(busy);
    return release(pinned_allocations, memory);
}

int cuMemGetInfo(size_t* free, size_t* total) {
    const std::lock_guard lock(busy);
    *total = std::min(capacity, size_t{80} << 30);
    *free = *total - allocated;
    return context_depth ? kSuccess : kInvalidContext;
}

int cuPointerGetAttribute(int* value, int attribute, const void* memory) {
    constexpr int kDeviceOrdinal = 9;
    const std::lock_guard lock(busy);
    if (attribute != kDeviceOrdinal || !holds(allocations, memory)) return kInvalidValue;
    return *value = gpu_of_all_memory, kSuccess;
}

int cuStreamCreate(uintptr_t* handle, unsigned) {
    const std::lock_guard lock(busy);
    if (context_depth == 0) return kInvalidContext;
    streams[*handle = 0x100 + streams.size()];
    return kSuccess;
}

int cuStreamSynchronize(uintptr_t handle) {
    const std::lock_guard lock(busy);
    Stream* stream = find_stream(handle);
    return stream ? stream->finish() : kInvalidHandle;
}

// The host's memory is read and written only when the copy runs, whether it is pinned or not.
int cuMemcpyAsync(void* to, const void* from, size_t bytes, uintptr_t stream) {
    const std::lock_guard lock(busy);
    const bool is_to_device = holds(allocations, to, bytes);
    const bool is_from_device = holds(allocations, from, bytes);
    if (!is_to_device && !is_from_device) return kInvalidValue;
    if (is_to_device != holds(allocations, to) || is_from_device != holds(allocations, from)) return kInvalidValue;
    if (is_to_device != is_from_device) bytes_copied += bytes;
    reads += !is_to_device;
    return enqueue(stream, [=] { return std::memcpy(to, from, bytes), kSuccess; });
}

int cuMemsetD8Async(void* memory, uint8_t value, size_t bytes, uintptr_t stream) {
    const std::lock_guard lock(busy);
    if (!holds(allocations, memory, bytes)) return kInvalidValue;
    return enqueue(stream, [=] { return std::memset(memory, value, bytes), kSuccess; });
}

int cuLaunchKernel(Kernel function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared_bytes, uintptr_t stream, const void** list, void**) {
    const std::lock_guard lock(busy);
    if (blocks == 0 || threads > kMostThreads) return kInvalidValue;
    ++launches;
    const auto* first = static_cast<const char*>(list[0]);
    const std::vector<char> argument(first, first + argument_sizes().at(reinterpret_cast<uintptr_t>(function)));
    return enqueue(stream, [=] { return run_grid(function, blocks, threads, shared_bytes, argument.data()); });
}

int cuEventCreate(Event** event, unsigned) {
    static std::vector<std::unique_ptr<Event>> events;
    const std::lock_guard lock(busy);
    return *event = events.emplace_back(std::make_unique<Event>()).get(), kSuccess;
}

int cuEventRecord(Event* event, uintptr_t stream) {
    const std::lock_guard lock(busy);
    event->has_happened = false;
    return enqueue(stream, [=] { return *event = {std::chrono::steady_clock::now(), true}, kSuccess; });
}

int cuEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
    const std::lock_guard lock(busy);
    if (!start->has_happened || !end->has_happened) return kNotReady;
    return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), kSuccess;
}

// Plays a producer that makes another stream wait for its own.
int order_streams(uintptr_t first, uintptr_t second) {
    const std::lock_guard lock(busy);
    return enqueue(second, [=] { return streams.at(first).finish(); });
}
}
