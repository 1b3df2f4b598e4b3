#pragma once

#include <vector>

#include "fused_loss.hpp"

namespace aranya {

// A view of Python's RiskSets, for one set of weights. Times are the ranks of the distinct durations.
struct RiskSets {
    std::span<const int64_t> time_of_row;
    const double* ended;  // for each row, 1 or 0
    size_t times;
    // For each event, in order of time: its weight, and the chance that each of those tied with it has already left.
    std::span<const int64_t> time_of_event;
    const double *share, *gone;
};

// Cox's negative log partial likelihood, with Efron's rule for ties.
class CoxLoss : public FusedLoss {
public:
    CoxLoss(const RiskSets& sets, const double* weights)
        : FusedLoss(sets.time_of_row.size(), 1, weights),
          sets_(sets),
          ratios_(rows),
          remaining_(sets.time_of_event.size()),
          logs_(remaining_.size()) {}

    double differentiate(const double* raw, double* gradient, double* hessian, int threads) override;
    double evaluate(const double* raw, int threads) override;

private:
    struct TimeSums {
        double of_all, of_ended;
    };

    RiskSets sets_;
    std::vector<double> ratios_;            // by row: of its hazard to the highest
    std::vector<double> remaining_, logs_;  // by event: the risk that remains, and its logarithm
    std::vector<TimeSums> sums_;            // by time
};

}  // namespace aranya
