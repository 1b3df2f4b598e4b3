#pragma once

#include <vector>

#include "../buffer.hpp"
#include "../rules/losses.hpp"
#include "fused_loss.hpp"

namespace aranya {

enum class LossKind { kSquaredError, kLogistic, kSoftmax, kTweedie, kMeanOnLogLink, kPinball, kAbsoluteError, kHuber };

constexpr bool writes_hessians(LossKind kind) {
    return kind == LossKind::kLogistic || kind == LossKind::kSoftmax || kind == LossKind::kTweedie ||
           kind == LossKind::kMeanOnLogLink;
}

// Writes any number of rows' derivatives, and returns the weighted sum of their losses. `rows.power` is the loss's one
// parameter: Tweedie's power, the pinball loss's level or Huber's delta.
double sum_losses(LossKind, const LossRows& rows, int threads);

// A loss with Newton steps in which each row stands alone. With `scales`, each output has a row of targets of its own,
// and the loss is the mean of theirs, each times its scale.
class PointwiseLoss : public FusedLoss {
public:
    PointwiseLoss(LossKind, const double* targets, const double* weights, size_t rows, size_t outputs, double power,
                  std::vector<double> scales);

    double differentiate(const double* raw, double* gradient, double* hessian, int threads) override;
    double evaluate(const double* raw, int threads) override;
    bool has_hessian() const override { return writes_hessians(kind_); }

private:
    LossKind kind_;
    const double* targets_;
    double power_;
    std::vector<double> scales_;
    Buffer<double> unused_derivatives_;
};

}  // namespace aranya
