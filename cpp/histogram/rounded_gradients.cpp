#include "rounded_gradients.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

namespace aranya {
namespace {

constexpr double kFewestCoarseRows = 32768;
constexpr int kFineBits = 50;            // of a total; round_to_int needs it under 2^51
constexpr int kHessianAndRowsBits = 61;  // leaves the word room for rounding and a sign
constexpr double kSmallestToScale = 1e-200;

// A tail is the largest row over the mean. The fewer bits a row takes, the more rows a word holds. Heavy tails need
// more, so that rounding stays well under the size of a typical row.
constexpr double kLightTail = 32;
constexpr double kHeavyTail = 1024;
constexpr NarrowFormat kLightUnitFormat{
    .count_shift = 22, .gradient_shift = 0, .gradient_offset = 2047, .hessian_max = 0};
constexpr NarrowFormat kHeavyUnitFormat{
    .count_shift = 24, .gradient_shift = 0, .gradient_offset = 32767, .hessian_max = 0};
constexpr NarrowFormat kHessianFormats[] = {
    {.count_shift = 24, .gradient_shift = 11, .gradient_offset = 15, .hessian_max = 7},
    {.count_shift = 25, .gradient_shift = 12, .gradient_offset = 31, .hessian_max = 31},
    {.count_shift = 26, .gradient_shift = 12, .gradient_offset = 127, .hessian_max = 63},
};
static_assert(std::ranges::all_of(kHessianFormats, [](NarrowFormat format) {
    return 2 * format.gradient_offset * LongFormat::kMostRows <
               1 << (LongFormat::kCountShift - LongFormat::kGradientShift) &&
           format.gradient_offset <= kMostGradientSteps && format.hessian_max <= kMostHessianSteps;
}));
static_assert(kHeavyUnitFormat.gradient_offset <= kMostGradientSteps);

GradientSummary add_up(std::span<const GradientSummary> blocks, const Communicator& communicator) {
    double sums[5] = {};
    double maxima[2] = {};  // arrays, for the communicator
    auto& [gradient_sum, hessian_sum, square_sum, weight_sum, rows] = sums;
    auto& [gradient_max, hessian_max] = maxima;
    for (const GradientSummary& block : blocks) {
        gradient_sum += block.gradient_sum;
        hessian_sum += block.hessian_sum;
        square_sum += block.square_sum;
        weight_sum += block.weight_sum;
        rows += block.rows;
        gradient_max = std::max(gradient_max, block.gradient_max);
        hessian_max = std::max(hessian_max, block.hessian_max);
    }
    if (!communicator.alone()) {
        communicator.sum_reals(sums);
        communicator.max_reals(maxima);
    }
    if (!std::isfinite(gradient_sum + hessian_sum + square_sum)) {
        throw std::domain_error("the loss's gradients overflowed or are NaN: lower learning_rate, or rescale y");
    }
    return {gradient_sum, hessian_sum, square_sum, weight_sum, rows, gradient_max, hessian_max};
}

// Returns false if no format will do.
bool choose_format(const GradientSummary& summary, bool unit_hessians, NarrowFormat& format) {
    if (summary.gradient_max < kSmallestToScale || summary.hessian_max < kSmallestToScale) return false;
    const double gradient_tail = summary.gradient_max * summary.rows / summary.gradient_sum;
    const double hessian_tail = summary.hessian_max * summary.rows / summary.hessian_sum;
    if (unit_hessians) {
        format = gradient_tail <= kLightTail ? kLightUnitFormat : kHeavyUnitFormat;
        return gradient_tail <= kHeavyTail;
    }
    for (const NarrowFormat& choice : kHessianFormats) {
        format = choice;
        // The mean row must get at least one step of gradient and two of Hessian.
        if (gradient_tail <= format.gradient_offset && 2 * hessian_tail <= format.hessian_max) return true;
    }
    return false;
}

}  // namespace

void plan_rounding(std::span<const GradientSummary> blocks, bool unit_hessians, const Communicator& communicator,
                   Rounding& rounding) {
    const GradientSummary& summary = rounding.summary = add_up(blocks, communicator);
    const int count_bits = 1 + static_cast<int>(std::bit_width(static_cast<uint64_t>(summary.rows)));
    const int hessian_bits = std::min(kFineBits, kHessianAndRowsBits - count_bits);
    rounding.grid = rounding.fine_grid = {grid_scale(summary.gradient_sum, kFineBits),
                                          grid_scale(summary.hessian_sum, hessian_bits), count_bits};
    rounding.weight_scale = grid_scale(summary.weight_sum, kFineBits);
    rounding.is_coarse = summary.rows >= kFewestCoarseRows && choose_format(summary, unit_hessians, rounding.format);
    if (!rounding.is_coarse) return;
    rounding.grid.gradient_scale = rounding.format.gradient_offset / summary.gradient_max;
    rounding.grid.hessian_scale = unit_hessians ? 1 : rounding.format.hessian_max / summary.hessian_max;
}

RoundedGradients::RoundedGradients(const Binned& data, const double* weights, const uint32_t* row_ids,
                                   const Communicator& communicator, int threads)
    : rows_{nullptr, nullptr, weights, data.rows},
      row_ids_(row_ids),
      communicator_(communicator),
      threads_(threads),
      needs_wide_(data.sparse()) {
    repeat_counts = weights && are_repeat_counts(weights, data.rows);
    if (communicator.alone() || !weights) return;
    double any_fractional = !repeat_counts;
    communicator.max_reals({&any_fractional, 1});
    repeat_counts = any_fractional == 0;
}

void RoundedGradients::plan(const double* gradient, const double* hessian) {
    rows_.gradient = gradient;
    rows_.hessian = hessian;
    blocks_.resize(divide_up(rows_.size, kSummaryBlock));
    parallel_blocks(rows_.size, kSummaryBlock, threads_, [&](size_t begin, size_t end, int) {
        blocks_[begin / kSummaryBlock] = kernels().summarise(slice(begin, end));
    });
    plan_rounding(blocks_, !hessian && !rows_.weight, communicator_, *this);
}

void RoundedGradients::round(const double* gradient, const double* hessian, uint64_t seed, uint32_t* words) {
    plan(gradient, hessian);
    is_narrow = is_coarse && !needs_wide_;
    if (is_coarse) return round_coarsely(seed, words);
    Bin* bins = wide.at_least(rows_.size);
    parallel_blocks(rows_.size, kSummaryBlock, threads_,
                    [&](size_t begin, size_t end, int) { round_finely(begin, end, bins + begin); });
}

void RoundedGradients::round_finely(size_t begin, size_t end, Bin* bins) const {
    kernels().round_wide(slice(begin, end), *this, bins);
}

void RoundedGradients::round_coarsely(uint64_t seed, uint32_t* words) {
    narrow = words;
    Bin* bins = is_narrow ? nullptr : wide.at_least(rows_.size);
    parallel_blocks(rows_.size, kSummaryBlock, threads_, [&](size_t begin, size_t end, int) {
        const RowDraws draws{static_cast<uint32_t>(seed), row_ids_ ? row_ids_ + begin : nullptr,
                             static_cast<uint32_t>(begin)};
        kernels().round_narrow(slice(begin, end), *this, draws, words + begin);
        const uint32_t one_row = 1u << format.count_shift;
        for (size_t i = begin; bins && i < end; ++i) bins[i] = widen(words[i] - one_row, 1);
    });
}

GradientRows RoundedGradients::slice(size_t begin, size_t end) const {
    const auto from = [&](const double* values) { return values ? values + begin : nullptr; };
    return {from(rows_.gradient), from(rows_.hessian), from(rows_.weight), end - begin};
}

}  // namespace aranya
