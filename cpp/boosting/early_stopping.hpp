#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

// growth/stopping.py has the definitions, and a test holds these to them.
namespace aranya {

struct StoppingRule {
    size_t patience;
    double tolerance, relative_tolerance;
    bool windowed;
};

// Follows a validation loss, round by round. With no rule it never stalls, and every round is the best.
class EarlyStopping {
public:
    explicit EarlyStopping(std::optional<StoppingRule> rule) : rule_(rule) {}

    void add(double loss) {
        curve_.push_back(loss);
        if (!rule_ || curve_.size() == 1) {
            best_rounds_ = progressed_rounds_ = curve_.size();
        } else if (loss < curve_[best_rounds_ - 1]) {
            best_rounds_ = curve_.size();
            const double fall = curve_[progressed_rounds_ - 1] - loss;
            if (fall > std::max(rule_->tolerance, rule_->relative_tolerance * std::abs(loss)))
                progressed_rounds_ = curve_.size();
        }
    }

    bool has_stalled() const {
        if (!rule_ || curve_.size() <= rule_->patience) return false;
        if (!rule_->windowed) return curve_.size() - progressed_rounds_ >= rule_->patience;
        const auto latest = curve_.end() - 1;
        return *latest + rule_->tolerance >= *std::max_element(latest - rule_->patience, latest);
    }

    const std::vector<double>& curve() const { return curve_; }
    size_t best_rounds() const { return best_rounds_; }

private:
    std::optional<StoppingRule> rule_;
    std::vector<double> curve_;
    size_t best_rounds_ = 0;        // up to the lowest loss
    size_t progressed_rounds_ = 0;  // up to its last fall beyond the tolerances
};

}  // namespace aranya
