#pragma once

#include <stdexcept>
#include <vector>

#include "../binned.hpp"
#include "../buffer.hpp"
#include "../fixed_point.hpp"
#include "../kernels/kernels.hpp"
#include "../thread_pool.hpp"
#include "team.hpp"

namespace aranya {

// Scales from true sums to the integers in a Bin.
struct Grid {
    double gradient_scale = 1, hessian_scale = 1;
    int count_bits = 32;

    int64_t rows(Bin bin) const { return bin[1] & ((int64_t{1} << count_bits) - 1); }
    double gradient(Bin bin) const { return static_cast<double>(bin[0]) / gradient_scale; }
    double hessian(Bin bin) const { return static_cast<double>(bin[1] >> count_bits) / hessian_scale; }
};

// One tree's gradients as integers. Wide rows are Bins, exact to some 12 digits. Narrow rows are 32-bit words,
// which keep a histogram in the L1 cache; they serve only to choose splits, on large, well-spread gradients.
class RoundedGradients {
public:
    static constexpr size_t kMinNarrowRows = 32768;

    // `weights` and `row_ids` may be null. All of a team's workers must construct and round together.
    RoundedGradients(const Binned& data, const double* weights, const uint32_t* row_ids, const Team& team, int threads)
        : rows_{nullptr, nullptr, weights, data.rows},
          row_ids_(row_ids),
          team_(team),
          threads_(threads),
          needs_wide_(data.sparse()),
          repeat_counts_(weights && are_repeat_counts(weights, data.rows)) {
        if (team.alone() || !weights) return;
        double any_fractional = !repeat_counts_;
        team.max_reals({&any_fractional, 1});
        repeat_counts_ = any_fractional == 0;
    }

    const double* weights() const { return rows_.weight; }

    // `hessian` may be null. Both arrays must last until the tree is finished.
    void round(const double* gradient, const double* hessian, uint64_t seed) {
        rows_.gradient = gradient;
        rows_.hessian = hessian;
        summarise();
        const int count_bits = 1 + static_cast<int>(std::bit_width(static_cast<uint64_t>(summary.rows)));
        fine = {grid_scale(summary.gradient_sum, 50), grid_scale(summary.hessian_sum, std::min(50, 61 - count_bits)),
                count_bits};
        weight_scale = grid_scale(summary.weight_sum, 50);

        const bool plain = !hessian && !rows_.weight;
        is_coarse = summary.rows >= kMinNarrowRows && choose_format(plain);
        is_narrow = is_coarse && !needs_wide_;
        grid = fine;
        if (is_coarse) {
            grid = {format.gradient_offset / summary.gradient_max, plain ? 1 : format.hessian_max / summary.hessian_max,
                    count_bits};
            round_narrow(seed);
        } else {
            Bin* bins = wide.at_least(rows_.size);
            parallel_blocks(rows_.size, kBlock, threads_,
                            [&](size_t begin, size_t end, int) { round_finely(begin, end, bins + begin); });
        }
    }

    // Writes some rows' Bins on the fine grid.
    void round_finely(size_t begin, size_t end, Bin* bins) const {
        kernels().round_wide(slice(begin, end),
                             {fine.gradient_scale, fine.hessian_scale, fine.count_bits, repeat_counts_}, bins);
    }

    // The Bin for a word's sums over so many rows.
    Bin widen(int64_t sums, int64_t rows) const {
        const int64_t gradient = sums >> format.gradient_shift;
        const int64_t hessian = format.hessian_max ? sums - (gradient << format.gradient_shift) : rows;
        return Bin{gradient - format.gradient_offset * rows, hessian << grid.count_bits | rows};
    }

    GradientSummary summary{};
    Grid grid, fine;  // that of the histograms, and that of the leaves
    double weight_scale = 1;
    bool is_coarse = false, is_narrow = false;  // whether the rows are rounded to fit words, and are held in them
    NarrowFormat format{};
    Buffer<uint32_t> narrow;
    Buffer<Bin> wide;

private:
    static constexpr size_t kBlock = 4096;

    GradientRows slice(size_t begin, size_t end) const {
        const auto from = [&](const double* values) { return values ? values + begin : nullptr; };
        return {from(rows_.gradient), from(rows_.hessian), from(rows_.weight), end - begin};
    }

    void summarise() {
        blocks_.resize((rows_.size + kBlock - 1) / kBlock);
        parallel_blocks(rows_.size, kBlock, threads_, [&](size_t begin, size_t end, int) {
            blocks_[begin / kBlock] = kernels().summarise(slice(begin, end));
        });
        double sums[5] = {}, maxima[2] = {};
        for (const GradientSummary& block : blocks_) {
            const double parts[] = {block.gradient_sum, block.hessian_sum, block.square_sum, block.weight_sum,
                                    block.rows};
            for (size_t i = 0; i < 5; ++i) sums[i] += parts[i];
            maxima[0] = std::max(maxima[0], block.gradient_max);
            maxima[1] = std::max(maxima[1], block.hessian_max);
        }
        if (!team_.alone()) team_.sum_reals(sums), team_.max_reals(maxima);
        summary = {sums[0], sums[1], sums[2], sums[3], sums[4], maxima[0], maxima[1]};
        if (!std::isfinite(sums[0] + sums[1] + sums[2])) {
            throw std::domain_error("the loss's gradients overflowed or are NaN: lower learning_rate, or rescale y");
        }
    }

    // The fewer bits a row takes, the rarer the carries. Heavy tails need more, so that rounding stays well
    // under the size of a typical row.
    bool choose_format(bool plain) {
        if (summary.gradient_max < 1e-200 || summary.hessian_max < 1e-200) return false;
        const double gradient_tail = summary.gradient_max * summary.rows / summary.gradient_sum;
        const double hessian_tail = summary.hessian_max * summary.rows / summary.hessian_sum;
        if (plain) {
            format = gradient_tail <= 32 ? NarrowFormat{22, 0, 2047, 0} : NarrowFormat{24, 0, 32767, 0};
            return gradient_tail <= 1024;
        }
        for (const NarrowFormat& choice :
             {NarrowFormat{24, 11, 15, 7}, NarrowFormat{25, 12, 31, 31}, NarrowFormat{26, 12, 127, 63}}) {
            format = choice;
            if (gradient_tail <= format.gradient_offset && 2 * hessian_tail <= format.hessian_max) return true;
        }
        return false;
    }

    void round_narrow(uint64_t seed) {
        const NarrowRounding rounding{grid.gradient_scale, grid.hessian_scale, format};
        uint32_t* words = narrow.at_least(rows_.size);
        Bin* bins = is_narrow ? nullptr : wide.at_least(rows_.size);
        parallel_blocks(rows_.size, kBlock, threads_, [&](size_t begin, size_t end, int) {
            const RowDraws draws{static_cast<uint32_t>(seed), row_ids_ ? row_ids_ + begin : nullptr,
                                 static_cast<uint32_t>(begin)};
            kernels().round_narrow(slice(begin, end), rounding, draws, words + begin);
            for (size_t i = begin; bins && i < end; ++i) bins[i] = widen(words[i] - (1u << format.count_shift), 1);
        });
    }

    GradientRows rows_;
    const uint32_t* row_ids_;
    const Team& team_;
    int threads_;
    bool needs_wide_, repeat_counts_;
    std::vector<GradientSummary> blocks_;
};

}  // namespace aranya
