#pragma once

#include "block.cuh"

// Reading and writing the cells of arrays of any type.
namespace aranya::cuda {

template <class T>
static inline T& cell_of(const Cells& cells, size_t row) {
    return *reinterpret_cast<T*>(cells.first + static_cast<int64_t>(row) * cells.stride);
}

static inline bool holds_integers(const Cells& cells) { return cells.type > CellType::kFloat16; }

// For integers only.
static inline int64_t read_whole(const Cells& cells, size_t row) {
    switch (cells.type) {
        case CellType::kInt8:
            return cell_of<int8_t>(cells, row);
        case CellType::kInt16:
            return cell_of<int16_t>(cells, row);
        case CellType::kInt32:
            return cell_of<int32_t>(cells, row);
        case CellType::kUint8:
            return cell_of<uint8_t>(cells, row);
        case CellType::kUint16:
            return cell_of<uint16_t>(cells, row);
        case CellType::kUint32:
            return cell_of<uint32_t>(cells, row);
        default:
            return cell_of<int64_t>(cells, row);
    }
}

static inline double from_half(uint64_t bits) {
    const uint64_t exponent = bits >> 10 & 31;
    const uint64_t fraction = bits & 1023;
    const uint64_t wide_exponent = exponent == 31 ? 2047 : exponent + (1023 - 15);
    const double size =
        exponent ? bits_as<double>(wide_exponent << 52 | fraction << 42) : static_cast<double>(fraction) * 0x1p-24;
    return bits >> 15 ? -size : size;
}

static inline double read_real(const Cells& cells, size_t row) {
    if (cells.type == CellType::kFloat32) return cell_of<float>(cells, row);
    if (cells.type == CellType::kFloat64) return cell_of<double>(cells, row);
    if (cells.type == CellType::kFloat16) return from_half(cell_of<uint16_t>(cells, row));
    if (cells.type == CellType::kUint64) return static_cast<double>(cell_of<uint64_t>(cells, row));
    return static_cast<double>(read_whole(cells, row));
}

// For float32 and float64 only.
static inline void write_real(const Cells& cells, size_t row, double value) {
    if (cells.type == CellType::kFloat32) {
        cell_of<float>(cells, row) = static_cast<float>(value);
    } else {
        cell_of<double>(cells, row) = value;
    }
}

// For integers only.
static inline void write_whole(const Cells& cells, size_t row, uint64_t value) {
    if (cells.type == CellType::kInt8 || cells.type == CellType::kUint8) {
        cell_of<uint8_t>(cells, row) = static_cast<uint8_t>(value);
    } else if (cells.type == CellType::kInt16 || cells.type == CellType::kUint16) {
        cell_of<uint16_t>(cells, row) = static_cast<uint16_t>(value);
    } else if (cells.type == CellType::kInt32 || cells.type == CellType::kUint32) {
        cell_of<uint32_t>(cells, row) = static_cast<uint32_t>(value);
    } else {
        cell_of<uint64_t>(cells, row) = value;
    }
}

static inline uint32_t count_below(const double* edges, uint32_t size, double value) {
    return count_leading(size, [&](uint32_t place) { return edges[place] < value; });
}

}  // namespace aranya::cuda
