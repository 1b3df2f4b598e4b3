#include "quantile_loss.hpp"

#include <utility>

#include "../kernels/kernels.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsPerTask = 32768;
constexpr double kMedian = 0.5;

}  // namespace

QuantileLoss::QuantileLoss(LossKind kind, const double* targets, const double* amounts, const double* weights,
                           size_t rows, std::vector<double> levels, double total_weight)
    : FusedLoss(rows, levels.size(), weights),
      kind_(kind),
      targets_(targets),
      amounts_(amounts),
      levels_(std::move(levels)),
      total_weight_(total_weight),
      scratch_(outputs) {}

double QuantileLoss::differentiate(const double* raw, double* gradient, double*, int threads) {
    if (kind_ == LossKind::kHuber) {
        delta_ = error_quantile(raw, 0, levels_[0], true);
        if (delta_ == 0)
            delta_ = sum_outputs(LossKind::kAbsoluteError, targets_, raw, gradient, threads) / total_weight_;
        return sum_outputs(kind_, targets_, raw, gradient, threads);
    }
    const double total = sum_outputs(kind_, targets_, raw, gradient, threads);
    if (amounts_) return evaluate(raw, threads);

    // Rows near the kink pull less: see HostBackend._pulls.
    std::vector<double> medians(outputs);
    parallel_for(outputs, rows < kRowsPerTask ? 1 : threads, [&](size_t output, int) {
        medians[output] = error_quantile(raw + output * rows, output, kMedian, false);
    });
    parallel_blocks(rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        for (size_t output = 0, at = 0; output < outputs; ++output, at += rows) {
            const double median = medians[output] != 0 ? medians[output] : 1.0;
            for (size_t row = begin; row < end; ++row) {
                const double error = fabs(targets_[row] - raw[at + row]);
                gradient[at + row] *= error / (error + median);
            }
        }
    });
    return total;
}

// Huber's loss changes shape from round to round, so the absolute error stands in.
double QuantileLoss::evaluate(const double* raw, int threads) {
    const LossKind kind = kind_ == LossKind::kHuber ? LossKind::kAbsoluteError : kind_;
    double* unused = unused_gradient_.at_least(outputs * rows);
    if (!amounts_) return sum_outputs(kind, targets_, raw, unused, threads);
    double* predictions = predictions_.at_least(outputs * rows);
    parallel_blocks(outputs * rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        kernels().exp(raw + begin, end - begin, predictions + begin);
    });
    return sum_outputs(kind, amounts_, predictions, unused, threads);
}

double QuantileLoss::sum_outputs(LossKind kind, const double* targets, const double* raw, double* gradient,
                                 int threads) const {
    double total = 0;
    for (size_t output = 0, at = 0; output < outputs; ++output, at += rows) {
        const double parameter = kind == LossKind::kHuber ? delta_ : levels_[output];
        total +=
            sum_losses(kind, {targets, raw + at, weights, gradient + at, nullptr, rows, 1, rows, parameter}, threads);
    }
    return total / static_cast<double>(outputs);
}

double QuantileLoss::error_quantile(const double* raw, size_t output, double level, bool counts_zeros) const {
    Scratch& scratch = scratch_[output];
    double* errors = scratch.errors.at_least(rows);
    double* error_weights = weights ? scratch.weights.at_least(rows) : nullptr;
    size_t size = 0;
    for (size_t row = 0; row < rows; ++row) {
        const double error = fabs(targets_[row] - raw[row]);
        errors[size] = error;
        if (weights) error_weights[size] = weights[row];
        size += counts_zeros | (error > 0);
    }
    if (scratch.selects.empty()) scratch.selects.emplace_back();
    return scratch.selects[0]({errors, size}, error_weights, level);
}

// A counting sort brings each leaf's residuals together, in the rows' order.
void QuantileLoss::best_steps(const double* raw, size_t output, const int32_t* leaves, std::span<double> steps,
                              int threads) const {
    Scratch& scratch = scratch_[output];
    const size_t labels = steps.size() + 1;
    const size_t blocks = divide_up(rows, kRowsPerTask);
    threads = static_cast<int>(std::clamp<size_t>(blocks, 1, threads));

    std::vector<uint32_t> places(blocks * labels);  // by block and label: first a count, then where its rows go
    parallel_blocks(rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        std::vector<uint32_t> counts(labels);
        for (size_t row = begin; row < end; ++row) ++counts[leaves[row]];
        std::ranges::copy(counts, &places[begin / kRowsPerTask * labels]);
    });
    std::vector<uint32_t> starts(labels + 1);
    for (size_t label = 0; label < labels; ++label) {
        uint32_t place = starts[label];
        for (size_t block = 0; block < blocks; ++block) place += std::exchange(places[block * labels + label], place);
        starts[label + 1] = place;
    }

    double* residuals = scratch.errors.at_least(rows);
    double* sorted_weights = weights ? scratch.weights.at_least(rows) : nullptr;
    parallel_blocks(rows, kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        const uint32_t* first = &places[begin / kRowsPerTask * labels];
        std::vector<uint32_t> next(first, first + labels);
        for (size_t row = begin; row < end; ++row) {
            const uint32_t place = next[leaves[row]]++;
            residuals[place] = targets_[row] - raw[row];
            if (weights) sorted_weights[place] = weights[row];
        }
    });

    if (std::ssize(scratch.selects) < threads) scratch.selects.resize(threads);
    parallel_for(steps.size(), threads, [&](size_t leaf, int thread) {
        const std::span<const double> of_leaf(residuals + starts[leaf], residuals + starts[leaf + 1]);
        const double* leaf_weights = weights ? sorted_weights + starts[leaf] : nullptr;
        steps[leaf] = leaf_step(of_leaf, leaf_weights, output, scratch.selects[thread]);
    });
}

double QuantileLoss::leaf_step(std::span<const double> residuals, const double* leaf_weights, size_t output,
                               QuantileSelect& select) const {
    if (kind_ != LossKind::kHuber) return select(residuals, leaf_weights, levels_[output]);
    const double median = select(residuals, leaf_weights, kMedian);
    double capped_sum = 0;
    double weight_sum = 0;
    for (size_t i = 0; i < residuals.size(); ++i) {
        const double weight = leaf_weights ? leaf_weights[i] : 1.0;
        capped_sum += smaller(larger(residuals[i] - median, -delta_), delta_) * weight;
        weight_sum += weight;
    }
    return median + (weight_sum > 1e-150 ? capped_sum / weight_sum : 0.0);
}

}  // namespace aranya
