#pragma once

#include "criteria.hpp"

namespace aranya {

// Squared error on one output, and Gini on two classes, which is twice that on 0 and 1.
class VarianceCriterion {
public:
    struct Scratch {};

    void prepare(const Targets& targets, Rows rows, size_t table_rows) {
        targets_ = &targets;
        grid_.fit(targets, rows, true);
        const bool classes = !targets.class_counts.empty();
        unit = grid_.square_unit() * (classes ? 2 : 1);
        Pair* pairs = by_row_.at_least(table_rows);
        by_place_.at_least(2 * rows.size());
        for (const uint32_t row : rows) {
            const double weight = grid_.weight(targets.weight(row));
            pairs[row] =
                Pair{classes ? targets.y[row] * weight : grid_.target(targets.y[row], 0, targets.weight(row)), weight};
        }
    }

    bool load(Rows rows) {
        const double* y = targets_->y;
        const bool classes = !targets_->class_counts.empty();  // whose sums show purity, with no look at the targets
        if (!classes && std::ranges::all_of(rows, [=, first = y[rows[0]]](uint32_t row) { return y[row] == first; }))
            return false;
        size_ = rows.size();
        const Pair* pairs = by_row_.data();
        Pair* places = by_place_.data();
        const Pair total = sum_of(rows.size(), [=](size_t i) { return places[2 * i] = pairs[rows[i]]; });
        sum = total[0];
        total_weight = total[1];
        if (classes && (sum == 0 || sum == total_weight)) return false;
        node_unit = unit / total_weight;
        if (rows.size() < kMinBucketRows || !uses_buckets) return true;
        const double mean = sum / total_weight;
        double farthest = 0;
        for (size_t i = 0; i < rows.size(); ++i) {
            const double distance = std::abs(places[2 * i][0] - mean * places[2 * i][1]);
            places[2 * i + 1] = Pair{distance, 1};
            if (distance > farthest * places[2 * i][1]) [[unlikely]]
                farthest = distance / places[2 * i][1] * (1 + 1e-12);
        }
        max_deviation = farthest;
        return true;
    }

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch&, const double& bar, Offer offer) const {
        scan_from(0, 0, keys, first, last, bar, offer);
    }

    // As scan, with some rows already on the near side.
    template <class Offer>
    void scan_from(double near_sum, double near_weight, const Key* keys, size_t first, size_t last, const double& bar,
                   Offer offer) const {
        const Pair* places = by_place_.data();
        const Pair total{sum, total_weight};
        Pair near{near_sum, near_weight};
        for (size_t i = 0; i + 1 < first; ++i) near += places[2 * place_of(keys[i])];
        // A batch's gains are worked out without branches, and looked at only if the best of them counts.
        for (; first <= last; first += kBatch) {
            const size_t size = std::min(kBatch, last + 1 - first);
            double gains[kBatch];
            double top = -1;
            Pair nears[kBatch];
            for (size_t i = 0; i < size; ++i) {
                const Key key = keys[first + i - 1];
                nears[i] = near += places[2 * place_of(key)];
                const Pair far = total - near;
                const double cut_gain = gain(near[0] * far[1] - far[0] * near[1], near[1] * far[1]);
                const int64_t tied = -static_cast<int64_t>(code_of(key ^ keys[first + i]) == 0);
                gains[i] = std::bit_cast<double>(std::bit_cast<int64_t>(cut_gain) | tied);  // NaN between equal codes
                top = gains[i] > top ? gains[i] : top;
            }
            if (top < bar) continue;
            const auto offer_at = [&](size_t i) {
                offer(first + i, gains[i], [&] { return sides(nears[i][0], nears[i][1]); });
            };
            for (size_t i = 0; i < size; ++i) {
                if (gains[i] == top) offer_at(i);
            }
            for (size_t i = 0; bar < top && i < size; ++i) {  // a constraint has barred the best
                if (gains[i] >= bar) offer_at(i);
            }
        }
    }

    // Calls offer(gain, sides) for the one split that `is_near(place)` makes.
    template <class IsNear, class Offer>
    void scan_one(size_t size, IsNear is_near, size_t min_rows, double bar, Offer offer) const {
        static constexpr Pair kFactors[2] = {{0, 0}, {1, 1}};
        const Pair* places = by_place_.data();
        const Pair near = sum_of(size, [=](size_t i) { return places[2 * i] * kFactors[is_near(i)]; });
        const Pair far = Pair{sum, total_weight} - near;
        const double cut_gain = gain(near[0] * far[1] - far[0] * near[1], near[1] * far[1]);
        if (!(cut_gain >= bar)) return;
        size_t rows = 0;
        for (size_t i = 0; min_rows > 1 && i < size; ++i) rows += is_near(i);
        if (min_rows == 1 || std::min(rows, size - rows) >= min_rows)
            offer(cut_gain, [&] { return sides(near[0], near[1]); });
    }

    double gain(double contrast, double spread) const { return contrast * contrast / spread * node_unit; }
    Sides sides(double near_sum, double near_weight) const {
        const double far_weight = total_weight - near_weight;
        return {near_weight / grid_.weight_scale, far_weight / grid_.weight_scale, grid_.mean(near_sum, near_weight, 0),
                grid_.mean(sum - near_sum, far_weight, 0)};
    }

    size_t orderings() const { return 1; }
    double pull(size_t place, size_t) const { return by_place_[2 * place][0]; }
    double weight(size_t place) const { return by_place_[2 * place][1]; }
    LeafSummary describe(Rows rows, double* value) const { return describe_additive(*targets_, rows, value); }
    const Moments* moments() const { return reinterpret_cast<const Moments*>(by_place_.data()); }

    // The screen compares every pair of rows, on eight features whether or not it needs them all.
    bool suits_screen(size_t features) const { return size_ <= 4 * std::min<size_t>(features, 8); }
    bool screens_large_nodes() const { return true; }
    void screen(ScreenedCodes codes, Screened& out) const { kernels().screen_squares(screened(), codes, out); }
    void screen(const ScreenedCuts& cuts, Screened& out) const {
        kernels().screen_random_squares(screened(), cuts, out);
    }

    // Buckets beat a sort in larger nodes, and wherever the codes are far fewer than the rows.
    bool suits_buckets(uint32_t span) const { return size_ >= kMinBucketRows && (size_ >= 80 || span < size_ / 4); }

    bool uses_buckets = true;
    double sum = 0;
    double total_weight = 0;
    double max_deviation = 0;
    double unit = 0;
    double node_unit = 0;

private:
    static constexpr size_t kMinBucketRows = 24;
    static constexpr size_t kBatch = 64;

    ScreenedNode screened() const { return {moments(), size_, sum, total_weight, node_unit}; }

    // The sums are exact, so four can run at once.
    template <class Term>
    static Pair sum_of(size_t size, Term term) {
        Pair a{};
        Pair b{};
        Pair c{};
        Pair d{};
        size_t i = 0;
        for (; i + 4 <= size; i += 4) {
            a += term(i);
            b += term(i + 1);
            c += term(i + 2);
            d += term(i + 3);
        }
        for (; i < size; ++i) a += term(i);
        return (a + b) + (c + d);
    }

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    size_t size_ = 0;
    Buffer<Pair> by_row_;
    Buffer<Pair> by_place_;  // two to a row: its Moments
};

}  // namespace aranya
