#include "quantile_select.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "../rules/portable.hpp"

namespace aranya {
namespace {

constexpr double kLevelMargin = 1 - 1e-12;  // so that rounding can't step past a value with exactly the share asked for
constexpr size_t kFewestToSample = 1024;
constexpr size_t kMostSampled = 1024;

// Returns two of the values, between which the one at this share of the way up is likely to lie.
std::pair<double, double> bracket(const double* values, size_t size, double share, bool is_one_pivot) {
    if (size < kFewestToSample || is_one_pivot) {
        const auto [low, high] = std::minmax(values[0], values[size - 1]);
        const double pivot = larger(low, smaller(high, values[size / 2]));
        return {pivot, pivot};
    }
    double sample[kMostSampled];
    const size_t count = std::min(kMostSampled, size / 32);
    for (size_t i = 0; i < count; ++i) sample[i] = values[i * (size / count)];
    const auto last = static_cast<double>(count - 1);
    const double margin = 1 + 2 * std::sqrt(last * share * (1 - share));  // two standard deviations
    double* low = sample + static_cast<size_t>(larger(share * last - margin, 0.0));
    double* high = sample + static_cast<size_t>(smaller(share * last + margin + 1, last));
    std::nth_element(sample, low, sample + count);
    const double low_value = *low;
    std::nth_element(low, high, sample + count);
    return {low_value, *high};
}

}  // namespace

double QuantileSelect::operator()(std::span<const double> values, const double* weights, double level) {
    if (values.empty()) return 0;
    return weights ? select<true>(values.data(), weights, values.size(), level)
                   : select<false>(values.data(), nullptr, values.size(), level);
}

template <bool kWeighted>
double QuantileSelect::select(const double* values, const double* weights, size_t size, double level) {
    using Weight = std::conditional_t<kWeighted, double, size_t>;
    const size_t room = size;
    for (Buffer<double>& kept : kept_) {
        if (kept.size() < (1 + kWeighted) * room) kept = Buffer<double>::for_overwrite((1 + kWeighted) * room);
    }
    double left = kWeighted ? std::accumulate(weights, weights + size, 0.0) : static_cast<double>(size);
    if (!(left > 0)) return 0;
    const double wanted = level * kLevelMargin * left;
    double passed = 0;  // the weight of the lower values that were dropped
    bool made_no_progress = false;

    for (size_t turn = 0; size > 1; turn ^= 1) {
        double* __restrict kept_values = kept_[turn].data();
        double* __restrict kept_weights = kWeighted ? kept_values + room : nullptr;
        const double share = smaller(larger((wanted - passed) / left, 0.0), 1.0);
        const auto [low, high] = bracket(values, size, share, made_no_progress);
        if (!(low <= high)) return low + high;  // NaN

        size_t kept = 0;
        const auto keep_if = [&](size_t i, bool is_kept) {
            kept_values[kept] = values[i];
            if constexpr (kWeighted) kept_weights[kept] = weights[i];
            kept += is_kept;
        };
        Weight below = 0;
        Weight above = 0;
        size_t lower_values = 0;
        size_t higher_values = 0;
        for (size_t i = 0; i < size; ++i) {
            const bool is_lower = values[i] < low;
            const bool is_higher = values[i] > high;
            lower_values += is_lower;
            higher_values += is_higher;
            if constexpr (kWeighted) {
                below += weights[i] * is_lower;
                above += weights[i] * is_higher;
            }
            keep_if(i, !(is_lower | is_higher));
        }
        if constexpr (!kWeighted) {
            below = lower_values;
            above = higher_values;
        }
        const double between =
            kWeighted ? std::accumulate(kept_weights, kept_weights + kept, 0.0) : static_cast<double>(kept);

        if (lower_values && passed + below >= wanted) {
            kept = 0;
            for (size_t i = 0; i < size; ++i) keep_if(i, values[i] < low);
            left = static_cast<double>(below);
        } else if (higher_values && passed + below + between < wanted) {
            kept = 0;
            for (size_t i = 0; i < size; ++i) keep_if(i, values[i] > high);
            passed += below + between;
            left = static_cast<double>(above);
        } else if (low == high) {
            return low;
        } else {
            passed += below;
            left = between;
        }
        made_no_progress = kept == size;
        values = kept_values;
        weights = kept_weights;
        size = kept;
    }
    return values[0];
}

}  // namespace aranya
