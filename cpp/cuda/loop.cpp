#include "loop.hpp"

#include <chrono>
#include <numeric>

#include "../boosting/monotone.hpp"

namespace aranya::cuda {

DeviceLoop::DeviceLoop(DeviceGrower& grower, DeviceScores train, DeviceScores validation, double* best_raw,
                       LoopSettings settings)
    : grower_(grower),
      train_(train),
      validation_(validation),
      best_raw_(best_raw),
      settings_(std::move(settings)),
      width_(settings_.sketch ? train.rows.outputs : 1),
      sketch_(grower.gpu(), settings_.sketch ? 2 * train.rows.size : 0),
      values_(grower.trees_a_round()),
      values_on_trip_(grower.trees_a_round()),
      early_stopping_(settings_.stopping) {}

void DeviceLoop::run(size_t rounds, double seconds) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    const size_t rounds_before = train_curve_.size();
    const std::function is_done = [&] {
        const size_t added = train_curve_.size() - rounds_before;
        const bool is_late = std::chrono::duration<double>(Clock::now() - start).count() >= seconds;
        return added == rounds || (added > 0 && (is_late || early_stopping_.has_stalled()));
    };
    grower_.gpu().trips.run([&](Trip& trip) { return step(trip, is_done); });
}

bool DeviceLoop::step(Trip& trip, const std::function<bool()>& is_done) {
    if (stage_ == Stage::kNothing) {
        differentiate(trip, 0);
        stage_ = Stage::kBetweenRounds;
        return true;
    }
    if (stage_ == Stage::kSums) {
        finish_trees();
        stage_ = Stage::kScores;
        if (!adds_values_at_once()) {
            for (size_t tree = 0; tree < values_.size(); ++tree)
                values_on_trip_[tree] = trip.send(latest_trees_[tree].value);
            update_scores(trip);
            return true;
        }
    }
    if (stage_ == Stage::kScores) {
        end_round();
        stage_ = Stage::kBetweenRounds;
    }
    if (stage_ == Stage::kBetweenRounds) {
        if (is_done()) return false;
        grower_.begin(seeds_of(train_curve_.size()));
        stage_ = Stage::kGrowing;
    }
    if (grower_.grow(trip)) return true;
    grower_.sum_leaves(trip);
    find_leaf_values(trip);
    if (adds_values_at_once()) update_scores(trip);
    stage_ = Stage::kSums;
    return true;
}

RoundSeeds DeviceLoop::seeds_of(size_t round) const {
    const uint64_t round_seed = mix(settings_.seed, settings_.first_round + round);
    RoundSeeds seeds{round, {}, static_cast<uint32_t>(round_seed >> 32)};
    for (size_t tree = 0; tree < grower_.trees_a_round(); ++tree) seeds.of_trees.push_back(mix(round_seed, tree));
    return seeds;
}

// Gets the losses so far, and all that `round` starts from.
void DeviceLoop::differentiate(Trip& trip, size_t round) {
    const auto add = [&](const DeviceScores& scores, std::vector<double>& losses) {
        trip.add(
            Differentiate{scores.kind, scores.rows, trip.receive(losses, divide_up(scores.rows.size, kLossBlock))});
    };
    add(train_, train_losses_);
    if (validation_.rows.size) add(validation_, validation_losses_);

    const LossRows& rows = train_.rows;
    if (!settings_.sketch) return grower_.summarise(trip, rows.gradient, rows.hessian);
    const double* direction = trip.send(settings_.sketch->direction(seeds_of(round).of_trees[0]));
    double* gradient = sketch_.data();
    double* hessian = gradient + rows.size;
    trip.add(SketchOutputs{rows.gradient, rows.hessian, direction, rows.outputs, rows.size, gradient, hessian});
    grower_.summarise(trip, gradient, hessian);
}

void DeviceLoop::find_leaf_values(Trip& trip) {
    const StepRule rule = settings_.steps_of(train_curve_.size());
    for (size_t tree = 0; tree < values_.size(); ++tree) {
        const auto nodes = static_cast<uint32_t>(grower_.nodes(tree));
        const auto size = static_cast<uint32_t>(nodes * width_);
        double* values = trip.receive(values_[tree], size);
        values_on_trip_[tree] = values;
        if (!settings_.sketch) {
            trip.add(FindLeafValues{grower_.sums_on_trip(tree), SumLeaves::kFields, size, grower_.fine_grid(tree), rule,
                                    values});
            continue;
        }
        const LossRows& rows = train_.rows;
        const double scale = settings_.sketch->scale(1);  // no derivative of the softmax loss is larger
        int64_t* sums = trip.receive_sums(vector_sums_, SumVectors::kFields * size_t{size});
        trip.add(SumVectors{{},
                            {rows.gradient, rows.hessian, rows.weight, rows.size},
                            static_cast<uint32_t>(width_),
                            nodes,
                            scale,
                            grower_.leaves(tree),
                            sums});
        trip.add(FindLeafValues{sums, SumVectors::kFields, size, Grid{scale, scale, 0}, rule, values});
    }
}

void DeviceLoop::finish_trees() {
    latest_trees_ = grower_.finish();
    for (size_t tree = 0; tree < values_.size(); ++tree) {
        latest_trees_[tree].value = values_[tree];
        if (!settings_.monotone.empty()) enforce_monotone(latest_trees_[tree], settings_.monotone);
    }
}

void DeviceLoop::update_scores(Trip& trip) {
    grower_.label_unseen_rows(trip);
    for (size_t tree = 0; tree < values_.size(); ++tree) {
        const auto add = [&](const LossRows& rows, const int32_t* leaves) {
            double* raw = const_cast<double*>(rows.raw) + tree * rows.size;
            trip.add(AddLeafValues{leaves, values_on_trip_[tree], raw, rows.size, static_cast<uint32_t>(width_)});
        };
        add(train_.rows, grower_.leaves(tree));
        if (validation_.rows.size) add(validation_.rows, grower_.leaves(tree) + train_.rows.size);
    }
    differentiate(trip, train_curve_.size() + 1);
}

void DeviceLoop::end_round() {
    for (const TreeArrays& tree : latest_trees_) trees_.append(tree);
    train_curve_.push_back(train_loss());
    early_stopping_.add(validation_loss());
    const LossRows& rows = validation_.rows;
    if (best_raw_ && early_stopping_.best_rounds() == train_curve_.size())
        grower_.gpu().copy(best_raw_, rows.raw, rows.outputs * rows.size * sizeof(double));
}

double DeviceLoop::mean_loss(const DeviceScores& scores, const std::vector<double>& block_losses) {
    return std::accumulate(block_losses.begin(), block_losses.end(), 0.0) / scores.total_weight;
}

double DeviceLoop::validation_loss() const {
    return validation_.rows.size ? mean_loss(validation_, validation_losses_)
                                 : std::numeric_limits<double>::quiet_NaN();
}

TreeList DeviceLoop::take_trees() {
    trees_.keep(early_stopping_.best_rounds() * values_.size());
    return std::move(trees_);
}

}  // namespace aranya::cuda
