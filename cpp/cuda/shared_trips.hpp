#pragma once

#include <condition_variable>
#include <exception>
#include <functional>

#include "trip.hpp"

namespace aranya::cuda {

// Lets the jobs of several threads share their round trips.
//
// One of the threads takes all jobs a step further, runs the trip, and goes on so until its own job ends. Then another
// takes over. A job joins at the next trip, and no trip waits for a job that hasn't come.
class SharedTrips {
public:
    // Reads what the last trip brought, and adds to the next one. Returns false if it has ended instead.
    // Any thread may call it, so it must not touch Python.
    using Step = std::function<bool(Trip&)>;

    explicit SharedTrips(const Device& device) : trip_(device) {}

    // Returns once the job has ended. It throws what the job threw, or a trip that the job was on.
    void run(const Step&);
    // A job of one trip.
    void run_once(const std::function<void(Trip&)>& add_tasks);

private:
    struct Job {
        const Step& step;
        bool is_aboard = false;  // whether the trip that is being filled may have tasks of its own
        bool has_ended = false;
        std::exception_ptr error{};
        std::condition_variable woken{};
    };

    void advance(std::unique_lock<std::mutex>&, Job&);
    void depart(std::unique_lock<std::mutex>&);
    void release(Job&);

    std::mutex mutex_;
    std::vector<Job*> jobs_;
    bool has_driver_ = false;
    Trip trip_;  // only the driver touches it
};

}  // namespace aranya::cuda
