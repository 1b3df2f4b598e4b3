#include <numeric>

#include "../kernels/kernels.hpp"
#include "../ranking.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

constexpr size_t kRowsPerTask = 8 * kLossBlock;

template <auto kKernel>
nb::object elementwise(In<double> values) {
    std::vector<double> out;
    {
        const NoGilIfLong released(values.size());
        out.resize(values.size());
        (kernels().*kKernel)(values.data(), out.size(), out.data());
    }
    return to_numpy<double>(std::move(out));
}

void both_probabilities(In<double> log_odds, Out<double> out) {
    const size_t size = log_odds.size();
    require(out.size() == 2 * size, "shapes differ");
    const NoGilIfLong released(2 * size);
    double* const both = out.data();
    for (size_t i = 0; i < size; ++i) both[2 * i + 1] = -(both[2 * i] = log_odds.data()[i]);
    kernels().exp(both, 2 * size, both);
    for (size_t i = 0; i < 2 * size; ++i) both[i] = 1 / (1 + both[i]);
}

template <auto kKernel>
double fused_loss(In<double> target, In<double> raw, In<double> weight, Out<double> gradient, Out<double> hessian,
                  int threads, double power) {
    const size_t size = target.size();
    if (size == 0) return 0;
    const NoGilIfLong released(raw.size());
    require(raw.size() % size == 0 && gradient.size() == raw.size(), "shapes differ");
    require(hessian.is_valid() || kKernel == &Kernels::squared_error, "this loss writes Hessians");
    const double* weights = data_or_null(weight, size);
    double* hessians = data_or_null(hessian, raw.size());
    std::vector<double> losses((size + kLossBlock - 1) / kLossBlock);
    parallel_blocks(size, std::max(kLossBlock, kRowsPerTask / (raw.size() / size) / kLossBlock * kLossBlock), threads,
                    [&](size_t begin, size_t end, int) {
                        for (size_t at = begin; at < end; at += kLossBlock) {
                            losses[at / kLossBlock] = (kernels().*kKernel)(
                                {target.data() + at, raw.data() + at, weights ? weights + at : nullptr,
                                 gradient.data() + at, hessians ? hessians + at : nullptr,
                                 std::min(kLossBlock, end - at), raw.size() / size, size, power});
                        }
                    });
    return std::accumulate(losses.begin(), losses.end(), 0.0);
}

template <auto kKernel>
void bind_fused_loss(nb::module_& module, const char* name) {
    module.def(name, &fused_loss<kKernel>, "target"_a, "raw"_a, "weight"_a.none(), "gradient"_a.noconvert(),
               "hessian"_a.noconvert().none(), "threads"_a, "power"_a = 0.0,
               "Write the unweighted derivatives, and return the weighted sum of the losses.");
}

Queries read_queries(const In<int64_t>& starts, const In<double>& gains, const In<double>& discounts,
                     const In<double>& scores) {
    const auto bounds = view(starts);
    require(!bounds.empty() && bounds[0] == 0 && static_cast<size_t>(bounds.back()) == scores.size() &&
                gains.size() == scores.size(),
            "shapes differ");
    for (size_t i = 1; i < bounds.size(); ++i)
        require(static_cast<size_t>(bounds[i] - bounds[i - 1]) <= discounts.size(), "a query is too long");
    require(std::ranges::all_of(view(scores), [](double score) { return std::isfinite(score); }),
            "the scores overflowed");
    return {bounds, gains.data(), discounts.data(), scores.data()};
}

void add_leaf_values(Out<double> raw, In<int32_t> leaves, In<double> values, int threads) {
    require(raw.size() == leaves.size() && values.size() > 0, "shapes differ");
    const NoGilIfLong released(raw.size() / 4);
    parallel_blocks(raw.size(), 4 * kRowsPerTask, threads, [&](size_t begin, size_t end, int) {
        double* sums = raw.data();
        const int32_t* leaf = leaves.data();
        const auto table = view(values);
        for (size_t row = begin; row < end; ++row) {
            require(static_cast<size_t>(leaf[row]) < table.size(), "no such leaf");
            sums[row] += table[leaf[row]];
        }
    });
}

}  // namespace

void bind_losses(nb::module_& module) {
    module.def("exp", &elementwise<&Kernels::exp>, "values"_a, "Flat, and the same on every processor.");
    module.def("log", &elementwise<&Kernels::log>, "values"_a, "Flat, and the same on every processor.");
    module.def("both_probabilities", &both_probabilities, "log_odds"_a, "out"_a.noconvert(),
               "Write 1 / (1 + exp(±x)) for each.");
    bind_fused_loss<&Kernels::squared_error>(module, "squared_error");
    bind_fused_loss<&Kernels::logistic>(module, "logistic");
    bind_fused_loss<&Kernels::softmax>(module, "softmax");
    bind_fused_loss<&Kernels::tweedie>(module, "tweedie");
    module.def("add_leaf_values", &add_leaf_values, "raw"_a.noconvert(), "leaves"_a, "values"_a, "threads"_a);
    module.def(
        "lambda_gradients",
        [](In<int64_t> starts, In<double> gains, In<double> discounts, In<double> scores, size_t top,
           Out<double> gradient, Out<double> hessian, int threads) {
            const Queries queries = read_queries(starts, gains, discounts, scores);
            lambda_gradients(queries, top, data_or_null(gradient, scores.size()), data_or_null(hessian, scores.size()),
                             threads);
        },
        "starts"_a, "gains"_a, "discounts"_a, "scores"_a, "top"_a, "gradient"_a.noconvert(), "hessian"_a.noconvert(),
        "threads"_a, NoGil());
    module.def(
        "discounted_gains",
        [](In<int64_t> starts, In<double> gains, In<double> discounts, In<double> scores, size_t top, Out<double> out,
           int threads) {
            const Queries queries = read_queries(starts, gains, discounts, scores);
            discounted_gains(queries, top, data_or_null(out, starts.size() - 1), threads);
        },
        "starts"_a, "gains"_a, "discounts"_a, "scores"_a, "top"_a, "out"_a.noconvert(), "threads"_a, NoGil());
}

}  // namespace aranya
