#include "pointwise.hpp"

#include <numeric>

#include "../kernels/kernels.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kCellsPerTask = 8 * kLossBlock;

// For up to kLossBlock rows. `of_error` takes the raw score less the target.
template <class OfError>
double sum_by_error(const LossRows& block, OfError of_error) {
    const LossRows rows = block;
    double losses[kLossBlock];
    for (size_t i = 0; i < rows.size; ++i) {
        const Derivatives<double> derivatives = of_error(rows.raw[i] - rows.target[i]);
        rows.gradient[i] = derivatives.gradient;
        losses[i] = derivatives.loss;
    }
    for (size_t i = 0; rows.weight && i < rows.size; ++i) losses[i] *= rows.weight[i];
    std::fill(losses + rows.size, losses + divide_up(rows.size, kLossLanes) * kLossLanes, 0.0);
    double sums[kLossLanes] = {};
    for (size_t i = 0; i < rows.size; i += kLossLanes) {
        for (size_t lane = 0; lane < kLossLanes; ++lane) sums[lane] += losses[i + lane];
    }
    return std::accumulate(sums, sums + kLossLanes, 0.0);
}

double sum_block(LossKind kind, const LossRows& rows) {
    switch (kind) {
        case LossKind::kSquaredError:
            return kernels().squared_error(rows);
        case LossKind::kLogistic:
            return kernels().logistic(rows);
        case LossKind::kSoftmax:
            return kernels().softmax(rows);
        case LossKind::kTweedie:
            return kernels().tweedie(rows);
        case LossKind::kMeanOnLogLink: {
            // Poisson's Hessian is the mean, and its gradient is the mean's error.
            kernels().exp(rows.raw, rows.size, rows.hessian);
            LossRows of_means = rows;
            of_means.raw = rows.hessian;
            return kernels().squared_error(of_means);
        }
        case LossKind::kPinball:
            return sum_by_error(rows, [level = rows.power](double error) {
                const double gradient = (0.5 - copysign(0.5, 0.0 - error)) - level;  // 1 above the target, else 0
                return Derivatives<double>{gradient * error, gradient, 0};
            });
        case LossKind::kAbsoluteError:
            return sum_by_error(rows, [](double error) {
                const double sign = copysign(0.5, error + 0.0) - copysign(0.5, 0.0 - error);  // with no branch
                return Derivatives<double>{fabs(error), sign, 0};
            });
        case LossKind::kHuber:
            break;
    }
    return sum_by_error(rows, [delta = rows.power](double error) {
        const double capped = smaller(fabs(error), delta);
        return Derivatives<double>{capped * (fabs(error) - 0.5 * capped), copysign(capped, error), 0};
    });
}

}  // namespace

double sum_losses(LossKind kind, const LossRows& rows, int threads) {
    std::vector<double> losses(divide_up(rows.size, kLossBlock));
    const size_t rows_per_task = std::max(kLossBlock, kCellsPerTask / rows.outputs / kLossBlock * kLossBlock);
    parallel_blocks(rows.size, rows_per_task, threads, [&](size_t begin, size_t end, int) {
        for (size_t at = begin; at < end; at += kLossBlock) {
            losses[at / kLossBlock] =
                sum_block(kind, {rows.target + at, rows.raw + at, rows.weight ? rows.weight + at : nullptr,
                                 rows.gradient + at, rows.hessian ? rows.hessian + at : nullptr,
                                 std::min(kLossBlock, end - at), rows.outputs, rows.output_stride, rows.power});
        }
    });
    return std::accumulate(losses.begin(), losses.end(), 0.0);
}

PointwiseLoss::PointwiseLoss(LossKind kind, const double* targets, const double* weights, size_t rows, size_t outputs,
                             double power, std::vector<double> scales)
    : FusedLoss(rows, outputs, weights), kind_(kind), targets_(targets), power_(power), scales_(std::move(scales)) {}

double PointwiseLoss::differentiate(const double* raw, double* gradient, double* hessian, int threads) {
    if (scales_.empty())
        return sum_losses(kind_, {targets_, raw, weights, gradient, hessian, rows, outputs, rows, power_}, threads);
    double total = 0;
    for (size_t output = 0, at = 0; output < outputs; ++output, at += rows) {
        const LossRows target{targets_ + at, raw + at, weights, gradient + at, hessian ? hessian + at : nullptr,
                              rows,          1,        rows,    power_};
        total += scales_[output] * sum_losses(kind_, target, threads);
    }
    return total / static_cast<double>(outputs);
}

double PointwiseLoss::evaluate(const double* raw, int threads) {
    double* unused = unused_derivatives_.at_least(2 * outputs * rows);
    return differentiate(raw, unused, unused + outputs * rows, threads);
}

}  // namespace aranya
