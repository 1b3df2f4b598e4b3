#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace aranya {

// The file that a large table's codes are mapped from. What has been read of it counts as the process's memory until it
// is released.
class CodeFile {
public:
    virtual ~CodeFile() = default;
    // Any thread may call it, even while others read.
    virtual void release_pages() const = 0;
    // Returns bytes in a file beside it, which last as long as this does.
    virtual uint8_t* allocate(size_t bytes) = 0;
};

// A read-only view of Python's BinnedData. A feature's codes run from 0 to code_counts - 1, and
// code_counts itself stands for a missing value.
struct Binned {
    size_t rows = 0;
    size_t features = 0;
    const uint8_t* byte_codes = nullptr;  // one of these two: a column after another, or the entries of a CSC matrix
    const uint32_t* word_codes = nullptr;
    const int64_t* column_starts = nullptr;  // sparse only, like the next two
    const int32_t* entry_rows = nullptr;
    const uint32_t* zero_codes = nullptr;
    const uint32_t* code_counts = nullptr;
    const bool* categorical = nullptr;
    // For each code: its category level, its value if `exact`, and otherwise its bin's upper edge.
    const double* edges = nullptr;
    const int64_t* edge_starts = nullptr;
    bool exact = false;
    const double* repeats = nullptr;  // how many equal rows each stands for, if not 1
    CodeFile* file = nullptr;         // if `byte_codes` are in one

    bool sparse() const { return column_starts != nullptr; }
    uint32_t missing_code(size_t feature) const { return code_counts[feature]; }
    uint32_t stored_code(size_t at) const { return byte_codes ? byte_codes[at] : word_codes[at]; }
    const double* edges_of(size_t feature) const { return edges + edge_starts[feature]; }

    // A pass over some columns calls this for each range of rows that it has read, so that few of a file's codes are
    // in memory at a time.
    void finished_rows(size_t begin, size_t end) const {
        if (!file) return;
        constexpr size_t kResidentCodes = size_t{1} << 26;
        const size_t stretch = std::max(kResidentCodes / features, size_t{1} << 16);
        if (end == rows || begin / stretch != end / stretch) file->release_pages();
    }

    // A threshold that sends codes up to `left` one way and codes from `right` the other.
    double threshold_between(size_t feature, uint32_t left, uint32_t right) const {
        if (right >= missing_code(feature)) return std::numeric_limits<double>::infinity();
        const double low = edges_of(feature)[left];
        const double high = edges_of(feature)[exact ? right : right - 1];
        const double middle = low / 2 + high / 2;
        return middle >= low && middle < high ? middle : low;
    }
};

}  // namespace aranya
