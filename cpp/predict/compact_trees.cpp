#include "compact_trees.hpp"

#include <array>
#include <cstring>
#include <stdexcept>

#include "../rules/random.hpp"

namespace aranya {
namespace {

// Most leaves of a classification forest are pure, so remembering recent values shrinks the table a lot.
class LeafValues {
public:
    LeafValues(const WeightedTrees& trees, std::vector<double>& values) : trees_(trees), values_(values) {
        recent_.fill(-1);
    }

    int32_t add(size_t tree, const WeightedTrees::Node& leaf) {
        const size_t at = values_.size();
        if (at >= INT32_MAX) throw std::length_error("the model has too many leaves");
        uint64_t hash = 0;
        for (size_t k = 0; k < trees_.width; ++k)
            hash = hash64(hash, std::bit_cast<uint64_t>(values_.emplace_back(trees_.weighted_value(tree, leaf, k))));
        int32_t& seen = recent_[hash % recent_.size()];
        if (seen < 0 || std::memcmp(&values_[seen], &values_[at], trees_.width * sizeof(double)) != 0)
            return seen = static_cast<int32_t>(at);
        values_.resize(at);
        return seen;
    }

private:
    const WeightedTrees& trees_;
    std::vector<double>& values_;
    std::array<int32_t, 1024> recent_;
};

int32_t add_entries(const WeightedTrees& trees, size_t tree, const WeightedTrees::Node& leaf,
                    std::vector<CompactTrees::Entry>& entries) {
    const size_t at = entries.size();
    if (at >= INT32_MAX) throw std::length_error("the model has too many leaves");
    for (size_t k = 0; k < trees.width; ++k) {
        const double value = trees.weighted_value(tree, leaf, k);
        if (value != 0) entries.push_back({value, trees.outputs[tree] + static_cast<int32_t>(k)});
    }
    entries.push_back({0, -1});
    return static_cast<int32_t>(at);
}

void lay_out(const WeightedTrees& trees, CompactTrees::LeafKeys leaf_keys, CompactTrees& compact) {
    LeafValues values(trees, compact.values);
    const bool as_entries = trees.values_are_mostly_zeros();
    std::vector<uint32_t> places;
    uint32_t next = 0;
    trees.for_each([&](size_t tree, std::span<const WeightedTrees::Node> sources) {
        places.resize(sources.size());
        compact.roots.push_back(places.at(0) = next++);
        int32_t leaves = 0;
        const auto key_of = [&](const WeightedTrees::Node& leaf) {
            if (leaf_keys == CompactTrees::LeafKeys::kNumbers) return leaves++;
            return as_entries ? add_entries(trees, tree, leaf, compact.entries) : values.add(tree, leaf);
        };
        for (size_t i = 0; i < sources.size(); ++i) {
            const WeightedTrees::Node& source = sources[i];
            if (places[i] >= compact.nodes.size()) throw std::out_of_range("no such node");
            CompactNode& node = compact.nodes[places[i]];
            if (source.is_leaf()) {
                node = {key_of(source), 0};
                continue;
            }
            const auto levels = source.levels;
            uint32_t test = compact.lanes_of[2 * trees.feature[source.at] + !levels.empty()];
            node.link = (next - places[i]) << compact.distance_shift();
            places.at(source.left) = next++;
            places.at(source.right) = next++;
            if (levels.empty()) {
                node.key = number_key(trees.threshold[source.at]);
                test |= trees.missing_left[source.at] ? 0 : compact.missing_goes_right();
            } else if (levels.back() < 31) {
                for (const int32_t level : levels) node.key |= 1 << level;
                test |= compact.by_levels();
            } else {
                node.key = compact.sets.add(levels);
                test |= compact.by_levels() | compact.by_set();
            }
            (compact.tests.empty() ? node.link : compact.tests[places[i]]) |= test;
        }
    });
    compact.roots.push_back(next);
    compact.values.shrink_to_fit();
    compact.entries.shrink_to_fit();
}

}  // namespace

int32_t LevelSets::add(std::span<const int32_t> levels) {
    const size_t begin = words_.size();
    const size_t words = levels.back() / 32 + 1;
    const bool as_bits = words <= 8 * levels.size() + 32;
    sets_.push_back({begin, static_cast<uint32_t>(as_bits ? words : levels.size()), as_bits});
    if (as_bits) {
        words_.resize(begin + words);
        for (const int32_t level : levels) words_.at(begin + level / 32) |= 1u << level % 32;
    } else {
        words_.insert(words_.end(), levels.begin(), levels.end());
    }
    return static_cast<int32_t>(sets_.size() - 1);
}

CompactTrees::CompactTrees(const WeightedTrees& trees, size_t features, LeafKeys leaf_keys)
    : nodes(trees.left.size()),
      outputs(trees.outputs.begin(), trees.outputs.end()),
      thresholds(trees.threshold),
      lanes(1),
      lanes_of(2 * features),
      width(trees.width),
      has_levels(!trees.categories.empty()) {
    for (size_t split = 0; split < trees.feature.size(); ++split)
        lanes_of.at(2 * trees.feature[split] + (trees.category_counts[split] > 0)) = 1;
    for (size_t kind = 0; kind < lanes_of.size(); ++kind) {
        if (lanes_of[kind] == 0) continue;
        lanes_of[kind] = static_cast<uint32_t>(lanes.size());
        lanes.push_back({static_cast<int32_t>(kind / 2), kind % 2 == 1});
    }
    lane_bits = static_cast<int>(std::bit_width(lanes.size() - 1));
    if (lane_bits > 27) throw std::length_error("the model splits on too many features");
    const auto largest = static_cast<uint32_t>(std::ranges::max(trees.sizes));
    if (distance_shift() + std::bit_width(largest) > 32) tests.resize(nodes.size());
    lay_out(trees, leaf_keys, *this);
}

}  // namespace aranya
