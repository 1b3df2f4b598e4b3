#pragma once

#include <vector>

#include "../binned.hpp"
#include "../buffer.hpp"
#include "../fixed_point.hpp"
#include "../thread_pool.hpp"
#include "layout.hpp"
#include "team.hpp"

namespace aranya {

// Scales from true sums to the integers in a Bin.
struct Grid {
    double gradient_scale = 1, hessian_scale = 1;
    int count_bits = 32;

    int64_t rows(Bin bin) const { return bin[kHessianAndRows] & ((int64_t{1} << count_bits) - 1); }
    double scaled_gradient(Bin bin) const { return static_cast<double>(bin[kGradient]); }
    double scaled_hessian(Bin bin) const { return static_cast<double>(bin[kHessianAndRows] >> count_bits); }
    double gradient(Bin bin) const { return scaled_gradient(bin) / gradient_scale; }
    double hessian(Bin bin) const { return scaled_hessian(bin) / hessian_scale; }
};

// One tree's gradients as integers. Wide rows are Bins, exact to some 12 digits. Narrow rows are 32-bit words,
// which keep a histogram in the L1 cache; they serve only to choose splits, on large, well-spread gradients.
class RoundedGradients {
public:
    static constexpr int kWordBits = 32;
    static constexpr size_t kFewestRowsPerWord = 64;  // in any format

    // `weights` and `row_ids` may be null. All of a team's workers must construct and round together.
    RoundedGradients(const Binned& data, const double* weights, const uint32_t* row_ids, const Team& team, int threads);

    // `hessian` may be null. Both arrays must last until the tree is finished.
    void round(const double* gradient, const double* hessian, uint64_t seed);

    // Writes some rows' Bins on the fine grid.
    void round_finely(size_t begin, size_t end, Bin* bins) const;

    // The Bin for a word's sums over so many rows.
    Bin widen(int64_t sums, int64_t rows) const {
        const int64_t gradient = sums >> format.gradient_shift;
        const int64_t hessian = format.hessian_max ? sums - (gradient << format.gradient_shift) : rows;
        return Bin{gradient - format.gradient_offset * rows, hessian << grid.count_bits | rows};
    }

    int64_t rows_per_word() const { return int64_t{1} << (kWordBits - format.count_shift); }
    const double* weights() const { return rows_.weight; }

    GradientSummary summary{};  // over all workers
    Grid grid, fine_grid;       // that of the histograms, and that of the leaves
    double weight_scale = 1;
    bool is_coarse = false, is_narrow = false;  // whether the rows are rounded to fit words, and are held in them
    NarrowFormat format{};
    Buffer<uint32_t> narrow;
    Buffer<Bin> wide;

private:
    GradientRows slice(size_t begin, size_t end) const;
    void summarise();
    bool choose_format(bool unit_hessians);
    void round_coarsely(uint64_t seed);

    GradientRows rows_;
    const uint32_t* row_ids_;
    const Team& team_;
    int threads_;
    bool needs_wide_, repeat_counts_;
    std::vector<GradientSummary> blocks_;
};

}  // namespace aranya
