"""The trees as a data frame."""

import lightgbm
import numpy as np
import pandas as pd
import zoo
from numpy.testing import assert_allclose

import aranya
from aranya.explain import trees_to_dataframe


def test_an_imported_model_has_lightgbms_own_table():
    X, signal = zoo.numbers()
    booster = lightgbm.train(
        {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(pd.DataFrame(X).add_prefix("x"), signal), 4
    )
    order = ["tree_index", "node_depth", "count", "split_feature", "threshold", "value"]
    tables = [trees_to_dataframe(aranya.import_model(booster)), booster.trees_to_dataframe()]
    for table in tables:
        table["value"] = table["value"].where(table.left_child.isna())
    ours, theirs = (table[order].sort_values(order, ignore_index=True) for table in tables)
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


def test_walking_the_table_gives_the_predictions():
    X, signal = zoo.mixed_frame()
    X = X.drop(columns="day")
    X["grade"] = pd.cut(X.pop("count"), [-1, 2, 5, 9], labels=["low", "fair", "high"])
    model = zoo.fit(aranya.BoostedTreesRegressor, X, signal, target_statistics=False, monotonic_cst={"grade": 1})
    table = trees_to_dataframe(model)
    nodes = {node.node_index: node for node in table.itertuples()}
    assert {"colour", "grade"} <= set(table.split_feature[table.decision_type == "=="])

    def leaf_value(node, row):
        while pd.notna(node.left_child):
            cell = row[node.split_feature]
            if pd.isna(cell):
                goes_left = node.missing_direction == "left"
            else:
                goes_left = cell in node.categories if node.decision_type == "==" else cell <= node.threshold
            child = nodes[node.left_child if goes_left else node.right_child]
            assert child.parent_index == node.node_index
            node = child
        return node.value

    roots = [node for node in nodes.values() if node.node_depth == 1]
    sums = [sum(leaf_value(root, row) for root in roots) for row in X.to_dict("records")]
    assert_allclose(np.add(sums, table.attrs["baseline"]), model.predict(X))


def test_a_forests_leaves_have_a_value_for_each_class():
    X, signal = zoo.numbers()
    model = zoo.fit(aranya.RandomForestClassifier, X, np.digitize(signal, [-1, 1]))
    values = trees_to_dataframe(model).set_index("node_index").filter(like="value_")
    leaves = [f"{tree}-L{node}" for tree, node in enumerate(model.apply(X[:1])[0])]
    assert_allclose(values.loc[leaves].sum(), model.predict_proba(X[:1])[0])
