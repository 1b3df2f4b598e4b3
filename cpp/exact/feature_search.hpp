#pragma once

#include <tuple>
#include <type_traits>

#include "node_columns.hpp"
#include "sort.hpp"
#include "variance_criterion.hpp"

namespace aranya {

// One thread's exact search of a node: it tries features one by one and keeps the best split.
template <class Criterion>
class alignas(64) FeatureSearch {
public:
    FeatureSearch(const Binned& data, const GrowthLimits& limits, const Criterion& criterion,
                  const SparseNodeColumns& sparse)
        : data_(data),
          limits_(limits),
          criterion_(criterion),
          sparse_(sparse),
          codes_(data.rows + kSmallSort),
          keys_(data.rows + 1),
          spare_(data.rows + 1),
          buckets_(kMaxBuckets) {}

    // `by_row` is the dense table row by row, or null to read it by column.
    void start(const Node& node, Rows rows, double min_weight, const uint32_t* by_row) {
        node_ = &node, rows_ = rows, min_weight_ = min_weight, by_row_ = by_row;
        best = {};
        bar_ = -1;
    }

    // Returns false if the feature is constant in this node.
    bool try_feature(size_t feature) {
        feature_ = feature;
        missing_code_ = data_.missing_code(feature);
        if (data_.sparse()) return try_sparse();
        const size_t size = rows_.size();
        const uint32_t* codes = gather_dense();
        if (range_[0] == range_[1]) return false;
        const bool numeric = !data_.categorical[feature];
        Key* keys = keys_.data();
        if constexpr (std::is_same_v<Criterion, VarianceCriterion>) {
            if (size >= Criterion::kMinBucketRows && numeric && !limits_.random_cuts) return scan_buckets(), true;
        }
        if (size <= kSmallSort && missing_code_ < (1u << 25)) {
            kernels().sort_small(codes, size, keys);
        } else {
            for (size_t place = 0; place < size; ++place) keys[place] = make_key(codes[place], place);
            if (!numeric || !limits_.random_cuts) keys = sort_keys(keys, spare_.data(), size, range_[0], range_[1]);
        }
        !numeric ? scan_categories(keys) : limits_.random_cuts ? try_random_cut(keys, size) : scan_sorted(keys, size);
        return true;
    }

    // Every row's code of a feature, by its place in the node.
    const uint32_t* codes_of(size_t feature, Rows rows, const uint32_t* by_row) {
        feature_ = feature, rows_ = rows, by_row_ = by_row;
        if (!data_.sparse()) return gather_dense();
        std::fill_n(codes_.data(), rows.size(), data_.zero_codes[feature]);
        for (const Key key : std::span(keys_.data(), sparse_.gather(feature, keys_.data())))
            codes_[place_of(key)] = code_of(key);
        return codes_.data();
    }

    // Equal gains go to a feature drawn at random, and within it to the lowest cut.
    static bool is_better(const Split& a, const Split& b, uint64_t seed) {
        if (a.gain != b.gain) return a.gain > b.gain;
        if (a.feature != b.feature) return hash64(seed, a.feature) < hash64(seed, b.feature);
        return std::tie(a.missing, a.cut) < std::tie(b.missing, b.cut);
    }

    Split best;

private:
    static constexpr size_t kMaxBuckets = 512;

    const uint32_t* gather_dense() {
        const size_t first = feature_ * data_.rows;
        if (by_row_) {
            kernels().gather_words(by_row_ + feature_, data_.features, rows_.data(), rows_.size(), codes_.data(),
                                   range_);
        } else if (data_.word_codes) {
            kernels().gather_words(data_.word_codes + first, 1, rows_.data(), rows_.size(), codes_.data(), range_);
        } else {
            kernels().gather_bytes(data_.byte_codes + first, 1, rows_.data(), rows_.size(), codes_.data(), range_);
        }
        return codes_.data();
    }

    // `sides` has the left side first, unless `mirrored`. Returns whether the split is the best so far.
    template <class MakeSides>
    bool offer(double gain, uint32_t cut, Missing missing, bool mirrored, MakeSides make_sides) {
        Split split{gain, threshold_, 0, static_cast<int32_t>(feature_), cut, missing, nullptr};
        if (!is_better(split, best, node_->seed)) return false;
        if (min_weight_ > 0 || !limits_.monotone.empty()) {
            const Sides sides = make_sides();
            if (std::min(sides.weight, sides.other_weight) < min_weight_) return false;
            const int direction = limits_.direction(feature_) * (mirrored ? -1 : 1);
            const auto [low, high] = std::minmax(sides.value, sides.other_value);
            if (direction &&
                (low < node_->lower || high > node_->upper || direction * (sides.other_value - sides.value) < 0))
                return false;
            split.middle = low / 2 + high / 2;
        }
        best = std::move(split);
        bar_ = gain;
        return true;
    }

    // Scans cuts after `first` to `last` keys, as far as the limit on rows allows.
    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Offer offer) {
        first = std::max<size_t>(first, limits_.min_rows);
        last = std::min<size_t>(last, rows_.size() - limits_.min_rows);
        if (first <= last) criterion_.scan(keys, first, last, scratch_, bar_, offer);
    }

    // Scans the cuts within a run that starts at one end of the order. keys[size] has the next code along.
    void scan_run(const Key* keys, size_t first, size_t size, Missing missing, bool mirrored) {
        scan(keys, first, size, [&](size_t i, double gain, auto sides) {
            offer(gain, code_of(keys[mirrored ? i : i - 1]), missing, mirrored, sides);
        });
    }

    size_t count_missing(const Key* sorted, size_t size) const {
        size_t missing = 0;
        while (missing < size && code_of(sorted[size - 1 - missing]) == missing_code_) ++missing;
        return missing;
    }

    void scan_sorted(Key* keys, size_t size) {
        const size_t missing = count_missing(keys, size);
        scan_run(keys, 1, size - 1, missing ? Missing::kRight : Missing::kUnseen, false);
        if (missing == 0) return;
        std::rotate(keys, keys + size - missing, keys + size);
        scan_run(keys, missing + 1, size - 1, Missing::kLeft, false);
    }

    // The zeros are never listed: cuts below them are scanned from the left, and cuts above from the right.
    bool try_sparse() {
        const size_t size = sparse_.gather(feature_, keys_.data());
        if (size == 0) return false;
        const uint32_t zero = data_.zero_codes[feature_];
        const bool has_zeros = size < rows_.size();
        Key* keys = sort_keys(keys_.data(), spare_.data(), size, 0, missing_code_);
        if (!has_zeros && code_of(keys[0]) == code_of(keys[size - 1])) return false;
        if (limits_.random_cuts) return try_random_cut(keys, size), true;
        if (!has_zeros) return scan_sorted(keys, size), true;

        Key *run = keys == keys_.data() ? spare_.data() : keys_.data(), *gaps = keys + size - count_missing(keys, size);
        Key* positive = std::partition_point(keys, gaps, [&](Key key) { return code_of(key) < zero; });
        const size_t missing = keys + size - gaps;
        for (const bool mirrored : {false, true}) {
            for (size_t with_gaps = 0; with_gaps <= size_t{missing > 0}; ++with_gaps) {
                Key* end = std::copy_n(gaps, with_gaps * missing, run);
                end = mirrored ? std::reverse_copy(positive, gaps, end) : std::copy(keys, positive, end);
                *end = make_key(zero, 0);
                const Missing side = !missing                      ? Missing::kUnseen
                                     : bool(with_gaps) != mirrored ? Missing::kLeft
                                                                   : Missing::kRight;
                scan_run(run, !with_gaps ? 1 : mirrored ? missing : missing + 1, end - run, side, mirrored);
            }
        }
        return true;
    }

    // Extra trees: one threshold, uniform between the node's extremes. Rows beyond `size` are zeros.
    void try_random_cut(Key* keys, size_t size) {
        const bool has_zeros = size < rows_.size();
        uint32_t lowest = has_zeros ? data_.zero_codes[feature_] : UINT32_MAX, highest = has_zeros ? lowest : 0;
        bool has_missing = false;
        for (size_t i = 0; i < size; ++i) {
            const uint32_t code = code_of(keys[i]);
            has_missing |= code == missing_code_;
            lowest = std::min(lowest, code);
            highest = std::max(highest, code == missing_code_ ? 0 : code);
        }
        const uint64_t draw = hash64(node_->seed + 1, feature_);
        uint32_t cut = lowest;
        threshold_ = kInfinity;
        if (lowest < highest) {
            const double *edges = data_.edges_of(feature_), share = unit_interval(draw);
            threshold_ = edges[lowest] * (1 - share) + edges[highest] * share;
            if (data_.exact && threshold_ >= edges[lowest] && threshold_ < edges[highest] &&
                std::isfinite(threshold_)) {
                cut = static_cast<uint32_t>(std::upper_bound(edges + lowest, edges + highest, threshold_) - edges - 1);
            } else {
                cut = lowest + below(draw, highest - lowest);
                threshold_ = data_.threshold_between(feature_, cut, cut + 1);
            }
        }
        const bool missing_left = has_missing && lowest < highest && draw % 2;
        const bool mirrored = has_zeros && data_.zero_codes[feature_] <= cut;
        size_t near = 0;
        for (size_t i = 0; i < size; ++i) {
            const Key key = keys[i];
            keys[near] = place_of(key);
            near += ((code_of(key) <= cut) | (missing_left & (code_of(key) == missing_code_))) != mirrored;
        }
        keys[near] = make_key(1, 0);
        const Missing side = !has_missing ? Missing::kUnseen : missing_left ? Missing::kLeft : Missing::kRight;
        scan(keys, near, near, [&](size_t, double gain, auto sides) { offer(gain, cut, side, mirrored, sides); });
    }

    // Lines the levels up by their mean target, or at random for extra trees, and cuts that order.
    void scan_categories(const Key* keys) {
        levels_.clear();
        for (size_t i = 0; i < rows_.size(); ++i) {
            if (i == 0 || code_of(keys[i] ^ keys[i - 1])) levels_.push_back({0, code_of(keys[i]), i, i});
            ++levels_.back().end;
        }
        Key* ordered = keys == keys_.data() ? spare_.data() : keys_.data();
        const uint64_t draw = hash64(node_->seed + 1, feature_);
        for (size_t ordering = 0; ordering < (limits_.random_cuts ? 1 : criterion_.orderings()); ++ordering) {
            for (Level& level : levels_) {
                double pull = 0, weight = 0;
                for (size_t i = level.begin; i < level.end; ++i) {
                    pull += criterion_.pull(place_of(keys[i]), ordering);
                    weight += criterion_.weight(place_of(keys[i]));
                }
                level.mean = limits_.random_cuts ? unit_interval(hash64(draw, level.code)) : pull / weight;
            }
            std::ranges::sort(levels_, {}, [](const Level& level) { return std::pair(level.mean, level.code); });
            const uint32_t random_cut = below(draw, static_cast<uint32_t>(levels_.size() - 1));
            size_t size = 0;
            for (uint32_t rank = 0; rank < levels_.size(); ++rank) {
                const uint32_t code = limits_.random_cuts ? rank > random_cut : rank;
                for (size_t i = levels_[rank].begin; i < levels_[rank].end; ++i)
                    ordered[size++] = make_key(code, place_of(keys[i]));
            }
            bool improved = false;
            scan(ordered, 1, size - 1, [&](size_t i, double gain, auto sides) {
                const bool repeats_best = best.feature == static_cast<int32_t>(feature_) && gain == best.gain;
                if (!repeats_best)
                    improved |= offer(gain, limits_.random_cuts ? random_cut : code_of(ordered[i - 1]),
                                      Missing::kUnseen, false, sides);
            });
            if (improved) name_categories();
        }
    }

    void name_categories() {
        auto& sides = *(best.categories = std::make_shared<CategorySides>());
        for (uint32_t rank = 0; rank < levels_.size(); ++rank) {
            if (levels_[rank].code == missing_code_) {
                best.missing = rank <= best.cut ? Missing::kLeft : Missing::kRight;
            } else {
                (rank <= best.cut ? sides.left : sides.right).push_back(levels_[rank].code);
            }
        }
        std::ranges::sort(sides.left);
        std::ranges::sort(sides.right);
    }

    // The exact best cut without a full sort. Rows are summed into buckets of neighbouring codes. A bucket's
    // sums bound the gain of every cut inside it, and only buckets that could hold the best cut are sorted.
    void scan_buckets() {
        const size_t size = rows_.size();
        uint32_t *codes = codes_.data(), lowest = range_[0], highest = range_[1];
        const bool has_missing = highest == missing_code_;
        if (has_missing) {
            highest = 0;
            for (size_t i = 0; i < size; ++i) highest = std::max(highest, codes[i] == missing_code_ ? 0 : codes[i]);
        }
        const uint32_t span = highest - lowest;
        const size_t room = std::min(kMaxBuckets - 1, span < size / 2 ? size : size / 5);
        int shift = std::max(0, static_cast<int>(std::bit_width(span)) - static_cast<int>(std::bit_width(room)));
        shift += (span >> shift) >= room;
        const uint32_t count = (span >> shift) + 1;
        for (size_t i = 0; has_missing && i < size; ++i)
            codes[i] = codes[i] == missing_code_ ? lowest + (count << shift) : codes[i];
        std::memset(static_cast<void*>(buckets_.data()), 0, (count + 1) * sizeof(Moments));
        kernels().fill_buckets(codes, criterion_.moments(), size, lowest, shift, buckets_.data());

        scan_buckets(count, shift, highest, has_missing ? Missing::kRight : Missing::kUnseen);
        if (has_missing) scan_buckets(count, shift, highest, Missing::kLeft);
    }

    void scan_buckets(uint32_t count, int shift, uint32_t highest, Missing missing) {
        const double sum = criterion_.sum, weight = criterion_.total_weight, to_local = kSlack / criterion_.node_unit;
        const double min_rows = static_cast<double>(limits_.min_rows),
                     max_rows = static_cast<double>(rows_.size()) - min_rows;
        const double end_factor = criterion_.max_deviation * weight * weight;
        const uint32_t lowest = range_[0];
        const Moments* buckets = buckets_.data();
        double near_sum = 0, near_weight = 0, near_rows = 0, local_bar = bar_ * to_local;
        if (missing == Missing::kLeft)
            near_sum = buckets[count][0], near_weight = buckets[count][1], near_rows = buckets[count][3];
        double contrast = near_sum * weight - sum * near_weight, spread = near_weight * (weight - near_weight);
        suspects_.clear();
        for (uint32_t b = 0; b < count; ++b) {
            const double old_contrast = contrast, old_spread = spread;
            near_sum += buckets[b][0], near_weight += buckets[b][1], near_rows += buckets[b][3];
            contrast = near_sum * (weight - near_weight) - (sum - near_sum) * near_weight;
            spread = near_weight * (weight - near_weight);
            // The contrast moves by each row's distance from the mean, so it can stray no further than this.
            const double reach = (std::abs(old_contrast + contrast) + buckets[b][2] * weight) / 2;
            const double narrowest = std::min(old_spread, spread);
            if (reach * reach < local_bar * narrowest || buckets[b][3] == 0) [[likely]]
                continue;

            if (near_rows >= min_rows && near_rows <= max_rows && contrast * contrast >= local_bar * spread) {
                const auto cut =
                    static_cast<uint32_t>(std::min<uint64_t>(highest, lowest + (uint64_t{b + 1} << shift) - 1));
                offer(criterion_.gain(contrast, spread), cut, missing, false,
                      [&] { return criterion_.sides(near_sum, near_weight); });
                local_bar = bar_ * to_local;
            }
            if (shift == 0 || buckets[b][3] < 2) continue;
            // At either end of the order the spread is 0, and the Cauchy-Schwarz inequality gives the bound.
            const double bound =
                narrowest > 0 ? reach * reach / narrowest : end_factor * buckets[b][2] / (weight - buckets[b][1]);
            suspects_.push_back(
                {bound, near_sum - buckets[b][0], near_weight - buckets[b][1], near_rows - buckets[b][3], b});
        }
        std::erase_if(suspects_, [&](const Suspect& suspect) { return suspect.bound < local_bar; });
        if (!suspects_.empty()) scan_suspects(count, shift, missing);
    }

    void scan_suspects(uint32_t count, int shift, Missing missing) {
        const uint32_t *codes = codes_.data(), lowest = range_[0];
        uint8_t wanted[kMaxBuckets];
        std::fill_n(wanted, count + 1, 0);
        for (const Suspect& suspect : suspects_) wanted[suspect.bucket] = 1;
        Key* keys = keys_.data();
        size_t size = 0;
        for (size_t place = 0, rows = rows_.size(); place < rows; ++place) {
            keys[size] = make_key(codes[place], place);
            size += wanted[(codes[place] - lowest) >> shift];
        }
        const uint32_t floor = lowest + (suspects_.front().bucket << shift);
        keys = sort_keys(keys, spare_.data(), size, floor, lowest + ((suspects_.back().bucket + 1) << shift) - 1);
        for (const Suspect& suspect : suspects_) {
            const auto inside = static_cast<int64_t>(buckets_[suspect.bucket][3]),
                       before = static_cast<int64_t>(suspect.rows);
            const int64_t first = std::max<int64_t>(1, limits_.min_rows - before);
            const int64_t last = std::min(inside - 1, static_cast<int64_t>(rows_.size()) - limits_.min_rows - before);
            const auto offer_cut = [&](size_t i, double gain, auto sides) {
                offer(gain, code_of(keys[i - 1]), missing, false, sides);
            };
            if (first <= last) criterion_.scan_from(suspect.sum, suspect.weight, keys, first, last, bar_, offer_cut);
            keys += inside;
        }
    }

    struct Level {
        double mean;
        uint32_t code;
        size_t begin, end;
    };
    struct Suspect {
        double bound, sum, weight, rows;  // the last three of all that lies before it
        uint32_t bucket;
    };

    const Binned& data_;
    const GrowthLimits& limits_;
    const Criterion& criterion_;
    const SparseNodeColumns& sparse_;
    const Node* node_ = nullptr;
    const uint32_t* by_row_ = nullptr;
    Rows rows_;
    double min_weight_ = 0, bar_ = -1, threshold_ = 0;
    size_t feature_ = 0;
    uint32_t missing_code_ = 0, range_[2] = {};
    Buffer<uint32_t> codes_;
    Buffer<Key> keys_, spare_;
    Buffer<Moments> buckets_;
    std::vector<Level> levels_;
    std::vector<Suspect> suspects_;
    typename Criterion::Scratch scratch_;
};

}  // namespace aranya
