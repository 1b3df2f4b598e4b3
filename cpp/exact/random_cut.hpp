#pragma once

#include "../growth.hpp"

namespace aranya {

// An extra tree's one threshold on a feature, uniform between the node's lowest and highest values.
struct RandomCut {
    double threshold = kInfinity;
    uint32_t code;  // the last that goes left
    Missing missing;

    // `codes` has those of all the node's rows, or is empty.
    RandomCut(const Binned& data, size_t feature, uint64_t seed, uint32_t lowest, uint32_t highest, bool has_missing,
              std::span<const uint32_t> codes = {})
        : code(lowest) {
        const uint64_t draw = hash64(seed + 1, feature);
        missing = !has_missing ? Missing::kUnseen : lowest < highest && draw % 2 ? Missing::kLeft : Missing::kRight;
        also_left_ = missing == Missing::kLeft ? data.missing_code(feature) : 0;
        if (lowest == highest) return;
        const double *edges = data.edges_of(feature), share = unit_interval(draw);
        threshold = edges[lowest] * (1 - share) + edges[highest] * share;
        if (data.exact && threshold >= edges[lowest] && threshold < edges[highest] && std::isfinite(threshold)) {
            if (!codes.empty() && codes.size() < std::min(128u, (highest - lowest) / 4)) {
                // A search would wait for one cache miss after another, where these overlap.
                uint32_t last = lowest;
                for (const uint32_t own : codes)
                    last = std::max(last, own * (edges[std::min(own, highest)] <= threshold));
                code = last;
                return;
            }
            for (uint32_t size = highest - lowest; size > 1; size -= size / 2)
                code += size / 2 * (edges[code + size / 2] <= threshold);
        } else {
            code += below(draw, highest - lowest);
            threshold = data.threshold_between(feature, code, code + 1);
        }
    }

    bool goes_left(uint32_t other) const { return (other <= code) | (other == also_left_); }

private:
    uint32_t also_left_;
};

}  // namespace aranya
