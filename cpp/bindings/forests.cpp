#include "../forests/isolation.hpp"
#include "../forests/leaf_quantiles.hpp"
#include "../rules/random.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

bool all_under(const In<int64_t>& numbers, size_t limit) {
    return std::ranges::all_of(view(numbers), [&](int64_t number) { return static_cast<size_t>(number) < limit; });
}

void draw_samples(uint64_t seed, size_t first_member, uint32_t size, bool with_replacement, Out<int64_t> drawn) {
    require(drawn.ndim() == 2 && size > 0 && (with_replacement || drawn.shape(1) <= size), "shapes differ");
    for (size_t member = 0, count = drawn.shape(1); member < drawn.shape(0); ++member)
        draw_sample(hash64(seed, first_member + member), size, with_replacement,
                    {drawn.data() + member * count, count});
}

nb::dict grow_isolation_trees(nb::handle table, In<bool> categorical, In<int64_t> rows, In<int64_t> features,
                              int max_depth, uint64_t seed, size_t first_member, int threads) {
    const HeldMatrix matrix(table);
    require(rows.ndim() == 2 && features.ndim() == 2 && categorical.size() == matrix.columns, "shapes differ");
    require(features.shape(0) == rows.shape(0) || features.shape(0) == 1, "shapes differ");
    require(all_under(rows, matrix.rows) && all_under(features, matrix.columns), "no such row or feature");
    std::vector<IsolationTree> trees(rows.shape(0));
    {
        const nb::gil_scoped_release released;
        const auto of_tree = [](const In<int64_t>& numbers, size_t tree) {
            return view(numbers).subspan(tree % numbers.shape(0) * numbers.shape(1), numbers.shape(1));
        };
        parallel_for(trees.size(), threads, [&](size_t tree, int) {
            trees[tree] = grow_isolation_tree(matrix, categorical.data(), of_tree(rows, tree), of_tree(features, tree),
                                              max_depth, hash64(seed, first_member + tree));
        });
    }
    const auto joined = [&]<class T>(std::vector<T> IsolationTree::* field) {
        std::vector<T> all;
        for (const IsolationTree& tree : trees) all.insert(all.end(), (tree.*field).begin(), (tree.*field).end());
        return to_numpy<std::conditional_t<sizeof(T) == 1, bool, T>>(std::move(all));
    };
    nb::dict fields;
    fields["left"] = joined(&IsolationTree::left);
    fields["feature"] = joined(&IsolationTree::feature);
    fields["depth"] = joined(&IsolationTree::depth);
    fields["rows"] = joined(&IsolationTree::rows);
    fields["category_counts"] = joined(&IsolationTree::category_counts);
    fields["categories"] = joined(&IsolationTree::categories);
    fields["threshold"] = joined(&IsolationTree::threshold);
    fields["missing_left"] = joined(&IsolationTree::missing_left);
    return fields;
}

LeafTable leaf_table(const In<int32_t>& leaves) {
    require(leaves.ndim() == 2, "shapes differ");
    return {leaves.data(), leaves.shape(0), leaves.shape(1)};
}

void make_leaf_rows(LeafRows* self, In<int32_t> leaves, In<double> weights) {
    const LeafTable training = leaf_table(leaves);
    new (self) LeafRows(training, data_or_null(weights, training.rows));
}

void find_quantiles(const LeafRows& self, In<int32_t> leaves, In<int64_t> left_out, In<double> levels,
                    Out<int64_t> found, int threads) {
    const LeafTable queries = leaf_table(leaves);
    require(queries.trees == self.trees(), "shapes differ");
    self.find_quantiles(queries, data_or_null(left_out, queries.rows), view(levels),
                        data_or_null(found, queries.rows * levels.size()), threads);
}

}  // namespace

void bind_forests(nb::module_& module) {
    module.def("draw_samples", &draw_samples, "seed"_a, "first_member"_a, "size"_a, "with_replacement"_a,
               "drawn"_a.noconvert(), NoGil(), "Fill a row for each member with numbers under `size`.");
    module.def("grow_isolation_trees", &grow_isolation_trees, "table"_a, "categorical"_a, "rows"_a, "features"_a,
               "max_depth"_a, "seed"_a, "first_member"_a, "threads"_a,
               "Return the nodes of a tree for each row of `rows`, end to end. One row of `features` may serve all.");
    nb::class_<LeafRows>(module, "LeafRows")
        .def("__init__", &make_leaf_rows, "leaves"_a, "weights"_a.none())
        .def("find_quantiles", &find_quantiles, "leaves"_a, "left_out"_a.none(), "levels"_a, "found"_a.noconvert(),
             "threads"_a, NoGil());
}

}  // namespace aranya
