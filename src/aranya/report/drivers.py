"""The section on which columns matter."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from aranya import explain, plot
from aranya.data.table import Matrix, column_of
from aranya.data.wording import format_count
from aranya.evaluation.comparison import target_shares
from aranya.evaluation.metric_names import name_in_sentence
from aranya.evaluation.scores import MANY_CLASSES
from aranya.explain.concerns import reliance
from aranya.explain.models import with_column
from aranya.explain.permutation import used_columns
from aranya.model.terms import Offset
from aranya.report.page import Picture, Section
from aranya.report.study import Study

_RANKED_COLUMNS = 12
_SHUFFLED_COLUMNS = 30
_SHUFFLES = 4
_SHUFFLE_WORK = 1.2e9  # rows times trees
_SHAP_WORK = 1.5e8  # rows times nodes
_LEAST_SHARE = 0.05  # of the top column's importance, for a column to be called a driver


@dataclass(frozen=True)
class ColumnRanking:
    order: list[int]  # of all columns, the most important first
    drivers: list[int]
    shuffled: explain.Importances | None


def rank_columns(study: Study) -> ColumnRanking:
    """By how much worse the model gets without each, or if there are no scores by their gain."""
    gains = reliance(study.model)
    order = np.argsort(-gains, kind="stable")
    sizes = gains
    deviations = np.zeros(len(gains))
    shuffled = None
    if study.comparison:
        tried = used_columns(study.model, order)
        shuffled = _shuffled(study, tried[: _SHUFFLED_COLUMNS * (1 if np.ptp(gains) else 10)])
        sizes = shuffled.importances_mean
        deviations = shuffled.importances_std
        order = order[np.argsort(-sizes[order], kind="stable")]
    is_ranked = shuffled is not None or np.ptp(gains) > 0
    is_driver = is_ranked & (sizes > np.maximum(deviations, _LEAST_SHARE * sizes.max()))
    drivers = order[is_driver[order]].tolist() if not study.comparison or study.comparison.has_skill else []
    return ColumnRanking(order.tolist(), drivers, shuffled)


def _shuffled(study: Study, columns: np.ndarray) -> explain.Importances:
    """Rare outcomes are drawn in full, but their cells are swapped for those of all rows."""
    assert study.truth and study.comparison
    model = study.model
    key = (study.comparison.order or study.comparison.main).key
    width = model.ensemble.trees.width if model.ensemble else 50
    work = len(model.member_weights) * width + 40 * model.schema.n_features
    size = np.clip(_SHUFFLE_WORK / (work * _SHUFFLES * max(1, len(columns))), 500, 10_000)
    rows, factors = study.sample_by_outcome(int(size))
    metrics = {target: by_key[key].on(rows, factors) for target, by_key in enumerate(study.metrics) if key in by_key}
    inputs = study.inputs[rows].astype(np.float64)
    offset = study.truth.take(rows).offset
    is_loss = next(iter(metrics.values())).is_loss
    shares = target_shares(list(metrics.values()))

    def loss(inputs: Matrix) -> float:
        predicted = study.predict(inputs, offset)
        return (1 if is_loss else -1) * float(shares @ [metric.of(predicted[at]) for at, metric in metrics.items()])

    rises = np.zeros((inputs.shape[1], _SHUFFLES))
    least = loss(inputs)
    donors = [study.random.choice(len(study.rows), len(rows), replace=False) for _ in range(_SHUFFLES)]
    for column in columns:
        cells = column_of(study.inputs, column)
        rises[column] = [loss(with_column(inputs, column, cells[drawn])) - least for drawn in donors]
        inputs = with_column(inputs, column, cells[rows])
    measure = f"{'Rise' if is_loss else 'Fall'} in {name_in_sentence(key)} when shuffled"
    measure += ", over the baseline's" * (is_loss and len(metrics) > 1)
    return explain.Importances(model.schema.names, np.nan_to_num(rises), measure)


def importance_section(study: Study, ranking: ColumnRanking) -> Section | None:
    model = study.model
    pictures = []
    if len(ranking.order) == 1:
        return None
    draw = partial(plot.importances, max_columns=_RANKED_COLUMNS)
    if ranking.shuffled:
        caption = "How much worse the model gets when a column is shuffled. Related columns cover for each other."
        pictures.append(Picture.of("On these rows", caption, partial(draw, ranking.shuffled)))
    if model.ensemble and (gains := explain.importances(model)).importances.any():
        caption = "What each column's splits gained in training. This flatters columns with many values."
        pictures.append(Picture.of("In training", caption, partial(draw, gains)))
    explained = _shap_pictures(study) if model.tree_sum else []
    return Section("Which columns matter", [pictures, explained]) if pictures or explained else None


def _shap_pictures(study: Study) -> list[Picture]:
    model = study.model
    trees = study.model.member_trees
    pictures = []
    size = (6.4, 1.8 + 0.4 * min(8, study.inputs.shape[1]))

    def shap_values(rows: np.ndarray) -> explain.ShapValues:
        return explain.shap_values(model, study.decode(study.inputs[rows]))

    if len(model.baseline) <= 2 * MANY_CLASSES:
        work = max(len(trees.left) * min(trees.width, 4), 50 * study.inputs.shape[1] * len(model.baseline))
        rows, factors = study.sample_by_prediction(int(np.clip(_SHAP_WORK / work, 64, 1000)))
        caption = f"How far each column moves the score from its average, on {format_count(len(rows), 'row')}."
        caption += " Rows rated high are drawn more often." * bool(np.ptp(factors) and len(model.baseline) <= 2)
        values = shap_values(rows)
        offsets = [term.column for term in model.terms if isinstance(term, Offset)]
        values.values[:, offsets] = 0  # an exposure would dwarf what was learned
        draw = partial(plot.shap_summary, values, max_columns=min(8, study.inputs.shape[1] - len(offsets)))
        pictures.append(Picture.of("SHAP values", caption, draw, size))
    scores = study.predicted[0].max(axis=1) if study.positive is None else study.predicted[0][:, study.positive]
    row = scores.argsort(kind="stable")[int((0.5 if model.classes and study.positive is None else 0.998) * len(scores))]
    caption = f"The steps from a typical row to the prediction for row {study.rows[row] + 1:,} of the table"
    caption += ", leaving out its offset." if model.needs_offset else "."
    draw = partial(plot.shap_waterfall, shap_values(np.array([row])), max_columns=8)
    return [*pictures, Picture.of("One row in full", caption, draw, size)]
