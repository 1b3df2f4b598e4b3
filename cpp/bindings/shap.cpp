#include "../shap/tree_shap.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

void make_tree_shap(TreeShap* place, nb::handle trees, In<double> weights, In<int32_t> outputs, In<int32_t> players,
                    nb::callable quadrature) {
    Holder holder;
    const auto ints = [&](const char* name) { return holder.hold<int32_t>(trees, name); };
    const auto doubles = [&](const char* name) { return holder.hold<double>(trees, name); };
    const TreeShap::Arrays arrays{ints("sizes"),
                                  ints("left"),
                                  ints("right"),
                                  ints("feature"),
                                  ints("category_counts"),
                                  ints("categories"),
                                  view(outputs),
                                  view(players),
                                  doubles("threshold"),
                                  doubles("value"),
                                  doubles("cover"),
                                  view(weights),
                                  holder.hold<bool>(trees, "missing_left"),
                                  nb::cast<size_t>(trees.attr("width"))};
    require(weights.size() == arrays.sizes.size() && outputs.size() == weights.size() && players.size() > 0,
            "shapes differ");
    new (place) TreeShap(arrays, [&](size_t points) {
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
