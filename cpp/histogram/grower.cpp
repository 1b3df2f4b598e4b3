#include "grower.hpp"

#include "leaf_sums.hpp"

namespace aranya {
namespace {

constexpr int32_t kRoot = 0;

}  // namespace

HistogramGrower::HistogramGrower(const Binned& data, const double* weights, const uint32_t* row_ids,
                                 HistogramSettings settings, Team team)
    : data_(data),
      settings_(std::move(settings)),
      team_(std::move(team)),
      layout_(data_),
      gradients_(data_, weights, row_ids, team_, settings_.threads),
      sample_(data_, settings_.subsample, row_ids, settings_.threads),
      bins_(data_.sparse() ? SparseBuilder::size(data_, layout_) : layout_.size()),
      cache_(bins_),
      exchange_(team_, gradients_, bins_),
      chooser_(data_.features, settings_.limits.features_per_split, settings_.path_limits),
      node_search_(data_, settings_.limits, settings_.penalties, gradients_, chooser_),
      sibling_search_(node_search_) {
    if (data_.sparse()) {
        sparse_.emplace(data_, layout_, gradients_, sample_.drawn(), settings_.limits.min_rows, settings_.threads);
    } else {
        dense_.emplace(data_, layout_, gradients_, sample_.drawn(), settings_.threads);
    }
    for (NodeSearch* search : {&node_search_, &sibling_search_})
        search->make_slots(sparse_ ? sparse_->slots() : dense_->slots());
}

TreeArrays HistogramGrower::grow_tree(const double* gradient, const double* hessian, uint64_t seed,
                                      uint32_t sample_seed, int32_t* leaves) {
    gradients_.round(gradient, hessian, seed);
    sample_.draw(sample_seed);
    grow(*this, settings_.limits, seed, tree_);

    const auto sums = label_and_sum_leaves(tree_, totals_, sample_, gradients_, team_, settings_.threads, leaves);
    TreeArrays arrays = finish_tree(tree_, sums, data_);
    sample_.route_left_out(tree_, leaves);
    return arrays;
}

void HistogramGrower::route(const Binned& other, int32_t* leaves) const {
    RowPartition partition(other, settings_.threads);
    partition.take_all();
    partition.route(tree_, leaves);
}

// The root's search needs its totals, and those come from its histogram.
void HistogramGrower::start(Sapling& tree) {
    cache_.clear();
    awaiting_exchange_.clear();
    exchange_.clear();
    make_room();
    tree.nodes[kRoot].rows = static_cast<int64_t>(data_.rows);  // until the histogram has counted the sample
    const Job root{kRoot, cache_.allot(tree, kRoot)};
    build_whole(root, ParentRows::kAlreadySplit);
    if (!team_.alone()) {
        exchange_.queue(root.histogram, static_cast<int64_t>(gradients_.summary.rows));
        exchange_.sum_queued();
    }
    totals_[kRoot] = sparse_ ? sparse_->total(root.histogram) : layout_.total(root.histogram);
    tree.nodes[kRoot].rows = gradients_.grid.rows(totals_[kRoot]);
    search_built(root);
}

void HistogramGrower::expand(Sapling&, std::span<const int32_t> parents, bool search) {
    make_room();
    for (const int32_t parent : parents) expand_one(parent, search);
    if (awaiting_exchange_.empty()) return;
    exchange_.sum_queued();
    for (const Job& job : awaiting_exchange_) search_built(job);
    awaiting_exchange_.clear();
}

void HistogramGrower::make_room() {
    const size_t nodes = tree_.nodes.size();
    totals_.resize(nodes);
    left_totals_.resize(nodes);
    cache_.make_room(nodes);
    sample_.drawn().make_room(nodes);
}

void HistogramGrower::expand_one(int32_t parent, bool search) {
    auto& nodes = tree_.nodes;
    const int32_t left = nodes[parent].left, right = left + 1;
    totals_[left] = left_totals_[parent];
    totals_[right] = totals_[parent] - left_totals_[parent];
    for (const int32_t child : {left, right}) nodes[child].rows = gradients_.grid.rows(totals_[child]);
    const auto [smaller, larger] =
        nodes[left].rows <= nodes[right].rows ? std::pair{left, right} : std::pair{right, left};

    if (!search || !settings_.limits.may_split(nodes[larger])) {
        sample_.drawn().split(tree_, parent);
        cache_.release(parent);
    } else if (Bin* inherited = cache_.hand_down(parent, larger)) {
        run({smaller, cache_.allot(tree_, smaller), larger, inherited}, ParentRows::kToSplit);
    } else {
        run({smaller, cache_.allot(tree_, smaller)}, ParentRows::kToSplit);
        run({larger, cache_.allot(tree_, larger)}, ParentRows::kAlreadySplit);
    }
}

// A worker that is alone searches each feature as it is built, while its bins are in the processor's cache.
void HistogramGrower::run(const Job& job, ParentRows parent_rows) {
    if (!team_.alone()) {
        build_whole(job, parent_rows);
        exchange_.queue(job.histogram, tree_.nodes[job.node].rows);
        awaiting_exchange_.push_back(job);
        return;
    }
    if (sparse_) {
        if (parent_rows == ParentRows::kToSplit) sample_.drawn().split(tree_, tree_.nodes[job.node].parent);
        sparse_->build(job.node, job.histogram, job.sibling_histogram);
        return search_sparse(job);
    }
    begin_search(job);
    const auto search = [&](size_t feature, size_t slot) { search_feature(job, feature, slot); };
    // The rest of the histogram is never read.
    const auto usable = chooser_.usable_below(tree_, job.node);
    if (usable && dense_->is_quicker_by_column(usable->size())) {
        dense_->build_by_column(tree_, job.node, parent_rows, *usable, job.histogram, search);
    } else {
        dense_->build(tree_, job.node, parent_rows, job.histogram, search);
    }
    end_search(job);
}

void HistogramGrower::build_whole(const Job& job, ParentRows parent_rows) {
    if (dense_) return dense_->build(tree_, job.node, parent_rows, job.histogram);
    if (parent_rows == ParentRows::kToSplit) sample_.drawn().split(tree_, tree_.nodes[job.node].parent);
    sparse_->build_whole(job.node, job.histogram);
}

void HistogramGrower::search_sparse(const Job& job) {
    const auto search = [&](NodeSearch& own, int32_t node, const Bin* histogram) {
        sparse_->for_each_feature(
            histogram, totals_[node], [&](size_t feature) { return own.wants(feature); },
            [&](size_t feature, const Bin* cumulative, size_t slot) { own.try_feature(feature, cumulative, slot); });
    };
    begin_search(job);
    search(node_search_, job.node, job.histogram);
    if (job.sibling_histogram) search(sibling_search_, job.sibling, job.sibling_histogram);
    end_search(job);
}

void HistogramGrower::search_built(const Job& job) {
    if (sparse_) {
        if (job.sibling_histogram) kernels().subtract(job.sibling_histogram, job.histogram, bins_);
        return search_sparse(job);
    }
    begin_search(job);
    dense_->for_each_feature([&](size_t feature, size_t slot) { search_feature(job, feature, slot); });
    end_search(job);
}

void HistogramGrower::begin_search(const Job& job) {
    node_search_.begin(tree_, job.node, totals_[job.node]);
    if (job.sibling_histogram) sibling_search_.begin(tree_, job.sibling, totals_[job.sibling]);
}

// Subtraction works on running sums as it does on plain ones.
inline void HistogramGrower::search_feature(const Job& job, size_t feature, size_t slot) {
    const size_t start = layout_.start(feature);
    const Bin* built = job.histogram + start;
    if (!job.sibling_histogram) return node_search_.try_feature(feature, built, slot);
    Bin* sibling = job.sibling_histogram + start;
    kernels().subtract(sibling, built, layout_.bins(feature));
    node_search_.try_feature(feature, built, slot);
    sibling_search_.try_feature(feature, sibling, slot);
}

void HistogramGrower::end_search(const Job& job) {
    record_split(job.node, node_search_.finish());
    if (job.sibling_histogram) record_split(job.sibling, sibling_search_.finish());
}

void HistogramGrower::record_split(int32_t node, Candidate best) {
    if (!best.split.found()) cache_.release(node);
    left_totals_[node] = best.left;
    tree_.nodes[node].split = std::move(best.split);
}

}  // namespace aranya
