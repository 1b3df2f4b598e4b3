#pragma once

#include <span>
#include <vector>

#include "../binned.hpp"
#include "../buffer.hpp"
#include "../thread_pool.hpp"
#include "communicator.hpp"
#include "layout.hpp"

namespace aranya {

// Adds up the blocks' summaries, in order and over the workers, and chooses the grids and the format for them.
void plan_rounding(std::span<const GradientSummary> blocks, bool unit_hessians, const Communicator& communicator,
                   Rounding& rounding);

// One tree's gradients as integers. Wide rows are Bins. Narrow rows are 32-bit words on the coarse grid, which keep a
// histogram in the L1 cache.
class RoundedGradients : public Rounding {
public:
    static constexpr int kWordBits = 32;

    // `weights` and `row_ids` may be null. All workers must construct and round together.
    RoundedGradients(const Binned& data, const double* weights, const uint32_t* row_ids,
                     const Communicator& communicator, int threads);

    // `hessian` may be null. Both arrays must last until the tree is finished. `words` has room for the narrow rows,
    // which are read only until the last split is found.
    void round(const double* gradient, const double* hessian, uint64_t seed, uint32_t* words);
    // Only chooses the grids, as that does first.
    void plan(const double* gradient, const double* hessian);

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

    bool is_narrow = false;
    const uint32_t* narrow = nullptr;
    Buffer<Bin> wide;

private:
    GradientRows slice(size_t begin, size_t end) const;
    void round_coarsely(uint64_t seed, uint32_t* words);

    GradientRows rows_;
    const uint32_t* row_ids_;
    const Communicator& communicator_;
    int threads_;
    bool needs_wide_;
    std::vector<GradientSummary> blocks_;
};

}  // namespace aranya
