#include "forest.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "../random.hpp"

namespace aranya {

Forest::Forest(const Arrays& arrays)
    : levels(arrays.categories.begin(), arrays.categories.end()), columns(arrays.features, -1), width(arrays.width) {
    for (const int32_t feature : arrays.feature) columns.at(feature) = 0;
    for (size_t feature = 0; feature < arrays.features; ++feature) {
        if (columns[feature] < 0) continue;
        columns[feature] = static_cast<int32_t>(features.size());
        features.push_back(static_cast<int32_t>(feature));
    }

    // Most leaves of a classification forest are pure, so remembering recent values shrinks the table a lot.
    std::array<int64_t, 1024> recent;
    recent.fill(-1);
    const auto link_to_value = [&](const double* value, double weight) {
        const size_t at = values.size();
        if (at >= INT32_MAX) throw std::length_error("the model has too many leaves");
        uint64_t hash = 0;
        for (size_t k = 0; k < width; ++k)
            hash = hash64(hash, std::bit_cast<uint64_t>(values.emplace_back(weight * value[k])));
        int64_t& seen = recent[hash % recent.size()];
        if (seen >= 0 && std::memcmp(&values[seen], &values[at], width * sizeof(double)) == 0) {
            values.resize(at);
        } else {
            seen = static_cast<int64_t>(at);
        }
        return ~static_cast<int32_t>(seen);
    };

    forks.reserve(arrays.feature.size());
    std::vector<int32_t> links;
    size_t first_node = 0, leaf = 0, level = 0;
    for (size_t tree = 0; tree < arrays.sizes.size(); first_node += arrays.sizes[tree++]) {
        const auto left = arrays.left.subspan(first_node, arrays.sizes[tree]);
        auto split = static_cast<int32_t>(forks.size());
        links.clear();
        for (const int32_t child : left)
            links.push_back(child >= 0 ? split++ : link_to_value(&arrays.value[width * leaf++], arrays.weights[tree]));
        roots.push_back({links.at(0), arrays.outputs[tree], split - static_cast<int32_t>(forks.size())});
        for (const int32_t child : left) {
            if (child < 0) continue;
            const size_t at = forks.size();
            Fork fork{arrays.threshold[at],
                      {links.at(child), links.at(arrays.right[at])},
                      static_cast<uint32_t>(columns[arrays.feature[at]]) << 2};
            if (!arrays.missing_left[at]) fork.test |= Fork::kMissingRight;
            if (const size_t count = arrays.category_counts[at]) {
                fork.test |= Fork::kCategorical;
                fork.threshold = static_cast<double>(sets.size());
                const size_t words = levels.at(level + count - 1) / 64 + 1;
                const bool as_bits = words <= 4 * count + 16;
                sets.push_back(
                    {level, level + count, level_bits.size(), as_bits ? static_cast<uint32_t>(64 * words) : 0});
                level_bits.resize(level_bits.size() + (as_bits ? words : 0));
                for (size_t i = level; as_bits && i < level + count; ++i) {
                    level_bits.at(sets.back().bits_begin + levels[i] / 64) |= uint64_t{1} << levels[i] % 64;
                }
                level += count;
            }
            forks.push_back(fork);
        }
    }
    values.shrink_to_fit();
}

}  // namespace aranya
