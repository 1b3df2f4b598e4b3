#pragma once

#include <vector>

#include "../binned.hpp"
#include "device.hpp"

namespace aranya::cuda {

// Some rows' codes on the device, and each row's leaf in the latest tree.
struct DeviceTable {
    DeviceTable(const Device& device, const Binned& data)
        : rows(data.rows), codes(device, data.byte_codes, data.rows * data.features), leaves(device, data.rows) {}

    Columns columns() const { return {codes.data(), rows}; }

    size_t rows;
    DeviceArray<uint8_t> codes;
    DeviceArray<int32_t> leaves;
};

}  // namespace aranya::cuda
