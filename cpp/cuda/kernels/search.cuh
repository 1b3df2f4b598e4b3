#pragma once

#include "block.cuh"

// The search for splits. A block's threads share out one feature's bins, and all come to the same answer.
namespace aranya::cuda {

inline constexpr uint32_t kBinsEach = kByteCodes / SearchFeatures::kThreads;

// Returns the sum of what the first `threads` threads give.
static inline Bin sum_of_threads(Bin thread_sum, uint32_t threads) {
    Bin* sums = shared_of<SearchFeatures>().sums_by_thread;
    sums[threadIdx.x] = thread_sum;
    __syncthreads();
    Bin sum{};
    for (uint32_t thread = 0; thread < threads; ++thread) sum = sum + sums[thread];
    __syncthreads();
    return sum;
}

// Turns kByteCodes bins in shared memory into running sums.
static inline void accumulate(Bin* bins) {
    __syncthreads();
    Bin* thread_bins = bins + threadIdx.x * kBinsEach;
    Bin sum{};
    for (uint32_t i = 0; i < kBinsEach; ++i) sum = sum + thread_bins[i];
    sum = sum_of_threads(sum, threadIdx.x);
    for (uint32_t i = 0; i < kBinsEach; ++i) thread_bins[i] = sum = sum + thread_bins[i];
    __syncthreads();
}

// One node's best split on one feature, whose running sums are in shared memory. It finds what CutSearch does.
class FeatureSearch {
public:
    FeatureSearch(const SearchFeatures& in, const SearchFeatures::Node& node, uint32_t feature)
        : search_(*in.rules),
          shared_(shared_of<SearchFeatures>()),
          seed_(node.seed),
          number_(feature),
          feature_(in.features[feature]),
          rules_(search_.penalties, search_.rounding, search_.min_rows, node.lower, node.upper,
                 shared_.cumulative[kByteCodes - 1]) {}

    // `found` must hold no split yet.
    void improve(FoundSplit& found) const {
        if (feature_.codes > 0) feature_.is_categorical ? by_levels(found) : by_threshold(found);
    }

private:
    static constexpr uint32_t kThreads = SearchFeatures::kThreads;
    static constexpr int64_t kNoKey = 0x7FFFFFFFFFFFFFFF;
    static constexpr uint16_t kNoRank = 0xFFFF;

    struct Cut : Gain {
        uint32_t index = 0;
    };

    Cut best_cut(const Bin* cumulative, uint32_t cuts, Bin also_left) const {
        const int64_t added = also_left[kHessianAndRows];
        const int64_t rest = rules_.total[kHessianAndRows] - added;
        const auto packed = [&](uint32_t cut) { return cumulative[cut][kHessianAndRows]; };
        uint32_t first = count_leading(cuts, [&](uint32_t cut) { return rules_.is_too_small(packed(cut) + added); });
        uint32_t last = count_leading(cuts, [&](uint32_t cut) { return !rules_.is_too_small(rest - packed(cut)); });
        if (first >= last) return {};
        if (search_.random_cuts) last = (first = random_cut(seed_, number_, first, last)) + 1;

        const bool is_plain = search_.penalties.l1 == 0 && !search_.has_constraints;
        double best = -kInfinity;
        uint32_t index = 0;
        for (uint32_t cut = first + threadIdx.x; cut < last; cut += kThreads) {
            const Bin left = cumulative[cut] + also_left;
            const double score = rules_.plain_score(left);
            if (!rules_.may_gain(score, 0)) continue;
            const double merit = is_plain ? score : rules_.bounded_gain(left, feature_.direction).gain;
            if (merit > best) {
                best = merit;
                index = cut;
            }
        }
        shared_.best_by_thread[threadIdx.x] = best;
        shared_.cut_by_thread[threadIdx.x] = static_cast<uint16_t>(index);
        __syncthreads();
        for (uint32_t thread = 0; thread < kThreads; ++thread) {
            const double merit = shared_.best_by_thread[thread];
            const uint32_t cut = shared_.cut_by_thread[thread];
            if (merit > best || (merit == best && cut < index)) {
                best = merit;
                index = cut;
            }
        }
        __syncthreads();
        if (best == -kInfinity) return {};
        if (is_plain) return {rules_.plain_gain(best), index};
        return {rules_.bounded_gain(cumulative[index] + also_left, feature_.direction), index};
    }

    void by_threshold(FoundSplit& found) const {
        const Bin* cumulative = shared_.cumulative;
        const uint32_t codes = feature_.codes;
        const Bin missing = rules_.total - cumulative[codes - 1];
        const bool has_missing = rules_.grid.rows(missing) > 0;
        double best_gain = -kInfinity;
        for (int missing_left = 0; missing_left <= int{has_missing}; ++missing_left) {
            const Bin also_left = missing_left ? missing : Bin{};
            const Cut cut = best_cut(cumulative, codes, also_left);
            if (cut.gain < 0 || !(cut.gain > best_gain)) continue;
            best_gain = cut.gain;
            if (threadIdx.x > 0) continue;
            const int64_t packed = cumulative[cut.index][kHessianAndRows];
            const auto is_alike = [&](uint32_t code) { return cumulative[code][kHessianAndRows] <= packed; };
            const uint32_t code = middle_cut(cut.index, count_leading(codes, is_alike) - 1, codes);
            found.gain = cut.gain;
            found.middle = cut.middle;
            found.cut = static_cast<uint8_t>(code);
            found.left_rows = rules_.grid.rows(cumulative[code] + also_left);
            found.missing = !has_missing ? Missing::kUnseen : missing_left ? Missing::kLeft : Missing::kRight;
        }
    }

    // Writes each code's rank, and the running sums in that order. Returns the number of levels.
    uint32_t order_levels(const LevelRules& order) const {
        const uint32_t missing = feature_.codes;
        const auto sums_of = [&](uint32_t code) {
            return code ? shared_.cumulative[code] - shared_.cumulative[code - 1] : shared_.cumulative[0];
        };
        Bin alone{};
        for (uint32_t code = threadIdx.x; code < kByteCodes; code += kThreads) {
            shared_.ordered[code] = Bin{};
            shared_.ranks[code] = kNoRank;
            if (code >= missing) continue;
            const Bin sums = sums_of(code);
            const bool stands_alone = order.stands_alone(sums);
            shared_.keys[code] = stands_alone ? order.key(code, sums) : kNoKey;
            if (stands_alone) alone = alone + sums;
        }
        const Bin rest = rules_.total - sum_of_threads(alone, kThreads);
        if (threadIdx.x == 0) shared_.keys[missing] = rules_.grid.rows(rest) > 0 ? order.key(missing, rest) : kNoKey;
        __syncthreads();
        const auto keys_below = [&](int64_t key) {
            uint32_t count = 0;
            for (uint32_t code = 0; code <= missing; ++code) count += shared_.keys[code] < key;
            return count;
        };
        for (uint32_t code = threadIdx.x; code <= missing; code += kThreads) {
            if (shared_.keys[code] == kNoKey) continue;
            const uint32_t rank = keys_below(shared_.keys[code]);
            shared_.ranks[code] = static_cast<uint16_t>(rank);
            shared_.ordered[rank] = code == missing ? rest : sums_of(code);
        }
        accumulate(shared_.ordered);
        return keys_below(kNoKey);
    }

    void by_levels(FoundSplit& found) const {
        const LevelRules order(search_.penalties, search_.rounding, rules_.total, feature_.codes);
        const uint32_t levels = order_levels(order);
        const uint32_t word = threadIdx.x;
        if (levels < 2) return;
        const Cut cut = best_cut(shared_.ordered, levels, Bin{});
        if (!(cut.gain > order.cost(levels)) || word >= kByteCodes / 32) return;
        uint32_t named = 0;
        uint32_t left = 0;
        for (uint32_t bit = 0; bit < 32; ++bit) {
            const uint32_t rank = shared_.ranks[32 * word + bit];
            named |= uint32_t{rank != kNoRank} << bit;
            left |= uint32_t{rank <= cut.index} << bit;
        }
        found.levels.words[word] = named;
        found.left_levels.words[word] = left;
        if (word > 0) return;
        found.gain = cut.gain - order.cost(levels);
        found.middle = cut.middle;
        found.left_rows = rules_.grid.rows(shared_.ordered[cut.index]);
    }

    const SearchRules& search_;
    SearchFeatures::Shared& shared_;
    uint64_t seed_;
    uint32_t number_;
    Feature feature_;
    GainRules rules_;
};

ARANYA_KERNEL(search_features, SearchFeatures) {
    const uint32_t feature = block;
    Bin* cumulative = shared_of<SearchFeatures>().cumulative;
    const auto for_thread_bins = [&](auto visit) {
        ARANYA_UNROLL
        for (uint32_t k = 0; k < kBinsEach; ++k) visit(k, k * in.kThreads + threadIdx.x);
    };
    const auto read = [&](const Bin* from, Bin* bins) {
        for_thread_bins([&](auto k, auto bin) { bins[k] = from[bin]; });
    };
    for (uint32_t side = 0; side < 2; ++side) {
        const SearchFeatures::Node& node = in.nodes[side];
        const size_t place = size_t{side} * in.feature_count + feature;
        FoundSplit& found = in.candidates[place];
        if (threadIdx.x == 0) found.gain = -kInfinity;
        if (!in.is_searched[side] && (side == 1 || !in.parent)) continue;

        Bin bins[kBinsEach];
        if (side == 1 && in.parent) {
            read(in.parent + feature * kByteCodes, bins);
            for_thread_bins([&](auto k, auto bin) { cumulative[bin] = bins[k] - cumulative[bin]; });
            __syncthreads();
        } else {
            Bin* built = in.built + place * kByteCodes;
            read(built, bins);
            for_thread_bins([&](auto k, auto bin) {
                cumulative[bin] = bins[k];
                built[bin] = Bin{};
            });
            accumulate(cumulative);
        }
        if (node.kept)
            for_thread_bins([&](auto, auto bin) { node.kept[feature * kByteCodes + bin] = cumulative[bin]; });
        if (in.is_searched[side] && (!in.chosen || in.chosen[place])) FeatureSearch(in, node, feature).improve(found);
        __syncthreads();
    }
}

// Ties go to the first feature.
ARANYA_KERNEL(choose_splits, ChooseSplits) {
    auto& shared = shared_of<ChooseSplits>();
    const FoundSplit* candidates = in.candidates + size_t{block} * in.feature_count;
    double best = -kInfinity;
    uint32_t chosen = 0;
    for (uint32_t feature = threadIdx.x; feature < in.feature_count; feature += in.kThreads) {
        if (const double gain = candidates[feature].gain; gain > best) {
            best = gain;
            chosen = feature;
        }
    }
    shared.gains[threadIdx.x] = best;
    shared.features[threadIdx.x] = chosen;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (uint32_t thread = 1; thread < in.kThreads; ++thread) {
        const double gain = shared.gains[thread];
        if (gain > best || (gain == best && shared.features[thread] < chosen)) {
            best = gain;
            chosen = shared.features[thread];
        }
    }
    in.best[block] = candidates[chosen];
    in.best[block].feature = chosen;
    in.counts[block] = 0;
}

}  // namespace aranya::cuda
