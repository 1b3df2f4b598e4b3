#pragma once

#include <span>
#include <vector>

#include "../buffer.hpp"

namespace aranya {

struct SketchRule {
    std::vector<double> units;  // by output
    size_t chosen;              // how many outputs a sketch is made from
    bool add_up_to_zero, are_probabilities;
    double most_weight;

    // A unit vector over a few outputs, drawn at random, with random signs.
    std::vector<double> direction(uint64_t seed) const;
    // The steps in a unit, for sums of derivatives up to this size.
    double scale(double largest) const;
};

// For trees with a vector in each leaf: turns a round's derivatives into one column, and then sums them by leaf.
// boosting/vector_leaves.py has the definition, and a test holds this to it, bit for bit.
class Sketcher {
public:
    Sketcher(SketchRule rule, size_t rows, const double* weights)
        : rule_(std::move(rule)), rows_(rows), weights_(weights), columns_(Buffer<double>::for_overwrite(2 * rows)) {}

    // Returns the gradient and Hessian along one random direction. Both Hessians are null or neither is.
    std::pair<const double*, const double*> sketch(const double* gradient, const double* hessian, uint64_t seed,
                                                   int threads);

    // Returns one kind of derivative's sums, with `nodes` + 1 for each output. The last is of the rows left out.
    std::vector<double> leaf_sums(const double* derivatives, const int32_t* leaves, size_t nodes, int threads) const;

private:
    SketchRule rule_;
    size_t rows_;
    const double* weights_;
    Buffer<double> columns_;
};

}  // namespace aranya
