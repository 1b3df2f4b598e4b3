#include <numeric>

#include "../predict/descent.hpp"
#include "../predict/sweep.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

// The one entry point for prediction. It picks the engine from the shapes of the model and the table.
class Predictor {
public:
    Predictor(nb::handle trees, In<double> weights, In<int32_t> outputs, size_t features)
        : Predictor(HeldTrees(trees, weights, outputs), features) {}

    void add(nb::handle table, Out<double> raw, size_t first, size_t last, int threads) const {
        const HeldMatrix matrix(table);
        require(matrix.columns == features_ && raw.ndim() == 2 && raw.shape(0) == matrix.rows &&
                    raw.shape(1) >= outputs_ && first <= last && last <= compact_.outputs.size(),
                "shapes differ");
        threads = std::clamp(threads, 1, kMaxThreads);
        const NoGilIfLong released(8 * matrix.rows * (last - first));
        if (sweep_ && !matrix.sparse() && matrix.rows >= kMinSweepRows && last - first == compact_.outputs.size()) {
            sweep_->add(matrix, raw.data(), raw.shape(1), threads);
        } else {
            descend(compact_, matrix, first, last, raw.data(), raw.shape(1), threads);
        }
    }

private:
    Predictor(const HeldTrees& trees, size_t features)
        : thresholds_(trees.thresholds),
          compact_(trees, features),
          sweep_(compact_.entries.empty() ? Sweep::plan(trees) : nullptr),
          features_(features),
          outputs_(std::ranges::max(trees.outputs) + trees.width) {}

    static constexpr size_t kMinSweepRows = 32;
    In<double> thresholds_;
    CompactTrees compact_;
    std::unique_ptr<Sweep> sweep_;
    size_t features_, outputs_;
};

// Finds each row's leaf in each of many trees, as its number among that tree's leaves.
class Router {
public:
    Router(nb::handle trees, In<double> weights, In<int32_t> outputs, size_t features)
        : Router(HeldTrees(trees, weights, outputs), features) {}

    void find_leaves(nb::handle table, Out<int32_t> leaves, int threads) const {
        const HeldMatrix matrix(table);
        require(matrix.columns == features_ && leaves.size() == compact_.outputs.size() * matrix.rows, "shapes differ");
        const NoGilIfLong released(8 * leaves.size());
        route(compact_, matrix, leaves.data(), std::clamp(threads, 1, kMaxThreads));
    }

private:
    Router(const HeldTrees& trees, size_t features)
        : thresholds_(trees.thresholds),
          compact_(trees, features, CompactTrees::LeafKeys::kNumbers),
          features_(features) {}

    In<double> thresholds_;
    CompactTrees compact_;
    size_t features_;
};

// The plain traversal, which defines where a row goes.
void find_leaves(nb::handle tree, nb::handle table, Out<int32_t> leaves, int threads) {
    Holder holder;
    const auto ints = [&](const char* name) { return holder.hold<int32_t>(tree, name); };
    const auto left = ints("left");
    const auto right = ints("right");
    const auto feature = ints("feature");
    const auto counts = ints("category_counts");
    const auto levels = ints("categories");
    const auto threshold = holder.hold<double>(tree, "threshold");
    const auto missing_left = holder.hold<bool>(tree, "missing_left");
    const HeldMatrix matrix(table);
    require(leaves.size() == matrix.rows && std::ranges::max(feature) < static_cast<int64_t>(matrix.columns),
            "shapes differ");
    const nb::gil_scoped_release released;
    std::vector<size_t> starts(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), size_t{0});
    // A block's rows go down together, a level at a time, so that no row's turn is guessed or waited for.
    constexpr size_t kBlockRows = 512;
    const int32_t* const children[] = {right.data(), left.data()};
    parallel_blocks(matrix.rows, 4 * kBlockRows, threads, [&](size_t first, size_t last, int) {
        for (size_t begin = first; begin < last; begin += kBlockRows) {
            int32_t* const nodes = leaves.data() + begin;
            uint32_t moving[kBlockRows], still_moving[kBlockRows];
            size_t size = std::min(kBlockRows, last - begin);
            std::fill_n(nodes, size, 0);
            std::iota(moving, moving + size, 0);
            while (size > 0 && left[0] >= 0) {
                for (size_t i = 0; i < size; ++i) {
                    const int32_t node = nodes[moving[i]];
                    const double value = matrix.at(begin + moving[i], feature[node]);
                    const bool goes_left =
                        std::isnan(value) ? missing_left[node]
                        : counts[node]
                            ? std::ranges::binary_search(levels.subspan(starts[node], counts[node]), std::trunc(value))
                            : value <= threshold[node];
                    still_moving[i] = left[nodes[moving[i]] = children[goes_left][node]] >= 0;
                }
                size_t kept = 0;
                for (size_t i = 0; i < size; ++i) {
                    moving[kept] = moving[i];
                    kept += still_moving[i];
                }
                size = kept;
            }
        }
    });
}

void sum_upwards(In<int32_t> left, In<int32_t> right, Out<double> amounts) {
    const size_t nodes = left.size();
    require(right.size() == nodes && amounts.ndim() >= 1 && amounts.shape(0) == nodes, "shapes differ");
    const size_t width = nodes ? amounts.size() / nodes : 0;
    double* rows = amounts.data();
    for (size_t node = nodes; node-- > 0;) {
        if (left.data()[node] < 0) continue;
        const size_t a = left.data()[node];
        const size_t b = right.data()[node];
        require(a < nodes && b < nodes, "no such child");
        for (size_t k = 0; k < width; ++k) rows[node * width + k] += rows[a * width + k] + rows[b * width + k];
    }
}

}  // namespace

void bind_prediction(nb::module_& module) {
    nb::class_<Predictor>(module, "Predictor")
        .def(nb::init<nb::handle, In<double>, In<int32_t>, size_t>(), "trees"_a, "weights"_a, "outputs"_a, "features"_a)
        .def("add", &Predictor::add, "table"_a, "raw"_a.noconvert(), "first"_a, "last"_a, "threads"_a,
             "Add trees [first, last) to `raw`.");
    nb::class_<Router>(module, "Router")
        .def(nb::init<nb::handle, In<double>, In<int32_t>, size_t>(), "trees"_a, "weights"_a, "outputs"_a, "features"_a)
        .def("find_leaves", &Router::find_leaves, "table"_a, "leaves"_a.noconvert(), "threads"_a,
             "Fill a row of `leaves` for each tree.");
    module.def("find_leaves", &find_leaves, "tree"_a, "table"_a, "leaves"_a.noconvert(), "threads"_a);
    module.def("sum_upwards", &sum_upwards, "left"_a, "right"_a, "amounts"_a.noconvert(),
               "Add each node's children to it, leaves first.");
}

}  // namespace aranya
