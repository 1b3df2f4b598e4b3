#include "boosting.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "../boosting/loop.hpp"

namespace aranya {
namespace {

template <class T>
std::function<void(std::span<T>)> in_place(nb::object method) {
    return [method](std::span<T> values) {
        const nb::gil_scoped_acquire acquired;
        method(nb::ndarray<nb::numpy, T>(values.data(), {values.size()}).cast(nb::rv_policy::reference));
    };
}

Communicator read_communicator(nb::handle communicator) {
    if (communicator.is_none()) return {};
    return {in_place<int64_t>(communicator.attr("sum_in_place")), in_place<double>(communicator.attr("sum_in_place")),
            in_place<double>(communicator.attr("max_in_place")),
            nb::cast<size_t>(communicator.attr("nodes_per_exchange"))};
}

// A TreeSource, and the arrays that it reads.
class PyTreeSource {
public:
    PyTreeSource(const PyTreeSource&) = delete;

    TreeSource& source() { return *source_; }

    nb::list grow(const std::vector<In<double>>& gradients, const std::vector<In<double>>& hessians,
                  const std::vector<uint64_t>& seeds, uint32_t sample_seed, Out<int32_t> leaves, size_t first_tree) {
        const size_t count = gradients.size();
        const size_t rows = source_->all_rows();
        require(
            seeds.size() == count && (hessians.empty() || hessians.size() == count) && leaves.size() >= count * rows,
            "shapes differ");
        std::vector<TreeArrays> trees(count);
        {
            const nb::gil_scoped_release released;
            source_->for_each_tree(count, [&](size_t k, int slot) {
                const double* hessian = hessians.empty() ? nullptr : data_or_null(hessians[k], data_.rows);
                const double* gradient = data_or_null(gradients[k], data_.rows);
                trees[k] = source_->make_tree({first_tree + k, gradient, hessian, seeds[k], sample_seed}, slot,
                                              leaves.data() + k * rows);
            });
        }
        nb::list fields;
        for (TreeArrays& tree : trees) fields.append(to_fields(std::move(tree)));
        return fields;
    }

protected:
    PyTreeSource(nb::handle data, nb::handle held_out, In<double> weights, In<uint32_t> row_ids,
                 nb::handle communicator, int trees_at_once)
        : data_(data), weights_(weights), row_ids_(row_ids), communicator_(read_communicator(communicator)) {
        if (!held_out.is_none()) require(held_out_.emplace(held_out).features == data_.features, "shapes differ");
        require(!data_.word_codes && !(held_out_ && held_out_->word_codes), "histograms need byte codes");
        require(trees_at_once == 1 || (trees_at_once > 1 && trees_at_once <= kMaxThreads && communicator.is_none()),
                "a communicator takes one tree at a time");
    }

    // Copying a cluster's communicator needs the GIL.
    template <class Source, class... Arguments>
    void make(Arguments&&... arguments) {
        const BoostedRows rows{data_, held_out_ ? &*held_out_ : nullptr, data_or_null(weights_, data_.rows),
                               data_or_null(row_ids_, data_.rows)};
        const NoGilIfLong released(communicator_.alone() ? data_.rows * data_.features : 0);
        source_ = std::make_unique<Source>(rows, std::forward<Arguments>(arguments)...);
    }

    HeldBinned data_;
    std::optional<HeldBinned> held_out_;
    In<double> weights_;
    In<uint32_t> row_ids_;
    Communicator communicator_;

private:
    std::unique_ptr<TreeSource> source_;
};

struct PyHistogramGrower : PyTreeSource {
    PyHistogramGrower(nb::handle data, nb::handle held_out, In<double> weights, In<uint32_t> row_ids,
                      nb::handle settings, nb::handle communicator, int trees_at_once, int threads)
        : PyTreeSource(data, held_out, weights, row_ids, communicator, trees_at_once) {
        make<GrownTrees>(read_histogram_settings(settings, data_.features, threads), communicator_, trees_at_once);
    }
};

struct PyGivenTrees : PyTreeSource {
    PyGivenTrees(nb::handle data, nb::handle held_out, In<double> weights, In<uint32_t> row_ids, nb::handle stack,
                 nb::handle communicator, int trees_at_once, int threads)
        : PyTreeSource(data, held_out, weights, row_ids, communicator, trees_at_once) {
        make<GivenTrees>(read_splits(stack, data_.features), communicator_, trees_at_once,
                         std::clamp(threads, 1, kMaxThreads));
    }
};

// From a FusedScores, or None.
struct HeldScores : LoopScores {
    explicit HeldScores(nb::handle scores) {
        if (scores.is_none()) return;
        held_loss = nb::cast<const HeldLoss&>(scores.attr("loss"));
        held_raw = nb::cast<Out<double>>(scores.attr("raw"), false);
        loss = held_loss.loss.get();
        raw = data_or_null(held_raw, size());
        total_weight = nb::cast<double>(scores.attr("total_weight"));
    }

    HeldLoss held_loss;
    Out<double> held_raw;
};

class PyBoostingLoop {
public:
    PyBoostingLoop(nb::handle train, nb::handle validation, Out<double> gradient, Out<double> hessian,
                   nb::handle settings)
        : train_(train),
          validation_(validation),
          gradient_(gradient),
          hessian_(hessian),
          settings_(read_loop_settings(settings)),
          loop_(train_, validation_, data_or_null(gradient, train_.size()), data_or_null(hessian, train_.size()),
                settings_) {
        const size_t outputs = train_.loss->outputs;
        require(hessian.is_valid() == train_.loss->has_hessian(), "this loss has other derivatives");
        require((!validation_.loss || validation_.loss->outputs == outputs) &&
                    (!settings_.sketch || settings_.sketch->units.size() == outputs),
                "shapes differ");
    }

    std::pair<double, double> run(PyTreeSource& trees, size_t rounds, double seconds, int threads) {
        TreeSource& source = trees.source();
        const size_t held_out = validation_.loss ? validation_.loss->rows : 0;
        require(source.rows.data.rows == train_.loss->rows && source.all_rows() == train_.loss->rows + held_out &&
                    (settings_.monotone.empty() || settings_.monotone.size() == source.rows.data.features),
                "shapes differ");
        require(rounds > 0, "a call needs a round");
        loop_.run(source, rounds, seconds, std::clamp(threads, 1, kMaxThreads));
        return {loop_.train_curve().back(), loop_.early_stopping().curve().back()};
    }

    const BoostingLoop& loop() const { return loop_; }

    nb::tuple take_trees() {
        require(!loop_.train_curve().empty() && !std::exchange(are_trees_taken_, true), "there are no trees");
        TreeList trees = loop_.take_trees();
        return nb::make_tuple(to_numpy<int32_t>(std::move(trees.sizes)), to_fields(std::move(trees.nodes)));
    }

private:
    HeldScores train_, validation_;
    Out<double> gradient_, hessian_;
    LoopSettings settings_;
    BoostingLoop loop_;
    bool are_trees_taken_ = false;
};

nb::object copy_to_numpy(std::vector<double> values) { return to_numpy<double>(std::move(values)); }

}  // namespace

std::vector<TreeArrays> read_splits(nb::handle stack, size_t features) {
    Holder holder;
    WeightedTrees view{};
    view.sizes = holder.hold<int32_t>(stack, "sizes");
    view.left = holder.hold<int32_t>(stack, "left");
    view.right = holder.hold<int32_t>(stack, "right");
    view.category_counts = holder.hold<int32_t>(stack, "category_counts");
    view.categories = holder.hold<int32_t>(stack, "categories");
    const auto feature = holder.hold<int32_t>(stack, "feature");
    const auto threshold = holder.hold<double>(stack, "threshold");
    const auto missing_left = holder.hold<bool>(stack, "missing_left");
    const auto gain = holder.hold<double>(stack, "gain");

    const nb::gil_scoped_release released;
    std::vector<TreeArrays> trees(view.sizes.size());
    view.for_each([&](size_t number, std::span<const WeightedTrees::Node> nodes) {
        TreeArrays& tree = trees[number];
        tree.make_leaves(nodes.size());
        for (size_t i = 0; i < nodes.size(); ++i) {
            const WeightedTrees::Node& node = nodes[i];
            if (node.is_leaf()) continue;
            require(static_cast<size_t>(feature[node.at]) < features, "no such feature");
            tree.left[i] = node.left;
            tree.right[i] = node.right;
            tree.feature[i] = feature[node.at];
            tree.threshold[i] = threshold[node.at];
            tree.missing_left[i] = missing_left[node.at];
            tree.gain[i] = gain[node.at];
            tree.category_counts[i] = static_cast<int32_t>(node.levels.size());
            tree.categories.insert(tree.categories.end(), node.levels.begin(), node.levels.end());
        }
    });
    return trees;
}

LoopSettings read_loop_settings(nb::handle settings) {
    const auto number = [](nb::handle object, const char* name) { return nb::cast<double>(object.attr(name)); };
    LoopSettings read{};
    read.seed = nb::cast<uint64_t>(settings.attr("seed"));
    read.first_round = nb::cast<size_t>(settings.attr("first_round"));
    read.steps = {number(settings, "l1"), number(settings, "l2"), number(settings, "max_step"),
                  number(settings, "learning_rate")};
    read.starting_rate = number(settings, "starting_rate");
    read.starting_rounds = nb::cast<size_t>(settings.attr("starting_rounds"));
    read.monotone = nb::cast<std::vector<int8_t>>(settings.attr("monotone"));
    if (const nb::object rule = settings.attr("stopping"); !rule.is_none()) {
        read.stopping = {nb::cast<size_t>(rule.attr("patience")), number(rule, "tolerance"),
                         number(rule, "relative_tolerance"), nb::cast<bool>(rule.attr("windowed"))};
    }
    if (const nb::object sketcher = settings.attr("sketcher"); !sketcher.is_none()) {
        read.sketch = {nb::cast<std::vector<double>>(sketcher.attr("units")),
                       nb::cast<size_t>(sketcher.attr("n_chosen")), nb::cast<bool>(sketcher.attr("add_up_to_zero")),
                       nb::cast<bool>(sketcher.attr("are_probabilities")), number(sketcher, "most_weight")};
    }
    return read;
}

void bind_boosting(nb::module_& module) {
    using Arguments = nb::init<nb::handle, nb::handle, In<double>, In<uint32_t>, nb::handle, nb::handle, int, int>;
    nb::class_<PyTreeSource>(module, "TreeSource")
        .def("grow", &PyTreeSource::grow, "gradients"_a, "hessians"_a, "seeds"_a, "sample_seed"_a,
             "leaves"_a.noconvert(), "first_tree"_a = 0,
             "Make a tree for each gradient. Its row of `leaves` gets the training rows' leaves, then the held-out "
             "rows'.");
    nb::class_<PyHistogramGrower, PyTreeSource>(module, "HistogramGrower")
        .def(Arguments(), "data"_a, "held_out"_a.none(), "weights"_a.none(), "row_ids"_a.none(), "settings"_a,
             "communicator"_a.none(), "trees_at_once"_a, "threads"_a);
    nb::class_<PyGivenTrees, PyTreeSource>(module, "GivenTrees")
        .def(Arguments(), "data"_a, "held_out"_a.none(), "weights"_a.none(), "row_ids"_a.none(), "trees"_a,
             "communicator"_a.none(), "trees_at_once"_a, "threads"_a);

    using Self = const PyBoostingLoop&;
    nb::class_<PyBoostingLoop>(module, "BoostingLoop")
        .def(nb::init<nb::handle, nb::handle, Out<double>, Out<double>, nb::handle>(), "train"_a, "validation"_a.none(),
             "gradient"_a.noconvert(), "hessian"_a.noconvert().none(), "settings"_a)
        .def("run", &PyBoostingLoop::run, "source"_a, "rounds"_a, "seconds"_a, "threads"_a, NoGil(),
             "Add from one round to `rounds`, and return the last one's training and validation loss.")
        .def("take_trees", &PyBoostingLoop::take_trees,
             "Return the sizes of the trees up to the best round, and their fields end to end.")
        .def_prop_ro("n_rounds", [](Self self) { return self.loop().train_curve().size(); })
        .def_prop_ro("best_rounds", [](Self self) { return self.loop().early_stopping().best_rounds(); })
        .def_prop_ro("has_stalled", [](Self self) { return self.loop().early_stopping().has_stalled(); })
        .def("train_curve", [](Self self) { return copy_to_numpy(self.loop().train_curve()); })
        .def("validation_curve", [](Self self) { return copy_to_numpy(self.loop().early_stopping().curve()); })
        .def("best_validation_raw", [](Self self) { return copy_to_numpy(self.loop().best_validation_raw()); });
}

}  // namespace aranya
