#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace aranya {

struct Queries {
    std::span<const int64_t> starts;  // a query's rows are contiguous
    const double* gains;              // over their query's best possible DCG
    const double* discounts;          // by position
    const double* scores;
};

// Writes LambdaMART's gradients and Hessians, from the pairs that have a row among the `top` scores.
void lambda_gradients(const Queries&, size_t top, double* gradient, double* hessian, int threads);
// Writes each query's discounted gain over its `top` scores. Tied rows keep their order.
void discounted_gains(const Queries&, size_t top, double* out, int threads);

}  // namespace aranya
