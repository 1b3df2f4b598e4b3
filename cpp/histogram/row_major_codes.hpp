#pragma once

#include <span>
#include <vector>

#include "../buffer.hpp"
#include "../growth.hpp"
#include "add_rows.hpp"

namespace aranya {

// A dense table's codes row by row, as histograms are built from them. Several growers may read one copy.
//
// Adding a row costs one store for each of its bytes, or lanes. So features with few codes are bundled: their lane
// holds the number whose digits are their codes, and their own histograms are the margins of its joint one.
class RowMajorCodes {
public:
    struct Member {
        uint32_t feature;
        uint32_t codes;  // one more than the highest in its column. Known only in a bundle
        uint32_t place_value = 1;
    };
    struct Lane {
        std::vector<Member> members;  // the first is the leading digit
        size_t bins;                  // in whole cache lines
    };
    struct Slab {  // up to kSlabWidth lanes
        size_t first, last, stride;
        bool is_finely_binned;
        uint8_t* codes;
    };

    RowMajorCodes(const Binned& data, const GrowthLimits& limits, int threads);

    const std::vector<Lane>& lanes() const { return lanes_; }
    const std::vector<Slab>& slabs() const { return slabs_; }

private:
    void make_lanes(const Binned& data, size_t most_joint_codes);
    void copy_rows(const Binned& data, size_t begin, size_t end) const;

    std::vector<Lane> lanes_;
    std::vector<Slab> slabs_;
    std::vector<Buffer<uint8_t>> buffers_;  // the slabs' codes, unless those are in a file
};

// `joint` has the running sums of a bundle's codes, of which `member` is the leading digit. This writes the member's
// own to `bins` places, and leaves those of the later digits in `joint`.
inline void take_leading_digit(Bin* __restrict joint, RowMajorCodes::Member member, Bin* __restrict cumulative,
                               size_t bins) {
    const size_t codes = member.codes;
    const size_t rest = member.place_value;
    for (size_t code = 0; code < bins; ++code) cumulative[code] = joint[std::min(code + 1, codes) * rest - 1];
    for (size_t code = 1; rest > 1 && code < codes; ++code) {
        const Bin before = cumulative[code - 1];
        for (size_t i = 0; i < rest; ++i) joint[i] += joint[code * rest + i] - before;
    }
}

}  // namespace aranya
