"""What a report says. Each costly part works on a sample of the rows, so that large tables stay quick."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_random_state

from aranya import explain, plot
from aranya.classic.born_again import Lesson, imitate, schema_like
from aranya.data.decoding import TableMaker
from aranya.data.table import Matrix, column_of
from aranya.explain.models import (
    Probe,
    class_lists,
    some_rows,
)
from aranya.explain.overview import facts, reading
from aranya.explain.permutation import score_falls
from aranya.explain.scores import Truth, measures, predictions, wording
from aranya.explain.wording import format_cell, format_count, format_number
from aranya.extras import require
from aranya.growth.limits import Limits
from aranya.model.as_estimator import AsEstimator
from aranya.model.model import Model, model_of
from aranya.plot.curves import recorded_curves
from aranya.report.page import Picture, Report, Section, Table
from aranya.report.scores import score_section

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 10_000_000
_LISTED_COLUMNS, _RANKED_COLUMNS, _DRAWN_COLUMNS, _DRAWN_CLASSES = 100, 15, 6, 8
_SHUFFLED_ROWS, _SHUFFLED_COLUMNS, _EFFECT_ROWS = 2000, 30, 300
_SHAP_WORK = 2e8  # rows times nodes
_SCORED_PROBABILITIES = 10_000_000  # rows times classes
_LEAVES, _IMITATED_CLASSES, _IMITATED_COLUMNS = 12, 100, 2000


def report(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    title: str | None = None,
    random_state: Any = 0,
) -> Report:
    """Describe a fitted model on some rows, which are best ones that it hasn't seen.

    Without `y` there are no scores. `sample_weight`, a ranker's `groups` and an `offset` count in the scores.
    """
    model = model_of(model).with_texts_of(X)
    for module in ("jinja2", "matplotlib"):  # before any work
        require(module, "plot")
    inputs, random = model.encode_inputs(X), check_random_state(random_state)
    n_rows = inputs.shape[0]
    truth = None if y is None else Truth.read(model, n_rows, y, sample_weight, groups, offset)
    sample = some_rows(n_rows, int(np.clip(_SAMPLE_CELLS * n_rows // max(1, inputs.size), 100, _SAMPLE_ROWS)), random)
    decode = TableMaker(X, model.schema, inputs).decode
    sample_table = decode(inputs[sample])

    importance, order = _importance_section(model, X, truth, decode, inputs, random)
    sections = [
        Section("The model", [Table((), list(facts(model).items()))]),
        None if truth is None else _score_section(model, X, truth, decode, inputs, random),
        _learning_section(model),
        importance,
        _effects_section(model, sample_table, inputs[sample], order, random),
        _small_tree_section(model, sample_table, inputs[sample], random),
        _columns_section(model, inputs, order),
    ]
    lead = f"{model.name}, examined on {format_count(n_rows, 'row')}."
    lead += " No true values were given, so there are no scores." * (truth is None)
    return Report.of(title or "Model report", lead, [own for own in sections if own])


def _score_section(
    model: Model, X: Any, truth: Truth, decode: Any, inputs: Matrix, random: np.random.RandomState
) -> Section:
    classes, rows = sum(map(len, class_lists(model))), np.flatnonzero(truth.weights)
    if len(rows) * classes <= _SCORED_PROBABILITIES:
        return score_section(model, X, truth)
    rows = rows[some_rows(len(rows), _SCORED_PROBABILITIES // classes, random)]
    section = score_section(model, decode(inputs[rows]), truth.take(rows))
    return replace(section, parts=[f"These are for a sample of {len(rows):,} rows.", *section.parts])


def _learning_section(model: Model) -> Section | None:
    if model.history.oob_curve is not None:
        caption = (
            "Each training row is predicted by the trees that never saw it. Once this is flat, more trees won't help."
        )
        return Section(
            "How it learned", [[Picture.of("Out-of-bag score", caption, partial(plot.oob_curve, model), (8, 3.6))]]
        )
    curves = recorded_curves(model)[1]
    if not curves:
        return None
    caption = "As recorded while the model was fitted."
    if "validation" in curves:
        caption += " The validation rows were held out, and rounds past their best point only fit noise."
    if len((model.history.choices or {}).get("members", ())) > 1:
        caption += " These curves are booster 1's."
    if (model.history.choices or {}).get("refitted_on_all_rows"):
        caption += " The model was then fitted again on all rows, so its own number of rounds may differ."
    return Section(
        "How it learned", [[Picture.of("Learning curve", caption, partial(plot.learning_curve, model), (8, 3.6))]]
    )


def _importance_section(
    model: Model, X: Any, truth: Truth | None, decode: Any, inputs: Matrix, random: np.random.RandomState
) -> tuple[Section | None, np.ndarray]:
    """Also return the columns in order of importance, by the best measure at hand."""
    ranking, pictures, explained = None, [], []
    draw = partial(plot.importances, max_columns=_RANKED_COLUMNS)
    if model.ensemble:
        ranking = explain.importances(model)
        caption = "What each column's splits gained in training. This flatters columns with many values."
        pictures.append(Picture.of("In training", caption, partial(draw, ranking)))
    order = np.arange(inputs.shape[1]) if ranking is None else ranking.order
    if truth is not None and measures(model, truth):
        ranking = _shuffled(model, X, truth, order if ranking is None else order[:_SHUFFLED_COLUMNS], random)
        caption = "How much worse the model gets when a column is shuffled. Related columns cover for each other."
        pictures.append(Picture.of("On these rows", caption, partial(draw, ranking)))
        order = order[np.argsort(-ranking.importances_mean[order], kind="stable")]
    if ensemble := model.tree_sum:
        trees = model.member_trees
        work = max(len(trees.left) * min(trees.width, 4), 50 * inputs.shape[1] * ensemble.n_outputs)
        rows = some_rows(inputs.shape[0], int(np.clip(_SHAP_WORK / work, 64, 1000)), random)
        values = explain.shap_values(model, decode(inputs[rows]))
        caption = f"How far each column moves the {values.scale} from its average, on {format_count(len(rows), 'row')}."
        explained = [
            Picture.of("SHAP values", caption, partial(plot.shap_summary, values, max_columns=10), (6.4, 4.6)),
            Picture.of(
                "One row in full",
                f"The steps from the average to the {values.scale} of row {rows[0] + 1:,} of the table.",
                partial(plot.shap_waterfall, values, max_columns=8),
                (6.4, 4.6),
            ),
        ]
    return Section("Which columns matter", [pictures, explained]) if pictures else None, order


def _shuffled(
    model: Model, X: Any, truth: Truth, columns: np.ndarray, random: np.random.RandomState
) -> explain.Importances:
    rows = np.flatnonzero(truth.weights)
    if truth.groups is None:
        rows = rows[some_rows(len(rows), _SHUFFLED_ROWS, random)]
    else:  # whole queries
        rows = rows[
            np.argsort(random.permutation(truth.groups.max() + 1)[truth.groups[rows]], kind="stable")[:_SHUFFLED_ROWS]
        ]
    probe, truth = Probe(model, X), truth.take(rows)
    main = [measures(model, truth, target)[0] for target in range(model.n_targets)]
    name, (sign, change) = wording(main[0].key)[0], (-1, "Rise") if main[0].is_loss else (1, "Fall")

    def score(inputs: Matrix) -> float:
        given = predictions(probe.model, probe.table(inputs), truth)
        return sign * float(np.mean([measure.of(own) for measure, own in zip(main, given, strict=True)]))

    falls = np.nan_to_num(score_falls(model, score, probe.inputs[rows], 3, random, columns))
    name = name.lower() if name.endswith("loss") else name
    return explain.Importances(model.schema.names, falls, f"{change} in {name} when shuffled")


def _effects_section(
    model: Model, X: Any, inputs: Matrix, order: np.ndarray, random: np.random.RandomState
) -> Section | None:
    pictures, tables, schema, most_outputs = [], [], model.schema, 1
    for index in order[:_DRAWN_COLUMNS].tolist():
        column, cells = schema.columns[index], column_of(inputs, index)
        if column.vocabulary:
            tables.append(_words_table(model, index))
        if column.vocabulary or not np.isfinite(cells).any() or len(np.unique(cells)) == 1:
            continue
        size = 15 if column.kind == "category" else 40
        for name, caption in _views_of(model, index, size).items():
            found = explain.partial_dependence(
                model,
                X,
                name,
                kind="both",
                grid_resolution=size,
                percentiles=(0.01, 0.99),
                max_rows=_EFFECT_ROWS,
                random_state=random,
            )
            spans = np.ptp(found.average, axis=1)
            kept, most_outputs = np.sort(np.argsort(-spans, kind="stable")[:_DRAWN_CLASSES]), len(spans)
            found = replace(found, average=found.average[kept], output_names=[found.output_names[k] for k in kept])
            pictures.append(Picture.of(name, caption, partial(plot.partial_dependence, found), (6.4, 3.6)))
    text = (
        "Each picture sets one column to a range of values and leaves the rest of every row as it is. "
        "It shows what the model does, which need not be what causes the outcome."
    )
    text += f" The {_DRAWN_CLASSES} lines that move most are drawn." * (most_outputs > _DRAWN_CLASSES)
    parts: list[Any] = [*([text, pictures] if pictures else []), *tables]
    return Section("What the main columns do", parts) if parts else None


def _words_table(model: Model, index: int) -> Table:
    rows = []
    for label, effects in list(explain.words(model, index).items())[:_DRAWN_CLASSES]:
        raising, lowering = ([word for word, own in effects.items() if own * sign > 0] for sign in (1, -1))
        rows.append((label, ", ".join(raising), ", ".join(reversed(lowering))))
    return Table((f"Words of {model.schema.columns[index].name}", "Raised by", "Lowered by"), rows)


def _views_of(model: Model, index: int, size: int) -> dict[str, str]:
    """Return what to draw for a column, with captions. A date is drawn as those of its parts that matter."""
    schema, column = model.schema, model.schema.columns[index]
    features = [feature for feature, sources in enumerate(schema.feature_sources) if sources == (index,)]
    if column.kind != "datetime" or len(features) == 1:
        return {column.name: "Its most frequent categories." * (len(column.levels) > size)}
    trees = model.member_trees
    gains = np.bincount(trees.feature, trees.gain, schema.n_features)[features]
    names = [
        schema.feature_names[features[place]] for place in np.argsort(-gains)[:2] if gains[place] >= gains.max() / 3
    ]
    return {
        name: "Each date brings its own weekday and season, so the line may jump." * (name == column.name)
        for name in names
    }


def _small_tree_section(model: Model, X: Any, inputs: Matrix, random: np.random.RandomState) -> Section | None:
    is_one_tree = model.tree_sum is not None and len(model.member_trees) == 1
    if is_one_tree and (model.history.fidelity is not None or model.member_trees.sizes[0] < 4 * _LEAVES):
        tree, title, text = model, "The tree", "The model is this tree. Its shares of rows are those in training."
    elif len(class_lists(model)) > 1 or inputs.shape[0] < 20:
        return None
    elif sum(map(len, class_lists(model))) > _IMITATED_CLASSES or inputs.size > _IMITATED_COLUMNS * inputs.shape[0]:
        return None  # slow to teach, and a few leaves would say little. A sparse table's size counts its non-zeros
    else:
        leaves = int(np.clip(sum(map(len, class_lists(model))) + 4, _LEAVES, 32))
        lesson = Lesson(model.task, Limits(leaves, min_rows=20), validation_fraction=0.25, threads=model.threads())
        draws = np.random.RandomState(random.randint(2**31 - 1))
        tree = imitate(AsEstimator.at_unit_exposure(model), X, schema_like(model), inputs, lesson, draws)
        agrees = (
            f"gives the model's class for {tree.history.fidelity:.1%} of"
            if model.classes
            else f"has an R² of {tree.history.fidelity:.3f} against the model's predictions on"
        )
        title, size = "The model as one small tree", format_count(tree.member_trees[0].n_leaves, "leaf")
        text = (
            f"A born-again tree of {size} was taught to imitate the model. Fidelity: it {agrees} "
            f"{format_count(tree.history.rows_kept_aside or 0, 'row')} that were kept aside. "
            "The lower that is, the more of the model this tree leaves out."
        )
    text += " A percentage beside a class is its probability." * bool(model.classes)
    with_gaps = np.flatnonzero(_gap_counts(inputs))
    picture = Picture.of(
        "Tree",
        "Start at the root, and answer each test.",
        partial(plot.plot_tree, tree, compact=True, fontsize=11, missing=with_gaps),
    )
    rules = sorted(explain.rules(tree, missing=with_gaps), key=lambda rule: -rule.share)
    rows = [(rule.test or "always", rule.outcome, f"{rule.share:.1%}") for rule in rules[:32]]
    return Section(title, [text, [picture], Table(("If", "Then", "Rows"), rows, (2,))])


def _columns_section(model: Model, inputs: Matrix, order: np.ndarray) -> Section:
    schema, gaps, rows = model.schema, _gap_counts(inputs) / inputs.shape[0], []
    for index in order[:_LISTED_COLUMNS]:
        column, cells = schema.columns[index], column_of(inputs, index)
        cells = cells[~np.isnan(cells)]
        if not len(cells) or column.vocabulary:
            span = ""
        elif column.kind in ("category", "boolean"):
            values, counts = np.unique(cells, return_counts=True)
            span = f"most often {format_cell(column, values[counts.argmax()])} ({counts.max() / inputs.shape[0]:.0%})"
        else:
            span = " to ".join(format_cell(column, value, 4) for value in (cells.min(), cells.max()))
        rows.append(
            (
                column.name,
                reading(schema, index),
                span,
                f"{format_number(100 * gaps[index], 2)}%" if gaps[index] else "",
            )
        )
    text = "The most important come first. A category that the model never saw counts as missing."
    text += f" These are {len(rows)} of the {len(order):,} columns." * (len(rows) < len(order))
    return Section(
        "How each column was read", [text, Table(("Column", "Read as", "In these rows", "Missing"), rows, (3,))]
    )


def _gap_counts(inputs: Matrix) -> np.ndarray:
    if scipy.sparse.issparse(inputs):
        return np.bincount(inputs.indices[np.isnan(inputs.data)], minlength=inputs.shape[1])
    return np.isnan(inputs).sum(axis=0)
