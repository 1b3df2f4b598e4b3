#include "criteria.hpp"

namespace aranya {

bool is_pure(const Targets& targets, Rows rows) {
    const auto row_of = [&](size_t row) { return std::span(targets.y + row * targets.outputs, targets.outputs); };
    return std::ranges::all_of(rows, [&](uint32_t row) { return std::ranges::equal(row_of(row), row_of(rows[0])); });
}

LeafSummary describe_additive(const Targets& targets, Rows rows, double* value) {
    const size_t outputs = targets.outputs;
    double total = 0;
    double impurity = 0;
    for (size_t output = 0; output < outputs; ++output) {
        const auto y = [&](size_t row) { return targets.y[row * outputs + output]; };
        total = 0;
        if (!targets.class_counts.empty()) {
            const double first_class = y(rows[0]);
            bool is_one_class = true;
            for (const uint32_t row : rows) {
                total += targets.weight(row);
                value[static_cast<int32_t>(y(row))] += targets.weight(row);
                is_one_class &= y(row) == first_class;
            }
            const std::span shares(value, targets.class_counts[output]);
            value += shares.size();
            // Most leaves of a deep tree are pure.
            if (is_one_class) {
                shares[static_cast<int32_t>(first_class)] = 1;
                continue;
            }
            for (double& share : shares) {
                share /= total;
                if (share > 0 && share < 1)
                    impurity +=
                        targets.impurity == Impurity::kGini ? share * (1 - share) : -share * log_of(share) * kLog2E;
            }
            continue;
        }
        // Measured from the first target, a pure leaf's mean is that target exactly.
        double offset = 0;
        double deviance = 0;
        for (const uint32_t row : rows) {
            total += targets.weight(row);
            offset += targets.weight(row) * (y(row) - y(rows[0]));
        }
        const double mean = *value++ = y(rows[0]) + offset / total;
        for (const uint32_t row : rows) {
            if (y(row) == mean) continue;
            const bool poisson = targets.impurity == Impurity::kPoisson;
            deviance +=
                targets.weight(row) * (poisson ? y(row) * log_of(y(row) / mean) : (y(row) - mean) * (y(row) - mean));
        }
        impurity += std::max(0.0, deviance / total);
    }
    return {total, impurity / static_cast<double>(outputs)};
}

}  // namespace aranya
