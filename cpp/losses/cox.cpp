#include "cox.hpp"

#include "../kernels/kernels.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsPerTask = 16384;
constexpr double kLowestLogRatio = -500;

}  // namespace

// It leaves the rows' hazard ratios and the events' remaining risks for `differentiate`.
double CoxLoss::evaluate(const double* raw, int threads) {
    double top = 0;
    for (size_t row = 0; row < rows; ++row) top = larger(raw[row], top);
    parallel_blocks(rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        for (size_t row = begin; row < end; ++row) ratios_[row] = larger(kLowestLogRatio, raw[row] - top);
        kernels().exp(&ratios_[begin], end - begin, &ratios_[begin]);
    });

    sums_.assign(sets_.times, {});
    double ended_scores = 0;
    for (size_t row = 0; row < rows; ++row) {
        const double weight = weights ? weights[row] : 1.0;
        TimeSums& risks = sums_[sets_.time_of_row[row]];
        risks.of_all += ratios_[row] * weight;
        risks.of_ended += ratios_[row] * weight * sets_.ended[row];
        ended_scores += raw[row] * sets_.ended[row] * weight;
    }
    for (size_t time = sets_.times; time-- > 1;) sums_[time - 1].of_all += sums_[time].of_all;

    parallel_blocks(remaining_.size(), kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        for (size_t event = begin; event < end; ++event) {
            const TimeSums& risks = sums_[sets_.time_of_event[event]];
            remaining_[event] = risks.of_all - sets_.gone[event] * risks.of_ended;
        }
        kernels().log(&remaining_[begin], end - begin, &logs_[begin]);
    });
    double total = 0;
    for (size_t event = 0; event < logs_.size(); ++event) total += sets_.share[event] * (logs_[event] + top);
    return total - ended_scores;
}

double CoxLoss::differentiate(const double* raw, double* gradient, double* hessian, int threads) {
    const double total = evaluate(raw, threads);

    // The sums become the hazard up to each time, and the part of it that the rows which end then are spared.
    sums_.assign(sets_.times, {});
    for (size_t event = 0; event < remaining_.size(); ++event) {
        TimeSums& hazards = sums_[sets_.time_of_event[event]];
        const double hazard = sets_.share[event] / remaining_[event];
        hazards.of_all += hazard;
        hazards.of_ended += hazard * sets_.gone[event];
    }
    for (size_t time = 1; time < sets_.times; ++time) sums_[time].of_all += sums_[time - 1].of_all;

    parallel_blocks(rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        for (size_t row = begin; row < end; ++row) {
            const TimeSums& hazards = sums_[sets_.time_of_row[row]];
            const double expected_events = ratios_[row] * (hazards.of_all - sets_.ended[row] * hazards.of_ended);
            hessian[row] = expected_events;
            gradient[row] = expected_events - sets_.ended[row];
        }
    });
    return total;
}

}  // namespace aranya
