#pragma once

#include "random.hpp"
#include "rounding.hpp"

// What a cut gains, and which cuts may be made.
namespace aranya {

enum class Missing : uint8_t { kRight, kLeft, kUnseen };

struct Penalties {
    double l1 = 0;
    double l2 = 0;
    double min_hessian = 0;
    double category_smoothing = 0;  // in rows of average weight: lighter levels go with the missing values
    double category_cost = 0;       // per level, as a share of what a split gains from noise alone
    double few_levels = 0;          // a column with no more keeps its light levels apart
};

// (G_L b - G_R a)² / (a b), where a and b are the sides' H + l2. It orders a node's cuts as their gains do, unless L1
// or a constraint binds. All is in steps of the grid. For scalars and vectors.
template <class Real>
static inline Real contrast_score(Real left_gradient, Real left_hessian, double gradient, double hessian, double l2) {
    const Real a = left_hessian + l2;
    const Real b = (hessian - left_hessian) + l2;
    const Real contrast = left_gradient * b - (gradient - left_gradient) * a;
    return contrast * contrast / (a * b);
}

// An extra tree's one cut, of those from `first` to before `last`.
static inline uint32_t random_cut(uint64_t node_seed, uint64_t feature, uint32_t first, uint32_t last) {
    return first + below(hash64(node_seed, feature), last - first);
}

// Of the cuts from `first` to `last`, which part a node's rows alike, the middle one.
static inline uint32_t middle_cut(uint32_t first, uint32_t last, uint32_t codes) {
    return last + 1 == codes ? last : (first + last) / 2;
}

struct Gain {
    double gain = -kInfinity;
    double middle = 0;  // between the children's values: where a monotone constraint bounds them
};

// The rules for one node. `lower` and `upper` are the bounds that monotone constraints have set on its values.
class GainRules {
public:
    GainRules(const Penalties& penalties, const Rounding& rounding, int64_t min_rows, double lower, double upper,
              Bin sums)
        : total(sums),
          grid(rounding.grid),
          scaled_l2(penalties.l2 * grid.hessian_scale),
          l1_(penalties.l1),
          l2_(penalties.l2),
          lower_(lower),
          upper_(upper),
          min_rows_(min_rows) {
        const auto most_hessian = static_cast<double>(int64_t{1} << (kPackedBits - grid.count_bits));
        const double min_hessian = smaller(larger(ceil(penalties.min_hessian * grid.hessian_scale), 1.0), most_hessian);
        min_packed_ = static_cast<int64_t>(min_hessian) << grid.count_bits;
        // G_L² / a + G_R² / b is the plain score plus G², over a + b.
        const double gradient = grid.gradient(total);
        const double both_hessians = grid.hessian(total) + 2 * l2_;
        score_unit_ = 1 / grid.gradient_scale / grid.gradient_scale / both_hessians;
        per_score_unit_ = 1 / score_unit_;
        score_base_ = gradient * gradient / both_hessians;
        parent_score_ = score(total, value(total));
    }

    // Takes a side's Hessian and rows. Sums only grow along a histogram, so the cuts that pass are one run.
    bool is_too_small(int64_t side) const {
        return ((side & ((int64_t{1} << grid.count_bits) - 1)) < min_rows_) | (side < min_packed_);
    }

    double plain_score(Bin left) const {
        return contrast_score(grid.scaled_gradient(left), grid.scaled_hessian(left), grid.scaled_gradient(total),
                              grid.scaled_hessian(total), scaled_l2);
    }

    // L1 and constraints can only lower a score, so the plain one says which cuts are worth a closer look.
    bool may_gain(double plain_score, double gain) const {
        const double most = (plain_score * score_unit_ + score_base_) * (1 + kBoundMargin);
        return 0.5 * (most - parent_score_) >= larger(0.0, gain);
    }

    // G² / H, in steps of the grid. Parting rows never lowers its sum, and neither does leaving out the penalties.
    double score_alone(Bin sums) const {
        return grid.scaled_gradient(sums) * grid.scaled_gradient(sums) / grid.scaled_hessian(sums);
    }

    // False only if no split that keeps some groups of rows whole may gain so much. It takes the sum of their scores.
    bool groups_may_gain(double score_apart, double gain) const {
        const double most = score_apart / grid.gradient_scale / grid.gradient_scale * grid.hessian_scale;
        return !(0.5 * (most * (1 + kBoundMargin) - parent_score_) < gain);
    }

    // No lower plain score may gain so much.
    double least_score(double gain) const {
        return ((2 * gain + parent_score_) * (1 - 2 * kBoundMargin) - score_base_) * per_score_unit_;
    }

    // Where there is neither L1 nor a constraint.
    Gain plain_gain(double plain_score) const { return {gain_of(plain_score * score_unit_ + score_base_), 0}; }

    Gain bounded_gain(Bin left, int direction) const {
        const Bin right = total - left;
        const double left_value = value(left);
        const double right_value = value(right);
        if (direction * (right_value - left_value) < 0) return {};
        return {gain_of(score(left, left_value) + score(right, right_value)), (left_value + right_value) / 2};
    }

    const Bin total;
    const Grid grid;
    const double scaled_l2;

private:
    static constexpr double kRoundingGain = 1e-12;  // as a share of the parent's score: any less is only rounding
    static constexpr double kBoundMargin = 1e-9;    // keeps rounding from ruling a cut out
    static constexpr int kPackedBits = 62;          // the most that a Hessian sum and its row count take

    // -T(G) / (H + l2), within the bounds.
    double value(Bin sums) const {
        const double gradient = grid.gradient(sums);
        const double shrunk = copysign(larger(fabs(gradient) - l1_, 0.0), gradient);
        return smaller(upper_, larger(lower_, -shrunk / (grid.hessian(sums) + l2_)));
    }

    // Twice the fall in the penalised loss at this value: T(G)² / (H + l2) when it is unbounded.
    double score(Bin sums, double value) const {
        return -2 * (grid.gradient(sums) * value + l1_ * fabs(value)) - (grid.hessian(sums) + l2_) * value * value;
    }

    double gain_of(double score) const {
        return score > parent_score_ * (1 + kRoundingGain) ? 0.5 * (score - parent_score_) : -kInfinity;
    }

    double l1_, l2_, lower_, upper_;
    int64_t min_rows_, min_packed_;
    double score_unit_, per_score_unit_, score_base_, parent_score_;
};

// Orders one node's levels of a category by their mean gradient, drawn towards the node's.
class LevelRules {
public:
    LevelRules(const Penalties& penalties, const Rounding& rounding, Bin total, uint32_t codes) : grid_(rounding.grid) {
        const GradientSummary& all = rounding.summary;
        mean_ = grid_.scaled_gradient(total) / grid_.scaled_hessian(total);
        prior_ = penalties.category_smoothing * all.hessian_sum / all.weight_sum * grid_.hessian_scale;
        min_level_ = codes > penalties.few_levels ? prior_ : 0;
        level_cost_ = penalties.category_cost * 0.5 * all.square_sum / all.hessian_sum;
    }

    // The other levels go with the missing values.
    bool stands_alone(Bin sums) const {
        return (sums[kHessianAndRows] != 0) & !(grid_.scaled_hessian(sums) < min_level_);
    }

    // An order key with the code in its low byte, so that one integer sort settles ties too.
    int64_t key(uint32_t code, Bin sums) const {
        const double hessian = grid_.scaled_hessian(sums);
        const auto bits =
            bits_as<int64_t>((grid_.scaled_gradient(sums) - mean_ * hessian) / (hessian + prior_ + kLeastPrior));
        return ((bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~kCodeMask) | code;
    }

    static uint32_t code_of(int64_t key) { return static_cast<uint32_t>(key & kCodeMask); }

    double cost(size_t levels) const { return level_cost_ * static_cast<double>(levels - 2); }

private:
    static constexpr double kLeastPrior = 1e-3;  // so that a level with no Hessian has an order too
    static constexpr int64_t kCodeMask = kByteCodes - 1;

    Grid grid_;
    double mean_, prior_, min_level_, level_cost_;
};

}  // namespace aranya
