#pragma once

#include "portable.hpp"

// From a leaf's sums to its value. boosting/histogram.py has the definitions, and a test holds these to them.
namespace aranya {

struct StepRule {
    static constexpr double kLeastDivisor = 1e-150;

    double l1, l2, max_step, rate;

    // -T(G) / (H + l2) times the learning rate, where T draws G towards 0 by l1.
    double newton_value(double gradient, double hessian) const {
        if (l1 != 0) gradient -= smaller(l1, larger(-l1, gradient));
        const double step = gradient / -larger(kLeastDivisor, hessian + l2);
        return smaller(max_step, larger(-max_step, step)) * rate;
    }

    // A loss's own best step, shrunk as the penalties shrink Newton's. Only l1 reads `gradient`.
    double searched_value(double step, double gradient, double cover) const {
        if (l1 != 0) step *= larger(0.0, 1 - l1 / larger(kLeastDivisor, fabs(gradient)));
        return step * (cover / larger(kLeastDivisor, cover + l2)) * rate;
    }
};

}  // namespace aranya
