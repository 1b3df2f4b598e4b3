#include "grower.hpp"

#include <bit>

#include "../boosting/tree_source.hpp"

namespace aranya::cuda {
namespace {

constexpr Fork kLeaf{-1, {}, {}};

std::vector<Fork> forks_of_grown(const TreeBuilder& tree, const Binned& data) {
    std::vector<int32_t> number(tree.nodes.size());
    for (size_t i = 0; i < tree.order.size(); ++i) number[tree.order[i]] = static_cast<int32_t>(i);
    std::vector<Fork> forks(tree.order.size(), kLeaf);
    for (const int32_t id : tree.order) {
        const Node& node = tree.nodes[id];
        if (!node.is_split) continue;
        forks[number[id]] = {
            node.split.feature, {number[node.left], number[node.left + 1]}, left_codes_of(tree, id, data)};
    }
    return forks;
}

std::vector<Fork> forks_of_given(const TreeArrays& tree, const Binned& data) {
    std::vector<Fork> forks(tree.left.size(), kLeaf);
    for_each_split(tree, [&](int32_t node, std::span<const int32_t> levels) {
        const auto left_codes = std::bit_cast<CodeSet>(RowSplit(tree, node, levels, data).left_codes);
        forks[node] = {tree.feature[node], {tree.left[node], tree.right[node]}, left_codes};
    });
    return forks;
}

}  // namespace

DeviceGrower::DeviceGrower(Gpu& gpu, const DeviceRows& rows, HistogramSettings settings, size_t trees_a_round,
                           std::vector<TreeArrays> given)
    : gpu_(gpu),
      rows_(rows),
      settings_(std::move(settings)),
      given_(std::move(given)),
      memory_(gpu, rows.codes.bins, settings_, trees_a_round),
      leaves_(gpu, trees_a_round * all_rows()),
      trees_(trees_a_round),
      is_busy_(memory_.splitters) {
    for (size_t number = 0; number < memory_.splitters; ++number)
        splitters_.emplace_back(rows_.codes, settings_, memory_, number);
    for (TreeArrays& tree : given_) move_thresholds_to_edges(tree, rows.codes.bins);
    for (Tree& tree : trees_) tree.rounding.repeat_counts = rows.repeat_counts;
}

void DeviceGrower::summarise(Trip& trip, const double* gradients, const double* hessians) {
    const size_t size = rows_.codes.columns.rows;
    for (size_t number = 0; number < trees_.size(); ++number) {
        Tree& tree = trees_[number];
        tree.derivatives = {gradients + number * size, hessians ? hessians + number * size : nullptr, rows_.weights,
                            size};
        trip.add(Summarise{tree.derivatives, trip.receive(tree.summaries, divide_up(size, kSummaryBlock))});
    }
}

void DeviceGrower::begin(const RoundSeeds& seeds) {
    seeds_ = seeds;
    sample_ = {rows_.row_ids, seeds.of_sample, highest_draw(is_given() ? 1 : settings_.subsample)};
    started_ = is_given() ? trees_.size() : 0;
    for (Tree& tree : trees_)
        plan_rounding(tree.summaries, !tree.derivatives.hessian && !rows_.weights, Communicator{}, tree.rounding);
}

bool DeviceGrower::grow(Trip& trip) {
    bool is_any_busy = false;
    for (size_t place = 0; place < splitters_.size(); ++place) {
        DeviceSplitter& splitter = splitters_[place];
        bool is_busy = is_busy_[place] && splitter.resume(trip);
        for (; !is_busy && started_ < trees_.size(); ++started_) {
            Tree& tree = trees_[started_];
            const TreeSeeds seeds{seeds_.of_trees.at(started_), sample_};
            is_busy = splitter.start(trip, tree.builder, tree.derivatives, tree.rounding, seeds);
        }
        is_busy_[place] = is_busy;
        is_any_busy |= is_busy;
    }
    return is_any_busy;
}

void DeviceGrower::sum_leaves(Trip& trip) {
    for (size_t number = 0; number < trees_.size(); ++number) {
        Tree& tree = trees_[number];
        if (!rows_.weights && !is_given()) {
            for (Node& node : tree.builder.nodes) node.cover = static_cast<double>(node.rows);
            tree.builder.settle();
        }
        const std::vector<Fork> forks = forks_of(number);
        tree.sums_on_trip = trip.receive_sums(tree.sums, SumLeaves::kFields * forks.size());
        trip.add(SumLeaves{{},
                           rows_.codes.columns,
                           tree.derivatives,
                           tree.rounding,
                           sample_,
                           trip.send(forks),
                           static_cast<uint32_t>(forks.size()),
                           leaves(number),
                           tree.sums_on_trip});
    }
}

std::vector<TreeArrays> DeviceGrower::finish() {
    std::vector<TreeArrays> finished;
    for (size_t number = 0; number < trees_.size(); ++number) {
        Tree& tree = trees_[number];
        if (is_given()) {
            take_leaf_sums(finished.emplace_back(given_tree(number)), tree.sums, tree.rounding,
                           rows_.weights != nullptr);
        } else {
            finished.push_back(finish_grown(tree));
        }
    }
    return finished;
}

TreeArrays DeviceGrower::finish_grown(Tree& tree) const {
    TreeBuilder& builder = tree.builder;
    std::vector<LeafSums> sums(builder.order.size());
    for (size_t i = 0; i < sums.size(); ++i) {
        const Node& node = builder.nodes[builder.order[i]];
        if (node.is_split) continue;
        const int64_t* fields = &tree.sums[SumLeaves::kFields * i];
        sums[i] = LeafSums::of(node, tree.rounding, Bin{fields[0], fields[1]}, rows_.weights ? fields + 2 : nullptr);
    }
    return finish_tree(builder, sums, rows_.codes.bins);
}

void DeviceGrower::label_unseen_rows(Trip& trip) {
    const Columns& training = rows_.codes.columns;
    for (size_t number = 0; has_unseen_rows() && number < trees_.size(); ++number) {
        const Fork* forks = trip.send(forks_of(number));
        if (!sample_.is_whole_table()) trip.add(LabelRows{training, forks, true, leaves(number)});
        if (rows_.held_out.rows) trip.add(LabelRows{rows_.held_out, forks, false, leaves(number) + training.rows});
    }
}

std::vector<Fork> DeviceGrower::forks_of(size_t number) const {
    const Binned& data = rows_.codes.bins;
    return is_given() ? forks_of_given(given_tree(number), data) : forks_of_grown(trees_[number].builder, data);
}

std::vector<TreeArrays> DeviceGrower::make_trees(const double* gradients, const double* hessians,
                                                 const RoundSeeds& seeds) {
    gpu_.trips.run_once([&](Trip& trip) { summarise(trip, gradients, hessians); });
    begin(seeds);
    gpu_.trips.run([&](Trip& trip) { return grow(trip); });
    gpu_.trips.run_once([&](Trip& trip) {
        sum_leaves(trip);
        if (knows_every_side()) label_unseen_rows(trip);
    });
    std::vector<TreeArrays> trees = finish();
    if (!knows_every_side()) gpu_.trips.run_once([&](Trip& trip) { label_unseen_rows(trip); });
    return trees;
}

}  // namespace aranya::cuda
