"""The section that shows the model as one small tree."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from aranya import explain, plot
from aranya.classic.born_again import Lesson, imitate, schema_like
from aranya.data.table import Matrix
from aranya.data.wording import format_count, format_share
from aranya.evaluation.scores import MANY_CLASSES
from aranya.growth.limits import Limits
from aranya.model.as_estimator import AsEstimator
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model
from aranya.model.stack import TreeStack
from aranya.report.appendix import missing_counts
from aranya.report.durations import Horizon
from aranya.report.page import Folded, Picture, Section, Table
from aranya.report.study import Study

_LEAVES = 10
_MOST_NODES = 47
_FEWEST_ROWS = 20
_MOST_COLUMNS = 2000
_REAL_ROWS = 8000
_MADE_ROWS = 20_000
_CELLS = 2_000_000
_LEAST_FIDELITY = 0.25


def small_tree_section(study: Study) -> Section | None:
    model = study.model
    inputs = study.inputs
    outputs = sum(map(len, study.model.classes))
    is_one_tree = model.tree_sum is not None and len(model.member_trees) == 1
    if is_one_tree and (model.history.fidelity is not None or model.member_trees.sizes[0] <= _MOST_NODES):
        tree = model
        title = "The tree"
        text = "The model is this tree. Its shares of rows are those in training."
    elif model.n_targets > 1 or outputs > 2 * MANY_CLASSES or len(study.rows) < _FEWEST_ROWS:
        return None  # a few leaves would say little
    elif inputs.size > _MOST_COLUMNS * inputs.shape[0]:  # a sparse table's size counts its non-zeros
        return None
    else:
        tree, fidelity = _imitation(study, max(_LEAVES, outputs + 4))
        title = "The model as one small tree"
        text = (
            f"A born-again tree of {format_count(tree.member_trees[0].n_leaves, 'leaf')} was taught to imitate the "
            f"model. Fidelity: on rows that were kept aside, it reproduces {format_share(max(0, fidelity))} of the "
            f"variation (R²) in the model's {'probabilities' if model.classes or study.horizon else 'predictions'}."
        )
        if not fidelity >= _LEAST_FIDELITY:
            return None if model.schema.text_features else Section(title, [f"{text} That is too little to show it."])
        if study.horizon:
            text += f" Its values are chances of lasting {study.horizon.wording}."
        elif study.exposure_name:
            text += f" Its values are for one unit of {study.exposure_name}."
    text += " A percentage beside a class is its probability." * (bool(model.classes) and study.positive is None)
    with_missing = np.flatnonzero(missing_counts(inputs))
    draw = partial(plot.plot_tree, tree, compact=True, fontsize=11, missing=with_missing)
    rules = sorted(explain.rules(tree, missing=with_missing), key=lambda rule: -rule.share)
    rows = [(rule.test or "always", rule.outcome, format_share(rule.share)) for rule in rules[:_MOST_NODES]]
    picture = Picture.of("Tree", "Start at the root, and answer each test.", draw)
    table = Folded("The same tree as rules", Table(("If", "Then", "Rows"), rows, (2,)))
    return Section(title, [text, [picture], table])


@dataclass(frozen=True)
class _HorizonTeacher:
    """Predicts the chance of lasting past the horizon."""

    risks: AsEstimator
    horizon: Horizon

    def predict(self, X: Any) -> np.ndarray:
        return self.horizon.lasting(self.risks.predict(X))


def _imitation(study: Study, leaves: int) -> tuple[Model, float]:
    """Return the tree and its fidelity. Rows rated high are drawn more often, and then weighted back."""
    model = study.model
    schema = schema_like(study.model)
    affordable = max(2000, _CELLS * len(study.rows) // max(1, study.inputs.size))
    inputs, weights = study.at_unit_exposure(study.sample_by_prediction(min(_REAL_ROWS, affordable)))
    predicted = study.predict(inputs, study.unit_offset)[0]
    order = np.argsort(predicted[:, -1], kind="stable")
    aside = order[2::4]  # so that it has its part of the rare rows
    taught = np.setdiff1d(order, aside)
    made = min(_MADE_ROWS, affordable, 40 * len(taught))
    lesson = Lesson(model.task, Limits(leaves, min_rows=20), made, validation_fraction=0, threads=model.threads())
    # With its threshold, the model would teach its labels in the place of its probabilities.
    teacher: Any = AsEstimator.at_unit_exposure(model.with_rule(replace(model.decision_rule, threshold=None)))
    if study.horizon:
        teacher = _HorizonTeacher(teacher, study.horizon)
        predicted = study.horizon.lasting(predicted)
    tree = imitate(teacher, study.decode(inputs[taught]), schema, inputs[taught], lesson, study.random)
    tree = _measured(tree.with_rule(model.decision_rule), inputs[taught], predicted[taught], weights[taught])
    assert tree.ensemble is not None
    imitated = tree.ensemble.predict(schema.derive(inputs[aside]))
    fidelity = r2_score(predicted[aside], imitated, sample_weight=weights[aside], multioutput="variance_weighted")
    return _measured(tree, inputs, predicted, weights), float(fidelity)


def _measured(model: Model, inputs: Matrix, values: np.ndarray, weights: np.ndarray) -> Model:
    """Give each node the weight and the mean value of the real rows that reach it."""
    tree = model.member_trees[0]
    leaves = tree.apply(model.schema.derive(inputs))
    amounts = np.column_stack([np.bincount(leaves, weights * value, tree.n_nodes) for value in (1, *values.T)])
    tiny = 1e-9 * weights.mean() * tree.is_leaf  # a leaf that no row reaches keeps its value
    totals = tree.sum_upwards(amounts + tiny[:, None] * np.column_stack([np.ones(tree.n_nodes), tree.value]))
    tree = replace(tree, cover=totals[:, 0], value=totals[:, 1:] / totals[:, :1])
    return replace(model, ensemble=Ensemble.average(TreeStack.of([tree]), model.schema.n_features))
