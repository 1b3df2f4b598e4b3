#pragma once

#include "../boosting/loop.hpp"
#include "grower.hpp"

namespace aranya::cuda {

// Some rows' targets and running raw scores, on the device.
struct DeviceScores {
    LossKind kind = LossKind::kSquaredError;
    LossRows rows{};  // with no derivatives for held-out rows
    double total_weight = 1;
};

// BoostingLoop for the losses that the device has. The scores stay there, and a round takes the trips that grow its
// trees and one more: that sums the leaves, adds their values to the scores, and gets the losses and the next round's
// derivatives. Monotone constraints, or weights with rows that the trees haven't seen, split that trip in two.
class DeviceLoop {
public:
    // `validation` may have no rows. `best_raw`, unless it is null, gets their raw scores at the best round.
    DeviceLoop(DeviceGrower&, DeviceScores train, DeviceScores validation, double* best_raw, LoopSettings);

    // Adds at most `rounds`, until the validation loss has stalled or, after the first, the time is up.
    void run(size_t rounds, double seconds);
    // For all later rounds.
    void use_rate(double learning_rate) { settings_.steps.rate = settings_.starting_rate = learning_rate; }

    double train_loss() const { return mean_loss(train_, train_losses_); }
    double validation_loss() const;
    const std::vector<TreeArrays>& latest_trees() const { return latest_trees_; }
    const EarlyStopping& early_stopping() const { return early_stopping_; }
    const std::vector<double>& train_curve() const { return train_curve_; }
    // Hands over the trees up to the best round.
    TreeList take_trees();

private:
    // What the last trip was for.
    enum class Stage { kNothing, kBetweenRounds, kGrowing, kSums, kScores };

    bool step(Trip&, const std::function<bool()>& is_done);
    RoundSeeds seeds_of(size_t round) const;
    bool adds_values_at_once() const { return settings_.monotone.empty() && grower_.knows_every_side(); }
    void differentiate(Trip&, size_t round);
    void find_leaf_values(Trip&);
    void finish_trees();
    void update_scores(Trip&);
    void end_round();
    static double mean_loss(const DeviceScores&, const std::vector<double>& block_losses);

    DeviceGrower& grower_;
    DeviceScores train_, validation_;
    double* best_raw_;
    LoopSettings settings_;
    size_t width_;                 // of a leaf
    DeviceBuffer<double> sketch_;  // for vector leaves: a gradient, and then a Hessian

    Stage stage_ = Stage::kNothing;
    std::vector<double> train_losses_, validation_losses_;
    std::vector<int64_t> vector_sums_;
    std::vector<std::vector<double>> values_;  // by tree, like the next
    std::vector<const double*> values_on_trip_;

    EarlyStopping early_stopping_;
    std::vector<TreeArrays> latest_trees_;
    TreeList trees_;
    std::vector<double> train_curve_;
};

}  // namespace aranya::cuda
