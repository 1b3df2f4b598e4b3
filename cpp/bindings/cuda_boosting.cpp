#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "../cuda/loop.hpp"
#include "boosting.hpp"
#include "cuda.hpp"

// Growing trees on a GPU, and its boosting loop.
namespace aranya {
namespace {

using namespace cuda;

Columns read_columns(nb::handle codes, size_t features) {
    if (codes.is_none()) return {nullptr, 0};
    const auto rows = nb::cast<size_t>(codes.attr("shape")[1]);
    require(rows < INT32_MAX, "a table needs fewer than 2^31 rows");
    return {device_data<uint8_t>(codes, features * rows), rows};
}

size_t grouped_bytes(size_t features, size_t rows) { return divide_up(features, kGroupWidth) * kGroupWidth * rows; }

void group_codes(Gpu& gpu, nb::handle codes, nb::handle groups) {
    const auto features = nb::cast<uint32_t>(codes.attr("shape")[0]);
    const Columns columns = read_columns(codes, features);
    const GroupCodes task{columns, features, static_cast<uint32_t>(divide_up(features, kGroupWidth)),
                          device_data<uint8_t>(groups, grouped_bytes(features, columns.rows))};
    const nb::gil_scoped_release released;
    gpu.trips.run_once([&](Trip& trip) { trip.add(task); });
}

// From a Bins: what a table's codes stand for.
struct HeldBins : Binned, Holder {
    HeldBins(nb::handle bins, size_t row_count) {
        const auto counts = hold<uint32_t>(bins, "code_counts");
        rows = row_count;
        features = counts.size();
        code_counts = counts.data();
        categorical = hold<bool>(bins, "categorical").data();
        edges = hold<double>(bins, "edges").data();
        edge_starts = hold<int64_t>(bins, "edge_starts").data();
    }
};

nb::list fields_of(std::vector<TreeArrays> trees) {
    nb::list fields;
    for (TreeArrays& tree : trees) fields.append(to_fields(std::move(tree)));
    return fields;
}

// `rows` is a DeviceRows, and `given` a TreeStack or None.
class PyDeviceGrower {
public:
    PyDeviceGrower(Gpu& gpu, nb::handle rows, In<double> host_weights, nb::handle settings, size_t trees_a_round,
                   nb::handle given)
        : held_rows_(nb::borrow(rows)),
          bins_(rows.attr("bins"), nb::cast<size_t>(rows.attr("codes").attr("shape")[1])) {
        const size_t features = bins_.features;
        const size_t size = bins_.rows;
        require(trees_a_round > 0 && features > 0, "a round needs a tree, and a table a column");
        const uint8_t* groups = device_data<uint8_t>(rows.attr("groups"), grouped_bytes(features, size));
        const double* weights = data_or_null(host_weights, size);
        const DeviceRows read{.codes = {bins_, read_columns(rows.attr("codes"), features), groups},
                              .held_out = read_columns(rows.attr("held_out"), features),
                              .weights = device_data<double>(rows.attr("weight"), size),
                              .row_ids = device_data<uint32_t>(rows.attr("ids"), size),
                              .repeat_counts = weights && are_repeat_counts(weights, size)};
        HistogramSettings growth = read_histogram_settings(settings, features, 1);
        std::vector<TreeArrays> trees = given.is_none() ? std::vector<TreeArrays>() : read_splits(given, features);
        const nb::gil_scoped_release released;
        grower_.emplace(gpu, read, std::move(growth), trees_a_round, std::move(trees));
    }

    DeviceGrower& grower() { return *grower_; }

    nb::list grow(nb::handle gradients, nb::handle hessians, size_t round, std::vector<uint64_t> seeds,
                  uint32_t sample_seed, Out<int32_t> leaves, int threads) {
        const size_t trees = grower_->trees_a_round();
        require(seeds.size() == trees && leaves.size() == trees * grower_->all_rows(), "shapes differ");
        const double* gradient = device_data<double>(gradients, trees * bins_.rows);
        const double* hessian = device_data<double>(hessians, trees * bins_.rows);
        return fields_of([&] {
            const nb::gil_scoped_release released;
            std::vector<TreeArrays> made =
                grower_->make_trees(gradient, hessian, {round, std::move(seeds), sample_seed});
            const std::span bytes = std::as_writable_bytes(std::span(leaves.data(), leaves.size()));
            grower_->gpu().transfers.read(bytes, grower_->leaves(0), threads);
            return made;
        }());
    }

private:
    nb::object held_rows_;
    HeldBins bins_;
    std::optional<DeviceGrower> grower_;
};

// From a DeviceScores, or None.
DeviceScores read_scores(nb::handle scores, size_t rows, size_t outputs) {
    if (scores.is_none()) {
        require(rows == 0, "the held-out rows need scores");
        return {};
    }
    const LossRows read{.target = device_data<double>(scores.attr("y"), rows),
                        .raw = device_data<double>(scores.attr("raw"), outputs * rows),
                        .weight = device_data<double>(scores.attr("weight"), rows),
                        .gradient = device_data<double>(scores.attr("gradient"), outputs * rows),
                        .hessian = device_data<double>(scores.attr("hessian"), outputs * rows),
                        .size = rows,
                        .outputs = outputs,
                        .output_stride = rows,
                        .power = nb::cast<double>(scores.attr("power"))};
    const auto kind = nb::cast<cuda::LossKind>(scores.attr("kind"));
    require((outputs == 1 || kind == cuda::LossKind::kSoftmax) &&
                (!read.gradient || read.hessian || kind == cuda::LossKind::kSquaredError),
            "this loss has other derivatives");
    return {kind, read, nb::cast<double>(scores.attr("total_weight"))};
}

class PyDeviceLoop {
public:
    PyDeviceLoop(PyDeviceGrower& trees, nb::handle train, nb::handle validation, nb::handle best_raw,
                 nb::handle settings)
        : held_(nb::make_tuple(train, validation, best_raw)), best_raw_(nb::borrow(best_raw)) {
        DeviceGrower& grower = trees.grower();
        const DeviceRows& rows = grower.rows();
        const auto outputs = nb::cast<size_t>(train.attr("raw").attr("shape")[0]);
        const DeviceScores train_scores = read_scores(train, rows.codes.columns.rows, outputs);
        LoopSettings read = read_loop_settings(settings);
        require(train_scores.rows.gradient && grower.trees_a_round() == (read.sketch ? 1 : outputs), "shapes differ");
        require(!read.sketch || (train_scores.kind == cuda::LossKind::kSoftmax && read.sketch->units.size() == outputs),
                "only the softmax loss has vector leaves on the device");
        loop_.emplace(grower, train_scores, read_scores(validation, rows.held_out.rows, outputs),
                      device_data<double>(best_raw, outputs * rows.held_out.rows), std::move(read));
    }

    std::pair<double, double> run(size_t rounds, double seconds) {
        loop_->run(rounds, seconds);
        return {loop_->train_loss(), loop_->validation_loss()};
    }

    void use_rate(double learning_rate) { loop_->use_rate(learning_rate); }
    const DeviceLoop& loop() const { return *loop_; }
    nb::object best_validation_raw() const { return best_raw_.attr("to_host")(); }

    nb::tuple take_trees() {
        require(!loop_->train_curve().empty() && !std::exchange(are_trees_taken_, true), "there are no trees");
        TreeList trees = loop_->take_trees();
        return nb::make_tuple(to_numpy<int32_t>(std::move(trees.sizes)), to_fields(std::move(trees.nodes)));
    }

private:
    nb::object held_, best_raw_;
    std::optional<DeviceLoop> loop_;
    bool are_trees_taken_ = false;
};

nb::object copy_to_numpy(std::vector<double> values) { return to_numpy<double>(std::move(values)); }

}  // namespace

void bind_cuda_boosting(nb::module_& module, nb::class_<Gpu>& device) {
    module.attr("DEVICE_GROUP_WIDTH") = kGroupWidth;
    device.def("group_codes", &group_codes, "codes"_a, "groups"_a);
    nb::enum_<cuda::LossKind>(module, "DeviceLoss")
        .value("squared_error", cuda::LossKind::kSquaredError)
        .value("logistic", cuda::LossKind::kLogistic)
        .value("softmax", cuda::LossKind::kSoftmax)
        .value("tweedie", cuda::LossKind::kTweedie);
    nb::class_<PyDeviceGrower>(module, "DeviceGrower")
        .def(nb::init<Gpu&, nb::handle, In<double>, nb::handle, size_t, nb::handle>(), "device"_a, "rows"_a,
             "host_weights"_a.none(), "settings"_a, "trees_a_round"_a, "given"_a.none(), nb::keep_alive<1, 2>())
        .def("grow", &PyDeviceGrower::grow, "gradients"_a, "hessians"_a.none(), "round"_a, "seeds"_a, "sample_seed"_a,
             "leaves"_a.noconvert(), "threads"_a,
             "Make a round's trees. Each one's row of `leaves` gets the training rows' leaves, then the held-out "
             "rows'.");

    using Self = const PyDeviceLoop&;
    nb::class_<PyDeviceLoop>(module, "DeviceLoop")
        .def(nb::init<PyDeviceGrower&, nb::handle, nb::handle, nb::handle, nb::handle>(), "grower"_a, "train"_a,
             "validation"_a.none(), "best_raw"_a.none(), "settings"_a, nb::keep_alive<1, 2>())
        .def("run", &PyDeviceLoop::run, "rounds"_a, "seconds"_a, NoGil(),
             "Add up to `rounds`, and return the training and validation loss after them.")
        .def("use_rate", &PyDeviceLoop::use_rate, "learning_rate"_a)
        .def("latest_trees", [](Self self) { return fields_of(self.loop().latest_trees()); })
        .def("take_trees", &PyDeviceLoop::take_trees,
             "Return the sizes of the trees up to the best round, and their fields end to end.")
        .def_prop_ro("n_rounds", [](Self self) { return self.loop().train_curve().size(); })
        .def_prop_ro("best_rounds", [](Self self) { return self.loop().early_stopping().best_rounds(); })
        .def_prop_ro("has_stalled", [](Self self) { return self.loop().early_stopping().has_stalled(); })
        .def("train_curve", [](Self self) { return copy_to_numpy(self.loop().train_curve()); })
        .def("validation_curve", [](Self self) { return copy_to_numpy(self.loop().early_stopping().curve()); })
        .def("best_validation_raw", &PyDeviceLoop::best_validation_raw);
}

}  // namespace aranya
