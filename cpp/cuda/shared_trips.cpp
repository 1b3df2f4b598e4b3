#include "shared_trips.hpp"

#include <algorithm>

namespace aranya::cuda {

void SharedTrips::run(const Step& step) {
    Job job{step};
    std::unique_lock lock(mutex_);
    jobs_.push_back(&job);
    job.woken.wait(lock, [&] { return job.has_ended || !has_driver_; });
    if (!job.has_ended) {
        has_driver_ = true;
        while (!job.has_ended) {
            const auto ashore = std::ranges::find(jobs_, false, &Job::is_aboard);
            ashore == jobs_.end() ? depart(lock) : advance(lock, **ashore);
        }
        has_driver_ = false;
        if (!jobs_.empty()) jobs_.front()->woken.notify_one();
    }
    if (job.error) std::rethrow_exception(job.error);
}

void SharedTrips::run_once(const std::function<void(Trip&)>& add_tasks) {
    bool is_added = false;
    run([&](Trip& trip) {
        if (std::exchange(is_added, true)) return false;
        add_tasks(trip);
        return true;
    });
}

// A job that fails stays aboard, since tasks that it has added still use its memory.
void SharedTrips::advance(std::unique_lock<std::mutex>& lock, Job& job) {
    bool is_aboard = true;
    lock.unlock();
    try {
        is_aboard = job.step(trip_);
    } catch (...) {
        job.error = std::current_exception();
    }
    lock.lock();
    job.is_aboard = is_aboard;
    if (!is_aboard) release(job);
}

void SharedTrips::depart(std::unique_lock<std::mutex>& lock) {
    std::exception_ptr error;
    lock.unlock();
    try {
        trip_.run();
    } catch (...) {
        error = std::current_exception();
    }
    lock.lock();
    for (size_t place = jobs_.size(); place-- > 0;) {
        Job& job = *jobs_[place];
        if (std::exchange(job.is_aboard, false) && !job.error) job.error = error;
        if (job.error) release(job);
    }
}

void SharedTrips::release(Job& job) {
    std::erase(jobs_, &job);
    job.has_ended = true;
    job.woken.notify_one();
}

}  // namespace aranya::cuda
