#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cuda.hpp"

// The kernels that read tables of values. Each call is one round trip.
namespace aranya {
namespace {

using namespace cuda;

// A column's address, its stride in bytes and its type.
using PyCells = std::tuple<uintptr_t, int64_t, CellType>;
// A column, where its edges start, how many it has, and whether they are levels.
using PyEdgedCells = std::tuple<PyCells, uint32_t, uint32_t, bool>;

constexpr size_t kMostFurtherSlotBytes = size_t{1} << 26;
constexpr size_t kEvaluateBlocksPerResident = 2;

Cells read_cells(const PyCells& cells) {
    const auto [address, stride, type] = cells;
    return {at_address<unsigned char>(address), stride, type};
}

template <class EdgedCells>
std::vector<EdgedCells> read_edged_cells(const std::vector<PyEdgedCells>& columns) {
    std::vector<EdgedCells> read;
    for (const auto& [cells, first_edge, edge_count, are_levels] : columns)
        read.push_back({read_cells(cells), first_edge, edge_count, are_levels});
    return read;
}

void run_trip(Gpu& gpu, const std::function<void(Trip&)>& add_tasks) {
    const nb::gil_scoped_release released;
    gpu.trips.run_once(add_tasks);
}

void gather(Gpu& gpu, nb::handle source, nb::handle chosen_rows, nb::handle chosen_columns, nb::handle target) {
    const auto strides = nb::cast<std::array<int64_t, 2>>(source.attr("strides"));
    const auto [rows, columns] = nb::cast<std::array<size_t, 2>>(target.attr("shape"));
    const auto cell_bytes = nb::cast<uint32_t>(source.attr("dtype").attr("itemsize"));
    const GatherCells task{.from = at_address<unsigned char>(nb::cast<uintptr_t>(source.attr("address"))),
                           .row_stride = strides[0],
                           .column_stride = strides[1],
                           .cell_bytes = cell_bytes,
                           .chosen_rows = device_data<uint32_t>(chosen_rows, rows),
                           .chosen_columns = device_data<uint32_t>(chosen_columns, columns),
                           .rows = rows,
                           .columns = columns,
                           .to = device_data<unsigned char>(target, rows * columns * cell_bytes)};
    run_trip(gpu, [&](Trip& trip) { trip.add(task); });
}

nb::object find_distinct(Gpu& gpu, const PyCells& column, size_t rows, uint32_t slot_count) {
    require(slot_count > 0, "a table needs slots");
    std::vector<uint64_t> slots(slot_count);
    std::vector<uint32_t> overflows;
    {
        const nb::gil_scoped_release released;
        const DeviceBuffer<uint64_t> table(gpu, slot_count);
        table.zero();
        gpu.trips.run_once([&](Trip& trip) {
            trip.add(FindDistinct{read_cells(column), rows, table.data(), slot_count, trip.receive_sums(overflows, 1)});
        });
        if (!overflows[0]) gpu.transfers.read(std::as_writable_bytes(std::span(slots)), table.data(), 1);
    }
    if (overflows[0]) return nb::none();
    std::erase(slots, 0);
    for (uint64_t& slot : slots) slot ^= FindDistinct::kVacant;
    return to_numpy<uint64_t>(std::move(slots));
}

void code_columns(Gpu& gpu, const std::vector<PyEdgedCells>& columns, nb::handle edges, size_t rows, uintptr_t codes,
                  size_t code_stride) {
    const auto features = read_edged_cells<CodeColumns::Feature>(columns);
    const double* edge_data = device_data<double>(edges);
    run_trip(gpu, [&](Trip& trip) {
        trip.add(CodeColumns{trip.send(features), edge_data, rows, features.size(), at_address<uint8_t>(codes),
                             code_stride});
    });
}

bool evaluate(Gpu& gpu, In<int32_t> instructions, size_t slots, nb::handle constants,
              const std::vector<PyCells>& columns, size_t rows) {
    constexpr size_t kFields = sizeof(Instruction) / sizeof(int32_t);
    require(instructions.ndim() == 2 && instructions.shape(1) == kFields, "shapes differ");
    std::vector<Instruction> program(instructions.shape(0));
    std::memcpy(program.data(), instructions.data(), instructions.nbytes());
    std::vector<Cells> cells;
    for (const PyCells& column : columns) cells.push_back(read_cells(column));
    const uint64_t* constant_data = device_data<uint64_t>(constants);

    const nb::gil_scoped_release released;
    const size_t further_a_block = (slots - std::min<size_t>(slots, Evaluate::kSharedSlots)) * Evaluate::kThreads;
    const size_t affordable = kMostFurtherSlotBytes / sizeof(uint64_t) / std::max<size_t>(1, further_a_block);
    const size_t blocks = std::min({divide_up(rows, Evaluate::kThreads),
                                    kEvaluateBlocksPerResident * gpu.resident_blocks, std::max<size_t>(1, affordable)});
    const DeviceBuffer<uint64_t> further_slots(gpu, blocks * further_a_block);
    std::vector<uint32_t> flag;
    gpu.trips.run_once([&](Trip& trip) {
        trip.add(Evaluate{.program = trip.send(program),
                          .size = static_cast<uint32_t>(program.size()),
                          .block_count = static_cast<uint32_t>(blocks),
                          .constants = constant_data,
                          .columns = trip.send(cells),
                          .rows = rows,
                          .further_slots = further_slots.data(),
                          .flag = trip.receive_sums(flag, 1)});
    });
    return flag[0];
}

// `trees` is a DeviceTrees.
void add_trees(Gpu& gpu, nb::handle trees, const std::vector<PyEdgedCells>& columns, nb::handle raw) {
    const auto lanes = read_edged_cells<AddTrees::Lane>(columns);
    const auto [outputs, rows] = nb::cast<std::array<size_t, 2>>(raw.attr("shape"));
    const auto stage_count = nb::cast<uint32_t>(trees.attr("stages").attr("shape")[0]);
    AddTrees task{.lanes = nullptr,
                  .stages = device_data<AddTrees::Stage>(trees.attr("stages"), stage_count),
                  .nodes = device_data<AddTrees::Node>(trees.attr("nodes")),
                  .edges = device_data<double>(trees.attr("edges")),
                  .values = device_data<double>(trees.attr("values")),
                  .sets = device_data<uint32_t>(trees.attr("sets")),
                  .lane_count = static_cast<uint32_t>(lanes.size()),
                  .lane_bits = nb::cast<uint32_t>(trees.attr("lane_bits")),
                  .stage_count = stage_count,
                  .width = nb::cast<uint32_t>(trees.attr("values").attr("shape")[1]),
                  .rows = rows,
                  .raw = device_data<double>(raw, outputs * rows)};
    run_trip(gpu, [&](Trip& trip) {
        task.lanes = trip.send(lanes);
        trip.add(task);
    });
}

void bind_names(nb::module_& module) {
    nb::enum_<CellType>(module, "CellType")
        .value("float16", CellType::kFloat16)
        .value("float32", CellType::kFloat32)
        .value("float64", CellType::kFloat64)
        .value("int8", CellType::kInt8)
        .value("int16", CellType::kInt16)
        .value("int32", CellType::kInt32)
        .value("int64", CellType::kInt64)
        .value("uint8", CellType::kUint8)
        .value("uint16", CellType::kUint16)
        .value("uint32", CellType::kUint32)
        .value("uint64", CellType::kUint64);
    const std::pair<const char*, Operation> operations[] = {{"load", Operation::kLoad},
                                                            {"load_whole", Operation::kLoadWhole},
                                                            {"store", Operation::kStore},
                                                            {"store_whole", Operation::kStoreWhole},
                                                            {"flag", Operation::kFlag},
                                                            {"add", Operation::kAdd},
                                                            {"subtract", Operation::kSubtract},
                                                            {"multiply", Operation::kMultiply},
                                                            {"divide", Operation::kDivide},
                                                            {"remainder", Operation::kRemainder},
                                                            {"negative", Operation::kNegative},
                                                            {"absolute", Operation::kAbsolute},
                                                            {"sign", Operation::kSign},
                                                            {"minimum", Operation::kMinimum},
                                                            {"maximum", Operation::kMaximum},
                                                            {"fmax", Operation::kFmax},
                                                            {"exp", Operation::kExp},
                                                            {"log", Operation::kLog},
                                                            {"equal", Operation::kEqual},
                                                            {"less", Operation::kLess},
                                                            {"less_equal", Operation::kLessEqual},
                                                            {"isnan", Operation::kIsNan},
                                                            {"where", Operation::kWhere},
                                                            {"to_whole", Operation::kToWhole},
                                                            {"add_whole", Operation::kAddWhole},
                                                            {"multiply_whole", Operation::kMultiplyWhole},
                                                            {"equal_whole", Operation::kEqualWhole},
                                                            {"count_at_most", Operation::kCountAtMost},
                                                            {"count_at_most_whole", Operation::kCountAtMostWhole},
                                                            {"take", Operation::kTake}};
    nb::dict numbers;
    for (const auto& [name, operation] : operations) numbers[name] = static_cast<int32_t>(operation);
    module.attr("DEVICE_OPERATIONS") = numbers;
    module.attr("DEVICE_STAGE") = nb::make_tuple(uint32_t{AddTrees::kStageTrees}, uint32_t{AddTrees::kStageNodes});
}

}  // namespace

void bind_cuda_arrays(nb::module_& module, nb::class_<Gpu>& device) {
    bind_names(module);
    device.def("gather", &gather, "source"_a, "rows"_a.none(), "columns"_a.none(), "target"_a)
        .def("find_distinct", &find_distinct, "column"_a, "n_rows"_a, "n_slots"_a,
             "Return the bits of the distinct values, or None if the slots are too few.")
        .def("code_columns", &code_columns, "columns"_a, "edges"_a, "n_rows"_a, "codes"_a, "code_stride"_a)
        .def("evaluate", &evaluate, "instructions"_a, "n_slots"_a, "constants"_a, "columns"_a, "n_rows"_a,
             "Run a program for each row, and return whether any raised the flag.")
        .def("add_trees", &add_trees, "trees"_a, "lanes"_a, "raw"_a);
}

}  // namespace aranya
