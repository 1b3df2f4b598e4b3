import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from explained_tables import shop_table
from sklearn.datasets import make_classification

import aranya
from aranya.explain import export_text, row_path, rules, summary


def meets(X, condition):
    """Evaluate a condition on the user's frame, with nothing of the library's."""
    part, _, name = condition.column.rpartition(" of ")
    if name.startswith("("):
        cells = pd.Series(list(zip(*(X[column] for column in name.strip("()").split(", ")), strict=True)))
    elif part:
        days = X[name].dt
        parts = {"month": days.strftime("%b"), "weekday": days.strftime("%a"), "day of month": days.day}
        cells = (parts | {"day of year": days.day_of_year})[part]
    else:
        cells = (X[name] - pd.Timestamp(0)).dt.total_seconds() if condition.is_date else X[name]
    if condition.categories is not None:
        passes = cells.isin(condition.categories) != condition.negated
    else:
        passes = cells > (-np.inf if condition.low is None else condition.low)
        passes &= cells <= (np.inf if condition.high is None else condition.high)
    return np.where(cells.isna(), condition.missing, passes)


def assert_rules_pick_the_leaves(model, X, index):
    leaves = model.ensemble_.trees[index].apply(model.schema_.encode(X))
    found = rules(model, tree=index)
    for rule in found:
        passes = np.all([meets(X, condition) for condition in rule.conditions], axis=0)
        assert np.array_equal(passes, leaves == rule.node), str(rule)
    assert sum(rule.share for rule in found) == pytest.approx(1)
    return str(found)


def test_each_row_meets_the_rule_of_its_leaf_and_no_other():
    X, targets = shop_table(600)
    fresh = shop_table(300, seed=1)[0].replace({"city": {"Cork": "Atlantis"}})
    tree = aranya.DecisionTreeClassifier(max_leaf_nodes=50, random_state=0).fit(X, targets["tier"])
    text = assert_rules_pick_the_leaves(tree, fresh, 0)
    assert all(word in text for word in ("Bonn", "member is True", "day > 202", "or missing", "then gold (100%)"))
    boosted = aranya.BoostedTreesRegressor(n_estimators=2).fit(X, targets["spend"])
    assert "weekday of day in {Sat, Sun}" in assert_rules_pick_the_leaves(boosted, fresh, 1)


def test_target_statistics_are_worded_as_sets_of_categories():
    random = np.random.default_rng(0)
    a = random.integers(40, size=6000)
    b = random.integers(4, size=6000)
    X = pd.DataFrame({"shop": [f"s{i}" for i in a], "size": [f"z{i}" for i in b]})
    y = random.normal(size=(40, 4))[a, b]
    model = aranya.BoostedTreesRegressor(n_estimators=12, target_statistics=True).fit(X, y)
    fresh = X[:500].replace({"shop": {"s1": "new"}})
    text = "".join(assert_rules_pick_the_leaves(model, fresh, index) for index in (0, 11))
    assert "(shop, size) in {(s" in text and "mean target" not in text


def test_hand_worked_rules_and_path():
    X = {"size": [1, 2, 3, 4, 5, 6], "flag": [np.nan, 1, 1, 1, 1, 1]}
    model = aranya.DecisionTreeRegressor(random_state=0).fit({"size": X["size"]}, [0, 0, 4, 4, 10, 10])
    assert str(rules(model)).splitlines() == [
        "if size <= 2.5 then 0  [2 rows]",
        "if 2.5 < size <= 4.5 then 4  [2 rows]",
        "if size > 4.5 then 10  [2 rows]",
    ]
    assert [rule.prediction for rule in rules(model, max_depth=1)] == [2, 10]
    assert str(row_path(model, {"size": 3})) == "size <= 4.5  (3)\nsize > 2.5   (3)\nso 4  [2 rows]"
    assert str(row_path(model, {"size": None})).startswith("size <= 4.5 or missing")
    with_missing = aranya.DecisionTreeClassifier().fit({"flag": X["flag"]}, list("abbbbb"))
    assert {str(rule.conditions[0]): rule.prediction for rule in rules(with_missing)} == {
        "flag is missing": "a",
        "flag is not missing": "b",
    }


def test_missing_values_are_worded_plainly_beside_categories():
    X = {"city": ["a", "b", "c", "d", None] * 2}
    for y, wanted in (
        ([1, 0, 0, 0, 0], {"city is a", "city is missing or not a"}),
        ([1, 0, 0, 0, 1], {"city is a or missing", "city is not a and not missing"}),
    ):
        assert {rule.test for rule in rules(aranya.DecisionTreeRegressor().fit(X, y * 2), missing=True)} == wanted


def test_large_close_thresholds_stay_apart():
    X = 1.7e9 + np.arange(3.0)[:, None]
    assert "1700000000.5 < x0 <= 1700000001.5" in str(rules(aranya.DecisionTreeRegressor().fit(X, [0, 1, 3])))


def test_a_path_ends_at_the_rows_leaf():
    X, targets = shop_table(300)
    forest = aranya.RandomForestClassifier(3, random_state=0).fit(X, targets["buys"])
    for row in range(10):
        path = row_path(forest, X, row, tree=2)
        assert path.node == forest.apply(X)[row, 2]
        assert all(meets(X, condition)[row] for condition in path.conditions)
    with pytest.raises(ValueError, match="has 3 trees"):
        rules(forest)


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
@pytest.mark.parametrize(
    "arguments",
    [{}, {"max_depth": 0, "spacing": 1}, {"decimals": 3, "show_weights": True, "feature_names": list("abcde")}],
)
def test_export_text_is_scikit_learns(kind, arguments):
    X, y = make_classification(400, 5, n_redundant=0, flip_y=0.3, random_state=0)
    X = X.astype(np.float32)
    ours, theirs = (
        getattr(library, kind)(max_depth=3, min_samples_leaf=25).fit(X, y) for library in (aranya, sklearn.tree)
    )
    assert export_text(ours, **arguments) == sklearn.tree.export_text(theirs, **arguments)


def test_export_text_finds_an_arrays_columns_by_the_names_that_it_prints():
    model = aranya.DecisionTreeRegressor().fit([[0], [1], [2]], [0, 0, 1])
    assert export_text(model, missing=["feature_0"]).startswith("|--- feature_0 <= 1.50 or missing")


def test_the_summary_names_columns_classes_and_settings_and_tames_control_characters():
    X, targets = shop_table(300)
    model = aranya.BoostedTreesClassifier(learning_rate=0.3).fit(X.rename(columns={"age": "a\x1b[2J"}), targets["tier"])
    text = summary(model)
    for part in ("3 classes: basic, gold, silver", "learning_rate=0.3", "5 categories: Agra", "weekday", r"a\x1b[2J"):
        assert part in text
    assert "\x1b" not in text
    assert "if " in summary(aranya.DecisionTreeRegressor(max_depth=2).fit(X, targets["spend"]))


def test_other_libraries_models_and_unfitted_ones_are_refused():
    with pytest.raises(TypeError, match="born-again"):
        rules(sklearn.tree.DecisionTreeRegressor().fit([[0], [1]], [0, 1]))
    with pytest.raises(ValueError, match="not fitted"):
        rules(aranya.DecisionTreeRegressor())
