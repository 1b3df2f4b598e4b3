"""The section on what the main columns do, and the same in a sentence each."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from aranya import explain, plot
from aranya.data.decoding import decode_column
from aranya.data.table import Matrix, column_of
from aranya.data.wording import format_amount, format_share, quoted
from aranya.evaluation.experience import Experience
from aranya.evaluation.metrics import ratio
from aranya.evaluation.scores import MANY_CLASSES
from aranya.explain.grids import make_grid
from aranya.explain.models import class_lists, with_column
from aranya.explain.permutation import used_columns
from aranya.model.model import Model, Task
from aranya.plot.bars import draw_signed_bars
from aranya.plot.canvas import GREY, INK, Axes, label
from aranya.plot.rates import draw_experience
from aranya.report.drivers import ColumnRanking
from aranya.report.numbers import rate_name
from aranya.report.page import Folded, Picture, Section, Table
from aranya.report.sentences import in_words
from aranya.report.study import Study

_DRAWN_COLUMNS = 6
_DRAWN_OUTPUTS = 6
_ROWS = 400
_POINTS = 40
_LEVELS = 12
_WORDS = 8
_NAMED_COLUMNS = 4
_SIZE = (6.4, 3.6)


@dataclass(frozen=True)
class Effect:
    column: int
    sentence: str
    pictures: list[Picture]
    tables: list[Any]


def find_effects(study: Study, ranking: ColumnRanking) -> list[Effect]:
    model = study.model
    effects = []
    most = _NAMED_COLUMNS if len(model.baseline) > MANY_CLASSES else _DRAWN_COLUMNS
    inputs, weights = study.at_unit_exposure(study.sample_by_prediction(_ROWS))
    shown = {*ranking.drivers[:most], *used_columns(model, np.array(ranking.order))[:_NAMED_COLUMNS].tolist()}
    for index in [column for column in ranking.order if column in shown][:most]:
        if model.schema.columns[index].vocabulary:
            effects.append(_of_words(study, index))
        elif np.isfinite(column_of(inputs, index)).any() and len(np.unique(column_of(study.inputs, index))) > 1:
            effect = _of_values(study, index, inputs, weights)
            has_rates = study.is_rate and study.truth and model.n_targets == 1
            effects.append(_with_experience(study, effect, inputs, weights) if has_rates else effect)
    return effects


def effects_section(study: Study, effects: list[Effect]) -> Section | None:
    pictures = [picture for effect in effects for picture in effect.pictures]
    text = (
        "Each curve sets one column to a range of values and leaves the rest of every row as it is. "
        "It shows what the model does, which need not be what causes the outcome."
    )
    text += " The ticks under a curve part the rows into equal groups."
    text += " A relativity of 1.2 is a rate 20% above the average." * study.is_rate
    has_curves = any(not study.model.schema.columns[effect.column].vocabulary for effect in effects)
    parts: list[Any] = [*[text] * has_curves, pictures, *(table for effect in effects for table in effect.tables)]
    return Section("What the main columns do", parts) if pictures else None


def _of_values(study: Study, index: int, inputs: Matrix, weights: np.ndarray) -> Effect:
    column = study.model.schema.columns[index]
    cells = column_of(study.inputs, index)
    pictures = []
    sentences = []
    marks = cells[np.isfinite(cells)] if column.kind == "number" else None
    for name, caption in _views_of(study.model, index).items():
        found = _in_users_terms(study, _dependence(study, index, name, inputs, weights), inputs, weights)
        kept = np.argsort(-np.ptp(found.average, axis=1), kind="stable")[:_DRAWN_OUTPUTS]
        sentences.append(f"by {name}, " * (name != column.name) + in_words(found, kept[0], marks))
        caption += f"The {len(kept)} lines that move most." * (len(kept) < len(found.average))
        kept.sort()
        found = replace(found, average=found.average[kept], output_names=[found.output_names[at] for at in kept])
        pictures.append(Picture.of(name, caption, partial(_draw, found, marks), _SIZE))
    return Effect(index, sentences[0], pictures, [])


def _dependence(study: Study, index: int, name: str, inputs: Matrix, weights: np.ndarray) -> explain.PartialDependence:
    """The grid is made from all rows, since a sample would miss the ends."""
    model = study.model
    column = model.schema.columns[index]
    grids = {}
    if column.kind != "datetime":
        size = _LEVELS if column.kind == "category" else _POINTS
        grids[name] = decode_column(column, make_grid(model, index, column, column_of(study.inputs, index), size, None))
    return explain.partial_dependence(
        model,
        study.decode(inputs),
        name,
        kind="both" if study.horizon else "average",
        grid_resolution=3 * _POINTS,
        percentiles=None,
        custom_values=grids,
        sample_weight=weights,
    )


def _in_users_terms(
    study: Study, found: explain.PartialDependence, inputs: Matrix, weights: np.ndarray
) -> explain.PartialDependence:
    model = study.model
    if study.horizon and found.individual is not None:
        chances = np.average(study.horizon.lasting(found.individual), axis=1, weights=weights[weights > 0])
        name = f"lasting {study.horizon.wording}"
        return replace(found, average=chances, individual=None, output_names=[name], scale="probability")
    if study.is_rate and model.n_targets == 1:
        return replace(found, average=found.average / study.mean_rate(inputs, weights), scale="relativity")
    is_named = len(found.average) == len(study.names) and model.task is not Task.ranking and study.positive is None
    return replace(found, output_names=list(study.names)) if is_named else found


def _draw(found: explain.PartialDependence, cells: np.ndarray | None) -> Axes:
    """Show the level that the effect is measured from, and where the rows are."""
    ax = plot.partial_dependence(found)
    is_upright = bool(found.grid_values[0].dtype == object and ax.get_ylabel() == label(found.names[0], 48))
    if found.scale == "relativity":
        (ax.axvline if is_upright else ax.axhline)(1, color=GREY, linestyle="--", linewidth=1, zorder=1)
    if found.scale == "probability":
        (ax.set_xlim if is_upright else ax.set_ylim)(0, 1.08 * found.average.max() or 1)
    if cells is not None:
        ticks = np.quantile(cells, np.arange(0.025, 1, 0.05), method="nearest")
        ax.plot(ticks, np.full(len(ticks), 0.015), "|", color=INK, transform=ax.get_xaxis_transform(), scaley=False)
    return ax


def _views_of(model: Model, index: int) -> dict[str, str]:
    """Return what to draw for a column, with captions. A date is drawn as those of its parts that matter."""
    schema = model.schema
    column = model.schema.columns[index]
    features = [feature for feature, sources in enumerate(schema.feature_sources) if sources == (index,)]
    if column.kind != "datetime" or len(features) == 1:
        return {column.name: f"Its {_LEVELS} commonest categories. " * (len(column.levels) > _LEVELS)}
    trees = model.member_trees
    gains = np.bincount(trees.feature, trees.gain, schema.n_features)[features]
    gains[0] += sum(term.gain for term in model.terms if term.column == index)
    names = [schema.feature_names[features[at]] for at in np.argsort(-gains)[:2] if gains[at] >= gains.max() / 3]
    caption = "Each date brings its own weekday and season, so the line may jump. "
    return {name: caption if name == column.name else "" for name in names}


def _with_experience(study: Study, effect: Effect, inputs: Matrix, weights: np.ndarray) -> Effect:
    """A band's relativity comes from giving every row a value from that band."""
    assert study.truth is not None
    column = study.model.schema.columns[effect.column]
    cells = column_of(study.inputs, effect.column)
    exposure = study.truth.exposure(study.model)
    found = Experience.of(study.truth.y[:, 0], study.predicted[0][:, 0], exposure, study.weights, (column, cells))

    rows = []
    overall = study.mean_rate(inputs, weights)
    for band, name in enumerate(found.labels):
        drawn = study.random.choice(cells[found.bands == band], len(weights))
        relativity = study.mean_rate(with_column(inputs.copy(), effect.column, drawn), weights)
        actual = found.actual[band]
        expected = found.expected[band]
        rates = [format_amount(actual, 3), format_amount(expected, 3), f"{ratio(actual, expected):.2f}"]
        rows.append((name, format_share(found.shares[band]), *rates, f"{ratio(relativity, overall):.2f}"))
    share = f"Share of {study.exposure_name or 'rows'}"
    header = (column.name, share, "Actual", "Expected", "Actual / expected", "Relativity")
    draw = partial(draw_experience, found, rate_name(study))
    picture = Picture.of(f"Actual against expected by {column.name}", "", draw, _SIZE)
    table = Folded(f"Relativities of {column.name}, as a table", Table(header, rows, range(1, 6)))
    return replace(effect, pictures=[*effect.pictures, picture], tables=[table])


def _of_words(study: Study, index: int) -> Effect:
    name = study.model.schema.columns[index].name
    pictures = []
    sentences = []
    for score, effects in list(explain.words(study.model, index, _WORDS).items())[:_DRAWN_OUTPUTS]:
        subject, sign = _subject_of_score(study, score)
        words = sorted(effects, key=lambda word: -sign * effects[word])
        sizes = sign * np.array([effects[word] for word in words])
        raising, lowering = (
            ", ".join(quoted(words[at]) for at in np.argsort(-way * sizes)[:3] if way * sizes[at] > 0) or "no word"
            for way in (1, -1)
        )
        sentences.append(f"{subject} is raised by {raising}, and lowered by {lowering}")
        draw = partial(draw_signed_bars, words, sizes, f"Effect of the word alone on a score for {subject}")
        pictures.append(Picture.of(f"Words of {name}", f"Those that most raise and lower {subject}.", draw))
    return Effect(index, sentences[0] if sentences else "the trees split on its words", pictures, [])


def _subject_of_score(study: Study, score: str) -> tuple[str, int]:
    """Name what a text's linear score estimates, and say whether that rises or falls with it."""
    number = score.rpartition(" ")[2]
    if score.startswith("share of class"):
        index = int(number) if study.positive is None else study.positive
        return f"the chance of {quoted(class_lists(study.model)[0][index])}", 1 if index == int(number) else -1
    if number.isdigit():
        return study.target_names[int(number)], 1
    return "the risk" if study.horizon else study.names[0] if study.names else "the prediction", 1
