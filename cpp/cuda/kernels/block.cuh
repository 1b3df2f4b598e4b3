#pragma once

#include "all_tasks.hpp"

// All that the kernels use of CUDA is here, with threadIdx, blockIdx, __syncthreads, __byte_perm, atomicAdd and
// atomicCAS. The tests stand in for those, and run the same source on the host.
#ifdef __CUDACC_RTC__
#define ARANYA_ENTRY(name, Task) \
    extern "C" __global__ void __launch_bounds__(Task::kThreads) name(const __grid_constant__ Launch<Task> launch)
#define ARANYA_INLINE __forceinline__
#define ARANYA_UNROLL _Pragma("unroll")

extern __shared__ __align__(16) unsigned char shared_memory[];
#endif

// The body that follows gets its task as `in`, and as `block` its place among the task's blocks.
#define ARANYA_KERNEL(name, Task)                                                     \
    static ARANYA_INLINE void name##_block(const Task& in, uint32_t block);           \
    ARANYA_ENTRY(name, Task) {                                                        \
        const uint32_t number = task_of_block(launch);                                \
        name##_block(launch.tasks[number], blockIdx.x - launch.first_blocks[number]); \
    }                                                                                 \
    static ARANYA_INLINE void name##_block(const Task& in, uint32_t block)

namespace aranya::cuda {

template <class Task>
static inline typename Task::Shared& shared_of() {
    return *reinterpret_cast<typename Task::Shared*>(shared_memory);
}

static inline void add_atomically(int64_t* sum, int64_t amount) {
    if (amount) atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(amount));
}

// For shared memory, where only 32-bit additions are native.
static inline void add_by_halves(uint32_t* low, uint32_t* high, int64_t amount) {
    const auto low_amount = static_cast<uint32_t>(amount);
    const bool carries = atomicAdd(low, low_amount) + low_amount < low_amount;
    atomicAdd(high, static_cast<uint32_t>(amount >> 32) + carries);
}

static inline int64_t joined(uint32_t low, uint32_t high) { return static_cast<int64_t>(uint64_t{high} << 32 | low); }

// How many of the first `size` places pass a test that fails from some place on.
template <class Test>
static inline uint32_t count_leading(uint32_t size, Test holds) {
    uint32_t low = 0;
    for (uint32_t high = size; low < high;) {
        const uint32_t middle = (low + high) / 2;
        if (holds(middle)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

template <class Task>
static inline uint32_t task_of_block(const Launch<Task>& launch) {
    if (Launch<Task>::kMostTasks == 1) return 0;
    return count_leading(launch.count, [&](uint32_t task) { return launch.first_blocks[task] <= blockIdx.x; }) - 1;
}

}  // namespace aranya::cuda
