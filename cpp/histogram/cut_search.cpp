#include "cut_search.hpp"

#include <array>

namespace aranya {

namespace {

// For a few keys, counting the higher ones is quicker than a sort's wrong guesses. More are parted without branches.
void sort_distinct(std::span<int64_t> keys) {
    constexpr size_t kMostToCount = 48;
    int64_t spare[kByteCodes + 8];
    while (keys.size() > kMostToCount) {
        const auto [low, high] = std::minmax(keys.front(), keys.back());
        const int64_t pivot = std::clamp(keys[keys.size() / 2], low, high);
        size_t lower = 0;
        for (size_t i = 0; i < keys.size(); ++i) {
            const int64_t key = keys[i];
            keys[lower] = spare[i - lower] = key;
            lower += key < pivot;
        }
        std::copy_n(spare, keys.size() - lower, &keys[lower]);
        const bool is_lower_shorter = 2 * lower < keys.size();
        sort_distinct(is_lower_shorter ? keys.first(lower) : keys.subspan(lower));
        keys = is_lower_shorter ? keys.subspan(lower) : keys.first(lower);
    }
    int64_t higher[kMostToCount];
    std::fill_n(std::ranges::copy(keys, spare).out, 8, 0);  // the count reads whole vectors
    kernels().count_higher_keys(spare, keys.size(), higher);
    for (size_t i = 0; i < keys.size(); ++i) keys[keys.size() - 1 - higher[i]] = spare[i];
}

}  // namespace

CutSearch::CutSearch(const Binned& data, const GrowthLimits& limits, const Penalties& penalties,
                     const Rounding& rounding, const Node& node, Bin total)
    : data_(data),
      limits_(limits),
      penalties_(penalties),
      rounding_(rounding),
      node_(node),
      rules_(penalties, rounding, limits.min_rows, node.lower, node.upper, total),
      screen_(rules_, rounding, limits.min_rows),
      is_plain_(penalties.l1 == 0 && limits.monotone.empty()) {}

double CutSearch::score_few_cuts(const Bin* cumulative, size_t cuts, Bin also_left, double* scores) const {
    double top = 0;
    for (size_t cut = 0; cut < cuts; ++cut)
        top = std::max(top, scores[cut] = rules_.plain_score(cumulative[cut] + also_left));
    return top;
}

// Two binary searches by the row counts alone, which run side by side and have no branches. Hessians seldom bind.
inline std::pair<uint32_t, uint32_t> CutSearch::allowed_cuts(const Bin* cumulative, size_t cuts, Bin also_left) const {
    const int64_t added = also_left[kHessianAndRows];
    const int64_t rest = rules_.total[kHessianAndRows] - added;
    const int64_t count_mask = (int64_t{1} << rules_.grid.count_bits) - 1;
    const int64_t fewest_rows = limits_.min_rows - (added & count_mask);
    const int64_t most_rows = (rest & count_mask) - limits_.min_rows;
    const auto packed = [&](size_t cut) { return cumulative[cut][kHessianAndRows]; };
    size_t first = 0;
    size_t last = 0;
    for (size_t size = cuts; size > 0; size /= 2) {
        const size_t half = size / 2;
        first += (size - half) & -size_t{(packed(first + half) & count_mask) < fewest_rows};
        last += (size - half) & -size_t{(packed(last + half) & count_mask) <= most_rows};
    }
    while (first < last && rules_.is_too_small(packed(first) + added)) ++first;
    while (first < last && rules_.is_too_small(rest - packed(last - 1))) --last;
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(last)};
}

inline CutSearch::Cut CutSearch::best_cut(size_t feature, const Bin* cumulative, size_t cuts, Bin also_left,
                                          double to_beat) const {
    if (!limits_.random_cuts && !screen_.may_gain(rules_, cumulative, cuts, also_left, to_beat)) return {};
    const auto [first, last] = allowed_cuts(cumulative, cuts, also_left);
    if (first >= last) return {};
    if (!limits_.random_cuts) return best_cut_among(feature, cumulative, cuts, first, last, also_left, to_beat);
    const uint32_t cut = random_cut(node_.seed, feature, first, last);
    const double score = rules_.plain_score(cumulative[cut] + also_left);
    if (!rules_.may_gain(score, to_beat)) return {};
    if (is_plain_) return {rules_.plain_gain(score), cut};
    return {rules_.bounded_gain(cumulative[cut] + also_left, limits_.direction(feature)), cut};
}

CutSearch::Cut CutSearch::best_cut_among(size_t feature, const Bin* cumulative, size_t cuts, uint32_t first,
                                         uint32_t last, Bin also_left, double to_beat) const {
    double scores[kMostPaddedBins];
    const CutScan scan{rules_.total, also_left, rules_.grid.count_bits, rules_.scaled_l2};
    const double top = cuts > kMostScalarCuts
                           ? kernels().score_cuts(cumulative + first, last - first, scan, scores + first)
                           : score_few_cuts(cumulative + first, last - first, also_left, scores + first);
    Cut best;
    if (!rules_.may_gain(top, to_beat)) return best;
    if (is_plain_)
        return {rules_.plain_gain(top), static_cast<uint32_t>(std::find(scores + first, scores + last, top) - scores)};
    for (uint32_t cut = first; cut < last; ++cut) {
        if (!rules_.may_gain(scores[cut], std::max(to_beat, best.gain))) continue;
        const Gain candidate = rules_.bounded_gain(cumulative[cut] + also_left, limits_.direction(feature));
        if (candidate.gain > best.gain) best = {candidate, cut};
    }
    return best;
}

void CutSearch::improve(size_t feature, const Bin* cumulative, Candidate& best) const {
    const uint32_t codes = data_.code_counts[feature];
    if (codes == 0) return;
    if (data_.categorical[feature]) return improve_by_categories(feature, cumulative, best);
    const Bin missing = rules_.total - cumulative[codes - 1];
    const bool has_missing = rules_.grid.rows(missing) > 0;
    // One-hot columns come by the thousand, and each has a single cut.
    if (codes == 2 && !has_missing && !rules_.may_gain(rules_.plain_score(cumulative[0]), best.split.gain)) return;
    for (int missing_left = 0; missing_left <= int{has_missing}; ++missing_left) {
        const Bin also_left = missing_left ? missing : Bin{};
        const Cut cut = best_cut(feature, cumulative, codes, also_left, best.split.gain);
        if (cut.gain < 0 || !best.loses_to(cut.gain, feature)) continue;
        uint32_t last = cut.index;
        while (last + 1 < codes && cumulative[last + 1][kHessianAndRows] == cumulative[cut.index][kHessianAndRows])
            ++last;
        const uint32_t code = middle_cut(cut.index, last, codes);
        const Missing side = !has_missing ? Missing::kUnseen : missing_left ? Missing::kLeft : Missing::kRight;
        const double threshold = data_.threshold_between(feature, code, code + 1);
        best.split = {cut.gain, threshold, cut.middle, static_cast<int32_t>(feature), code, side, nullptr};
        best.left = cumulative[code] + also_left;
    }
}

// Orders the levels, and cuts that order.
void CutSearch::improve_by_categories(size_t feature, const Bin* cumulative, Candidate& best) const {
    const uint32_t missing = data_.missing_code(feature);
    const LevelRules order(penalties_, rounding_, rules_.total, missing);
    const auto sums_of = [&](uint32_t code) { return code ? cumulative[code] - cumulative[code - 1] : cumulative[0]; };

    std::array<int64_t, kByteCodes> keys;
    size_t levels = 0;
    Bin rest = rules_.total;
    for (uint32_t code = 0; code < missing; ++code) {
        keys[levels] = code;
        levels += order.stands_alone(sums_of(code));
    }
    double score_apart = 0;
    for (const int64_t code : std::span(keys).first(levels)) {
        const Bin sums = sums_of(static_cast<uint32_t>(code));
        score_apart += rules_.score_alone(sums);
        rest -= sums;
    }
    if (rules_.grid.rows(rest) > 0) {
        score_apart += rules_.score_alone(rest);
        keys[levels++] = missing;
    }
    if (levels < 2) return;
    const double cost = order.cost(levels);
    if (!rules_.groups_may_gain(score_apart, std::max(0.0, best.split.gain) + cost)) return;

    const auto sums_of_level = [&](uint32_t code) { return code == missing ? rest : sums_of(code); };
    for (int64_t& key : std::span(keys).first(levels))
        key = order.key(static_cast<uint32_t>(key), sums_of_level(static_cast<uint32_t>(key)));
    sort_distinct(std::span(keys).first(levels));

    std::array<Bin, kMostPaddedBins> ordered;
    Bin running{};
    for (size_t i = 0; i < levels + kScanOverrun; ++i) {
        if (i < levels) running += sums_of_level(order.code_of(keys[i]));
        ordered[i] = running;
    }
    const Cut cut = best_cut(feature, ordered.data(), levels, Bin{}, best.split.gain);
    if (!(cut.gain > cost) || !best.loses_to(cut.gain - cost, feature)) return;

    best = {{cut.gain - cost, 0, cut.middle, static_cast<int32_t>(feature), 0, Missing::kUnseen, nullptr},
            ordered[cut.index]};
    for (size_t i = 0; i < levels; ++i) {
        const uint32_t code = order.code_of(keys[i]);
        best.levels[i <= cut.index][code / 64] |= uint64_t{1} << code % 64;
    }
}

void Candidate::name_levels(const Binned& data) {
    if (!split.found() || !data.categorical[split.feature]) return;
    split.name_levels(data.missing_code(split.feature), [&](auto put) {
        for (const bool goes_left : {false, true}) {
            for (uint32_t word = 0; word < levels[goes_left].size(); ++word) {
                for (uint64_t bits = levels[goes_left][word]; bits; bits &= bits - 1)
                    put(64 * word + std::countr_zero(bits), goes_left);
            }
        }
    });
}

}  // namespace aranya
