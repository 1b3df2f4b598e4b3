#include "loop.hpp"

#include <chrono>

#include "leaf_values.hpp"
#include "monotone.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsPerTask = 32768;

}  // namespace

BoostingLoop::BoostingLoop(LoopScores train, LoopScores validation, double* gradient, double* hessian,
                           LoopSettings settings)
    : train_(train),
      validation_(validation),
      gradient_(gradient),
      hessian_(hessian),
      settings_(std::move(settings)),
      rows_(train.loss->rows),
      trees_a_round_(settings_.sketch ? 1 : train.loss->outputs),
      early_stopping_(settings_.stopping) {
    if (settings_.sketch) sketcher_.emplace(*settings_.sketch, rows_, train_.loss->weights);
}

void BoostingLoop::run(TreeSource& source, size_t rounds, double seconds, int threads) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    if (std::ssize(labels_) < source.slots()) labels_.resize(source.slots());
    if (train_curve_.empty()) differentiate(threads);
    for (size_t round = 0; round < rounds; ++round) {
        add_round(source, threads);
        train_curve_.push_back(differentiate(threads));  // one pass gives the loss and the next round's derivatives
        early_stopping_.add(validation_.loss
                                ? validation_.loss->evaluate(validation_.raw, threads) / validation_.total_weight
                                : std::numeric_limits<double>::quiet_NaN());
        if (early_stopping_.best_rounds() == train_curve_.size())
            best_validation_raw_.assign(validation_.raw, validation_.raw + validation_.size());
        if (early_stopping_.has_stalled() || std::chrono::duration<double>(Clock::now() - start).count() >= seconds)
            return;
    }
}

TreeList BoostingLoop::take_trees() {
    trees_.keep(early_stopping_.best_rounds() * trees_a_round_);
    return std::move(trees_);
}

double BoostingLoop::differentiate(int threads) {
    return train_.loss->differentiate(train_.raw, gradient_, hessian_, threads) / train_.total_weight;
}

void BoostingLoop::add_round(TreeSource& source, int threads) {
    const size_t round = train_curve_.size();
    steps_ = settings_.steps_of(round);
    const uint64_t round_seed = mix(settings_.seed, settings_.first_round + round);
    const auto request_for = [&](size_t output) {
        return TreeRequest{round * trees_a_round_ + output, gradient_ + output * rows_,
                           hessian_ ? hessian_ + output * rows_ : nullptr, mix(round_seed, output),
                           static_cast<uint32_t>(round_seed >> 32)};
    };
    if (sketcher_) return trees_.append(tree_for_all(source, request_for(0), threads));
    std::vector<TreeArrays> trees(trees_a_round_);
    source.for_each_tree(trees.size(), [&](size_t output, int slot) {
        trees[output] = tree_for_output(source, request_for(output), output, slot);
    });
    for (const TreeArrays& tree : trees) trees_.append(tree);
}

TreeArrays BoostingLoop::tree_for_output(TreeSource& source, const TreeRequest& request, size_t output, int slot) {
    int32_t* leaves = labels_[slot].of_all.at_least(source.all_rows());
    const int threads = source.threads_of(slot);
    TreeArrays tree = source.make_tree(request, slot, leaves);
    const size_t nodes = tree.left.size();
    if (train_.loss->newton_leaves()) {
        for (size_t node = 0; node < nodes; ++node)
            tree.value[node] = steps_.newton_value(tree.value[2 * node], tree.value[2 * node + 1]);
        tree.value.resize(nodes);
    } else {
        const int32_t* sampled = sampled_leaves(source, slot, nodes, request.sample_seed);
        tree.value = searched_values(tree, sampled, output, threads);
    }
    if (!settings_.monotone.empty()) enforce_monotone(tree, settings_.monotone);

    add_leaf_values(train_.raw + output * rows_, {leaves, rows_}, tree.value.data(), threads);
    if (const size_t held_out = source.all_rows() - rows_)
        add_leaf_values(validation_.raw + output * held_out, {leaves + rows_, held_out}, tree.value.data(), threads);
    return tree;
}

std::vector<double> BoostingLoop::searched_values(const TreeArrays& tree, const int32_t* sampled, size_t output,
                                                  int threads) const {
    const FusedLoss& loss = *train_.loss;
    std::vector<double> values(tree.left.size());
    loss.best_steps(train_.raw + output * rows_, output, sampled, values, threads);
    std::vector<double> gradients(values.size() + 1);
    for (size_t row = 0; steps_.l1 != 0 && row < rows_; ++row)
        gradients[sampled[row]] += gradient_[output * rows_ + row] * (loss.weights ? loss.weights[row] : 1.0);
    for (size_t node = 0; node < values.size(); ++node)
        values[node] = steps_.searched_value(values[node], gradients[node], tree.cover[node]);
    return values;
}

TreeArrays BoostingLoop::tree_for_all(TreeSource& source, TreeRequest request, int threads) {
    std::tie(request.gradient, request.hessian) = sketcher_->sketch(gradient_, hessian_, request.seed, threads);
    int32_t* leaves = labels_[0].of_all.at_least(source.all_rows());
    TreeArrays tree = source.make_tree(request, 0, leaves);

    const size_t nodes = tree.left.size();
    const size_t outputs = train_.loss->outputs;
    const int32_t* sampled = sampled_leaves(source, 0, nodes, request.sample_seed);
    const std::vector<double> gradients = sketcher_->leaf_sums(gradient_, sampled, nodes, threads);
    std::vector<double> hessians;
    if (hessian_) hessians = sketcher_->leaf_sums(hessian_, sampled, nodes, threads);

    std::vector<double> by_output(outputs * nodes);
    tree.value.assign(nodes * outputs, 0);
    for (size_t node = 0; node < nodes; ++node) {
        for (size_t output = 0; tree.left[node] < 0 && output < outputs; ++output) {
            const size_t at = output * (nodes + 1) + node;
            const double value = steps_.newton_value(gradients[at], hessian_ ? hessians[at] : tree.cover[node]);
            tree.value[node * outputs + output] = by_output[output * nodes + node] = value;
        }
    }
    add_leaf_vectors(train_.raw, {leaves, rows_}, by_output.data(), outputs, nodes, threads);
    if (const size_t held_out = source.all_rows() - rows_)
        add_leaf_vectors(validation_.raw, {leaves + rows_, held_out}, by_output.data(), outputs, nodes, threads);
    return tree;
}

// Labels the rows that the slot's tree wasn't grown on as `spare`.
const int32_t* BoostingLoop::sampled_leaves(const TreeSource& source, int slot, size_t spare, uint32_t sample_seed) {
    const int32_t* leaves = labels_[slot].of_all.data();
    if (source.subsample == 1) return leaves;
    int32_t* sampled = labels_[slot].of_sample.at_least(rows_);
    const int threads = source.threads_of(slot);
    const uint32_t highest = highest_draw(source.subsample);
    parallel_blocks(rows_, kRowsPerTask, threads, [=, ids = source.rows.row_ids](size_t begin, size_t end, int) {
        for (size_t row = begin; row < end; ++row) {
            const int32_t leaf = leaves[row];
            const uint32_t id = ids ? ids[row] : static_cast<uint32_t>(row);
            sampled[row] = hash32(sample_seed, id) <= highest ? leaf : static_cast<int32_t>(spare);
        }
    });
    return sampled;
}

}  // namespace aranya
