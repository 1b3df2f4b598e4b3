#pragma once

#include <vector>

#include "pointwise.hpp"
#include "quantile_select.hpp"

namespace aranya {

// A loss whose leaves take a quantile of their residuals: the pinball loss, the absolute error or Huber's.
class QuantileLoss : public FusedLoss {
public:
    // `levels` has one for each output. For Huber's loss, it is the quantile of the errors that sets delta.
    // With `amounts`, the targets are their logarithms. Those are fitted, but the loss is that of exp(raw).
    QuantileLoss(LossKind, const double* targets, const double* amounts, const double* weights, size_t rows,
                 std::vector<double> levels, double total_weight);

    double differentiate(const double* raw, double* gradient, double* hessian, int threads) override;
    double evaluate(const double* raw, int threads) override;

    bool has_hessian() const override { return false; }
    bool newton_leaves() const override { return false; }
    void best_steps(const double* raw, size_t output, const int32_t* leaves, std::span<double> steps,
                    int threads) const override;

private:
    // Each output has its own, since their trees may be grown at once.
    struct Scratch {
        Buffer<double> errors, weights;
        std::vector<QuantileSelect> selects;  // by thread
    };

    double sum_outputs(LossKind, const double* targets, const double* raw, double* gradient, int threads) const;
    double error_quantile(const double* raw, size_t output, double level, bool counts_zeros) const;
    double leaf_step(std::span<const double> residuals, const double* leaf_weights, size_t output,
                     QuantileSelect&) const;

    LossKind kind_;
    const double *targets_, *amounts_;
    std::vector<double> levels_;
    double total_weight_;
    double delta_ = 0;  // Huber's, for the current round
    mutable std::vector<Scratch> scratch_;
    Buffer<double> unused_gradient_, predictions_;
};

}  // namespace aranya
