#pragma once

#include <numeric>
#include <vector>

#include "../growth.hpp"

namespace aranya {

// A booster's trees with their arrays end to end, so that Python needs no object for each.
struct TreeList {
    TreeArrays nodes;
    std::vector<int32_t> sizes;

    void append(const TreeArrays& tree) {
        sizes.push_back(static_cast<int32_t>(tree.left.size()));
        const auto join = [&](auto field) {
            (nodes.*field).insert((nodes.*field).end(), (tree.*field).begin(), (tree.*field).end());
        };
        for_each_node_field(join);
        join(&TreeArrays::categories);
        join(&TreeArrays::value);
    }

    // Drops all but the first trees.
    void keep(size_t trees) {
        const size_t width = nodes.value.size() / nodes.left.size();
        sizes.resize(trees);
        const size_t size = std::accumulate(sizes.begin(), sizes.end(), size_t{0});
        for_each_node_field([&](auto field) { (nodes.*field).resize(size); });
        nodes.categories.resize(std::accumulate(nodes.category_counts.begin(), nodes.category_counts.end(), size_t{0}));
        nodes.value.resize(size * width);
    }

private:
    // Those with one entry for each node.
    template <class Body>
    static void for_each_node_field(Body body) {
        using Tree = TreeArrays;
        for (const auto field : {&Tree::left, &Tree::right, &Tree::feature, &Tree::category_counts}) body(field);
        for (const auto field : {&Tree::threshold, &Tree::gain, &Tree::cover, &Tree::impurity}) body(field);
        body(&Tree::rows);
        body(&Tree::missing_left);
    }
};

}  // namespace aranya
