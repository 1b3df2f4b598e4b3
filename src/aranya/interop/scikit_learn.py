"""Reads scikit-learn's fitted trees, forests and gradient boosters into a `Model`."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

from aranya.data.cells import as_level, is_missing
from aranya.data.column import Column
from aranya.data.schema import Schema
from aranya.interop.assembly import schema_of, sum_of_rounds
from aranya.interop.errors import refuse_if, unknown
from aranya.interop.trees import ImportedTree, largest_rounding_to_at_most, stacked
from aranya.model.ensemble import Ensemble
from aranya.model.history import History
from aranya.model.links import scores_before_link
from aranya.model.model import Model, Task, output_for
from aranya.model.outputs.regression import Quantiles

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTERS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM_BOOSTERS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
CLASSES = (*_TREES, *_FORESTS, *_BOOSTERS, *_HISTOGRAM_BOOSTERS)

_LINKS = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), "identity"),
    **dict.fromkeys(("poisson", "gamma"), "exp"),
    "log_loss": "logistic",
    "exponential": "double_logistic",
}


def from_object(fitted: Any) -> Model:
    """Return the model of a fitted instance of one of `CLASSES`."""
    given = fitted.classes_ if is_classifier(fitted) else []
    classes = tuple(np.array(labels) for labels in (given if isinstance(given, list) else [given]))
    task = Task.classification if classes else Task.regression
    history = History(f"scikit-learn {type(fitted).__name__}", criterion=str(getattr(fitted, "criterion", "impurity")))
    output = output_for(task, classes, int(getattr(fitted, "n_outputs_", 1)))
    model = Model(_schema(fitted, {}), output, history=history)
    if isinstance(fitted, _TREES + _FORESTS):
        trees = [_tree(member, [*map(len, classes)]) for member in getattr(fitted, "estimators_", [fitted])]
        mean = Ensemble.average(stacked(trees, model.schema), model.schema.n_features)
        return replace(model, ensemble=mean, combine="mean").noting(importance="gain per tree")
    if not (isinstance(fitted.loss, str) and fitted.loss in _LINKS):
        raise unknown("loss", fitted.loss if isinstance(fitted.loss, str) else type(fitted.loss).__name__)
    link = "softmax" if classes and len(classes[0]) > 2 else _LINKS[fitted.loss]
    return (_booster if isinstance(fitted, _BOOSTERS) else _histogram_booster)(fitted, model, link)


def _schema(fitted: Any, others: dict[int, Column]) -> Schema:
    names = getattr(fitted, "feature_names_in_", None)
    return schema_of(int(fitted.n_features_in_) if names is None else list(map(str, names)), others)


def _tree(fitted: Any, class_counts: list[int]) -> ImportedTree:
    refuse_if(np.any(getattr(fitted, "is_categorical_", None)), "its trees split on categorical_features")
    nodes = fitted.tree_
    left = nodes.children_left
    right = nodes.children_right
    risk = nodes.impurity * nodes.weighted_n_node_samples
    return ImportedTree(
        left,
        right,
        nodes.feature,
        largest_rounding_to_at_most(nodes.threshold),
        nodes.missing_go_to_left,
        np.hstack(
            [nodes.value[:, target, :count] for target, count in enumerate(class_counts or [1] * nodes.n_outputs)]
        ),
        nodes.weighted_n_node_samples,
        risk - risk[left] - risk[right],
        nodes.n_node_samples,
        nodes.impurity,
    )


def _sum(model: Model, trees: list[ImportedTree], baseline: np.ndarray, link: str, weight: float) -> Model:
    summed = sum_of_rounds(stacked(trees, model.schema), len(baseline), weight, baseline, model.schema)
    return replace(model, ensemble=replace(summed, link=link))


def _booster(fitted: Any, model: Model, link: str) -> Model:
    start = fitted.init_
    row = np.zeros((1, 1))
    if isinstance(start, str):
        baseline = np.zeros(fitted.estimators_.shape[1])
    else:
        is_constant = type(start) is dummy.DummyRegressor or (
            type(start) is dummy.DummyClassifier and start.strategy != "stratified"
        )
        refuse_if(not is_constant, f"it starts from the predictions of a {type(start).__name__} (init), not a constant")
        first = start.predict_proba(row) if model.classes else start.predict(row)
        baseline = scores_before_link(np.array(first, np.float64).reshape(1, -1), link)[0]
    model = _sum(model, [_tree(member, []) for member in fitted.estimators_.flat], baseline, link, fitted.learning_rate)
    if model.classes:
        model = model.with_output(tie_class=1)
    elif fitted.loss == "quantile":
        model = replace(model, output=Quantiles(quantiles=(float(fitted.alpha),)))
    return model.noting(importance="gain per row")


def _histogram_booster(fitted: Any, model: Model, link: str) -> Model:
    """Its trees have no public form. They number the category columns first, and compare in float64."""
    state = vars(fitted)
    is_category = fitted.is_categorical_
    is_category = np.zeros(fitted.n_features_in_, bool) if is_category is None else is_category
    columns = np.argsort(~is_category, kind="stable")
    others = {}
    missing_codes = []
    preprocessor = state["_preprocessor"]
    categories = [] if preprocessor is None else preprocessor.named_transformers_["encoder"].categories_
    for index, found in zip(columns, categories, strict=False):
        # Scikit-learn takes None for a level, between the others and NaN.
        has_none = any(level is None for level in found)
        levels = tuple(as_level(level) for level in found if not is_missing(level))
        refuse_if(
            len(found) - len(levels) > 1,
            f"its column {model.schema.names[index]!r} has both None and NaN, which it tells apart and Aranya doesn't",
        )
        if levels:
            others[int(index)] = Column("", "category", levels, matching="equality")
        missing_codes.append((len(levels), has_none))
    trees = [
        _histogram_tree(predictor, columns, missing_codes)
        for of_round in state["_predictors"]
        for predictor in of_round
    ]
    model = replace(model, schema=_schema(fitted, others))
    model = _sum(model, trees, np.array(state["_baseline_prediction"], np.float64).ravel(), link, 1)
    if fitted.loss == "quantile":
        model = replace(model, output=Quantiles(quantiles=(float(fitted.quantile),)))
    return model.noting(tweedie_power=2.0 if fitted.loss == "gamma" else None)


def _histogram_tree(predictor: Any, columns: np.ndarray, missing_codes: list[tuple[int, bool]]) -> ImportedTree:
    nodes = predictor.nodes
    sets = {}
    is_leaf = nodes["is_leaf"] > 0
    missing_left = nodes["missing_go_to_left"].copy()
    for node in np.flatnonzero((nodes["is_categorical"] > 0) & ~is_leaf).tolist():
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        n_levels, has_none = missing_codes[nodes["feature_idx"][node]]
        sets[node] = np.flatnonzero(bits[:n_levels])
        missing_left[node] = bits[n_levels] if has_none else missing_left[node]
    left, right = (np.where(is_leaf, -1, nodes[side].astype(np.int64)) for side in ("left", "right"))
    feature = columns[nodes["feature_idx"]]
    value = nodes["value"][:, None]
    return ImportedTree(
        left, right, feature, nodes["num_threshold"], missing_left, value, nodes["count"], nodes["gain"], sets=sets
    )
