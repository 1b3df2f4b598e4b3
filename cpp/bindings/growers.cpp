#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <map>
#include <mutex>

#include "../exact/grower.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

// Any number of Python threads may grow trees at once; each borrows a grower and its buffers.
class PyExactGrower {
public:
    PyExactGrower(nb::handle data, const std::string& impurity, size_t outputs, std::vector<int32_t> class_counts)
        : data_(data),
          by_row_(data_),
          shape_{nullptr, outputs, std::move(class_counts), kImpurities.at(impurity), nullptr} {}

    nb::dict grow(In<double> y, In<double> weights, nb::handle settings, std::vector<int32_t> features, uint64_t seed,
                  int threads) {
        ExactGrower::Request request{shape_,
                                     read_limits(settings.attr("limits"), data_.features),
                                     nb::cast<double>(settings.attr("min_weight_fraction")),
                                     nb::cast<double>(settings.attr("min_impurity_decrease")),
                                     std::move(features),
                                     seed,
                                     std::clamp(threads, 1, kMaxThreads),
                                     [this] { check_in(); }};
        request.limits.few_levels = nb::cast<uint32_t>(settings.attr("few_levels"));
        request.limits.level_margin = nb::cast<double>(settings.attr("level_margin"));
        request.targets.y = data_or_null(y, data_.rows * shape_.outputs);
        request.targets.weights = data_or_null(weights, data_.rows);
        bool inner_values = false;
        nb::dict fields = to_fields([&] {
            const nb::gil_scoped_release released;
            check(request);
            std::unique_ptr<ExactGrower> grower = borrow();
            TreeArrays tree = grower->grow_tree(request, inner_values);
            const std::lock_guard lock(mutex_);
            idle_.push_back(std::move(grower));
            return tree;
        }());
        fields["averaged"] = !inner_values;
        return fields;
    }

    void cancel() { cancelled_ = true; }

private:
    static inline const std::map<std::string, Impurity> kImpurities = {{"gini", Impurity::kGini},
                                                                       {"entropy", Impurity::kEntropy},
                                                                       {"squared_error", Impurity::kSquaredError},
                                                                       {"absolute_error", Impurity::kAbsoluteError},
                                                                       {"poisson", Impurity::kPoisson}};

    void check(const ExactGrower::Request& request) const {
        for (const int32_t feature : request.features)
            require(static_cast<size_t>(feature) < data_.features, "no such feature");
        for (size_t output = 0; output < shape_.outputs; ++output) {
            const bool classes = !shape_.class_counts.empty();
            const double lowest = classes ? 0 : -1e150;
            const double highest = classes ? shape_.class_counts.at(output) - 1 : 1e150;
            for (size_t row = 0; row < data_.rows; ++row) {
                const double y = request.targets.y[row * shape_.outputs + output];
                require(y >= lowest && y <= highest, "a target is NaN or out of range");
            }
        }
    }

    std::unique_ptr<ExactGrower> borrow() {
        std::unique_lock lock(mutex_);
        if (idle_.empty()) return lock.unlock(), make_exact_grower(data_, by_row_, shape_);
        std::unique_ptr<ExactGrower> grower = std::move(idle_.back());
        idle_.pop_back();
        return grower;
    }

    void check_in() const {
        if (cancelled_) throw std::runtime_error("the fit was cancelled");
        const nb::gil_scoped_acquire acquired;
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }

    HeldBinned data_;
    TableByRow by_row_;
    Targets shape_;
    std::atomic<bool> cancelled_ = false;
    std::mutex mutex_;
    std::vector<std::unique_ptr<ExactGrower>> idle_;
};

}  // namespace

void bind_growers(nb::module_& module) {
    nb::class_<PyExactGrower>(module, "ExactGrower")
        .def(nb::init<nb::handle, const std::string&, size_t, std::vector<int32_t>>(), "data"_a, "impurity"_a,
             "outputs"_a, "class_counts"_a)
        .def("grow", &PyExactGrower::grow, "y"_a, "weights"_a.none(), "settings"_a, "features"_a, "seed"_a, "threads"_a)
        .def("cancel", &PyExactGrower::cancel);
}

}  // namespace aranya
