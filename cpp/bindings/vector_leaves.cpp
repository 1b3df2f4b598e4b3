#include "../boosting/leaf_values.hpp"
#include "boosting.hpp"

// The loops for trees with a vector in each leaf. Derivatives have a row for each output.
namespace aranya {
namespace {

void combine(In<double> values, In<double> factors, Out<double> sums, int threads) {
    require(values.size() == factors.size() * sums.size(), "shapes differ");
    const NoGilIfLong released(values.size());
    combine_outputs(values.data(), view(factors), {sums.data(), sums.size()}, threads);
}

void sum_leaves(In<double> values, In<double> weight, In<double> scales, In<int32_t> leaves, Out<int64_t> sums,
                int threads) {
    const size_t outputs = scales.size();
    const size_t nodes = sums.size() / std::max<size_t>(1, outputs);
    require(values.size() == outputs * leaves.size() && sums.size() == outputs * nodes, "shapes differ");
    const NoGilIfLong released(values.size());
    sum_by_leaf(values.data(), data_or_null(weight, leaves.size()), view(scales), checked_leaves(leaves, nodes), nodes,
                sums.data(), threads);
}

void add_vectors(Out<double> raw, In<int32_t> leaves, In<double> values, int threads) {
    require(values.ndim() == 2 && raw.size() == values.shape(0) * leaves.size(), "shapes differ");
    const size_t nodes = values.shape(1);
    const NoGilIfLong released(raw.size());
    add_leaf_vectors(raw.data(), checked_leaves(leaves, nodes), values.data(), values.shape(0), nodes, threads);
}

}  // namespace

void bind_vector_leaves(nb::module_& module) {
    module.def("combine_outputs", &combine, "values"_a, "factors"_a, "sums"_a.noconvert(), "threads"_a,
               "Write factors @ values, added in order.");
    module.def("sum_by_leaf", &sum_leaves, "values"_a, "weight"_a.none(), "scales"_a, "leaves"_a, "sums"_a.noconvert(),
               "threads"_a, "Write each output's weighted sums by leaf, in whole steps of 1 / its scale.");
    module.def("add_leaf_vectors", &add_vectors, "raw"_a.noconvert(), "leaves"_a, "values"_a, "threads"_a);
}

}  // namespace aranya
