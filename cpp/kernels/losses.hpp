#pragma once

#include "../rules/losses.hpp"
#include "simd.hpp"

// The fused losses, for a block of rows.
namespace aranya {
namespace {

inline Doubles exp(Doubles x) { return portable_exp<UInt64s>(x); }
inline Doubles log(Doubles x) { return portable_log<UInt64s>(x); }

void exp_all(const double* values, size_t size, double* out) {
    for_vectors(size, [=](size_t i, size_t bytes) { store(out + i, exp(load(values + i, bytes)), bytes); });
}

void log_all(const double* values, size_t size, double* out) {
    for_vectors(size, [=](size_t i, size_t bytes) { store(out + i, log(load(values + i, bytes)), bytes); });
}

inline double weighted_sum(double* losses, const LossRows& rows) {
    for (size_t i = 0; rows.weight && i < rows.size; ++i) losses[i] *= rows.weight[i];
    return sum(losses, rows.size);
}

double squared_error(const LossRows& block) {
    const LossRows rows = block;
    double losses[kLossBlock];
    for_vectors(rows.size, [&](size_t i, size_t bytes) {
        const auto derivatives = squared_error_of(load(rows.target + i, bytes), load(rows.raw + i, bytes));
        store(rows.gradient + i, derivatives.gradient, bytes);
        store(losses + i, derivatives.loss);
    });
    return weighted_sum(losses, rows);
}

double tweedie(const LossRows& block) {
    const LossRows rows = block;
    double losses[kLossBlock];
    for_vectors(rows.size, [&](size_t i, size_t bytes) {
        const auto derivatives =
            tweedie_of<UInt64s>(load(rows.target + i, bytes), load(rows.raw + i, bytes), rows.power);
        store(rows.gradient + i, derivatives.gradient, bytes);
        store(rows.hessian + i, derivatives.hessian, bytes);
        store(losses + i, derivatives.loss);
    });
    return weighted_sum(losses, rows);
}

// Short passes, because one long chain of dependent operations would leave the vector units idle.
double logistic(const LossRows& block) {
    const LossRows rows = block;
    double odds[kLossBlock], losses[kLossBlock];  // of the less likely class
    for_vectors(rows.size, [&](size_t i, size_t bytes) {
        // On a large table, the next pass would otherwise wait for memory while this one leaves it idle.
        __builtin_prefetch(rows.target + i);
        __builtin_prefetch(rows.gradient + i, 1);
        __builtin_prefetch(rows.hessian + i, 1);
        __builtin_prefetch(rows.raw + i + kLossBlock);
        store(odds + i, exp(-absolute(load(rows.raw + i, bytes))));
    });
    for_vectors(rows.size, [&](size_t i, size_t bytes) {
        const auto derivatives = logistic_of(load(rows.target + i, bytes), load(rows.raw + i, bytes), load(odds + i));
        store(rows.gradient + i, derivatives.gradient, bytes);
        store(rows.hessian + i, derivatives.hessian, bytes);
        store(losses + i, derivatives.loss);
    });
    if (rows.weight) {
        for_vectors(rows.size,
                    [&](size_t i, size_t) { store(losses + i, load(losses + i) + log(1.0 + load(odds + i))); });
        return weighted_sum(losses, rows);
    }
    // The factors lie in [1, 2], so one logarithm serves a long product.
    double products[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    size_t i = 0;
    for (; i + 8 <= rows.size; i += 8) {
        for (size_t lane = 0; lane < 8; ++lane) products[lane] *= 1.0 + odds[i + lane];
    }
    for (; i < rows.size; ++i) products[0] *= 1.0 + odds[i];
    log_all(products, 8, products);
    return sum(losses, rows.size) + sum(products, 8);
}

double softmax(const LossRows& block) {
    const LossRows rows = block;
    double top[kLossBlock];
    double total[kLossBlock] = {};
    double losses[kLossBlock] = {};
    for_vectors(rows.size, [&](size_t i, size_t bytes) {
        Doubles best = load(rows.raw + i, bytes);
        for (size_t k = 1; k < rows.outputs; ++k)
            best = larger(best, load(rows.raw + k * rows.output_stride + i, bytes));
        store(top + i, best);
    });
    for (size_t k = 0, at = 0; k < rows.outputs; ++k, at += rows.output_stride) {
        for_vectors(rows.size, [&](size_t i, size_t bytes) {
            const Doubles margin = load(rows.raw + at + i, bytes) - load(top + i);
            const Doubles odds = exp(margin);
            store(rows.gradient + at + i, odds, bytes);
            store(total + i, load(total + i) + odds);
            store(losses + i, load(rows.target + i, bytes) == static_cast<double>(k) ? -margin : load(losses + i));
        });
    }
    for_vectors(rows.size, [&](size_t i, size_t) {
        store(losses + i, load(losses + i) + log(load(total + i)));
        store(total + i, 1.0 / load(total + i));
    });
    for (size_t k = 0, at = 0; k < rows.outputs; ++k, at += rows.output_stride) {
        for_vectors(rows.size, [&](size_t i, size_t bytes) {
            const Doubles share = load(rows.gradient + at + i, bytes) * load(total + i);
            const auto derivatives = softmax_of(load(rows.target + i, bytes), static_cast<double>(k), share);
            store(rows.gradient + at + i, derivatives.gradient, bytes);
            store(rows.hessian + at + i, derivatives.hessian, bytes);
        });
    }
    return weighted_sum(losses, rows);
}

}  // namespace
}  // namespace aranya
