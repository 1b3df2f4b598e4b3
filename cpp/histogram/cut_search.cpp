#include "cut_search.hpp"

#include <array>

namespace aranya {

namespace {

constexpr double kRoundingGain = 1e-12;  // as a share of the parent's score: any less is only rounding
constexpr double kBoundMargin = 1e-9;    // keeps rounding from ruling a cut out
constexpr int kPackedBits = 62;          // the most that a Hessian sum and its row count take
constexpr uint32_t kFewLevels = 16;
constexpr double kLeastPrior = 1e-3;  // so that a level with no Hessian has an order too
constexpr int64_t kCodeMask = kByteCodes - 1;

// How many of at most 256 bins come before the first whose Hessian and rows fail the test. A four-way search
// without branches has the shortest chain of dependent loads.
template <class Test>
size_t count_leading(const Bin* bins, size_t size, Test holds) {
    size_t count = 0;
    if (size <= 4) {
        for (size_t bin = 0; bin < size; ++bin) count += holds(bins[bin][kHessianAndRows]);
        return count;
    }
#pragma GCC unroll 4
    for (size_t step = kByteCodes / 4; step > 0; step /= 4) {
        if (step > size) continue;
        const auto at = [&](size_t place) {
            return static_cast<size_t>(holds(bins[std::min(count + place * step, size) - 1][kHessianAndRows]));
        };
        count += step * (at(1) + at(2) + at(3));
    }
    return std::min(count, size);
}

}  // namespace

CutSearch::CutSearch(const Binned& data, const GrowthLimits& limits, const Penalties& penalties,
                     const RoundedGradients& gradients, const Node& node, Bin total)
    : data_(data), limits_(limits), penalties_(penalties), node_(node), grid_(gradients.grid) {
    scan_ = {total, Bin{}, grid_.count_bits, penalties.l2 * grid_.hessian_scale};
    min_hessian_ = static_cast<int64_t>(std::clamp(std::ceil(penalties.min_hessian * grid_.hessian_scale), 1.0,
                                                   std::ldexp(1.0, kPackedBits - grid_.count_bits)));
    // G_L² / a + G_R² / b is the kernel's score plus G², over a + b.
    const double gradient = grid_.gradient(total), both_hessians = grid_.hessian(total) + 2 * penalties.l2;
    score_unit_ = 1 / grid_.gradient_scale / grid_.gradient_scale / both_hessians;
    score_base_ = gradient * gradient / both_hessians;
    parent_score_ = score(total, value(total));
    const GradientSummary& all = gradients.summary;
    level_prior_ = penalties.category_smoothing * all.hessian_sum / all.weight_sum;
    level_cost_ = penalties.category_cost * 0.5 * all.square_sum / all.hessian_sum;
}

// -T(G) / (H + l2), within the bounds that monotone constraints have set.
double CutSearch::value(Bin sums) const {
    const double gradient = grid_.gradient(sums);
    const double shrunk = std::copysign(std::max(0.0, std::abs(gradient) - penalties_.l1), gradient);
    return std::min(std::max(-shrunk / (grid_.hessian(sums) + penalties_.l2), node_.lower), node_.upper);
}

// Twice the fall in the penalised loss at this value: T(G)² / (H + l2) when it is unbounded.
double CutSearch::score(Bin sums, double value) const {
    return -2 * (grid_.gradient(sums) * value + penalties_.l1 * std::abs(value)) -
           (grid_.hessian(sums) + penalties_.l2) * value * value;
}

// What the kernel gives for one cut.
inline double CutSearch::plain_score(Bin left) const {
    const Bin right = scan_.total - left;
    const double a = grid_.scaled_hessian(left) + scan_.l2, b = grid_.scaled_hessian(right) + scan_.l2;
    const double contrast = grid_.scaled_gradient(left) * b - grid_.scaled_gradient(right) * a;
    return contrast * contrast / (a * b);
}

double CutSearch::score_few_cuts(const Bin* cumulative, size_t cuts, Bin also_left, double* scores) const {
    double top = 0;
    for (size_t cut = 0; cut < cuts; ++cut) top = std::max(top, scores[cut] = plain_score(cumulative[cut] + also_left));
    return top;
}

inline double CutSearch::gain_of(double score) const {
    return score > parent_score_ * (1 + kRoundingGain) ? 0.5 * (score - parent_score_) : -kInfinity;
}

inline bool CutSearch::may_gain(double plain_score, double gain) const {
    const double most = (plain_score * score_unit_ + score_base_) * (1 + kBoundMargin);
    return 0.5 * (most - parent_score_) >= std::max(gain, 0.0);
}

CutSearch::Cut CutSearch::best_cut(size_t feature, const Bin* cumulative, size_t cuts, Bin also_left,
                                   double to_beat) const {
    CutScan scan = scan_;
    scan.shift = also_left;
    // Sums only grow along the histogram, so the cuts that leave enough on both sides are one run.
    const int64_t row_mask = (int64_t{1} << grid_.count_bits) - 1, min_rows = limits_.min_rows,
                  min_packed = min_hessian_ << grid_.count_bits;
    const auto too_small = [=](int64_t side) { return ((side & row_mask) < min_rows) | (side < min_packed); };
    const int64_t added = also_left[kHessianAndRows], rest = scan.total[kHessianAndRows] - also_left[kHessianAndRows];
    size_t first = count_leading(cumulative, cuts, [=](int64_t packed) { return too_small(packed + added); });
    size_t last = count_leading(cumulative, cuts, [=](int64_t packed) { return !too_small(rest - packed); });
    if (first >= last) return {};
    if (limits_.random_cuts) {
        first += below(hash64(node_.seed, feature), static_cast<uint32_t>(last - first));
        last = first + 1;
    }
    double scores[kMostPaddedBins];
    const double top = cuts > kMostScalarCuts
                           ? kernels().score_cuts(cumulative + first, last - first, scan, scores + first)
                           : score_few_cuts(cumulative + first, last - first, also_left, scores + first);
    Cut best;
    if (!may_gain(top, to_beat)) return best;
    if (penalties_.l1 == 0 && limits_.monotone.empty()) {
        best.index = std::find(scores + first, scores + last, top) - scores;
        best.gain = gain_of(top * score_unit_ + score_base_);
        return best;
    }
    // L1 and constraints can only lower a score, so the plain ones say which cuts are worth a closer look.
    for (size_t cut = first; cut < last; ++cut) {
        if (!may_gain(scores[cut], std::max(to_beat, best.gain))) continue;
        const Bin left = cumulative[cut] + also_left, right = scan.total - left;
        const double left_value = value(left), right_value = value(right);
        if (limits_.direction(feature) * (right_value - left_value) < 0) continue;
        const double gain = gain_of(score(left, left_value) + score(right, right_value));
        if (gain > best.gain) best = {gain, (left_value + right_value) / 2, cut};
    }
    return best;
}

void CutSearch::improve(size_t feature, const Bin* cumulative, Candidate& best) const {
    const uint32_t codes = data_.code_counts[feature];
    if (codes == 0) return;
    if (data_.categorical[feature]) return improve_by_categories(feature, cumulative, best);
    const Bin missing = scan_.total - cumulative[codes - 1];
    const bool has_missing = grid_.rows(missing) > 0;
    // One-hot columns come by the thousand, and each has a single cut.
    if (codes == 2 && !has_missing && !may_gain(plain_score(cumulative[0]), best.split.gain)) return;
    if (data_.sparse()) {  // most features have too few entries in most nodes
        const uint32_t zero = data_.zero_codes[feature];
        if (grid_.rows(scan_.total - cumulative[zero] + (zero ? cumulative[zero - 1] : Bin{})) < limits_.min_rows)
            return;
    }
    for (int missing_left = 0; missing_left <= int{has_missing}; ++missing_left) {
        const Bin also_left = missing_left ? missing : Bin{};
        const Cut cut = best_cut(feature, cumulative, codes, also_left, best.split.gain);
        if (cut.gain < 0 || !best.loses_to(cut.gain, feature)) continue;
        // Of the cuts that part these rows alike, take the middle one.
        size_t last = cut.index;
        while (last + 1 < codes && cumulative[last + 1][kHessianAndRows] == cumulative[cut.index][kHessianAndRows])
            ++last;
        const auto code = static_cast<uint32_t>(last + 1 == codes ? last : (cut.index + last) / 2);
        const Missing side = !has_missing ? Missing::kUnseen : missing_left ? Missing::kLeft : Missing::kRight;
        const double threshold = data_.threshold_between(feature, code, code + 1);
        best = {{cut.gain, threshold, cut.middle, static_cast<int32_t>(feature), code, side, nullptr},
                cumulative[code] + also_left};
    }
}

// Orders the levels by their mean gradient, drawn towards the node's, and cuts that order.
void CutSearch::improve_by_categories(size_t feature, const Bin* cumulative, Candidate& best) const {
    const uint32_t missing = data_.missing_code(feature);
    const double mean = grid_.scaled_gradient(scan_.total) / grid_.scaled_hessian(scan_.total);
    const double prior = level_prior_ * grid_.hessian_scale;
    // With few levels there is little to overfit, and on a small table every level is light.
    const double min_level = missing > kFewLevels ? prior : 0;
    const auto hessian = [&](Bin sums) { return grid_.scaled_hessian(sums); };
    const auto sums_of = [&](uint32_t code) { return code ? cumulative[code] - cumulative[code - 1] : cumulative[0]; };

    // An order key with the code in its low byte, so that one integer sort settles ties too.
    std::array<int64_t, kByteCodes> keys;
    size_t levels = 0;
    const auto add_level = [&](uint32_t code, Bin sums) {
        const double excess =
            (grid_.scaled_gradient(sums) - mean * hessian(sums)) / (hessian(sums) + prior + kLeastPrior);
        const auto bits = std::bit_cast<int64_t>(excess);
        keys[levels++] = ((bits < 0 ? bits ^ INT64_MAX : bits) & ~kCodeMask) | code;
    };
    Bin rest = scan_.total;
    for (uint32_t code = 0; code < missing; ++code) {
        const Bin sums = sums_of(code);
        if (sums[kHessianAndRows] == 0 || hessian(sums) < min_level) continue;
        add_level(code, sums);
        rest -= sums;
    }
    if (grid_.rows(rest) > 0) add_level(missing, rest);
    if (levels < 2) return;
    std::sort(keys.begin(), keys.begin() + levels);

    std::array<Bin, kMostPaddedBins> ordered;
    Bin running{};
    for (size_t i = 0; i < levels + kScanOverrun; ++i) {
        if (i < levels) running += (keys[i] & kCodeMask) == missing ? rest : sums_of(keys[i] & kCodeMask);
        ordered[i] = running;
    }
    const double cost = level_cost_ * static_cast<double>(levels - 2);
    const Cut cut = best_cut(feature, ordered.data(), levels, Bin{}, best.split.gain);
    if (!(cut.gain > cost) || !best.loses_to(cut.gain - cost, feature)) return;

    best = {{cut.gain - cost, 0, cut.middle, static_cast<int32_t>(feature), 0, Missing::kUnseen, nullptr},
            ordered[cut.index]};
    best.split.name_levels(missing, [&](auto put) {
        for (size_t i = 0; i < levels; ++i) put(static_cast<uint32_t>(keys[i] & kCodeMask), i <= cut.index);
    });
}

}  // namespace aranya
