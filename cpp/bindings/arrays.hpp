#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "../binned.hpp"
#include "../histogram/settings.hpp"
#include "../matrix.hpp"
#include "../weighted_trees.hpp"

// NumPy arrays and the Python layer's types as views for the core.
namespace aranya {

namespace nb = nanobind;
using namespace nb::literals;

template <class T>
using In = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
template <class T>
using Out = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using NoGil = nb::call_guard<nb::gil_scoped_release>;

// Releases the GIL unless the work takes less time than getting it back from another thread might.
class NoGilIfLong {
public:
    explicit NoGilIfLong(size_t cells) {
        if (cells > 20000) released_.emplace();
    }

private:
    std::optional<nb::gil_scoped_release> released_;
};

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class T>
std::span<const T> view(const In<T>& array) {
    return {array.data(), array.size()};
}

// The data of an optional array of known size.
template <class Array>
auto* data_or_null(const Array& array, size_t size) {
    require(!array.is_valid() || array.size() == size, "an array has the wrong length");
    return array.is_valid() ? array.data() : nullptr;
}

nb::object numpy_copy(std::span<const std::byte> bytes, std::initializer_list<size_t> shape, char kind,
                      size_t item_size);

template <class T, class Stored>
nb::object to_numpy(std::vector<Stored>&& values, std::initializer_list<size_t> shape = {}) {
    // Handing over the memory takes several Python objects, which for a small tree cost more than growing it.
    if (values.size() <= 1024) {
        const char kind = std::is_same_v<T, bool>       ? 'b'
                          : std::is_floating_point_v<T> ? 'f'
                          : std::is_signed_v<T>         ? 'i'
                                                        : 'u';
        const auto bytes = std::as_bytes(std::span(values));
        return shape.size() ? numpy_copy(bytes, shape, kind, sizeof(T))
                            : numpy_copy(bytes, {values.size()}, kind, sizeof(T));
    }
    auto* owned = new std::vector<Stored>(std::move(values));
    const nb::capsule owner(owned, [](void* vector) noexcept { delete static_cast<std::vector<Stored>*>(vector); });
    using Array = nb::ndarray<nb::numpy, T>;
    return (shape.size() ? Array(owned->data(), shape, owner) : Array(owned->data(), {owned->size()}, owner)).cast();
}

// Reads attributes of Python objects as arrays, and keeps those alive.
class Holder {
public:
    template <class T>
    std::span<const T> hold(nb::handle object, const char* name) {
        const auto array = nb::cast<In<T>>(object.attr(name));
        held_.emplace_back(array);
        return view(array);
    }

protected:
    std::vector<nb::ndarray<nb::ro>> held_;
};

// From a float32 or float64 array, or a CSR matrix of them.
struct HeldMatrix : Matrix, Holder {
    explicit HeldMatrix(nb::handle table);
};

// From a BinnedData.
struct HeldBinned : Binned, Holder {
    explicit HeldBinned(nb::handle data);

private:
    std::shared_ptr<CodeFile> file_;
};

// From a TreeStack. The weights and outputs must outlive it.
struct HeldTrees : WeightedTrees, Holder {
    HeldTrees(nb::handle stack, const In<double>& weights, const In<int32_t>& outputs);
    In<double> thresholds;
};

// From a Limits.
GrowthLimits read_limits(nb::handle limits, size_t features);
// From a Growth.
HistogramSettings read_histogram_settings(nb::handle settings, size_t features, int threads);
// The arguments of a Tree.
nb::dict to_fields(TreeArrays&& tree);

void bind_threads(nb::module_&);
void bind_data(nb::module_&);
void bind_losses(nb::module_&);
void bind_vector_leaves(nb::module_&);
void bind_growers(nb::module_&);
void bind_forests(nb::module_&);
void bind_cuda(nb::module_&);
void bind_prediction(nb::module_&);
void bind_shap(nb::module_&);

}  // namespace aranya
