#pragma once

#include <optional>
#include <type_traits>

#include "bucket_scan.hpp"
#include "level_evidence.hpp"
#include "node_columns.hpp"
#include "random_cut.hpp"
#include "slot_criterion.hpp"

namespace aranya {

// One thread's exact search of a node: it tries features one by one and keeps the best split.
template <class Criterion>
class alignas(64) FeatureSearch {
public:
    FeatureSearch(const Binned& data, const GrowthLimits& limits, const Criterion& criterion,
                  const SparseNodeColumns& sparse)
        : best(limits),
          data_(data),
          limits_(limits),
          criterion_(criterion),
          sparse_(sparse),
          codes_(data.rows + kSmallSort),
          keys_(data.rows + kKeyPadding),
          spare_(data.rows + kKeyPadding) {
        if constexpr (std::is_same_v<Criterion, VarianceCriterion>) buckets_.emplace(criterion, best);
    }
    FeatureSearch(FeatureSearch&&) = delete;

    void start(const Node& node, Rows rows, double min_weight, RowCells by_row) {
        rows_ = rows;
        by_row_ = by_row;
        best.start(node, min_weight);
    }

    // Returns false if the feature is constant in this node, or has many levels that differ only by chance.
    bool try_feature(size_t feature) {
        best.feature = feature_ = feature;
        missing_code_ = data_.missing_code(feature);
        if (data_.sparse()) return try_sparse();
        const size_t size = rows_.size();
        uint32_t* codes = gather_dense();
        if (range_[0] == range_[1]) return false;
        const bool numeric = !data_.categorical[feature];
        Key* keys = keys_.data();
        if (limits_.random_cuts && numeric) return try_random_cut(codes), true;
        // Random sets of many levels are too seldom any good.
        if (limits_.random_cuts && missing_code_ <= limits_.few_levels) return try_random_levels(codes), true;
        if (numeric && scan_without_sorting()) return true;
        if (size <= kSmallSort && missing_code_ < kSmallSortCodes) {
            kernels().sort_small(codes, size, keys);
        } else {
            for (size_t place = 0; place < size; ++place) keys[place] = make_key(codes[place], place);
            keys = sort_keys(keys, spare_.data(), size, range_[0], range_[1]);
        }
        return numeric ? (scan_sorted(keys, size), true) : try_categories(keys);
    }

    // Every row's code of a feature, by its place in the node.
    uint32_t* codes_of(size_t feature, Rows rows, RowCells by_row) {
        feature_ = feature;
        rows_ = rows;
        by_row_ = by_row;
        if (!data_.sparse()) return gather_dense();
        std::fill_n(codes_.data(), rows.size(), data_.zero_codes[feature]);
        for (const Key key : std::span(keys_.data(), sparse_.gather(feature, keys_.data())))
            codes_[place_of(key)] = code_of(key);
        return codes_.data();
    }

    BestSplit best;

private:
    uint32_t* gather_dense() {
        const size_t first = feature_ * data_.rows;
        // A root that is too large for ClassCounts has its rows in order.
        const uint32_t* rows = rows_.size() == data_.rows && data_.rows > kMostCountedRows ? nullptr : rows_.data();
        if (by_row_.words && data_.word_codes) {  // columns of bytes are too compact to lose to rows of words
            kernels().gather_words(by_row_.words + feature_, data_.features, rows_.data(), rows_.size(), codes_.data(),
                                   range_);
        } else if (data_.word_codes) {
            kernels().gather_words(data_.word_codes + first, 1, rows, rows_.size(), codes_.data(), range_);
        } else {
            kernels().gather_bytes(data_.byte_codes + first, 1, rows, rows_.size(), codes_.data(), range_);
        }
        return codes_.data();
    }

    // Returns false if the criterion has no such way that suits this node.
    bool scan_without_sorting() {
        if constexpr (std::is_same_v<Criterion, VarianceCriterion>) {
            if (!criterion_.suits_buckets(range_[1] - range_[0])) return false;
            buckets_->run(codes_.data(), rows_.size(), range_[0], range_[1], missing_code_, keys_.data(),
                          spare_.data());
            return true;
        } else if constexpr (std::is_same_v<Criterion, SlotCriterion>) {
            const int shift = criterion_.bucket_shift(range_[1] - range_[0]);
            if (range_[1] == missing_code_ || shift < 0) return false;
            criterion_.scan_buckets(codes_.data(), range_[0], range_[1], shift, limits_.min_rows, keys_.data(),
                                    spare_.data(), scratch_, best.bar, [&](uint32_t cut, double gain, auto sides) {
                                        best.offer(gain, cut, Missing::kUnseen, false, sides);
                                    });
            return true;
        }
        return false;
    }

    // Scans cuts after `first` to `last` keys, as far as the limit on rows allows.
    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Offer offer) {
        first = std::max<size_t>(first, limits_.min_rows);
        last = std::min<size_t>(last, rows_.size() - limits_.min_rows);
        if (first <= last) criterion_.scan(keys, first, last, scratch_, best.bar, offer);
    }

    // Scans the cuts within a run that starts at one end of the order. keys[size] has the next code along.
    void scan_run(const Key* keys, size_t first, size_t size, Missing missing, bool mirrored) {
        scan(keys, first, size, [&](size_t i, double gain, auto sides) {
            best.offer(gain, code_of(keys[mirrored ? i : i - 1]), missing, mirrored, sides);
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
        Key* keys = keys_.data();
        if (size > 1 && sparse_.is_regrouped()) keys = sort_keys(keys, spare_.data(), size, 0, missing_code_);
        if (!has_zeros && code_of(keys[0]) == code_of(keys[size - 1])) return false;
        if (limits_.random_cuts) return try_random_cut(keys, size), true;
        if (!has_zeros) return scan_sorted(keys, size), true;

        Key* run = keys == keys_.data() ? spare_.data() : keys_.data();
        Key* first_missing = keys + size - count_missing(keys, size);
        Key* positive = std::partition_point(keys, first_missing, [&](Key key) { return code_of(key) < zero; });
        const size_t missing = keys + size - first_missing;
        for (const bool mirrored : {false, true}) {
            for (size_t with_missing = 0; with_missing <= size_t{missing > 0}; ++with_missing) {
                Key* end = std::copy_n(first_missing, with_missing * missing, run);
                end = mirrored ? std::reverse_copy(positive, first_missing, end) : std::copy(keys, positive, end);
                *end = make_key(zero, 0);
                const Missing side = !missing                         ? Missing::kUnseen
                                     : bool(with_missing) != mirrored ? Missing::kLeft
                                                                      : Missing::kRight;
                scan_run(run, !with_missing ? 1 : mirrored ? missing : missing + 1, end - run, side, mirrored);
            }
        }
        return true;
    }

    void try_random_cut(const uint32_t* codes) {
        const bool has_missing = range_[1] == missing_code_;
        const uint32_t highest = has_missing ? highest_present({codes, rows_.size()}, missing_code_) : range_[1];
        RandomCut cut(best.seed(), feature_);
        cut.place_among_codes(data_, feature_, range_[0], highest, has_missing);
        offer_random_cut(cut, [&](size_t place) { return cut.goes_left(codes[place]); });
    }

    // The levels are only named if the split is made.
    void try_random_levels(uint32_t* codes) {
        RandomCut cut(best.seed(), feature_);
        cut.code = RandomLevels(best.seed(), feature_).draw_cut({codes, rows_.size()});
        offer_random_cut(cut, [codes, last = cut.code](size_t place) { return codes[place] <= last; });
    }

    template <class IsNear>
    void offer_random_cut(const RandomCut& cut, IsNear is_near) {
        const size_t size = rows_.size();
        if constexpr (std::is_same_v<Criterion, VarianceCriterion>) {
            best.threshold = cut.threshold;
            criterion_.scan_one(size, is_near, limits_.min_rows, best.bar, [&](double gain, auto sides) {
                best.offer(gain, cut.code, cut.missing, false, sides);
            });
        } else {
            Key* keys = keys_.data();
            size_t near = 0;
            for (size_t place = 0; place < size; ++place) {
                keys[near] = place;
                near += is_near(place);
            }
            offer_random_cut(cut, keys, near, false);
        }
    }

    // For a sparse feature, whose rows beyond `size` are zeros.
    void try_random_cut(Key* sorted, size_t size) {
        const size_t present = size - count_missing(sorted, size);
        const uint32_t zero = data_.zero_codes[feature_];
        const bool has_zeros = size < rows_.size();
        uint32_t lowest = present ? code_of(sorted[0]) : zero;
        uint32_t highest = present ? code_of(sorted[present - 1]) : zero;
        if (has_zeros) {
            lowest = std::min(lowest, zero);
            highest = std::max(highest, zero);
        }
        RandomCut cut(best.seed(), feature_);
        cut.place_among_codes(data_, feature_, lowest, highest, present < size);
        const bool mirrored = has_zeros && cut.goes_left(zero);
        size_t near = 0;
        for (const Key key : std::span(sorted, size)) {
            sorted[near] = place_of(key);
            near += cut.goes_left(code_of(key)) != mirrored;
        }
        offer_random_cut(cut, sorted, near, mirrored);
    }

    void offer_random_cut(const RandomCut& cut, Key* places, size_t near, bool mirrored) {
        places[near] = make_key(1, 0);
        best.threshold = cut.threshold;
        scan(places, near, near,
             [&](size_t, double gain, auto sides) { best.offer(gain, cut.code, cut.missing, mirrored, sides); });
    }

    // Some set of many levels always fits, even noise, so such a column competes with only the trusted share of its
    // gain. With no trust it is a last resort, and only where that can't amount to learning noise by heart.
    bool try_categories(const Key* keys) {
        levels_.clear();
        for (size_t i = 0; i < rows_.size(); ++i) {
            if (i == 0 || code_of(keys[i] ^ keys[i - 1])) levels_.push_back({0, code_of(keys[i]), i, i});
            ++levels_.back().end;
        }
        if (missing_code_ <= limits_.few_levels) return scan_levels(keys, 1), true;
        const LevelEvidence evidence = weigh_levels(keys);
        const double trust = evidence.trust(limits_.level_margin);
        if (trust > kLeastTrust) return scan_levels(keys, trust), true;
        if (levels_.size() <= limits_.few_levels || evidence.levels_are_pure()) scan_levels(keys, kLeastTrust);
        return false;
    }

    LevelEvidence weigh_levels(const Key* keys) const {
        LevelEvidence evidence;
        for (size_t ordering = 0; ordering < criterion_.orderings(); ++ordering) {
            double pull = 0;
            double weight = 0;
            for (size_t place = 0; place < rows_.size(); ++place) {
                pull += criterion_.pull(place, ordering);
                weight += criterion_.weight(place);
            }
            const double mean = pull / weight;
            for (const Level& level : levels_) {
                for (size_t i = level.begin; i < level.end; ++i) {
                    const size_t place = place_of(keys[i]);
                    const double row_weight = criterion_.weight(place);
                    evidence.add_row(criterion_.pull(place, ordering) - mean * row_weight, row_weight,
                                     data_.repeats ? std::max(1.0, data_.repeats[rows_[place]]) : 1);
                }
                evidence.end_level();
            }
        }
        return evidence;
    }

    // Lines the levels up by their mean target, and cuts that order. A random cut is before a random row's level.
    void scan_levels(const Key* keys, double trust) {
        Key* ordered = keys == keys_.data() ? spare_.data() : keys_.data();
        for (size_t ordering = 0; ordering < criterion_.orderings(); ++ordering) {
            for (Level& level : levels_) {
                double pull = 0;
                double weight = 0;
                for (size_t i = level.begin; i < level.end; ++i) {
                    pull += criterion_.pull(place_of(keys[i]), ordering);
                    weight += criterion_.weight(place_of(keys[i]));
                }
                level.mean = pull / weight;
            }
            std::ranges::sort(levels_, {}, [](const Level& level) { return std::pair(level.mean, level.code); });
            size_t size = 0;
            for (uint32_t rank = 0; rank < levels_.size(); ++rank) {
                for (size_t i = levels_[rank].begin; i < levels_[rank].end; ++i)
                    ordered[size++] = make_key(rank, place_of(keys[i]));
            }
            bool improved = false;
            double bar = best.bar / trust * kSlack;
            const auto offer = [&](size_t i, double gain, auto sides) {
                if (best.split.feature == static_cast<int32_t>(feature_) && gain * trust == best.split.gain) return;
                if (best.offer(gain * trust, code_of(ordered[i - 1]), Missing::kUnseen, false, sides)) {
                    improved = true;
                    bar = gain;
                }
            };
            size_t first = limits_.min_rows;
            size_t last = size - first;
            if (limits_.random_cuts) {
                const size_t drawn = first + below(hash64(best.seed() + 1, feature_), last + 1 - first);
                const uint32_t rank = std::max<uint32_t>(1, code_of(ordered[drawn]));
                const size_t place = std::lower_bound(ordered, ordered + size, make_key(rank, 0)) - ordered;
                first = std::max(first, place);
                last = std::min(last, place);
            }
            if (first <= last) criterion_.scan(ordered, first, last, scratch_, bar, offer);
            if (!improved) continue;
            best.split.name_levels(missing_code_, [&](auto put) {
                for (uint32_t rank = 0; rank < levels_.size(); ++rank) put(levels_[rank].code, rank <= best.split.cut);
            });
            best.split.categories->trust = trust;
        }
    }

    static constexpr size_t kKeyPadding = 8;  // the kernels take whole vectors
    static constexpr double kLeastTrust = 0x1p-30;

    struct Level {
        double mean;
        uint32_t code;
        size_t begin, end;
    };

    const Binned& data_;
    const GrowthLimits& limits_;
    const Criterion& criterion_;
    const SparseNodeColumns& sparse_;
    RowCells by_row_;
    Rows rows_;
    size_t feature_ = 0;
    uint32_t missing_code_ = 0;
    uint32_t range_[2] = {};
    Buffer<uint32_t> codes_;
    Buffer<Key> keys_, spare_;
    std::optional<BucketScan> buckets_;
    std::vector<Level> levels_;
    typename Criterion::Scratch scratch_;
};

}  // namespace aranya
