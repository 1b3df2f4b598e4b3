#pragma once

#include <algorithm>
#include <cstddef>

namespace aranya {

inline constexpr int kMaxThreads = 256;

using TaskFunction = void (*)(const void* context, size_t task, int thread);
void run_on_pool(size_t tasks, int threads, TaskFunction function, const void* context);

// Picks the pool that serves this thread. All start on pool 0, so callers that know nothing of each other don't each
// take every core. Those that have shared out the cores pick one each.
void use_pool(int number);

// Calls body(task, thread) once for each task, with thread < threads. Any thread may take any task, so
// results must not depend on `thread`. While the pool serves another caller, the tasks run on this one.
template <class Body>
void parallel_for(size_t tasks, int threads, const Body& body) {
    if (threads <= 1 || tasks <= 1) {
        for (size_t task = 0; task < tasks; ++task) body(task, 0);
        return;
    }
    const auto call = [](const void* context, size_t task, int thread) {
        (*static_cast<const Body*>(context))(task, thread);
    };
    run_on_pool(tasks, threads, call, &body);
}

// Calls body(begin, end, thread) on consecutive blocks whose bounds don't depend on the thread count.
template <class Body>
void parallel_blocks(size_t size, size_t block, int threads, const Body& body) {
    parallel_for((size + block - 1) / block, threads,
                 [&](size_t task, int thread) { body(task * block, std::min(size, (task + 1) * block), thread); });
}

}  // namespace aranya
