#include "grower.hpp"

#include <atomic>
#include <deque>

#include "../thread_pool.hpp"
#include "absolute_criterion.hpp"
#include "class_counts.hpp"
#include "feature_search.hpp"
#include "node_screen.hpp"
#include "row_parter.hpp"
#include "slot_criterion.hpp"

namespace aranya {
namespace {

constexpr size_t kCellsWorthThreads = 4000;
constexpr size_t kMostRowsAlone = 32;  // the screen, on one thread, is quicker for so few
constexpr size_t kRowsOfALargeNode = 256;
constexpr size_t kFeaturesWorthAScreen = 3;

// The growth loop's splitter for exact trees. A node's rows are a range of one permutation.
template <class Criterion>
class ExactSplitter final : public ExactGrower {
    // Running medians make a cell many times dearer.
    static constexpr size_t kCellsBetweenCheckIns = size_t{1}
                                                    << (std::is_same_v<Criterion, AbsoluteCriterion> ? 18 : 22);

    static constexpr bool kHasScreen = !std::is_same_v<Criterion, AbsoluteCriterion>;

public:
    ExactSplitter(const Binned& data, const TableByRow& by_row)
        : data_(data),
          by_row_(by_row),
          sparse_(data_, by_row.sparse),
          rows_(data.rows + 1),
          parter_(data_),
          draws_(0),
          screen_(data_) {
        if constexpr (std::is_same_v<Criterion, SlotCriterion>) criterion_.orders_levels = any_categorical(data_);
    }

    TreeArrays grow_tree(const Request& request, bool& inner_values) override {
        request_ = &request;
        limits_ = request.limits;
        const Targets& targets = request.targets;
        size_t size = 0;
        double total_weight = 0;
        for (uint32_t row = 0; row < data_.rows; ++row) {
            rows_[size] = row;
            size += targets.weight(row) > 0;
            total_weight += targets.weight(row);
        }
        if (size == 0) throw std::invalid_argument("a tree needs a row of positive weight");
        sample_ = {rows_.data(), size};
        min_weight_ = request.min_weight_fraction * total_weight * (1 - 1e-12);
        limits_.min_gain = request.min_impurity_decrease * total_weight * (1 - 1e-12);
        pool_size_ = request.features.empty() ? data_.features : request.features.size();
        draws_ = FeatureDraws(pool_size_);
        while (searches_.size() < static_cast<size_t>(request.threads))
            searches_.emplace_back(data_, limits_, criterion_, sparse_);
        criterion_.prepare(targets, sample_, data_.rows);
        const size_t wanted = std::min<size_t>(limits_.features_per_split, pool_size_);
        counts_.prepare(targets, sample_, data_.rows, data_.sparse() || limits_.random_cuts ? 0 : wanted);
        if (likeliest_first_.size() != pool_size_) {
            likeliest_first_.resize(pool_size_);
            std::iota(likeliest_first_.begin(), likeliest_first_.end(), 0);
        }
        if constexpr (std::is_same_v<Criterion, VarianceCriterion>) criterion_.uses_buckets = !limits_.random_cuts;

        // Room that is never touched costs nothing, where growing would hold two copies.
        const size_t leaves =
            limits_.max_leaves > 0 ? limits_.max_leaves : size_t{1} << std::min(limits_.max_depth, 19);
        tree_.nodes.reserve(2 * std::min<size_t>(leaves, size / limits_.min_rows));
        grow(*this, limits_, request.seed, tree_);
        return finish(targets, inner_values);
    }

    void start(TreeBuilder& tree) {
        placements_.assign(1, {});
        pending_thresholds_.clear();
        tree.nodes[0].rows = static_cast<int64_t>(sample_.size());
        search(0);
    }

    void expand(TreeBuilder& tree, std::span<const int32_t> parents, bool search_children) {
        placements_.resize(tree.nodes.size());
        for (const int32_t parent : parents) {
            part(parent);
            for (int side = 0; search_children && side < 2; ++side) search(tree.nodes[parent].left + side);
        }
    }

    BatchSize batch_size() const { return {}; }

private:
    std::span<uint32_t> rows_of(int32_t id) const {
        return {rows_.data() + placements_[id].start, static_cast<size_t>(tree_.nodes[id].rows)};
    }
    RowCells by_row_for(const Node& node) const {
        if (data_.sparse()) return {};
        if (kHasScreen && limits_.random_cuts && data_.exact) return {.values = by_row_.values()};
        // A small node's rows are so scattered that, by column, each code would cost a cache line.
        const bool is_small = node.depth >= 5 && static_cast<size_t>(node.rows) * 12 < data_.rows;
        return is_small && (data_.word_codes || data_.exact) ? RowCells{.words = by_row_.words()} : RowCells{};
    }

    TreeArrays finish(const Targets& targets, bool& inner_values) {
        // Here, rather than node by node, the cache misses overlap.
        for (const auto [id, below, above] : pending_thresholds_) {
            Split& split = tree_.nodes[id].split;
            split.threshold = data_.threshold_between(split.feature, below, above);
        }
        const bool has_medians = targets.impurity == Impurity::kAbsoluteError;
        const size_t width = targets.width();
        const size_t size = tree_.order.size();
        std::vector<double> values(size * width), impurities(size);
        for (size_t i = 0; i < size; ++i) {
            Node& node = tree_.in_order(i);
            if (node.is_split && !has_medians) continue;
            const LeafSummary leaf = criterion_.describe(rows_of(tree_.order[i]), &values[i * width]);
            node.cover = leaf.cover;
            impurities[i] = leaf.impurity;
        }
        tree_.settle();
        TreeArrays arrays(tree_, data_);
        arrays.value = std::move(values);
        arrays.impurity = std::move(impurities);
        inner_values = has_medians || !limits_.monotone.empty();
        if (inner_values && !has_medians) average_upwards(arrays, width);
        if (!limits_.monotone.empty()) keep_within_bounds(arrays.value, width);
        return arrays;
    }

    static void average_upwards(TreeArrays& tree, size_t width) {
        for (size_t i = tree.left.size(); i-- > 0;) {
            if (tree.left[i] < 0) continue;
            const double* left = &tree.value[tree.left[i] * width];
            const double* right = &tree.value[tree.right[i] * width];
            const double right_share = tree.cover[tree.right[i]] / tree.cover[i];
            for (size_t k = 0; k < width; ++k) tree.value[i * width + k] = left[k] + right_share * (right[k] - left[k]);
        }
    }

    // Monotone constraints bound a node's only value, or its share of the second class.
    void keep_within_bounds(std::span<double> values, size_t width) {
        for (size_t i = 0; i < tree_.order.size(); ++i) {
            const Node& node = tree_.in_order(i);
            double* value = &values[i * width];
            double& bounded = value[width - 1];
            if (bounded >= node.lower && bounded <= node.upper) continue;
            bounded = bounded < node.lower ? node.lower : node.upper;
            if (width == 2) value[0] = 1 - bounded;
        }
    }

    size_t from_pool(int32_t index) const { return request_->features.empty() ? index : request_->features[index]; }

    // Constant features count towards the number to draw, but drawing goes on until one varies.
    void search(int32_t id) {
        Node& node = tree_.nodes[id];
        const auto rows = rows_of(id);
        const bool is_counted = counts_.suits(rows.size());
        if (!limits_.may_split(node) || !(is_counted ? counts_.load(rows) : criterion_.load(rows))) return;
        const size_t wanted = std::min<size_t>(limits_.features_per_split, pool_size_);
        if (data_.sparse()) sparse_.load(rows, wanted);
        draws_.start(node.seed);
        features_.clear();
        if (data_.sparse() && sparse_.is_regrouped() && wanted == data_.features && request_->features.empty()) {
            features_.assign(sparse_.filled().begin(), sparse_.filled().end());
        } else {
            for (size_t i = 0; i < wanted; ++i)
                features_.push_back(from_pool(wanted == pool_size_ ? likeliest_first_[i] : draws_.next()));
        }

        const bool is_worth_threads =
            rows.size() * features_.size() >= kCellsWorthThreads && rows.size() > kMostRowsAlone;
        const int threads = is_worth_threads && !is_counted ? request_->threads : 1;
        const RowCells cells = by_row_for(node);
        for (int thread = 0; thread < threads; ++thread) searches_[thread].start(node, rows, min_weight_, cells);
        bool is_loaded = !is_counted;
        const auto try_feature = [&](size_t feature) {
            if (!std::exchange(is_loaded, true)) criterion_.load(rows);
            return searches_[0].try_feature(feature);
        };
        BestSplit& first_best = searches_[0].best;
        const auto screen_best_cuts = [&](auto& screener, size_t count) {
            count_work(rows.size() * count);
            const auto screened = std::span(features_).first(count);
            return screen_.try_best_cuts(cells.words, rows, screened, screener, first_best, try_feature);
        };
        bool varies = [&] {
            if constexpr (kHasScreen) {
                if (cells.values) {
                    count_work(rows.size() * features_.size());
                    auto& [start, side_bit] = placements_[id];
                    return screen_.try_random_cuts(cells.values, rows, features_, criterion_, first_best, try_feature,
                                                   goes_right_.at_least(data_.rows) + start, side_bit);
                }
                if (!limits_.random_cuts && !data_.sparse() && threads == 1) {
                    const size_t few_valued = screen_.put_few_valued_first(features_);
                    if (is_counted) return screen_best_cuts(counts_, features_.size());
                    if (criterion_.suits_screen(features_.size()))
                        return screen_best_cuts(criterion_, features_.size());
                    if (few_valued >= kFeaturesWorthAScreen && criterion_.screens_large_nodes()) {
                        const bool any_varies = screen_best_cuts(criterion_, few_valued);
                        return try_features(few_valued, rows.size(), threads) || any_varies;
                    }
                }
            }
            return try_features(0, rows.size(), threads);
        }();
        while (!varies && wanted < pool_size_ && !draws_.exhausted()) varies = try_feature(from_pool(draws_.next()));
        for (int thread = 0; thread < threads; ++thread) {
            Split& best = searches_[thread].best.split;
            if (best.found() && is_better(best, node.split, node.seed)) node.split = std::move(best);
        }
        if (wanted == pool_size_ && !data_.sparse() && rows.size() >= kRowsOfALargeNode && node.split.found()) {
            const auto is_winner = [&](int32_t index) { return std::cmp_equal(from_pool(index), node.split.feature); };
            const auto winner = std::ranges::find_if(likeliest_first_, is_winner);
            std::rotate(likeliest_first_.begin(), winner, winner + 1);
        }
    }

    // Tries the chosen features from `begin` on, and returns whether any varies. The sooner a high gain is known, the
    // more cuts it rules out.
    bool try_features(size_t begin, size_t rows, int threads) {
        alignas(64) std::atomic<double> bar = -1;
        std::atomic<bool> varies = false;
        const auto try_on = [&](FeatureSearch<Criterion>& search, size_t feature) {
            const double known = search.best.bar = std::max(search.best.bar, bar.load(std::memory_order_relaxed));
            if (search.try_feature(feature) && !varies.load(std::memory_order_relaxed))
                varies.store(true, std::memory_order_relaxed);
            if (search.best.bar > known) bar.store(search.best.bar, std::memory_order_relaxed);
        };
        // In batches, so that even one huge node can be interrupted.
        const size_t batch = std::max<size_t>(threads, kCellsBetweenCheckIns / rows);
        for (size_t first = begin; first < features_.size(); first += batch) {
            const size_t size = std::min(batch, features_.size() - first);
            parallel_for(size, threads, [&](size_t i, int thread) { try_on(searches_[thread], features_[first + i]); });
            count_work(size * rows);
        }
        return varies;
    }

    void count_work(size_t cells) {
        if ((cells_ += cells + 64) >= kCellsBetweenCheckIns) {
            cells_ = 0;
            request_->check_in();
        }
    }

    void part(int32_t parent) {
        Node& node = tree_.nodes[parent];
        const auto rows = rows_of(parent);
        if (data_.sparse()) sparse_.load(rows, 1);
        const auto [start, side_bit] = placements_[parent];
        const auto codes = [&] { return searches_[0].codes_of(node.split.feature, rows, by_row_for(node)); };
        size_t lefts;
        if (data_.categorical[node.split.feature]) {
            lefts = parter_.by_levels(node, rows, codes());
        } else if (side_bit >= 0) {
            lefts = parter_.by_bit(rows, &goes_right_[start], side_bit);
        } else {
            lefts = parter_.by_codes(node.split, rows, codes());
            if (!limits_.random_cuts) pending_thresholds_.push_back({parent, parter_.nearest[0], parter_.nearest[1]});
        }
        placements_[node.left].start = start;
        placements_[node.left + 1].start = start + static_cast<uint32_t>(lefts);
        tree_.nodes[node.left].rows = static_cast<int64_t>(lefts);
        tree_.nodes[node.left + 1].rows = static_cast<int64_t>(rows.size() - lefts);
    }

    struct Placement {
        uint32_t start = 0;     // in rows_
        int32_t side_bit = -1;  // the bit of goes_right_ that has its split's sides, if one has
    };
    struct PendingThreshold {  // between the codes on either side of a node's cut
        int32_t node;
        uint32_t below, above;
    };

    Binned data_;
    const TableByRow& by_row_;
    SparseNodeColumns sparse_;
    Criterion criterion_;
    const Request* request_ = nullptr;
    GrowthLimits limits_;
    double min_weight_ = 0;
    size_t pool_size_ = 0;
    size_t cells_ = 0;
    Buffer<uint32_t> rows_;
    RowParter parter_;
    Rows sample_;
    FeatureDraws draws_;
    TreeBuilder tree_;
    std::vector<Placement> placements_;  // by node
    std::vector<size_t> features_;
    std::deque<FeatureSearch<Criterion>> searches_;
    std::vector<int32_t> likeliest_first_;  // the pool, by when each last won a large node
    std::vector<PendingThreshold> pending_thresholds_;
    ClassCounts counts_;
    NodeScreen screen_;
    Buffer<uint32_t> goes_right_;  // in the order of rows_: the sides of screened random cuts
};

}  // namespace

std::unique_ptr<ExactGrower> make_exact_grower(const Binned& data, const TableByRow& by_row, const Targets& targets) {
    if (targets.impurity == Impurity::kAbsoluteError)
        return std::make_unique<ExactSplitter<AbsoluteCriterion>>(data, by_row);
    const bool squares = targets.impurity == Impurity::kSquaredError || targets.impurity == Impurity::kGini;
    if (squares && targets.outputs == 1 && targets.width() <= 2)
        return std::make_unique<ExactSplitter<VarianceCriterion>>(data, by_row);
    return std::make_unique<ExactSplitter<SlotCriterion>>(data, by_row);
}

}  // namespace aranya
