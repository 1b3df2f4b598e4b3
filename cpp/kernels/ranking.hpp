#pragma once

#include "losses.hpp"

// The loops of LambdaMART.
namespace aranya {
namespace {

// Quadratic, but with no branch to mispredict.
template <class Score>
void count_higher(const Score* scores, size_t size, int64_t* counts) {
    typedef Score Scores __attribute__((vector_size(kVectorBytes)));
    constexpr size_t kVectors = 8 / kLanes;
    for (size_t first = 0; first < size; first += 8) {
        Scores batch[kVectors];
        Int64s higher[kVectors] = {};
        for (size_t v = 0; v < kVectors; ++v) batch[v] = load<Scores>(scores + first + v * kLanes);
        for (size_t other = 0; other < size; ++other) {
            for (size_t v = 0; v < kVectors; ++v) higher[v] -= scores[other] > batch[v];
        }
        for (size_t v = 0; v < kVectors; ++v) store(counts + first + v * kLanes, higher[v]);
    }
}

// Adds the LambdaMART gradient of each pair with a row in the top, and returns the sum of the pulls.
double pull_pairs_apart(const RankedQuery& ranked) {
    constexpr size_t kParts = 4 / kLanes;  // four running sums at any vector width
    const auto sum_of = [](const Doubles* parts) {
        const auto lane = [&](size_t at) { return parts[at / kLanes][at % kLanes]; };
        return (lane(0) + lane(1)) + (lane(2) + lane(3));
    };
    const RankedQuery query = ranked;
    double* odds = query.scratch;
    for_vectors(query.padded, [&](size_t j, size_t) { store(odds + j, exp(load(query.score + j) - query.score[0])); });
    Doubles sizes[kParts] = {};
    for (size_t i = 0; i < query.top && i + 1 < query.size; ++i) {
        const double gain = query.gain[i];
        const double discount = query.discount[i];
        const double score = query.score[i];
        const double first_odds = odds[i];
        Doubles pulls[kParts] = {};
        Doubles curvatures[kParts] = {};
        for (size_t first = (i + 1) / 4 * 4; first < query.size; first += 4) {
            for (size_t part = 0, j = first; part < kParts; ++part, j += kLanes) {
                // Discounts fall with the rank, and the padding's are 0.
                const Doubles second_discount = load(query.discount + j);
                const Doubles second_odds = load(odds + j);
                const Int64s is_later = (second_discount < discount) & (second_discount > 0);
                const Doubles gain_difference = is_later ? gain - load(query.gain + j) : Doubles{};
                const Doubles inverse = 1.0 / (first_odds + second_odds);
                const Doubles first_share = first_odds * inverse;
                const Doubles second_share = second_odds * inverse;
                Doubles change = gain_difference * (discount - second_discount);  // positive if i should stay ahead
                if (query.divide_by_score_difference) change /= 0.01 + absolute(score - load(query.score + j));
                const Doubles pull = change * (gain_difference > 0 ? second_share : first_share);
                const Doubles curvature = absolute(change) * (first_share * second_share);
                store(query.gradient + j, load(query.gradient + j) + pull);
                store(query.hessian + j, load(query.hessian + j) + curvature);
                pulls[part] += pull;
                curvatures[part] += curvature;
                sizes[part] += absolute(pull);
            }
        }
        query.gradient[i] -= sum_of(pulls);
        query.hessian[i] += sum_of(curvatures);
    }
    return 2 * sum_of(sizes);
}

}  // namespace
}  // namespace aranya
