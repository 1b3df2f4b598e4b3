"""Pictures and tables of how well numbers, rates and series are predicted."""

from functools import partial
from typing import Any

import numpy as np

from aranya import plot
from aranya.data.table import column_of
from aranya.data.wording import format_amount, format_cell, format_share, shortened
from aranya.evaluation import metrics
from aranya.evaluation.experience import Experience
from aranya.evaluation.timeline import series_of
from aranya.plot.rates import draw_experience
from aranya.plot.times import draw_over_time
from aranya.report.page import Picture
from aranya.report.study import Study

_HALF = (6.4, 4.2)
_LOW = (6.4, 3.2)
_COVERAGE = 0.9
_SERIES = {"The largest series": 1.0, "A middling series": 0.5, "A small series": 0.1}


def rate_name(study: Study) -> str:
    name = shortened(study.names[0], 20) if study.names else "target"
    return f"{name} per unit of {shortened(study.exposure_name, 16)}" if study.exposure_name else f"Mean {name}"


def number_parts(study: Study) -> list[Any]:
    assert study.truth is not None
    y = study.truth.y[:, 0]
    predicted = study.predicted[0][:, 0]
    weights = study.weights
    if study.is_rate:
        exposure = study.truth.exposure(study.model)
        bands = partial(draw_experience, Experience.of(y, predicted, exposure, weights), rate_name(study))
        named_exposure = exposure if study.exposure_name else None
        lorenz = partial(plot.lorenz, y, predicted, exposure=named_exposure, sample_weight=weights)
        caption = "The two should agree, and rise steeply."
        deciles = Picture.of("Actual against expected by decile", caption, bands, _HALF)
        caption = "The further above the dashed line, the better risks are told apart."
        return [[deciles, Picture.of("Lorenz curve", caption, lorenz, _HALF)]]
    draw = partial(plot.residuals, y, predicted, sample_weight=weights)
    caption = "Perfect predictions would lie on the dashed line."
    actual = Picture.of("True against predicted", caption, partial(draw, kind="actual"), _HALF)
    return [[actual, Picture.of("Residuals", "Above the dashed line, the model predicts too little.", draw, _HALF)]]


def bounds_of(study: Study) -> tuple[np.ndarray, float] | None:
    """Return each row's interval, and the share of the rows that it is meant to hold."""
    model = study.model
    if len(model.quantiles) > 1:
        return study.predicted[0][:, [0, -1]], model.quantiles[-1] - model.quantiles[0]
    if model.intervals is None or model.intervals.shares[-1] < _COVERAGE or study.truth is None or study.is_rate:
        return None
    table = study.what_if.table(study.inputs)
    return study.what_if.model.predict_interval(table, _COVERAGE, study.truth.offset), _COVERAGE


def interval_parts(study: Study, bounds: tuple[np.ndarray, float] | None) -> list[str]:
    if bounds is None or study.truth is None:
        return []
    low, high = bounds[0].T
    y = study.truth.y[:, 0]
    held = metrics.mean((low <= y) & (y <= high), study.weights)
    width = metrics.mean(high - low, study.weights)
    return [
        f"The {format_share(bounds[1])} prediction interval holds the truth in {format_share(held)} of these rows, "
        f"and is {format_amount(width, 3)} wide on average."
    ]


def time_parts(study: Study, bounds: tuple[np.ndarray, float] | None) -> list[Any]:
    """All rows together, and then a few single series with their intervals."""
    truth = study.truth
    has_many_classes = study.model.classes and study.positive is None
    if truth is None or truth.timeline is None or truth.stamps is None or has_many_classes:
        return []
    columns = study.model.schema.columns
    predicted = study.predicted[0]
    keys = truth.timeline.keys
    times = truth.stamps[:, 0]
    if study.positive is None:
        lines = [truth.y[:, 0], predicted[:, predicted.shape[1] // 2], *(() if bounds is None else bounds[0].T)]
        name = shortened(study.names[0], 24) if study.names else "target"
    else:
        lines = [study.codes == study.positive, predicted[:, study.positive]]
        name = f"share of {study.model.classes[0][study.positive]}"
    is_one_series = keys == () and study.positive is None
    draw = partial(draw_over_time, columns[truth.timeline.time])
    caption = "The mean of each period's rows." * (not is_one_series)
    caption += " The band is the mean of their own intervals." * (bounds is not None and keys is None)
    measure = name if is_one_series else name.capitalize() if study.model.classes else f"Mean {name}"
    pools = keys is None or study.positive is not None
    together = partial(draw, times, lines[:2] if keys else lines, study.weights, measure, pools)
    pictures = [Picture.of("Over time", caption, together, _LOW if keys and study.positive is None else (13.1, 3.6))]
    if keys and study.positive is None:
        series = series_of(truth.stamps)
        counts = np.bincount(series)
        long = np.flatnonzero(counts >= counts.max() / 2)
        by_size = long[(np.bincount(series, np.abs(lines[0])) / counts)[long].argsort(kind="stable")]
        titles = {by_size[int(place * (len(by_size) - 1))]: title for title, place in reversed(_SERIES.items())}
        for number, title in reversed(titles.items()):
            rows = np.flatnonzero(series == number)
            first = {key: format_cell(columns[key], column_of(study.inputs, key)[rows[0]]) for key in keys}
            cells = [f"{columns[key].name}: {cell}" for key, cell in first.items()]
            alone = partial(draw, times[rows], [line[rows] for line in lines], study.weights[rows], name)
            pictures.append(Picture.of(title, "; ".join(cells), alone, _LOW))
    return [pictures]
