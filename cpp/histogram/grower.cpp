#include "grower.hpp"

#include "leaf_sums.hpp"

namespace aranya {
namespace {

constexpr int32_t kRoot = 0;
constexpr double kGuessMargin = 0.8;

}  // namespace

HistogramGrower::HistogramGrower(const Binned& data, const RowMajorCodes* codes, const double* weights,
                                 const uint32_t* row_ids, HistogramSettings settings, Communicator communicator)
    : data_(data),
      settings_(std::move(settings)),
      communicator_(std::move(communicator)),
      layout_(data_),
      gradients_(data_, weights, row_ids, communicator_, settings_.threads),
      sample_(data_, settings_.subsample, row_ids, settings_.threads),
      bins_(data_.sparse() ? SparseBuilder::size(data_, layout_) : layout_.size()),
      cache_(bins_),
      exchange_(communicator_, gradients_, bins_),
      chooser_(data_.features, settings_.limits.features_per_split, settings_.path_limits) {
    if (data_.sparse()) {
        sparse_.emplace(data_, layout_, gradients_, sample_.drawn(), settings_.limits.min_rows, settings_.threads);
    } else {
        dense_.emplace(data_, *codes, layout_, gradients_, sample_.drawn(), settings_.threads);
    }
}

TreeArrays HistogramGrower::grow_tree(const double* gradient, const double* hessian, uint64_t seed,
                                      uint32_t sample_seed, int32_t* leaves) {
    // The rows' leaves are written last, so until then their memory holds the rounded gradients.
    gradients_.round(gradient, hessian, seed, reinterpret_cast<uint32_t*>(leaves));
    sample_.draw(sample_seed);
    grow(*this, settings_.limits, seed, tree_);
    missed_gain_ = 0;
    for (const int32_t id : tree_.order) {
        if (!tree_.nodes[id].is_split) missed_gain_ = std::max(missed_gain_, tree_.nodes[id].split.gain);
    }

    const auto sums =
        label_and_sum_leaves(tree_, totals_, sample_, gradients_, communicator_, settings_.threads, leaves);
    TreeArrays arrays = finish_tree(tree_, sums, data_);
    sample_.route_left_out(arrays, leaves);
    return arrays;
}

// A booster's trees are alike, so a split that gains about as much as the best that the last tree left out is
// likely to be made.
BatchSize HistogramGrower::batch_size() const {
    if (!communicator_.alone()) return {exchange_.nodes_per_message(settings_.limits.max_leaves)};
    return {dense_ ? dense_->batch_size() : 1, kGuessMargin * missed_gain_};
}

// The root's search needs its totals, and those come from its histogram.
void HistogramGrower::start(TreeBuilder& tree) {
    cache_.clear();
    exchange_.clear();
    make_room();
    tree.nodes[kRoot].rows = static_cast<int64_t>(data_.rows);  // until the histogram has counted the sample
    Bin* histogram = cache_.allot(tree, kRoot);
    builds_.push_back({kRoot, histogram});
    siblings_.emplace_back();
    build_whole();
    totals_[kRoot] = sparse_ ? sparse_->total(histogram) : layout_.total(histogram);
    tree.nodes[kRoot].rows = gradients_.grid.rows(totals_[kRoot]);
    search(true);
}

// A worker that is alone searches each feature as it is built, while its bins are in the processor's cache.
void HistogramGrower::expand(TreeBuilder&, std::span<const int32_t> parents, bool searches) {
    make_room();
    for (const int32_t parent : parents) plan_children(parent, searches);
    sample_.drawn().split(tree_, parents);
    if (!communicator_.alone()) build_whole();
    search(!communicator_.alone());
}

// For the tree's new nodes, and a new batch.
void HistogramGrower::make_room() {
    const size_t nodes = tree_.nodes.size();
    totals_.resize(nodes);
    left_totals_.resize(nodes);
    cache_.make_room(nodes);
    sample_.drawn().make_room(nodes);
    builds_.clear();
    siblings_.clear();
}

void HistogramGrower::plan_children(int32_t parent, bool search) {
    auto& nodes = tree_.nodes;
    const int32_t left = nodes[parent].left;
    const int32_t right = left + 1;
    totals_[left] = left_totals_[parent];
    totals_[right] = totals_[parent] - left_totals_[parent];
    for (const int32_t child : {left, right}) nodes[child].rows = gradients_.grid.rows(totals_[child]);
    const auto [smaller, larger] =
        nodes[left].rows <= nodes[right].rows ? std::pair{left, right} : std::pair{right, left};

    if (!search || !settings_.limits.may_split(nodes[larger])) {
        cache_.release(parent);
    } else if (Bin* inherited = cache_.hand_down(parent, larger)) {
        plan(smaller, {larger, inherited});
    } else {
        for (const int32_t child : {smaller, larger}) {
            if (settings_.limits.may_split(nodes[child])) plan(child, {});
        }
    }
}

void HistogramGrower::plan(int32_t node, Sibling sibling) {
    const int64_t rows = tree_.nodes[node].rows;
    const bool is_kept =
        !communicator_.alone() || (dense_ ? dense_->is_worth_a_histogram(rows) : sparse_->is_worth_a_histogram(rows));
    builds_.push_back({node, is_kept ? cache_.allot(tree_, node) : nullptr});
    siblings_.push_back(sibling);
    if (sparse_ || !communicator_.alone()) return;
    // The rest of the histogram is never read.
    const auto usable = chooser_.usable_below(tree_, node);
    if (usable && dense_->is_quicker_by_column(usable->size()))
        builds_.back().columns.assign(usable->begin(), usable->end());
}

// Leaves every bin with its total over the workers.
void HistogramGrower::build_whole() {
    if (dense_) {
        dense_->build(tree_, builds_, [](auto...) {});
    } else {
        for (const Build& build : builds_) sparse_->build(build.node, build.histogram);
    }
    if (communicator_.alone() || builds_.empty()) return;
    for (const Build& build : builds_) {
        const auto all_rows = static_cast<int64_t>(gradients_.summary.rows);
        exchange_.queue(build.histogram, build.node == kRoot ? all_rows : tree_.nodes[build.node].rows);
    }
    exchange_.sum_queued();
}

void HistogramGrower::search(bool are_built) {
    while (searches_.size() < 2 * builds_.size()) {
        searches_.emplace_back(data_, settings_.limits, settings_.penalties, gradients_, chooser_,
                               sparse_ ? sparse_->slots() : settings_.threads);
    }
    const auto for_each_node = [&](auto call) {
        for (size_t i = 0; i < builds_.size(); ++i) {
            call(builds_[i].node, searches_[2 * i]);
            if (siblings_[i].histogram) call(siblings_[i].node, searches_[2 * i + 1]);
        }
    };
    for_each_node([&](int32_t node, NodeSearch& node_search) { node_search.begin(tree_, node, totals_[node]); });
    if (dense_) {
        const auto visit = [this](auto... arguments) { search_feature(arguments...); };
        are_built ? dense_->for_each_feature(builds_, visit) : dense_->build(tree_, builds_, visit);
    } else {
        for (size_t i = 0; i < builds_.size(); ++i) {
            const Build& build = builds_[i];
            if (!are_built && build.histogram) sparse_->build(build.node, build.histogram);
            sparse_->search(build.node, build.histogram, searches_[2 * i], siblings_[i].histogram,
                            searches_[2 * i + 1]);
        }
    }
    for_each_node([&](int32_t node, NodeSearch& node_search) { record_split(node, node_search.finish()); });
}

// Subtraction works on running sums as it does on plain ones.
inline void HistogramGrower::search_feature(size_t build, size_t feature, const Bin* built, size_t slot) {
    const size_t start = layout_.start(feature);
    Bin* const sibling = siblings_[build].histogram;
    if (sibling) kernels().subtract(sibling + start, built, layout_.bins(feature));
    searches_[2 * build].try_feature(feature, built, slot);
    if (sibling) searches_[2 * build + 1].try_feature(feature, sibling + start, slot);
}

void HistogramGrower::record_split(int32_t node, Candidate best) {
    if (!best.split.found()) cache_.release(node);
    left_totals_[node] = best.left;
    tree_.nodes[node].split = std::move(best.split);
}

}  // namespace aranya
