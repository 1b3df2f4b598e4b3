#pragma once

#include "criteria.hpp"

namespace aranya {

// Absolute error. Running medians come from binary indexed trees over the targets' ranks.
class AbsoluteCriterion {
public:
    struct Sums {
        double weight = 0;
        double target = 0;
    };
    struct Scratch {
        std::vector<Sums> near, totals;
    };

    void prepare(const Targets& targets, Rows rows, size_t table_rows);
    bool load(Rows rows);

    template <class Offer>
    void scan(const Key* keys, size_t first, size_t last, Scratch& scratch, const double& bar, Offer offer) const {
        scratch.near.assign(all_.size(), {});
        scratch.totals.assign(targets_->outputs, {});
        for (size_t i = 1; i <= last; ++i) {
            add(scratch, place_of(keys[i - 1]));
            if (i < first || code_of(keys[i - 1] ^ keys[i]) == 0) continue;
            Sides both;
            const double gain = gain_of_cut(scratch, both);
            if (gain >= bar) offer(i, gain, [&] { return both; });
        }
    }

    size_t orderings() const { return std::min<size_t>(targets_->outputs, 8); }
    double pull(size_t place, size_t ordering) const { return standings_[ordering * size_ + place] * weights_[place]; }
    double weight(size_t place) const { return weights_[place]; }
    LeafSummary describe(Rows rows, double* value) const;

private:
    void add(Scratch&, size_t place) const;
    double gain_of_cut(const Scratch&, Sides&) const;
    template <class Cell>
    double deviation(size_t output, Sums total, Cell cell, double& median) const;

    const Targets* targets_ = nullptr;
    TargetGrid grid_;
    size_t size_ = 0;
    // A run of size_ for each output.
    std::vector<uint32_t> ranks_;
    std::vector<double> sorted_, amounts_;
    std::vector<double>
        standings_;  // the weight below a target and half of that at it: a rank that heeds weights and ties
    std::vector<Sums> all_, totals_;
    std::vector<double> weights_;
    double parent_deviation_ = 0;
};

}  // namespace aranya
