"""Pruning, against a search of every subtree."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import aranya
from aranya.forests.prune import prune, pruning_path


def grown(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(size=80), "kind": random.choice(list("abcdef"), 80)})
    y = X.x * X.kind.isin(["a", "d"]) + X.kind.isin(["b", "d"]) + random.normal(size=80) / 2
    model = aranya.DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, y)
    return model.ensemble_.trees[0], model.schema_, X, y


def subtrees(tree, node=0):
    """Return the risk and the leaf count of every way to prune below a node."""
    alone = [(tree.impurity[node] * tree.cover[node] / tree.cover[0], 1)]
    if tree.is_leaf[node]:
        return alone
    pairs = product(subtrees(tree, tree.left[node]), subtrees(tree, tree.right[node]))
    return alone + [(left[0] + right[0], left[1] + right[1]) for left, right in pairs]


@pytest.mark.parametrize("seed", range(5))
def test_the_pruned_tree_has_the_least_cost(seed):
    tree, schema, X, y = grown(seed)
    for alpha in (0.001, 0.01, 0.03, 0.1, 10):
        model = aranya.DecisionTreeRegressor.from_tree(prune(tree, alpha), schema)
        cost = ((model.predict(X) - y) ** 2).mean() + alpha * model.get_n_leaves()
        assert cost == pytest.approx(min(risk + alpha * leaves for risk, leaves in subtrees(tree)))


@pytest.mark.parametrize("seed", range(5))
def test_alphas_and_leaf_counts_pick_the_trees_on_the_path(seed):
    tree, *_ = grown(seed)
    path = pruning_path(tree)
    assert [prune(tree, alpha).n_leaves for alpha in path.alphas] == path.leaf_counts.tolist()


def test_the_view_names_the_categories_and_refuses_changes():
    X = pd.DataFrame({"kind": list("abcabcb")})
    tree = aranya.DecisionTreeClassifier().fit(X, X.kind == "b").tree_
    assert np.isnan(tree.threshold[0])
    assert tree.left_categories(0) == ["b"]
    with pytest.raises(ValueError, match="read-only"):
        tree.value[0] = 0
