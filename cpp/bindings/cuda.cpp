#include "cuda.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

// A GPU, its memory, and the exchange of arrays with other libraries.
namespace aranya {
namespace {

using namespace cuda;
using Bytes = DeviceBuffer<std::byte>;

template <class... Task>
nb::dict describe(TaskList<Task...>) {
    nb::dict kernels;
    ((kernels[Task::kName] =
          nb::make_tuple(uint32_t{Task::kThreads}, sizeof(typename Task::Shared), sizeof(Launch<Task>))),
     ...);
    return kernels;
}

std::map<std::string, uint64_t> read_traffic(const Gpu& gpu) {
    const Traffic& traffic = gpu.traffic;
    return {{"launches", traffic.launches},
            {"reads", traffic.reads},
            {"waits", traffic.waits},
            {"allocations", traffic.allocations},
            {"bytes_to_device", traffic.bytes_to_device},
            {"bytes_to_host", traffic.bytes_to_host}};
}

void write(Gpu& gpu, uintptr_t to, nb::ndarray<const uint8_t, nb::ndim<2>, nb::device::cpu> runs, int threads) {
    require(runs.shape(1) <= 1 || runs.stride(1) == 1, "each run of bytes must be contiguous");
    auto* first = reinterpret_cast<std::byte*>(const_cast<uint8_t*>(runs.data()));
    gpu.transfers.write(at_address<void>(to), {first, runs.shape(0), runs.shape(1), runs.stride(0)}, threads);
}

void read(Gpu& gpu, Out<uint8_t> to, uintptr_t from, int threads) {
    gpu.transfers.read(std::as_writable_bytes(std::span(to.data(), to.size())), at_address<void>(from), threads);
}

// Takes a DLPack capsule over. The producer's memory stays alive as long as this does.
struct ExternalTensor {
    nb::ndarray<nb::ro> tensor;
};

nb::object export_tensor(nb::handle owner, uintptr_t address, const std::vector<size_t>& shape,
                         const std::vector<int64_t>& strides, uint8_t type_code, uint8_t bits) {
    require(shape.size() == strides.size(), "shapes differ");
    nb::ndarray<> tensor(at_address<void>(address), shape.size(), shape.data(), owner, strides.data(),
                         nb::dlpack::dtype{type_code, bits, 1}, nb::device::cuda::value, 0);
    return tensor.cast(nb::rv_policy::reference);
}

void bind_dlpack(nb::module_& module) {
    using Self = const ExternalTensor&;
    nb::class_<ExternalTensor>(module, "ExternalTensor")
        .def(nb::init<nb::ndarray<nb::ro>>(), "capsule"_a.noconvert())
        .def_prop_ro("address", [](Self self) { return reinterpret_cast<uintptr_t>(self.tensor.data()); })
        .def_prop_ro("shape",
                     [](Self self) {
                         return std::vector(self.tensor.shape_ptr(), self.tensor.shape_ptr() + self.tensor.ndim());
                     })
        .def_prop_ro("strides",
                     [](Self self) {
                         return std::vector(self.tensor.stride_ptr(), self.tensor.stride_ptr() + self.tensor.ndim());
                     })
        .def_prop_ro("cell_type", [](Self self) {
            const nb::dlpack::dtype type = self.tensor.dtype();
            return nb::make_tuple(type.code, type.bits, type.lanes);
        });
    module.def("export_tensor", &export_tensor, "owner"_a, "address"_a, "shape"_a, "strides"_a, "type_code"_a, "bits"_a,
               "Return a DLPack capsule of memory on the first GPU. Strides count cells.");
}

void set_python_error(const char* class_name, const std::exception& error) {
    const nb::object error_class = nb::module_::import_("aranya.cuda.errors").attr(class_name);
    PyErr_SetString(error_class.ptr(), error.what());
}

void translate_device_errors(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const DeviceMemoryError& error) {
        set_python_error("DeviceMemoryError", error);
    } catch (const DeviceError& error) {
        set_python_error("DeviceError", error);
    }
}

}  // namespace

void bind_cuda(nb::module_& module) {
    nb::register_exception_translator(translate_device_errors);
    module.attr("DEVICE_KERNELS") = describe(AllTasks{});
    nb::class_<Gpu> device(module, "Device");
    device
        .def(nb::init<const Device::Addresses&, uintptr_t, Device::Addresses, size_t, size_t, size_t>(), "calls"_a,
             "context"_a, "kernels"_a, "resident_blocks"_a, "histogram_bytes"_a, "piece_bytes"_a)
        .def_ro("histogram_bytes", &Gpu::histogram_bytes)
        .def_prop_ro("stream", [](const Gpu& gpu) { return gpu.stream(); })
        .def("traffic", &read_traffic, "Return the counts of launches, blocking reads, bytes copied and so on so far.")
        .def(
            "time_kernels", [](Gpu& gpu, bool on) { gpu.time_kernels(on); }, "on"_a)
        .def("kernel_seconds", [](const Gpu& gpu) { return gpu.kernel_seconds(); })
        .def(
            "free_bytes", [](const Gpu& gpu) { return gpu.free_bytes(); }, NoGil())
        .def(
            "ordinal_of", [](const Gpu& gpu, uintptr_t address) { return gpu.ordinal_of(at_address<void>(address)); },
            "address"_a)
        .def(
            "wait", [](const Gpu& gpu, uintptr_t stream) { gpu.wait(stream); }, "stream"_a, NoGil())
        .def("write", &write, "to"_a, "runs"_a.noconvert(), "threads"_a, NoGil(), "Put the rows of bytes end to end.")
        .def("read", &read, "to"_a.noconvert(), "source"_a, "threads"_a, NoGil())
        .def(
            "copy",
            [](const Gpu& gpu, uintptr_t to, uintptr_t from, size_t bytes) {
                gpu.copy(at_address<void>(to), at_address<void>(from), bytes);
            },
            "to"_a, "source"_a, "n_bytes"_a, NoGil(), "Queue a copy within the device.");
    nb::class_<Bytes>(module, "DeviceBuffer")
        .def(
            "__init__", [](Bytes* self, const Gpu& gpu, size_t bytes) { new (self) Bytes(gpu, bytes); }, "device"_a,
            "n_bytes"_a, nb::keep_alive<1, 2>(), NoGil())
        .def_prop_ro("address", [](const Bytes& self) { return reinterpret_cast<uintptr_t>(self.data()); });
    bind_dlpack(module);
    bind_cuda_arrays(module, device);
    bind_cuda_boosting(module, device);
}

}  // namespace aranya
