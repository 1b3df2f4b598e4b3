#pragma once

#include "../losses/fused_loss.hpp"
#include "../rules/leaf_step.hpp"
#include "early_stopping.hpp"
#include "sketcher.hpp"
#include "tree_list.hpp"
#include "tree_source.hpp"

namespace aranya {

// Derives a seed, as HistogramBackend does.
inline uint64_t mix(uint64_t seed, uint64_t item) {
    const uint64_t value = seed + (item + 1) * 0x9E3779B97F4A7C15ull;
    return (value ^ value >> 31) * 0xD6E8FEB86659FD93ull;
}

// Some rows' running raw scores, with a row for each output.
struct LoopScores {
    FusedLoss* loss = nullptr;  // null if there are no such rows
    double* raw = nullptr;
    double total_weight = 1;

    size_t size() const { return loss ? loss->outputs * loss->rows : 0; }
};

struct LoopSettings {
    uint64_t seed;
    size_t first_round;  // the number of the booster's first, which keys its draws
    StepRule steps;
    double starting_rate;  // in the place of its rate, for the first rounds
    size_t starting_rounds;
    std::vector<int8_t> monotone;  // empty, or a direction for each feature
    std::optional<StoppingRule> stopping;
    std::optional<SketchRule> sketch;  // for a vector in each leaf

    // The round is counted from the booster's first.
    StepRule steps_of(size_t round) const {
        return {steps.l1, steps.l2, steps.max_step, round < starting_rounds ? starting_rate : steps.rate};
    }
};

// The boosting loop for a built-in loss on one worker. It gives the very trees of the loop in boosting/booster.py,
// however the rounds are shared among calls.
class BoostingLoop {
public:
    // The derivatives have room for the training rows' scores. `hessian` is null for a loss without one.
    BoostingLoop(LoopScores train, LoopScores validation, double* gradient, double* hessian, LoopSettings);

    // Adds at least one round and at most `rounds`, until the validation loss has stalled or the time is up.
    void run(TreeSource&, size_t rounds, double seconds, int threads);

    const EarlyStopping& early_stopping() const { return early_stopping_; }
    const std::vector<double>& train_curve() const { return train_curve_; }
    const std::vector<double>& best_validation_raw() const { return best_validation_raw_; }
    // Hands over the trees up to the best round.
    TreeList take_trees();

private:
    // The leaves of one tree, for the training rows and then the held-out ones.
    struct Labels {
        Buffer<int32_t> of_all, of_sample;
    };

    void add_round(TreeSource&, int threads);
    TreeArrays tree_for_output(TreeSource&, const TreeRequest&, size_t output, int slot);
    TreeArrays tree_for_all(TreeSource&, TreeRequest, int threads);
    std::vector<double> searched_values(const TreeArrays&, const int32_t* sampled, size_t output, int threads) const;
    const int32_t* sampled_leaves(const TreeSource&, int slot, size_t spare, uint32_t sample_seed);
    double differentiate(int threads);

    LoopScores train_, validation_;
    double *gradient_, *hessian_;
    LoopSettings settings_;
    size_t rows_, trees_a_round_;
    StepRule steps_{};  // of the current round
    EarlyStopping early_stopping_;
    std::optional<Sketcher> sketcher_;
    std::vector<Labels> labels_;  // by slot
    TreeList trees_;
    std::vector<double> train_curve_, best_validation_raw_;
};

}  // namespace aranya
