#include "../shap/tree_shap.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

void make_tree_shap(TreeShap* place, nb::handle trees, In<double> weights, In<int32_t> outputs, In<int32_t> players,
                    nb::callable quadrature) {
    HeldTrees held(trees, weights, outputs);
    require(players.size() > 0, "there are no features");
    new (place) TreeShap(held, held.hold<double>(trees, "cover"), view(players), [&](size_t points) {
        const auto rule = nb::cast<In<double>>(quadrature(points));
        require(rule.size() == 2 * points, "a rule needs a position and a weight for each point");
        return std::vector<double>(rule.data(), rule.data() + rule.size());
    });
}

void add_values(const TreeShap& shap, nb::handle table, Out<double> values, int threads) {
    const HeldMatrix matrix(table);
    require(values.ndim() == 3 && values.shape(0) == matrix.rows &&
                shap.fits(matrix.columns, values.shape(1), values.shape(2)),
            "shapes differ");
    const nb::gil_scoped_release released;
    shap.add(matrix, values.data(), values.shape(1), values.shape(2), std::clamp(threads, 1, kMaxThreads));
}

}  // namespace

void bind_shap(nb::module_& module) {
    nb::class_<TreeShap>(module, "TreeShap")
        .def("__init__", &make_tree_shap, "trees"_a, "weights"_a, "outputs"_a, "players"_a, "quadrature"_a)
        .def_prop_ro("cost", &TreeShap::cost)
        .def("add", &add_values, "table"_a, "values"_a.noconvert(), "threads"_a,
             "Add to `values`, by row, player and output.");
}

}  // namespace aranya
