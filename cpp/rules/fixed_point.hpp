#pragma once

#include "portable.hpp"

// Row statistics are rounded to a grid on which sums are exact, and so the same in any order.
namespace aranya {

// Adding this to a double below 2^51 leaves the nearest whole number in the low bits.
inline constexpr double kRounder = 0x1.8p52;

static inline double round_to_whole(double x) { return (x + kRounder) - kRounder; }

static inline int64_t round_to_int(double x) { return bits_as<int64_t>(x + kRounder) - bits_as<int64_t>(kRounder); }

// The largest power of two that keeps `total` under 2^bits.
static inline double grid_scale(double total, int bits) {
    return total > 0 ? ldexp(1.0, smaller(1000, bits - 1 - ilogb(total))) : 1.0;
}

// Whether the weights could be repeat counts. Such rows are rounded first and multiplied after, which gives
// the very sums that the repeated rows would.
static inline bool are_repeat_counts(const double* weights, size_t size) {
    double total = 0;
    for (size_t i = 0; i < size; ++i) {
        if (weights[i] != round_to_whole(weights[i])) return false;
        total += weights[i];
    }
    return total < 0x1p31;
}

static inline double weigh_on_grid(double scaled, double weight, bool repeat_count) {
    return repeat_count ? round_to_whole(scaled) * weight : round_to_whole(scaled * weight);
}

}  // namespace aranya
