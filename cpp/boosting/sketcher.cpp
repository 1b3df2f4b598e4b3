#include "sketcher.hpp"

#include <cmath>
#include <numeric>

#include "../rules/random.hpp"
#include "../thread_pool.hpp"
#include "leaf_values.hpp"

namespace aranya {
namespace {

constexpr int kSumBits = 60;
constexpr size_t kRowsWorthThreads = 32768;

double largest_size(const double* values, size_t size) {
    constexpr size_t kLanes = 8;  // so that no maximum waits for the last
    double largest[kLanes] = {};
    size_t i = 0;
    for (; i + kLanes <= size; i += kLanes) {
        for (size_t lane = 0; lane < kLanes; ++lane) largest[lane] = larger(fabs(values[i + lane]), largest[lane]);
    }
    for (; i < size; ++i) largest[0] = larger(fabs(values[i]), largest[0]);
    return *std::max_element(largest, largest + kLanes);
}

}  // namespace

std::vector<double> SketchRule::direction(uint64_t seed) const {
    const size_t outputs = units.size();
    const auto draw = [&](uint32_t output) { return hash32(static_cast<uint32_t>(seed), output); };
    std::vector<uint32_t> order(outputs);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](uint32_t output) { return std::pair(draw(output) >> 1, output); });
    order.resize(std::min(outputs, chosen));

    std::vector<double> factors(outputs);
    for (const uint32_t output : order) factors[output] = units[output] * (draw(output) & 1 ? 1 : -1);
    if (add_up_to_zero) factors[order.at(1)] = -factors[order[0]];
    const double length = std::sqrt(std::inner_product(factors.begin(), factors.end(), factors.begin(), 0.0));
    for (double& factor : factors) factor /= length;
    return factors;
}

double SketchRule::scale(double largest) const {
    int bits = 0;
    std::frexp(largest * most_weight, &bits);
    return std::ldexp(1.0, std::min(1000, kSumBits - bits));
}

std::pair<const double*, const double*> Sketcher::sketch(const double* gradient, const double* hessian, uint64_t seed,
                                                         int threads) {
    std::vector<double> direction = rule_.direction(seed);
    double* columns = columns_.data();
    combine_outputs(gradient, direction, {columns, rows_}, threads);
    if (!hessian) return {columns, nullptr};
    for (double& factor : direction) factor *= factor;
    combine_outputs(hessian, direction, {columns + rows_, rows_}, threads);
    return {columns, columns + rows_};
}

std::vector<double> Sketcher::leaf_sums(const double* derivatives, const int32_t* leaves, size_t nodes,
                                        int threads) const {
    const size_t outputs = rule_.units.size();
    std::vector<double> scales(outputs);
    parallel_for(outputs, rule_.are_probabilities || rows_ < kRowsWorthThreads ? 1 : threads, [&](size_t output, int) {
        const double largest = rule_.are_probabilities ? 1.0 : largest_size(derivatives + output * rows_, rows_);
        scales[output] = rule_.scale(largest);
    });
    const size_t labels = nodes + 1;
    std::vector<int64_t> steps(outputs * labels);
    sum_by_leaf(derivatives, weights_, scales, {leaves, rows_}, labels, steps.data(), threads);
    std::vector<double> sums(steps.size());
    for (size_t output = 0; output < outputs; ++output) {
        for (size_t at = output * labels; at < (output + 1) * labels; ++at)
            sums[at] = static_cast<double>(steps[at]) / scales[output];
    }
    return sums;
}

}  // namespace aranya
