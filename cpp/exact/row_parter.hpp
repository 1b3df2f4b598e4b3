#pragma once

#include "criteria.hpp"
#include "random_cut.hpp"

namespace aranya {

// Each of its three ways moves the rows that a split sends left to the front, in order, and returns their number.
// `codes` are the rows' codes for the split's feature.
class RowParter {
public:
    explicit RowParter(const Binned& data) : data_(data), spare_(data.rows) {}

    size_t by_codes(const Split& split, std::span<uint32_t> rows, const uint32_t* codes) {
        const uint32_t also_left = split.missing == Missing::kLeft ? data_.missing_code(split.feature) : 0;
        return kernels().part_by_cut(rows.data(), codes, rows.size(), {split.cut, also_left}, spare_.data(), nearest);
    }

    // One bit of each row's word says whether it goes right.
    size_t by_bit(std::span<uint32_t> rows, const uint32_t* words, int bit) {
        return kernels().part_by_cut(rows.data(), words, rows.size(), {.mask = 1u << bit}, spare_.data(), nearest);
    }

    size_t by_levels(Node& node, std::span<uint32_t> rows, uint32_t* codes) {
        Split& split = node.split;
        const uint32_t missing = data_.missing_code(split.feature);
        if (!split.categories) {  // a random set
            seen_.resize(std::max<size_t>(seen_.size(), missing + 1));
            RandomLevels(node.seed, split.feature).name_sides({codes, rows.size()}, missing, seen_, split);
        }
        goes_right_.resize(std::max<size_t>(goes_right_.size(), missing + 1));
        for (const uint32_t code : split.categories->left) goes_right_[code] = 0;
        for (const uint32_t code : split.categories->right) goes_right_[code] = 1;
        goes_right_[missing] = split.missing != Missing::kLeft;
        for (uint32_t& code : std::span(codes, rows.size())) code = goes_right_[code];
        return kernels().part_by_cut(rows.data(), codes, rows.size(), {}, spare_.data(), nearest);
    }

    uint32_t nearest[2] = {};  // after by_codes, the codes on either side of the cut

private:
    const Binned& data_;
    Buffer<uint32_t> spare_;
    std::vector<uint8_t> goes_right_, seen_;  // by category code
};

}  // namespace aranya
