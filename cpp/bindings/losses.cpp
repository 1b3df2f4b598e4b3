#include <nanobind/stl/vector.h>

#include "../boosting/leaf_values.hpp"
#include "../kernels/kernels.hpp"
#include "../losses/cox.hpp"
#include "../losses/quantile_loss.hpp"
#include "../losses/ranking.hpp"
#include "boosting.hpp"

namespace aranya {
namespace {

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

template <LossKind kKind>
double fused_derivatives(In<double> target, In<double> raw, In<double> weight, Out<double> gradient,
                         Out<double> hessian, int threads, double parameter) {
    const size_t size = target.size();
    if (size == 0) return 0;
    const NoGilIfLong released(raw.size());
    require(raw.size() % size == 0 && gradient.size() == raw.size(), "shapes differ");
    require(hessian.is_valid() || !writes_hessians(kKind), "this loss writes Hessians");
    return sum_losses(kKind,
                      {target.data(), raw.data(), data_or_null(weight, size), gradient.data(),
                       data_or_null(hessian, raw.size()), size, raw.size() / size, size, parameter},
                      threads);
}

template <LossKind kKind>
void bind_derivatives(nb::module_& module, nb::enum_<LossKind>& kinds, const char* name) {
    kinds.value(name, kKind);
    module.def(name, &fused_derivatives<kKind>, "target"_a, "raw"_a, "weight"_a.none(), "gradient"_a.noconvert(),
               "hessian"_a.noconvert().none(), "threads"_a, "parameter"_a = 0.0,
               "Write the unweighted derivatives, and return the weighted sum of the losses.");
}

Queries read_queries(const In<int64_t>& starts, const In<double>& gains, const In<double>& discounts) {
    const auto bounds = view(starts);
    require(!bounds.empty() && bounds[0] == 0 && static_cast<size_t>(bounds.back()) == gains.size(), "shapes differ");
    for (size_t i = 1; i < bounds.size(); ++i)
        require(static_cast<size_t>(bounds[i] - bounds[i - 1]) <= discounts.size(), "a query is too long");
    return {bounds, gains.data(), discounts.data()};
}

template <class Loss, class... Arrays>
HeldLoss* held(std::unique_ptr<Loss> loss, const Arrays&... arrays) {
    return new HeldLoss{{nb::ndarray<nb::ro>(arrays)...}, std::move(loss)};
}

HeldLoss* pointwise_loss(LossKind kind, In<double> targets, In<double> weight, size_t outputs, double power,
                         std::vector<double> scales) {
    require(outputs > 0 && (scales.empty() ? outputs == 1 || kind == LossKind::kSoftmax : scales.size() == outputs),
            "shapes differ");
    const size_t rows = targets.size() / std::max<size_t>(1, scales.size());
    return held(std::make_unique<PointwiseLoss>(kind, targets.data(), data_or_null(weight, rows), rows, outputs, power,
                                                std::move(scales)),
                targets, weight);
}

HeldLoss* quantile_loss(LossKind kind, In<double> targets, In<double> amounts, In<double> weight,
                        std::vector<double> levels, double total_weight) {
    require(!levels.empty() && !writes_hessians(kind), "this is no loss of quantiles");
    const size_t rows = targets.size();
    return held(std::make_unique<QuantileLoss>(kind, targets.data(), data_or_null(amounts, rows),
                                               data_or_null(weight, rows), rows, std::move(levels), total_weight),
                targets, amounts, weight);
}

HeldLoss* ranking_loss(In<int64_t> starts, In<double> gains, In<double> discounts, In<double> best, In<double> weight,
                       size_t scored_top, size_t paired_top) {
    const Queries queries = read_queries(starts, gains, discounts);
    return held(std::make_unique<RankingLoss>(queries, data_or_null(best, starts.size() - 1),
                                              data_or_null(weight, gains.size()), scored_top, paired_top),
                starts, gains, discounts, best, weight);
}

HeldLoss* cox_loss(In<int64_t> time_of_row, In<double> ended, size_t times, In<int64_t> time_of_event, In<double> share,
                   In<double> gone, In<double> weight) {
    const auto is_a_time = [&](int64_t time) { return static_cast<size_t>(time) < times; };
    require(std::ranges::all_of(view(time_of_row), is_a_time) && std::ranges::all_of(view(time_of_event), is_a_time),
            "no such time");
    const size_t rows = time_of_row.size();
    const size_t events = time_of_event.size();
    const RiskSets sets{view(time_of_row),   data_or_null(ended, rows),   times,
                        view(time_of_event), data_or_null(share, events), data_or_null(gone, events)};
    return held(std::make_unique<CoxLoss>(sets, data_or_null(weight, rows)), time_of_row, ended, time_of_event, share,
                gone, weight);
}

double differentiate(HeldLoss& held, In<double> raw, Out<double> gradient, Out<double> hessian, int threads) {
    FusedLoss& loss = *held.loss;
    const size_t size = loss.outputs * loss.rows;
    require(hessian.is_valid() || !loss.has_hessian(), "this loss writes Hessians");
    return loss.differentiate(data_or_null(raw, size), data_or_null(gradient, size), data_or_null(hessian, size),
                              threads);
}

double evaluate(HeldLoss& held, In<double> raw, int threads) {
    return held.loss->evaluate(data_or_null(raw, held.loss->outputs * held.loss->rows), threads);
}

void add_values(Out<double> raw, In<int32_t> leaves, In<double> values, int threads) {
    require(raw.size() == leaves.size(), "shapes differ");
    const NoGilIfLong released(raw.size() / 4);
    add_leaf_values(raw.data(), checked_leaves(leaves, values.size()), values.data(), threads);
}

}  // namespace

void bind_losses(nb::module_& module) {
    module.def("exp", &elementwise<&Kernels::exp>, "values"_a, "Flat, and the same on every processor.");
    module.def("log", &elementwise<&Kernels::log>, "values"_a, "Flat, and the same on every processor.");
    module.def("both_probabilities", &both_probabilities, "log_odds"_a, "out"_a.noconvert(),
               "Write 1 / (1 + exp(±x)) for each.");
    nb::enum_<LossKind> kinds(module, "LossKind");
    bind_derivatives<LossKind::kSquaredError>(module, kinds, "squared_error");
    bind_derivatives<LossKind::kLogistic>(module, kinds, "logistic");
    bind_derivatives<LossKind::kSoftmax>(module, kinds, "softmax");
    bind_derivatives<LossKind::kTweedie>(module, kinds, "tweedie");
    bind_derivatives<LossKind::kMeanOnLogLink>(module, kinds, "mean_on_log_link");
    bind_derivatives<LossKind::kPinball>(module, kinds, "pinball");
    bind_derivatives<LossKind::kAbsoluteError>(module, kinds, "absolute_error");
    bind_derivatives<LossKind::kHuber>(module, kinds, "huber");
    nb::class_<HeldLoss>(module, "FusedLoss")
        .def_static("pointwise", &pointwise_loss, "kind"_a, "targets"_a, "weight"_a.none(), "outputs"_a, "power"_a,
                    "scales"_a)
        .def_static("quantile", &quantile_loss, "kind"_a, "targets"_a, "amounts"_a.none(), "weight"_a.none(),
                    "levels"_a, "total_weight"_a)
        .def_static("ranking", &ranking_loss, "starts"_a, "gains"_a, "discounts"_a, "best"_a, "weight"_a.none(),
                    "scored_top"_a, "paired_top"_a)
        .def_static("cox", &cox_loss, "time_of_row"_a, "ended"_a, "times"_a, "time_of_event"_a, "share"_a, "gone"_a,
                    "weight"_a.none())
        .def("differentiate", &differentiate, "raw"_a, "gradient"_a.noconvert(), "hessian"_a.noconvert().none(),
             "threads"_a, NoGil())
        .def("evaluate", &evaluate, "raw"_a, "threads"_a, NoGil());
    module.def("add_leaf_values", &add_values, "raw"_a.noconvert(), "leaves"_a, "values"_a, "threads"_a);
    module.def(
        "discounted_gains",
        [](In<int64_t> starts, In<double> gains, In<double> discounts, In<double> scores, size_t top, Out<double> out) {
            discounted_gains(read_queries(starts, gains, discounts), data_or_null(scores, gains.size()), top,
                             data_or_null(out, starts.size() - 1), 1);
        },
        "starts"_a, "gains"_a, "discounts"_a, "scores"_a, "top"_a, "out"_a.noconvert(), NoGil());
}

}  // namespace aranya
