#include "thread_pool.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#ifdef ARANYA_STEP_RECORDER
#include "step_recorder.hpp"
#endif

namespace aranya {
namespace {

constexpr std::chrono::microseconds kSpinTime{300};

template <class Ready>
bool pause_until(Ready ready, int looks) {
    for (; looks > 0; --looks) {
        if (ready()) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("isb");  // `yield` takes no time on most cores
#endif
    }
    return false;
}

// Waits for up to `patience`. It soon yields now and then, so that it gives way on a busy machine. Between times it
// pauses, since system calls would take cycles from a thread that works on the same core.
template <class Ready>
bool spin_until(Ready ready, std::chrono::microseconds patience) {
    if (pause_until(ready, 400)) return true;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
        if (pause_until(ready, 100)) return true;
    }
    return false;
}

class ThreadPool {
public:
    bool try_run(const ParallelStep& step) {
        if (step.tasks >= kMaxTasks || busy_.exchange(true, std::memory_order_acquire)) return false;
        struct Release {
            std::atomic<bool>& busy;
            ~Release() { busy.store(false, std::memory_order_release); }
        } release{busy_};
        for (; workers_ + 1 < step.threads; ++workers_) std::thread(&ThreadPool::serve, this, workers_ + 1).detach();

        unfinished_.store(step.tasks, std::memory_order_relaxed);
        for (int thread = 0; thread < step.threads; ++thread) {
            Share& share = shares_[thread];
            share.function = step.function;
            share.context = step.context;
            const Offer offer{step.start_of(thread), step.start_of(thread + 1), static_cast<uint64_t>(step.threads)};
            share.offer.store(offer, std::memory_order_release);
        }
        // One barrier serves all those stores. Were a thread still missed as it fell asleep, others would do its share.
        unfinished_.fetch_add(0);
        for (int thread = 1; thread < step.threads; ++thread) wake(thread);
        work(0);
        wait_until(0, [&] { return unfinished_.load() == 0; });
        if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
        return true;
    }

private:
    static constexpr size_t kMaxTasks = size_t{1} << 26;

    // A thread's unclaimed tasks, in one word so that one exchange claims a task of the current step.
    struct Offer {
        uint64_t front : 26, back : 26, threads : 12;
        bool open_to(int thread) const { return front < back && thread < static_cast<int>(threads); }
    };

    // One cache line tells a thread that there is work, and what it is.
    struct alignas(64) Share {
        std::atomic<Offer> offer{};
        decltype(ParallelStep::function) function = nullptr;
        const void* context = nullptr;
    };

    // One for each thread, so that a step of few tasks leaves the other threads asleep.
    struct alignas(64) Sleeper {
        std::atomic<bool> is_asleep{false};
        std::mutex mutex;
        std::condition_variable wakeup;
    };

    void work(int thread) {
        const int threads = shares_[thread].offer.load().threads;
        for (int turn = 0; turn < threads; ++turn) {
            const size_t finished = take_tasks(shares_[(thread + turn) % threads], thread, turn == 0);
            if (finished == 0 || unfinished_.fetch_sub(finished) != finished) continue;
            if (thread != 0) wake(0);
            return;
        }
    }

    // Returns how many it ran.
    size_t take_tasks(Share& share, int thread, bool from_the_front) {
        size_t finished = 0;
        Offer offer = share.offer.load();
        while (offer.open_to(thread)) {
            Offer rest = offer;
            const size_t task = from_the_front ? rest.front++ : --rest.back;
            if (!share.offer.compare_exchange_weak(offer, rest)) continue;
            try {
                share.function(share.context, task, thread);
            } catch (...) {
                const std::lock_guard lock(mutex_);
                error_ = std::current_exception();
            }
            ++finished;
            offer = share.offer.load();
        }
        return finished;
    }

    void serve(int thread) {
        for (;;) {
            wait_until(thread, [&] { return shares_[thread].offer.load().open_to(thread); });
            work(thread);
        }
    }

    template <class Ready>
    void wait_until(int thread, Ready ready) {
        Sleeper& sleeper = sleepers_[thread];
        while (!spin_until(ready, kSpinTime)) {
            std::unique_lock lock(sleeper.mutex);
            sleeper.is_asleep.store(true);
            if (!ready()) sleeper.wakeup.wait(lock, [&] { return !sleeper.is_asleep.load(); });
            sleeper.is_asleep.store(false);
        }
    }

    void wake(int thread) {
        Sleeper& other = sleepers_[thread];
        if (!other.is_asleep.load()) return;
        const std::lock_guard lock(other.mutex);
        other.is_asleep.store(false);
        other.wakeup.notify_one();
    }

    std::array<Share, kMaxThreads> shares_;
    alignas(64) std::atomic<size_t> unfinished_{0};
    alignas(64) std::atomic<bool> busy_{false};
    int workers_ = 0;
    std::exception_ptr error_;
    std::mutex mutex_;
    std::array<Sleeper, kMaxThreads> sleepers_;
};

// Never destroyed: their threads outlive static destructors, and a forked child must abandon the parent's.
std::array<std::atomic<ThreadPool*>, kMaxThreads> pools;
thread_local int pool_number = 0;

#ifndef _WIN32
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
    for (auto& pool : pools) pool.store(nullptr);
});
#endif

ThreadPool& find_pool() {
    ThreadPool* pool = pools[pool_number].load();
    if (pool) return *pool;
    auto made = std::make_unique<ThreadPool>();
    return pools[pool_number].compare_exchange_strong(pool, made.get()) ? *made.release() : *pool;
}

}  // namespace

void use_pool(int number) { pool_number = std::clamp(number, 0, kMaxThreads - 1); }

void run_on_pool(const ParallelStep& step) {
#ifdef ARANYA_STEP_RECORDER
    if (StepRecorder* recorder = StepRecorder::of_this_thread()) return recorder->run(step);
#endif
    if (!find_pool().try_run(step)) step.run_alone();
}

}  // namespace aranya
