"""Whether a model beats its baseline by more than chance would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from aranya.data.wording import format_brief, format_share
from aranya.evaluation.metric_names import name_in_sentence
from aranya.evaluation.scores import Metric
from aranya.evaluation.truth import Truth, class_codes
from aranya.model.model import Model

_MOST_BATCHES = 20
_FEWEST_BATCHES = 4
_ROWS_PER_BATCH = 5
_T_QUANTILE = 0.99
_OF_ORDER = ("roc_auc", "gini")


@dataclass(frozen=True)
class MetricComparison:
    """One metric of a model and of its baseline."""

    key: str
    model: float
    baseline: float
    is_loss: bool
    margin: float  # how much of a lead chance could give; NaN if the rows are too few to tell
    n_targets: int  # of several, losses are shares of the baseline's

    @property
    def lead(self) -> float:
        return self.baseline - self.model if self.is_loss else self.model - self.baseline

    @property
    def is_better(self) -> bool:
        return bool(self.lead > self.margin + 1e-6 * abs(self.baseline))

    def __str__(self) -> str:
        if self.n_targets > 1 and self.is_loss:
            return f"its {name_in_sentence(self.key)} is on average {format_share(self.model)} of the baseline's"
        text = f"its {name_in_sentence(self.key)} is {format_brief(self.model)} against {format_brief(self.baseline)}"
        if not (self.is_loss and self.is_better):
            return text
        return f"{text}, which is {format_share(self.lead / self.baseline)} less error"


@dataclass(frozen=True)
class BaselineComparison:
    """Whether a model has skill. `str` says so in a sentence."""

    main: MetricComparison
    order: MetricComparison | None  # if only its order of the rows beats the baseline
    naive: MetricComparison | None  # against a forecast of no change, if that is harder and the constant is beaten

    @property
    def has_skill(self) -> bool:
        return self.main.is_better or self.order is not None

    def __str__(self) -> str:
        main = self.main
        if self.naive and self.naive.is_better:
            return f"The model is better than a forecast of no change: {self.naive}."
        if self.naive:
            way = "not clearly better" if self.naive.lead > 0 else "no better"
            return f"The model is {way} than a forecast of no change: {self.naive}. It does beat a constant."
        if main.is_better:
            return f"The model is better than the baseline: {main}."
        if self.order:
            caveat = "are not clearly better" if main.lead > 0 else "can't be taken at face value"
            return f"The model ranks rows better than the baseline: {self.order}. But its figures {caveat}: {main}."
        if main.lead > 0 and np.isnan(main.margin):
            return f"These rows are too few to tell the model from the baseline: {main}."
        chance = ", a gap that chance could give" * (main.lead > 0)
        return f"The model is no better than the baseline: {main}{chance}."


def compare_with_baseline(
    model: Model, truth: Truth, metrics: Sequence[dict[str, Metric]], predicted: Sequence[np.ndarray]
) -> BaselineComparison:
    """Compare the means over the targets, given each one's metrics and predictions.

    The margin comes from a t-test of the lead in separate batches of the rows.
    """
    batches = _batches(model, truth)

    def compare(key: str) -> MetricComparison | None:
        pairs = [(by_key[key], values) for by_key, values in zip(metrics, predicted, strict=True) if key in by_key]
        if not pairs:
            return None
        shares = target_shares([metric for metric, _ in pairs])

        def lead_on(rows: np.ndarray) -> float:
            differences = [np.subtract(*metric.on(rows).beside_baseline(values[rows])) for metric, values in pairs]
            return float(shares @ differences)

        leads = np.array([lead for rows in batches if np.isfinite(lead := lead_on(rows))])
        margin = np.nan
        if len(leads) >= _FEWEST_BATCHES:
            margin = stdtrit(len(leads) - 1, _T_QUANTILE) * leads.std(ddof=1) / np.sqrt(len(leads))
        score, baseline = shares @ [metric.beside_baseline(values) for metric, values in pairs]
        return MetricComparison(key, float(score), float(baseline), pairs[0][0].is_loss, float(margin), len(pairs))

    main = compare(next(iter(metrics[0])))
    assert main is not None
    if not main.is_better:
        # A second try at a lead, so the test is stricter.
        leading = (order for order in map(compare, _OF_ORDER) if order and order.lead > 1.25 * order.margin)
        return BaselineComparison(main, next(leading, None), None)
    losses = {key: metric.of(metric.baseline) for key, metric in metrics[0].items() if key.startswith("rmse")}
    is_harder = losses.get("rmse_vs_no_change", np.inf) < losses.get("rmse", 0)
    return BaselineComparison(main, None, compare("rmse_vs_no_change") if is_harder else None)


def target_shares(metrics: Sequence[Metric]) -> np.ndarray:
    """Return what each target's score counts for in their mean, so that a target's unit makes no difference."""
    if len(metrics) == 1 or not metrics[0].is_loss:
        return np.full(len(metrics), 1 / len(metrics))
    losses = np.array([metric.of(metric.baseline) for metric in metrics])
    varies = np.array([bool(np.ptp(metric.y, axis=0).any()) for metric in metrics]) & (losses > 0)
    return np.divide(1, losses * varies.sum(), out=np.zeros(len(losses)), where=varies)


def _batches(model: Model, truth: Truth) -> list[np.ndarray]:
    """Queries stay whole, and so do stretches of time. Other rows are dealt out, class by class."""
    rows = np.flatnonzero(truth.weights)
    count = min(_MOST_BATCHES, max(1, len(rows) // _ROWS_PER_BATCH))
    if truth.groups is None and truth.stamps is not None:
        return np.array_split(rows[np.argsort(truth.stamps[rows, 0], kind="stable")], count)
    rows = np.random.default_rng(0).permutation(rows)
    if model.classes:
        rows = rows[np.argsort(class_codes(truth.y[rows, 0], []), kind="stable")]
    places = (np.arange(len(rows)) if truth.groups is None else truth.groups[rows]) % count
    return [rows[places == place] for place in np.unique(places)]
