#pragma once

#include <cstddef>
#include <span>

#include "../buffer.hpp"

namespace aranya {

// Finds exact quantiles in about one pass with no branches. A sample gives two values that nearly always lie on
// either side of the quantile, and only what is between them is looked at again, as in Floyd and Rivest's selection.
class QuantileSelect {
public:
    // Returns the lowest value with at least `level` of the weight at or below it, or 0 if there is none.
    // `weights` may be null.
    double operator()(std::span<const double> values, const double* weights, double level);

private:
    template <bool kWeighted>
    double select(const double* values, const double* weights, size_t size, double level);

    Buffer<double> kept_[2];  // each pass reads one and writes the other: values, and then their weights
};

}  // namespace aranya
