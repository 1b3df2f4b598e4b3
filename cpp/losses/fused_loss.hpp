#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace aranya {

// A built-in loss of one set of rows, whose targets and weights it holds. aranya/losses has the definitions.
// Raw scores and derivatives have a row for each output. One thread at a time may use it, except for `best_steps`.
class FusedLoss {
public:
    FusedLoss(size_t rows, size_t outputs, const double* weights) : rows(rows), outputs(outputs), weights(weights) {}
    virtual ~FusedLoss() = default;

    // Writes the unweighted derivatives that trees are grown on, and returns the weighted sum of the losses.
    virtual double differentiate(const double* raw, double* gradient, double* hessian, int threads) = 0;
    // Returns only that sum.
    virtual double evaluate(const double* raw, int threads) = 0;

    virtual bool has_hessian() const { return true; }
    virtual bool newton_leaves() const { return true; }
    // For a loss without Newton leaves: writes each leaf's best step on one output. `raw` has only that output's
    // scores. Rows that are labelled steps.size() are passed over.
    virtual void best_steps(const double* /*raw*/, size_t /*output*/, const int32_t* /*leaves*/,
                            std::span<double> /*steps*/, int /*threads*/) const {
        throw std::logic_error("this loss takes Newton steps");
    }

    const size_t rows;
    const size_t outputs;
    const double* const weights;  // may be null
};

}  // namespace aranya
