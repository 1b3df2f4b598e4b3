#pragma once

#include <time.h>

#include <utility>
#include <vector>

#include "thread_pool.hpp"

namespace aranya {

// Stands in for the pool, to estimate times on more cores than there are. It runs a step's tasks one by one, each as
// the thread that would be free first. It is compiled only with the build option ARANYA_STEP_RECORDER.
class StepRecorder {
public:
    struct Record {
        double start, end;  // in seconds of this thread's processor time, which other programs don't disturb
        double longest;     // of the threads' times
        double threads;
        double tasks;
    };

    static StepRecorder*& of_this_thread() {
        static thread_local StepRecorder* recorder = nullptr;
        return recorder;
    }

    static double now() {
        timespec time;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
    }

    void run(const ParallelStep& step) {
        if (is_busy_) return step.run_alone();
        is_busy_ = true;
        struct Thread {
            size_t front, back;
            double busy = 0;
        };
        std::vector<Thread> threads;
        for (int thread = 0; thread < step.threads; ++thread)
            threads.push_back({step.start_of(thread), step.start_of(thread + 1)});
        const double start = now();
        double last = start;
        for (size_t done = 0; done < step.tasks; ++done) {
            const auto thread =
                static_cast<int>(std::ranges::min_element(threads, {}, &Thread::busy) - threads.begin());
            int owner = thread;
            while (threads[owner].front == threads[owner].back) owner = (owner + 1) % step.threads;
            step.function(step.context, owner == thread ? threads[owner].front++ : --threads[owner].back, thread);
            const double before = std::exchange(last, now());
            threads[thread].busy += std::max(0.0, last - before - clock_seconds());
        }
        const double longest = std::ranges::max(threads, {}, &Thread::busy).busy;
        steps.push_back({start, last, longest, static_cast<double>(step.threads), static_cast<double>(step.tasks)});
        is_busy_ = false;
    }

    std::vector<Record> steps;

private:
    // What one reading of the clock takes.
    static double clock_seconds() {
        static const double seconds = [] {
            constexpr int kReadings = 1000;
            const double start = now();
            for (int reading = 1; reading < kReadings; ++reading) now();
            return (now() - start) / kReadings;
        }();
        return seconds;
    }

    bool is_busy_ = false;
};

}  // namespace aranya
