#include "arrays.hpp"

#ifndef _WIN32
#include <sys/mman.h>
#endif

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "../thread_pool.hpp"

namespace aranya {

HeldMatrix::HeldMatrix(nb::handle table) {
    using Values = nb::ndarray<nb::ro, nb::device::cpu>;
    Values array;
    if (nb::try_cast(table, array, false)) {
        require(array.ndim() == 2, "the table must have two dimensions");
        rows = array.shape(0);
        columns = array.shape(1);
        row_stride = array.stride(0);
        column_stride = array.stride(1);
    } else {
        std::tie(rows, columns) = nb::cast<std::pair<size_t, size_t>>(table.attr("shape"));
        array = nb::cast<Values>(table.attr("data"));
        const auto starts = hold<int64_t>(table, "indptr");
        const auto places = hold<int32_t>(table, "indices");
        const auto inside = [&](int32_t column) { return static_cast<size_t>(column) < columns; };
        require(starts.size() == rows + 1 && starts[0] == 0 && std::ranges::is_sorted(starts) &&
                    static_cast<size_t>(starts[rows]) <= std::min(places.size(), array.size()) &&
                    (array.size() <= 1 || array.stride(0) == 1) &&
                    std::ranges::all_of(places.first(starts[rows]), inside),
                "the sparse matrix is malformed");
        row_starts = starts.data();
        indices = places.data();
    }
    is_double = array.dtype() == nb::dtype<double>();
    require(is_double || array.dtype() == nb::dtype<float>(), "the table must hold float32 or float64");
    values = array.data();
    held_.emplace_back(array);
}

namespace {

// From a MappedCodes.
class HeldCodeFile : public CodeFile {
public:
    explicit HeldCodeFile(nb::handle mapped)
        : mapped_(nb::borrow(mapped)), codes_(nb::cast<Out<uint8_t>>(mapped.attr("array"))) {}

    // As its own release_pages, which would wait for the GIL.
    void release_pages() const override {
#ifndef _WIN32
        madvise(codes_.data(), codes_.size(), MADV_DONTNEED);
#endif
    }

    uint8_t* allocate(size_t bytes) override {
        const nb::gil_scoped_acquire acquired;
        return allocated_.emplace_back(nb::cast<Out<uint8_t>>(mapped_.attr("allocate")(bytes))).data();
    }

private:
    nb::object mapped_;
    Out<uint8_t> codes_;
    std::vector<Out<uint8_t>> allocated_;
};

}  // namespace

HeldBinned::HeldBinned(nb::handle data) {
    rows = nb::cast<size_t>(data.attr("n_rows"));
    const nb::object bins = data.attr("bins");
    const nb::object entries = data.attr("entries");
    const auto counts = hold<uint32_t>(bins, "code_counts");
    features = counts.size();
    code_counts = counts.data();
    categorical = hold<bool>(bins, "categorical").data();
    edges = hold<double>(bins, "edges").data();
    edge_starts = hold<int64_t>(bins, "edge_starts").data();
    exact = nb::cast<bool>(bins.attr("exact"));
    if (nb::cast<int>(data.attr("codes").attr("itemsize")) == 1) {
        byte_codes = hold<uint8_t>(data, "codes").data();
    } else {
        word_codes = hold<uint32_t>(data, "codes").data();
    }
    require(features > 0 && rows < INT32_MAX, "a table needs a column, and fewer than 2^31 rows");
    if (!data.attr("repeats").is_none()) {
        const auto counts = hold<double>(data, "repeats");
        require(counts.size() == rows, "shapes differ");
        repeats = counts.data();
    }
    if (const nb::object mapped = data.attr("mapped"); !mapped.is_none()) {
        file_ = std::make_shared<HeldCodeFile>(mapped);
        file = file_.get();
    }
    if (entries.is_none()) return;
    column_starts = hold<int64_t>(entries, "column_starts").data();
    entry_rows = hold<int32_t>(entries, "rows").data();
    zero_codes = hold<uint32_t>(entries, "zero_codes").data();
}

HeldTrees::HeldTrees(nb::handle stack, const In<double>& tree_weights, const In<int32_t>& tree_outputs)
    : thresholds(nb::cast<In<double>>(stack.attr("threshold"))) {
    const auto ints = [&](const char* name) { return hold<int32_t>(stack, name); };
    sizes = ints("sizes");
    left = ints("left");
    right = ints("right");
    feature = ints("feature");
    category_counts = ints("category_counts");
    categories = ints("categories");
    threshold = view(thresholds);
    missing_left = hold<bool>(stack, "missing_left");
    const nb::object type = stack.attr("value").attr("dtype");
    if (nb::cast<int>(type.attr("itemsize")) == 1) {
        small_value = hold<int8_t>(stack, "value");
    } else {
        value = hold<double>(stack, "value");
    }
    weights = view(tree_weights);
    outputs = view(tree_outputs);
    width = nb::cast<size_t>(stack.attr("width"));
    require(!sizes.empty() && weights.size() == sizes.size() && outputs.size() == sizes.size(), "shapes differ");
}

GrowthLimits read_limits(nb::handle source, size_t features) {
    const auto optional = [&](const char* name, int64_t otherwise) {
        return std::min<int64_t>(INT32_MAX, nb::cast<std::optional<int64_t>>(source.attr(name)).value_or(otherwise));
    };
    GrowthLimits limits;
    limits.max_leaves = optional("max_leaves", 0);
    limits.max_depth = static_cast<int32_t>(optional("max_depth", INT32_MAX));
    limits.features_per_split = static_cast<int32_t>(optional("features_per_split", INT32_MAX));
    limits.min_rows_to_split = optional("min_rows_to_split", 2);
    limits.min_rows = std::max<int64_t>(1, optional("min_rows", 1));
    limits.random_cuts = nb::cast<bool>(source.attr("random_cuts"));
    for (const int direction : nb::cast<std::vector<int>>(source.attr("monotone")))
        limits.monotone.push_back(static_cast<int8_t>(direction));
    require(limits.monotone.empty() || limits.monotone.size() == features, "monotone needs an entry for each feature");
    return limits;
}

static PathLimits read_path_limits(nb::handle settings, size_t features) {
    const auto lists = [&](const char* name) {
        return nb::cast<std::vector<std::vector<int32_t>>>(settings.attr(name));
    };
    const auto limit = [&](const char* name) {
        return nb::cast<std::optional<size_t>>(settings.attr(name)).value_or(PathLimits::kNoLimit);
    };
    PathLimits read{lists("interaction_groups"), limit("features_per_path"), limit("columns_per_path"),
                    lists("feature_sources")};
    require(read.columns_per_path == PathLimits::kNoLimit || read.feature_sources.size() == features, "shapes differ");
    for (auto& group : read.interaction_groups) {
        std::ranges::sort(group);
        require(group.empty() || (group[0] >= 0 && static_cast<size_t>(group.back()) < features), "no such feature");
    }
    return read;
}

HistogramSettings read_histogram_settings(nb::handle settings, size_t features, int threads) {
    const auto number = [&](const char* name) { return nb::cast<double>(settings.attr(name)); };
    HistogramSettings read{read_limits(settings.attr("limits"), features),
                           {number("l1"), number("l2"), number("min_hessian"), number("category_smoothing"),
                            number("category_cost"), number("few_levels")},
                           read_path_limits(settings, features),
                           number("subsample"),
                           std::clamp(threads, 1, kMaxThreads)};
    read.limits.min_gain = number("min_gain");
    if (read.limits.max_leaves == 0) read.limits.max_leaves = INT32_MAX;
    return read;
}

nb::object numpy_copy(std::span<const std::byte> bytes, std::initializer_list<size_t> shape, char kind,
                      size_t item_size) {
    static nb::handle empty;  // set under the GIL: a guard for it could deadlock with that
    if (!empty) empty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
    nb::list sizes;
    for (const size_t size : shape) sizes.append(size);
    const char type[] = {kind, static_cast<char>('0' + item_size), 0};
    nb::object array = empty(sizes, +type);
    Py_buffer buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
    std::ranges::copy(bytes, static_cast<std::byte*>(buffer.buf));
    PyBuffer_Release(&buffer);
    return array;
}

nb::dict to_fields(TreeArrays&& tree) {
    const size_t nodes = tree.left.size();
    const size_t width = tree.value.size() / nodes;
    nb::dict fields;
    fields["left"] = to_numpy<int32_t>(std::move(tree.left));
    fields["right"] = to_numpy<int32_t>(std::move(tree.right));
    fields["feature"] = to_numpy<int32_t>(std::move(tree.feature));
    fields["threshold"] = to_numpy<double>(std::move(tree.threshold));
    fields["missing_left"] = to_numpy<bool>(std::move(tree.missing_left));
    fields["category_counts"] = to_numpy<int32_t>(std::move(tree.category_counts));
    fields["categories"] = to_numpy<int32_t>(std::move(tree.categories));
    fields["value"] = to_numpy<double>(std::move(tree.value), {nodes, width});
    fields["cover"] = to_numpy<double>(std::move(tree.cover));
    fields["rows"] = to_numpy<int64_t>(std::move(tree.rows));
    fields["gain"] = to_numpy<double>(std::move(tree.gain));
    fields["impurity"] = to_numpy<double>(std::move(tree.impurity));
    return fields;
}

}  // namespace aranya
