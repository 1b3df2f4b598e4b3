#pragma once

#include <vector>

#include "fused_loss.hpp"

namespace aranya {

struct Queries {
    std::span<const int64_t> starts;  // a query's rows are contiguous
    const double* gains;              // over their query's best possible DCG
    const double* discounts;          // by position
};

// Writes each query's discounted gain over its `top` scores. Tied rows keep their order.
void discounted_gains(const Queries&, const double* scores, size_t top, double* out, int threads);

// 1 - NDCG, with LambdaMART's gradients and Hessians.
class RankingLoss : public FusedLoss {
public:
    // `best` has each query's highest discounted gain over `scored_top` rows. Only pairs that have a row among the
    // `paired_top` scores pull.
    RankingLoss(const Queries&, const double* best, const double* weights, size_t scored_top, size_t paired_top);

    double differentiate(const double* raw, double* gradient, double* hessian, int threads) override;
    double evaluate(const double* raw, int threads) override;

private:
    double total_shortfall() const;

    Queries queries_;
    const double* best_;
    size_t scored_top_, paired_top_;
    std::vector<double> query_weights_, reached_;  // by query; the second is its discounted gain
};

}  // namespace aranya
