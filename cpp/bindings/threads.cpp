#include <atomic>
#include <csignal>
#include <memory>

#include "../thread_pool.hpp"
#include "arrays.hpp"

#ifdef ARANYA_STEP_RECORDER
#include "../step_recorder.hpp"
#endif

namespace aranya {

#ifdef ARANYA_STEP_RECORDER
namespace {

nb::object record_steps(bool goes_on) {
    const std::unique_ptr<StepRecorder> last(
        std::exchange(StepRecorder::of_this_thread(), goes_on ? new StepRecorder : nullptr));
    std::vector<double> fields;
    for (size_t i = 0; last && i < last->steps.size(); ++i) {
        const auto [start, end, longest, threads, tasks] = last->steps[i];
        fields.insert(fields.end(), {start, end, longest, threads, tasks});
    }
    return to_numpy<double>(std::move(fields));
}

// The profiling timer's signal comes to whichever thread is running, and its handler asks whether that holds the GIL.
int (*holds_the_gil)() = nullptr;
std::atomic<int> samples_by_answer[2];

void start_gil_samples([[maybe_unused]] uintptr_t check) {
#ifndef _WIN32
    holds_the_gil = reinterpret_cast<int (*)()>(check);
    struct sigaction action = {};
    action.sa_handler = [](int) { ++samples_by_answer[holds_the_gil() != 0]; };
    action.sa_flags = SA_RESTART;
    sigaction(SIGPROF, &action, nullptr);
#endif
}

nb::tuple take_gil_samples() {
    return nb::make_tuple(samples_by_answer[1].exchange(0), samples_by_answer[0].exchange(0));
}

}  // namespace
#endif

void bind_threads(nb::module_& module) {
    module.attr("MAX_THREADS") = kMaxThreads;
    module.def("use_pool", &use_pool, "number"_a);
#ifdef ARANYA_STEP_RECORDER
    module.def(
        "record_steps", &record_steps, "goes_on"_a,
        "Return the start, end, longest thread's time, threads and tasks of this thread's steps since the last call.");
    module.def("start_gil_samples", &start_gil_samples, "check"_a, "Handle SIGPROF, given PyGILState_Check's address.");
    module.def("take_gil_samples", &take_gil_samples,
               "Return how many signals have found the GIL held and released since the last call.");
#endif
}

}  // namespace aranya
