#pragma once

#include "../cuda/gpu.hpp"
#include "arrays.hpp"

// What the bindings of the GPU share. Arrays on the device arrive as Python's DeviceArray, which keeps them alive.
namespace aranya {

template <class T>
T* at_address(uintptr_t address) {
    return reinterpret_cast<T*>(address);
}

// The cells of a DeviceArray that has `size` of them side by side, or null for None.
template <class T>
T* device_data(nb::handle array, size_t size) {
    if (array.is_none()) return nullptr;
    require(nb::cast<bool>(array.attr("is_contiguous")) && nb::cast<size_t>(array.attr("nbytes")) == size * sizeof(T),
            "an array on the device has the wrong shape");
    return at_address<T>(nb::cast<uintptr_t>(array.attr("address")));
}

// The same for any size.
template <class T>
T* device_data(nb::handle array) {
    return array.is_none() ? nullptr : device_data<T>(array, nb::cast<size_t>(array.attr("nbytes")) / sizeof(T));
}

void bind_cuda_arrays(nb::module_&, nb::class_<cuda::Gpu>&);
void bind_cuda_boosting(nb::module_&, nb::class_<cuda::Gpu>&);

}  // namespace aranya
