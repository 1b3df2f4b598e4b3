#include "row_major_codes.hpp"

#include "../thread_pool.hpp"

namespace aranya {
namespace {

constexpr size_t kCopiedRows = 512;
constexpr uint32_t kFinelyBinnedCodes = 128;

// Every node that is built pays for each joint code, about as much as each of its rows saves.
size_t most_joint_codes(size_t rows, const GrowthLimits& limits) {
    const auto by_rows = static_cast<int64_t>(rows) / (2 * limits.min_rows);
    const int64_t leaves = std::min({limits.max_leaves, by_rows, int64_t{1} << std::min(limits.max_depth, 31)});
    return std::min(kByteCodes, rows / std::max<int64_t>(1, leaves));
}

uint32_t codes_in_use(const Binned& data, size_t feature) {
    uint8_t highest = 0;
    for (const uint8_t code : std::span(data.byte_codes + feature * data.rows, data.rows))
        highest = std::max(highest, code);
    data.finished_rows(0, data.rows);
    return highest + 1u;
}

}  // namespace

RowMajorCodes::RowMajorCodes(const Binned& data, const GrowthLimits& limits, int threads) {
    make_lanes(data, most_joint_codes(data.rows, limits));
    const auto is_finely_binned = [&](const Lane& lane) {
        const uint32_t feature = lane.members[0].feature;
        return lane.members.size() == 1 && data.code_counts[feature] >= kFinelyBinnedCodes &&
               !data.categorical[feature];
    };
    const size_t slabs = divide_up(lanes_.size(), kSlabWidth);
    for (size_t s = 0; s < slabs; ++s) {
        const size_t first = lanes_.size() * s / slabs;
        const size_t last = lanes_.size() * (s + 1) / slabs;
        // Padding keeps a row within one cache line, but a table is in a file for want of memory.
        const size_t stride = data.file ? last - first : std::bit_ceil(last - first);
        const size_t bytes = data.rows * stride + kCodesPerLoad;
        uint8_t* codes = data.file ? data.file->allocate(bytes)
                                   : buffers_.emplace_back(Buffer<uint8_t>::for_overwrite(bytes)).data();
        slabs_.push_back(
            {first, last, stride, std::all_of(&lanes_[first], lanes_.data() + last, is_finely_binned), codes});
    }
    parallel_blocks(data.rows, kCopiedRows, threads, [&](size_t begin, size_t end, int) {
        copy_rows(data, begin, end);
        data.finished_rows(begin, end);
    });
}

// The feature with the most codes takes in those with the fewest, while they fit. It is the last digit, which
// makes for long loops in take_leading_digit.
void RowMajorCodes::make_lanes(const Binned& data, size_t most_joint_codes) {
    std::vector<Member> features;
    for (uint32_t feature = 0; feature < data.features; ++feature) {
        const bool may_fit = 2 * data.code_counts[feature] <= most_joint_codes;
        features.push_back({feature, may_fit ? codes_in_use(data, feature) : uint32_t{kByteCodes}});
    }
    std::ranges::stable_sort(features, {}, &Member::codes);
    const HistogramLayout layout(data);
    for (size_t fewest = 0; fewest < features.size(); features.pop_back()) {
        Lane lane{{features.back()}, layout.bins(features.back().feature)};
        size_t size = features.back().codes;
        while (fewest + 1 < features.size() && size < kByteCodes && size * features[fewest].codes <= most_joint_codes) {
            features[fewest].place_value = static_cast<uint32_t>(size);
            size *= features[fewest].codes;
            lane.members.insert(lane.members.begin(), features[fewest++]);
            lane.bins = divide_up(size, kBinsPerLine) * kBinsPerLine;
        }
        lanes_.push_back(std::move(lane));
    }
    // So that a node's histogram is written from start to end.
    std::ranges::sort(lanes_, {}, [](const Lane& lane) { return lane.members.back().feature; });
}

void RowMajorCodes::copy_rows(const Binned& data, size_t begin, size_t end) const {
    const size_t rows = end - begin;
    const auto column = [&](const Member& member) { return data.byte_codes + member.feature * data.rows + begin; };
    uint8_t joint[kCopiedRows];
    for (const Slab& slab : slabs_) {
        const size_t stride = slab.stride;
        for (size_t lane = slab.first; lane < slab.last; ++lane) {
            const std::span members(lanes_[lane].members);
            const uint8_t* codes = column(members[0]);
            for (const Member& member : members.subspan(1)) {
                const uint8_t* digits = column(member);
                const auto base = static_cast<uint8_t>(member.codes);
                for (size_t i = 0; i < rows; ++i) joint[i] = static_cast<uint8_t>(codes[i] * base + digits[i]);
                codes = joint;
            }
            uint8_t* out = slab.codes + begin * stride + (lane - slab.first);
            for (size_t i = 0; i < rows; ++i) out[i * stride] = codes[i];
        }
    }
}

}  // namespace aranya
