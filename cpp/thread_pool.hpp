#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace aranya {

inline constexpr int kMaxThreads = 256;

// One parallel step. Each thread starts on a run of tasks of its own, from the front, and then takes over those of
// others from the back. So threads seldom touch one counter, and like steps give a thread the data that it has in its
// cache.
struct ParallelStep {
    size_t tasks;
    int threads;
    const size_t* starts;  // of each thread's run, and then their end; null for runs of equal length
    void (*function)(const void* context, size_t task, int thread);
    const void* context;

    size_t start_of(int thread) const { return starts ? starts[thread] : tasks * thread / threads; }
    void run_alone() const {
        for (size_t task = 0; task < tasks; ++task) function(context, task, 0);
    }
};

void run_on_pool(const ParallelStep&);

template <class Body>
void run_step(size_t tasks, int threads, const size_t* starts, const Body& body) {
    if (threads <= 1 || tasks <= 1) {
        for (size_t task = 0; task < tasks; ++task) body(task, 0);
        return;
    }
    const auto call = [](const void* context, size_t task, int thread) {
        (*static_cast<const Body*>(context))(task, thread);
    };
    run_on_pool({tasks, threads, starts, call, &body});
}

// Picks the pool that serves this thread. All start on pool 0, so callers that know nothing of each other don't each
// take every core. Those that have shared out the cores pick one each.
void use_pool(int number);

// Calls body(task, thread) once for each task, with thread < threads. Any thread may take any task, so
// results must not depend on `thread`. While the pool serves another caller, the tasks run on this one.
template <class Body>
void parallel_for(size_t tasks, int threads, const Body& body) {
    run_step(tasks, static_cast<int>(std::min<size_t>(std::clamp(threads, 1, kMaxThreads), tasks)), nullptr, body);
}

// The same for tasks of unequal lengths, which the caller has shared out: thread t starts on those from starts[t] to
// starts[t + 1]. There are at most kMaxThreads.
template <class Body>
void parallel_shares(std::span<const size_t> starts, const Body& body) {
    run_step(starts.back(), static_cast<int>(starts.size() - 1), starts.data(), body);
}

// Calls body(begin, end, thread) on consecutive blocks whose bounds don't depend on the thread count.
template <class Body>
void parallel_blocks(size_t size, size_t block, int threads, const Body& body) {
    parallel_for((size + block - 1) / block, threads,
                 [&](size_t task, int thread) { body(task * block, std::min(size, (task + 1) * block), thread); });
}

}  // namespace aranya
