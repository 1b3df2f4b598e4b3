#pragma once

#include "../../rules/portable.hpp"

// What the host and the kernels agree on. A kernel works on tasks: structs that also give its name, its threads to a
// block, the layout of a block's shared memory and the blocks that the task takes. Their pointers are to the device.
namespace aranya::cuda {

inline constexpr uint32_t kWarp = 32;
inline constexpr size_t kArgumentBytes = 4096;

struct NothingShared {};

// A kernel's one argument. The tasks may belong to different trees and boosters.
template <class Task>
struct Launch {
    static constexpr uint32_t kRoom = (kArgumentBytes - 16) / (sizeof(Task) + sizeof(uint32_t));
    static constexpr uint32_t kMostTasks = Task::kMostTasks < kRoom ? Task::kMostTasks : kRoom;

    uint32_t count;
    uint32_t first_blocks[kMostTasks];
    Task tasks[kMostTasks];
};

}  // namespace aranya::cuda
