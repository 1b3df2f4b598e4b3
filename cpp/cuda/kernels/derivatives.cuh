#pragma once

#include "block.cuh"

// Losses and summaries of their derivatives. Both steer a fit, so their sums follow the CPU's order exactly: all
// threads work out the terms, and a few add them up.
namespace aranya::cuda {

static inline double softmax_row(const LossRows& rows, size_t row) {
    const double* raw = rows.raw + row;
    const size_t stride = rows.output_stride;
    double top = raw[0];
    double total = 0;
    double loss = 0;
    for (size_t k = 1; k < rows.outputs; ++k) top = larger(top, raw[k * stride]);
    const double target = rows.target[row];
    for (size_t k = 0; k < rows.outputs; ++k) {
        const double margin = raw[k * stride] - top;
        total += portable_exp<uint64_t>(margin);
        if (target == static_cast<double>(k)) loss = -margin;
    }
    const double inverse = 1.0 / total;
    for (size_t k = 0; rows.gradient && k < rows.outputs; ++k) {
        const double share = portable_exp<uint64_t>(raw[k * stride] - top) * inverse;
        const auto derivatives = softmax_of(target, static_cast<double>(k), share);
        rows.gradient[k * stride + row] = derivatives.gradient;
        rows.hessian[k * stride + row] = derivatives.hessian;
    }
    return loss + portable_log<uint64_t>(total);
}

// Returns the row's loss. The logistic one leaves a factor whose logarithm is still to be added.
static inline double differentiate_row(LossKind kind, const LossRows& rows, size_t row, double& factor) {
    if (kind == LossKind::kSoftmax) return softmax_row(rows, row);
    const double target = rows.target[row];
    const double raw = rows.raw[row];
    Derivatives<double> derivatives;
    if (kind == LossKind::kLogistic) {
        const double odds = portable_exp<uint64_t>(-fabs(raw));
        derivatives = logistic_of(target, raw, odds);
        factor = 1.0 + odds;
    } else {
        derivatives =
            kind == LossKind::kTweedie ? tweedie_of<uint64_t>(target, raw, rows.power) : squared_error_of(target, raw);
    }
    if (rows.gradient) rows.gradient[row] = derivatives.gradient;
    if (rows.hessian) rows.hessian[row] = derivatives.hessian;
    return derivatives.loss;
}

ARANYA_KERNEL(differentiate, Differentiate) {
    auto& shared = shared_of<Differentiate>();
    const size_t first = block * kLossBlock;
    const auto size = static_cast<uint32_t>(smaller(kLossBlock, in.rows.size - first));
    const uint32_t thread = threadIdx.x;
    const uint32_t in_lanes = size / kLossLanes * kLossLanes;
    const bool is_logistic = in.kind == LossKind::kLogistic;
    const bool by_products = is_logistic && !in.rows.weight;
    for (uint32_t i = thread; i < size; i += in.kThreads) {
        double loss = differentiate_row(in.kind, in.rows, first + i, shared.factors[i]);
        if (is_logistic && !by_products) loss += portable_log<uint64_t>(shared.factors[i]);
        shared.losses[i] = in.rows.weight ? loss * in.rows.weight[first + i] : loss;
    }
    __syncthreads();
    if (thread < kLossLanes) {
        double sum = 0;
        for (uint32_t i = thread; i < in_lanes; i += kLossLanes) sum += shared.losses[i];
        shared.sums[thread] = sum;
    } else if (const uint32_t lane = thread - kWarp; by_products && lane < kLossLanes) {
        double product = 1;
        for (uint32_t i = lane; i < in_lanes; i += kLossLanes) product *= shared.factors[i];
        for (uint32_t i = in_lanes; lane == 0 && i < size; ++i) product *= shared.factors[i];
        shared.logs[lane] = portable_log<uint64_t>(product);
    }
    __syncthreads();
    if (thread > 0) return;
    double total = 0;
    double logs = 0;
    for (const double sum : shared.sums) total += sum;
    for (uint32_t i = in_lanes; i < size; ++i) total += shared.losses[i];
    for (uint32_t lane = 0; by_products && lane < kLossLanes; ++lane) logs += shared.logs[lane];
    in.block_losses[block] = by_products ? total + logs : total;
}

// The outputs are added in order, as the CPU adds them.
ARANYA_KERNEL(sketch_outputs, SketchOutputs) {
    const size_t row = size_t{block} * in.kThreads + threadIdx.x;
    if (row >= in.rows) return;
    double gradient = 0;
    double hessian = 0;
    for (size_t output = 0; output < in.outputs; ++output) {
        const double factor = in.direction[output];
        if (factor == 0) continue;
        gradient += factor * in.gradients[output * in.rows + row];
        hessian += factor * factor * in.hessians[output * in.rows + row];
    }
    in.gradient[row] = gradient;
    in.hessian[row] = hessian;
}

ARANYA_KERNEL(summarise, Summarise) {
    auto& shared = shared_of<Summarise>();
    const size_t first = block * kSummaryBlock;
    const auto rows = static_cast<uint32_t>(smaller(kSummaryBlock, in.rows.size - first));
    const uint32_t thread = threadIdx.x;
    const uint32_t term = thread / kSummaryLanes;
    const uint32_t lane = thread % kSummaryLanes;
    double sum = 0;
    double most = 0;
    for (uint32_t start = 0; start < rows; start += in.kTile) {
        const uint32_t size = smaller(in.kTile, rows - start);
        const uint32_t in_lanes = size / kSummaryLanes * kSummaryLanes;
        for (uint32_t i = thread; i < size; i += in.kThreads) {
            const size_t row = first + start + i;
            const double weight = in.rows.weight ? in.rows.weight[row] : 1.0;
            const double length = fabs(in.rows.gradient[row]);
            shared.terms[0][i] = length * weight;
            shared.terms[1][i] = in.rows.hessian ? in.rows.hessian[row] * weight : weight;
            shared.terms[2][i] = length * weight * length;
            shared.terms[3][i] = weight;
        }
        __syncthreads();
        if (term < in.kTerms) {
            const auto add = [&](double value) {
                sum += value;
                most = larger(value, most);
            };
            for (uint32_t i = lane; i < in_lanes; i += kSummaryLanes) add(shared.terms[term][i]);
            for (uint32_t i = in_lanes; lane == 0 && i < size; ++i) add(shared.terms[term][i]);
            shared.sums[term][lane] = sum;
            shared.maxima[term][lane] = most;
        }
        __syncthreads();
    }
    if (thread > 0) return;
    double sums[Summarise::kTerms] = {};
    double maxima[Summarise::kTerms] = {};
    for (uint32_t summed = 0; summed < in.kTerms; ++summed) {
        for (uint32_t i = 0; i < kSummaryLanes; ++i) {
            sums[summed] += shared.sums[summed][i];
            maxima[summed] = larger(shared.maxima[summed][i], maxima[summed]);
        }
    }
    in.summaries[block] = {sums[0], sums[1], sums[2], sums[3], static_cast<double>(rows), maxima[0], maxima[1]};
}

}  // namespace aranya::cuda
