#include "grower.hpp"

#include "bin_packing.hpp"

namespace aranya {
namespace {

constexpr size_t kHistogramBudget = size_t{256} << 20;  // bytes kept for sibling subtraction
constexpr int64_t kRowsWorthThreads = 4096;
constexpr double kRowsToGuessLess = 500000;

}  // namespace

HistogramGrower::HistogramGrower(const Binned& data, const double* weights, const uint32_t* row_ids, Settings settings,
                                 Team team)
    : data_(data),
      weights_(weights),
      row_ids_(row_ids),
      settings_(std::move(settings)),
      team_(std::move(team)),
      repeat_counts_(weights && are_repeat_counts(weights, data.rows)),
      builder_(data, settings_.threads),
      sample_(data, settings_.threads),
      draws_(data.features),
      bests_(std::max<size_t>(builder_.strips().size(), settings_.threads)) {
    if (settings_.subsample < 1) left_out_.emplace(data, settings_.threads);
    if (!team_.alone() && weights) {
        double fractional = !repeat_counts_;
        team_.max_reals({&fractional, 1});
        repeat_counts_ = fractional == 0;
    }
}

TreeArrays HistogramGrower::grow_tree(const double* gradient, const double* hessian, uint64_t seed,
                                      uint32_t sample_seed, int32_t* leaves) {
    const int threads = settings_.threads;
    gradients_.round({gradient, hessian, weights_, data_.rows}, repeat_counts_, row_ids_, seed, data_.sparse(), threads,
                     team_);
    sample_.make_room(1);
    if (left_out_) left_out_->make_room(1);
    parallel_for(sample_.shards(), threads, [&](size_t shard, int) {
        if (!left_out_) return sample_.take_all(shard);
        const auto limit = static_cast<uint32_t>(std::ceil(settings_.subsample * 0x1p32) - 1);
        sample_.take(shard, sample_seed, row_ids_, limit, *left_out_);
    });

    grow(*this, settings_.limits, seed, tree_);

    const std::vector<int64_t> sums = sum_leaves(leaves);
    std::vector<double> values(2 * tree_.order.size());
    for (size_t i = 0; i < tree_.order.size(); ++i) {
        const Bin leaf{sums[3 * i], sums[3 * i + 1]};
        values[2 * i] = gradients_.fine.gradient(leaf);
        values[2 * i + 1] = gradients_.fine.hessian(leaf);
        Node& node = tree_.nodes[tree_.order[i]];
        node.cover =
            weights_ ? static_cast<double>(sums[3 * i + 2]) / gradients_.weight_scale : static_cast<double>(node.rows);
    }
    tree_.settle();
    if (left_out_) route(*left_out_, leaves);
    TreeArrays arrays(tree_, data_);
    arrays.value = std::move(values);
    return arrays;
}

// Labels the sampled rows, and returns each leaf's Bin on the fine grid and its weight.
std::vector<int64_t> HistogramGrower::sum_leaves(int32_t* leaves) {
    const size_t size = tree_.order.size();
    const bool needs_rows = gradients_.is_coarse || weights_;
    std::vector<int64_t> sums(3 * size * (needs_rows ? sample_.shards() : 1));
    parallel_for(sample_.shards(), settings_.threads, [&](size_t shard, int) {
        const size_t first = sample_.first_row(shard), last = sample_.first_row(shard + 1);
        if (left_out_ && needs_rows)
            std::fill(leaves + first, leaves + last, static_cast<int32_t>(size));  // a spare slot
        label_leaves(sample_, shard, leaves);
        if (!needs_rows) return;
        std::vector<Bin> bins(size + 1);
        std::vector<int64_t> covers(size + 1);
        Bin fine[256];
        for (size_t begin = first; gradients_.is_coarse && begin < last; begin += std::size(fine)) {
            const size_t end = std::min(last, begin + std::size(fine));
            gradients_.round_finely(begin, end, fine);
            for (size_t row = begin; row < end; ++row) bins[leaves[row]] += fine[row - begin];
        }
        for (size_t row = first; weights_ && row < last; ++row)
            covers[leaves[row]] += round_to_int(weights_[row] * gradients_.weight_scale);
        int64_t* out = &sums[3 * size * shard];
        for (size_t i = 0; i < size; ++i)
            out[3 * i] = bins[i][0], out[3 * i + 1] = bins[i][1], out[3 * i + 2] = covers[i];
    });
    for (size_t at = 3 * size; at < sums.size(); ++at) sums[at % (3 * size)] += sums[at];
    sums.resize(3 * size);
    if (needs_rows && !team_.alone()) team_.sum_integers(sums);
    for (size_t i = 0; !gradients_.is_coarse && i < size; ++i) {
        const Bin total = states_[tree_.order[i]].total;
        if (!tree_.nodes[tree_.order[i]].is_split) sums[3 * i] = total[0], sums[3 * i + 1] = total[1];
    }
    return sums;
}

void HistogramGrower::label_leaves(const RowPartition& partition, size_t shard, int32_t* leaves) const {
    leaves += partition.first_row(shard);
    for (size_t i = 0; i < tree_.order.size(); ++i) {
        if (tree_.nodes[tree_.order[i]].is_split) continue;
        for (const uint16_t row : partition.rows(tree_.order[i], shard)) leaves[row] = static_cast<int32_t>(i);
    }
}

void HistogramGrower::route(RowPartition& partition, int32_t* leaves) const {
    std::vector<std::pair<int32_t, Router>> splits;
    splits.reserve(tree_.order.size() / 2);
    for (const int32_t id : tree_.order) {
        if (tree_.nodes[id].is_split) splits.emplace_back(id, Router(tree_.nodes[id].split, data_));
    }
    partition.make_room(tree_.nodes.size());
    parallel_for(partition.shards(), settings_.threads, [&](size_t shard, int thread) {
        for (const auto& [id, router] : splits) partition.split(shard, id, tree_.nodes[id].left, router, thread);
        label_leaves(partition, shard, leaves);
    });
}

void HistogramGrower::route(const Binned& other, int32_t* leaves) const {
    RowPartition partition(other, settings_.threads);
    partition.make_room(1);
    for (size_t shard = 0; shard < partition.shards(); ++shard) partition.take_all(shard);
    route(partition, leaves);
}

// On many rows a wrong guess costs more than an exchange, and a small tree gains little from many guesses.
size_t HistogramGrower::batch_size() const {
    const auto few = static_cast<size_t>(std::max<int64_t>(4, settings_.limits.max_leaves / 15));
    return gradients_.summary.rows < kRowsToGuessLess ? team_.nodes_per_exchange
                                                      : std::min(team_.nodes_per_exchange, few);
}

void HistogramGrower::start(Sapling& tree) {
    states_.assign(1, NodeState{});
    pending_.clear();
    free_histograms_.resize(histograms_.size());
    std::iota(free_histograms_.rbegin(), free_histograms_.rend(), 0);
    tree.nodes[0].rows = static_cast<int64_t>(data_.rows);  // until the histogram has counted the sample
    run({0});
    exchange_and_search();
}

void HistogramGrower::expand(Sapling& tree, std::span<const int32_t> parents, bool search) {
    states_.resize(tree.nodes.size());
    sample_.make_room(tree.nodes.size());
    for (const int32_t parent : parents) {
        const int32_t left = tree.nodes[parent].left, right = left + 1;
        states_[left].total = states_[parent].left;
        states_[right].total = states_[parent].total - states_[parent].left;
        for (const int32_t child : {left, right}) tree.nodes[child].rows = gradients_.grid.rows(states_[child].total);
        const auto [smaller, larger] =
            tree.nodes[left].rows <= tree.nodes[right].rows ? std::pair{left, right} : std::pair{right, left};
        if (!search || !settings_.limits.may_split(tree.nodes[larger])) {
            part(parent);
            release_histogram(parent);
        } else if (states_[parent].histogram >= 0) {
            std::swap(states_[larger].histogram, states_[parent].histogram);
            run({smaller, larger, parent});
        } else {
            run({smaller, -1, parent});
            run({larger});
        }
    }
    exchange_and_search();
}

void HistogramGrower::run(Job job) {
    states_[job.built].histogram = take_histogram();
    const bool search_now = team_.alone() && job.built != 0;  // the root's totals come from its histogram
    if (search_now) begin_search(job);
    const bool few_features =
        search_now && gradients_.is_narrow && path_is_full(job.built) && 4 * path_.size() <= data_.features;
    few_features ? build_on_path(job) : build(job, search_now);
    search_now ? end_search(job) : pending_.push_back(job);
}

void HistogramGrower::part(int32_t parent) {
    const Node& node = tree_.nodes[parent];
    const Router router(node.split, data_);
    parallel_for(sample_.shards(), node.rows < kRowsWorthThreads ? 1 : settings_.threads,
                 [&](size_t shard, int thread) { sample_.split(shard, parent, node.left, router, thread); });
}

const NodeRows& HistogramGrower::rows_of(int32_t id) {
    node_rows_.shards.clear(), node_rows_.size = 0;
    for (size_t shard = 0; shard < sample_.shards(); ++shard) {
        node_rows_.shards.push_back({sample_.rows(id, shard), sample_.first_row(shard)});
        node_rows_.size += std::ssize(node_rows_.shards.back().rows);
    }
    return node_rows_;
}

// No node from here down may split on another feature, so the rest of the histogram is never read.
void HistogramGrower::build_on_path(const Job& job) {
    if (job.unparted >= 0) part(job.unparted);
    const NodeRows& node = rows_of(job.built);
    parallel_for(path_.size(), settings_.threads, [&](size_t i, int thread) {
        builder_.build_from_column(path_[i], node, gradients_, histogram(job.built) + builder_.start(path_[i]));
        search_feature(job, path_[i], thread);
    });
}

void HistogramGrower::build(const Job& job, bool search_too) {
    const bool by_shard = sample_.shards() > 1 && builder_.shares_by_shard(tree_.nodes[job.built].rows);
    if (by_shard) {
        std::optional<Router> router;
        if (job.unparted >= 0) router.emplace(tree_.nodes[job.unparted].split, data_);
        parallel_for(sample_.shards(), settings_.threads, [&](size_t shard, int thread) {
            if (router) sample_.split(shard, job.unparted, tree_.nodes[job.unparted].left, *router, thread);
            builder_.add_to_all({sample_.rows(job.built, shard), sample_.first_row(shard)}, gradients_, thread);
        });
    } else if (job.unparted >= 0) {
        part(job.unparted);
    }
    const NodeRows& node = rows_of(job.built);
    parallel_for(builder_.strips().size(), settings_.threads, [&](size_t s, int thread) {
        const Strip& strip = builder_.strips()[s];
        for (size_t shard = 0; !by_shard && shard < sample_.shards(); ++shard)
            builder_.add_to_strip(strip, node.shards[shard], gradients_, thread);
        for (size_t feature = strip.first; feature < strip.last; ++feature) {
            Bin* cumulative = histogram(job.built) + builder_.start(feature);
            by_shard ? builder_.drain_all(feature, gradients_, cumulative)
                     : builder_.drain_strip(strip, feature, gradients_, thread, cumulative);
            if (gradients_.is_narrow) builder_.mend(strip, feature, node, gradients_, cumulative);
            if (search_too) search_feature(job, feature, s);
        }
    });
    builder_.end_node(node);
}

void HistogramGrower::exchange() {
    const auto packing = [&](const Job& job) {
        return BinPacking(gradients_,
                          job.built == 0 ? static_cast<int64_t>(gradients_.summary.rows) : tree_.nodes[job.built].rows);
    };
    int64_t* const outbox = outbox_.at_least(2 * builder_.size() * pending_.size());
    int64_t* end = outbox;
    for (const Job& job : pending_) end = packing(job).pack({histogram(job.built), builder_.size()}, end);
    team_.sum_integers({outbox, end});
    const int64_t* next = outbox;
    for (const Job& job : pending_) next = packing(job).unpack(next, {histogram(job.built), builder_.size()});
}

void HistogramGrower::exchange_and_search() {
    if (!team_.alone() && !pending_.empty()) exchange();
    for (const Job& job : pending_) {
        if (job.built == 0) {
            states_[0].total = histogram(0)[builder_.bins(0) - 1];
            tree_.nodes[0].rows = gradients_.grid.rows(states_[0].total);
        }
        begin_search(job);
        parallel_for(builder_.strips().size(), settings_.threads, [&](size_t s, int) {
            const Strip& strip = builder_.strips()[s];
            for (size_t feature = strip.first; feature < strip.last; ++feature) search_feature(job, feature, s);
        });
        end_search(job);
    }
    pending_.clear();
}

void HistogramGrower::begin_search(const Job& job) {
    for (int side = 0; side < 2; ++side) {
        const int32_t id = side ? job.sibling : job.built;
        searches_[side].reset();
        if (id < 0 || !settings_.limits.may_split(tree_.nodes[id])) continue;
        searches_[side].emplace(data_, settings_.limits, settings_.penalties, gradients_, tree_.nodes[id],
                                states_[id].total);
        choose_features(id, chosen_[side]);
    }
}

// Histograms are kept cumulative: sibling subtraction works on them as it does on plain ones.
void HistogramGrower::search_feature(const Job& job, size_t feature, size_t best) {
    const size_t bins = builder_.bins(feature), start = builder_.start(feature);
    Bin* const cumulative[2] = {histogram(job.built) + start,
                                job.sibling < 0 ? nullptr : histogram(job.sibling) + start};
    if (cumulative[1]) kernels().subtract(cumulative[1], cumulative[0], bins);
    for (int side = 0; side < 2; ++side) {
        if (searches_[side] && chosen_[side][feature])
            searches_[side]->improve(feature, cumulative[side], bests_[best].of[side]);
    }
}

void HistogramGrower::end_search(const Job& job) {
    for (int side = 0; side < 2; ++side) {
        const int32_t id = side ? job.sibling : job.built;
        if (id < 0) continue;
        Candidate best;
        for (StripBest& strip : bests_) {
            if (best.loses_to(strip.of[side].split.gain, strip.of[side].split.feature))
                best = std::move(strip.of[side]);
            strip.of[side] = {};
        }
        if (!best.split.found()) release_histogram(id);
        states_[id].left = best.left;
        tree_.nodes[id].split = std::move(best.split);
    }
}

// Lists the distinct features above a node in `path_`, and returns whether it may use no others.
bool HistogramGrower::path_is_full(int32_t node) {
    path_.clear();
    const size_t limit = std::min(settings_.features_per_path, settings_.columns_per_path);
    if (limit == SIZE_MAX && settings_.interaction_groups.empty()) return false;
    for (int32_t above = tree_.nodes[node].parent; above >= 0; above = tree_.nodes[above].parent) {
        const int32_t feature = tree_.nodes[above].split.feature;
        if (std::ranges::find(path_, feature) == path_.end()) path_.push_back(feature);
    }
    return path_.size() >= settings_.features_per_path;
}

void HistogramGrower::choose_features(int32_t node, std::vector<uint8_t>& chosen) {
    if (path_is_full(node)) {
        chosen.assign(data_.features, 0);
        for (const int32_t feature : path_) chosen[feature] = 1;
        return;
    }
    const auto& groups = settings_.interaction_groups;
    chosen.assign(data_.features, groups.empty());
    for (const auto& group : groups) {
        const bool holds_path =
            std::ranges::all_of(path_, [&](int32_t feature) { return std::ranges::binary_search(group, feature); });
        for (size_t i = 0; holds_path && i < group.size(); ++i) chosen[group[i]] = 1;
    }
    if (settings_.columns_per_path != SIZE_MAX) bar_further_columns(chosen);
    int32_t wanted = settings_.limits.features_per_split;
    if (static_cast<size_t>(wanted) >= data_.features) return;
    for (draws_.start(tree_.nodes[node].seed); wanted > 0 && !draws_.exhausted();) {
        uint8_t& mark = chosen[draws_.next()];
        wanted -= mark;
        mark *= 2;
    }
    for (uint8_t& mark : chosen) mark /= 2;
}

// Unmarks the features that would give `path_` too many columns.
void HistogramGrower::bar_further_columns(std::vector<uint8_t>& chosen) const {
    std::vector<int32_t> used;
    const auto is_new = [&](int32_t column) { return std::ranges::find(used, column) == used.end(); };
    for (const int32_t feature : path_) {
        for (const int32_t column : settings_.feature_sources[feature]) {
            if (is_new(column)) used.push_back(column);
        }
    }
    for (size_t feature = 0; feature < chosen.size(); ++feature) {
        const auto added = static_cast<size_t>(std::ranges::count_if(settings_.feature_sources[feature], is_new));
        chosen[feature] &= used.size() + added <= settings_.columns_per_path;
    }
}

// Past the budget, the searched node least likely to be split gives its histogram up.
int32_t HistogramGrower::take_histogram() {
    if (free_histograms_.empty() && histograms_.size() * builder_.size() * sizeof(Bin) > kHistogramBudget) {
        int32_t weakest = -1;
        for (int32_t id = 0; id < static_cast<int32_t>(states_.size()); ++id) {
            if (states_[id].histogram < 0 || !tree_.nodes[id].split.found()) continue;
            if (weakest < 0 || tree_.nodes[id].split.gain < tree_.nodes[weakest].split.gain) weakest = id;
        }
        if (weakest >= 0) release_histogram(weakest);
    }
    if (free_histograms_.empty()) {
        histograms_.emplace_back(builder_.size());
        return static_cast<int32_t>(histograms_.size() - 1);
    }
    const int32_t slot = free_histograms_.back();
    free_histograms_.pop_back();
    return slot;
}

void HistogramGrower::release_histogram(int32_t node) {
    if (states_[node].histogram >= 0) free_histograms_.push_back(std::exchange(states_[node].histogram, -1));
}

}  // namespace aranya
