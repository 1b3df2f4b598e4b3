#include "ranking.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "../kernels/kernels.hpp"
#include "../rules/exp_log.hpp"
#include "../thread_pool.hpp"

namespace aranya {
namespace {

using Ranking = std::vector<std::pair<double, size_t>>;  // (-score, row)
constexpr size_t kMostRowsToCount = 384;

void rank(const Queries& queries, const double* all_scores, size_t query, size_t top, Ranking& ranking) {
    const auto first = static_cast<size_t>(queries.starts[query]);
    const auto size = queries.starts[query + 1] - first;
    if (!std::all_of(all_scores + first, all_scores + first + size, [](double score) { return std::isfinite(score); }))
        throw std::invalid_argument("the scores overflowed");
    if (size <= kMostRowsToCount) {
        double scores[kMostRowsToCount + 8];  // count_higher reads whole vectors
        int64_t higher[kMostRowsToCount];
        uint16_t ties[kMostRowsToCount];
        std::fill_n(std::copy_n(all_scores + first, size, scores), 8, 0.0);
        std::fill_n(ties, size, 0);
        kernels().count_higher(scores, size, higher);
        ranking.resize(size);
        for (size_t i = 0; i < size; ++i) ranking[higher[i] + ties[higher[i]]++] = {-scores[i], first + i};
        return;
    }
    ranking.clear();
    for (int64_t row = queries.starts[query]; row < queries.starts[query + 1]; ++row)
        ranking.emplace_back(-all_scores[row], row);
    if (4 * top < ranking.size()) {
        std::partial_sort(ranking.begin(), ranking.begin() + top, ranking.end());
    } else {
        std::sort(ranking.begin(), ranking.end());
    }
}

double discounted_gain(const Queries& queries, const Ranking& ranking, size_t top) {
    double total = 0;
    for (size_t i = 0; i < std::min(top, ranking.size()); ++i)
        total += queries.gains[ranking[i].second] * queries.discounts[i];
    return total;
}

}  // namespace

RankingLoss::RankingLoss(const Queries& queries, const double* best, const double* weights, size_t scored_top,
                         size_t paired_top)
    : FusedLoss(queries.starts.back(), 1, weights),
      queries_(queries),
      best_(best),
      scored_top_(scored_top),
      paired_top_(paired_top),
      query_weights_(queries.starts.size() - 1, 1.0),
      reached_(query_weights_.size()) {
    for (size_t query = 0; weights && query < query_weights_.size(); ++query) {
        const int64_t first = queries.starts[query];
        const int64_t last = queries.starts[query + 1];
        query_weights_[query] =
            std::accumulate(weights + first, weights + last, 0.0) / static_cast<double>(last - first);
    }
}

double RankingLoss::total_shortfall() const {
    double total = 0;
    for (size_t query = 0; query < reached_.size(); ++query)
        total += query_weights_[query] * ((best_[query] - reached_[query]) / std::max(best_[query], 1e-300));
    return total;
}

double RankingLoss::evaluate(const double* raw, int threads) {
    discounted_gains(queries_, raw, scored_top_, reached_.data(), threads);
    return total_shortfall();
}

double RankingLoss::differentiate(const double* raw, double* gradient, double* hessian, int threads) {
    const Queries& queries = queries_;
    const size_t top = paired_top_;
    parallel_blocks(queries.starts.size() - 1, 16, threads, [&](size_t begin, size_t end, int) {
        Ranking ranking;
        std::vector<double> arrays;
        for (size_t query = begin; query < end; ++query) {
            rank(queries, raw, query, SIZE_MAX / 4, ranking);
            reached_[query] = discounted_gain(queries, ranking, scored_top_);
            const size_t size = ranking.size();
            const size_t padded = (size + 15) / 8 * 8;
            arrays.assign(6 * padded, 0);
            double* scores = arrays.data();
            double* gains = scores + padded;
            double* discounts = gains + padded;
            double* pulls = discounts + padded;
            double* curvatures = pulls + padded;
            for (size_t i = 0; i < size; ++i) {
                scores[i] = -ranking[i].first;
                gains[i] = queries.gains[ranking[i].second];
                discounts[i] = queries.discounts[i];
            }
            const bool spread_out = size > 0 && scores[0] != scores[size - 1];
            const double total = kernels().pull_pairs_apart(
                {scores, gains, discounts, pulls, curvatures, curvatures + padded, size, padded, top, spread_out});
            // Queries with many pairs would otherwise drown the rest.
            const double damping = total > 0 ? portable_log<uint64_t>(1 + total) * 1.4426950408889634 / total : 0;
            for (size_t i = 0; i < size; ++i) {
                gradient[ranking[i].second] = damping * pulls[i];
                hessian[ranking[i].second] = damping * curvatures[i];
            }
        }
    });
    return total_shortfall();
}

void discounted_gains(const Queries& queries, const double* scores, size_t top, double* out, int threads) {
    parallel_blocks(queries.starts.size() - 1, 64, threads, [&](size_t begin, size_t end, int) {
        Ranking ranking;
        for (size_t query = begin; query < end; ++query) {
            rank(queries, scores, query, top, ranking);
            out[query] = discounted_gain(queries, ranking, top);
        }
    });
}

}  // namespace aranya
