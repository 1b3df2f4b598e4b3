"""Whether a model beats its baseline by more than chance would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from aranya.explain.scores import Measure, name_in_sentence
from aranya.explain.truth import Truth, class_codes
from aranya.explain.wording import format_brief, format_share
from aranya.model.model import Model

_MOST_BATCHES, _FEWEST_BATCHES, _ROWS_PER_BATCH, _CONFIDENCE = 20, 4, 5, 0.99
_OF_ORDER = ("roc_auc", "gini")


@dataclass(frozen=True)
class Comparison:
    key: str
    model: float
    baseline: float
    is_loss: bool
    doubt: float  # how much of a lead chance could give; NaN if the rows are too few to tell
    n_targets: int  # of several, losses are shares of the baseline's

    @property
    def lead(self) -> float:
        return self.baseline - self.model if self.is_loss else self.model - self.baseline

    @property
    def is_better(self) -> bool:
        return bool(self.lead > self.doubt + 1e-6 * abs(self.baseline))

    def __str__(self) -> str:
        if self.n_targets > 1 and self.is_loss:
            return f"its {name_in_sentence(self.key)} is on average {format_share(self.model)} of the baseline's"
        text = f"its {name_in_sentence(self.key)} is {format_brief(self.model)} against {format_brief(self.baseline)}"
        if not (self.is_loss and self.is_better):
            return text
        return f"{text}, which is {format_share(self.lead / self.baseline)} less error"


@dataclass(frozen=True)
class Verdict:
    main: Comparison
    order: Comparison | None  # if only its order of the rows beats the baseline
    naive: Comparison | None  # against a forecast of no change, if that is the harder baseline and the other is beaten

    @property
    def has_skill(self) -> bool:
        return self.main.is_better or self.order is not None

    def __str__(self) -> str:
        main, naive = self.main, self.naive
        if naive:
            way = (
                "better than" if naive.is_better else "not clearly better than" if naive.lead > 0 else "no better than"
            )
            return f"The model is {way} a forecast of no change: {naive}." + " It does beat a constant." * (
                not naive.is_better
            )
        if main.is_better:
            return f"The model is better than the baseline: {main}."
        if self.order:
            doubt = "are not clearly better" if main.lead > 0 else "can't be taken at face value"
            return f"The model ranks rows better than the baseline: {self.order}. But its figures {doubt}: {main}."
        if main.lead > 0 and np.isnan(main.doubt):
            return f"These rows are too few to tell the model from the baseline: {main}."
        chance = ", a gap that chance could give" * (main.lead > 0)
        return f"The model is no better than the baseline: {main}{chance}."


def judge(model: Model, truth: Truth, measures: Sequence[Sequence[Measure]], given: Sequence[np.ndarray]) -> Verdict:
    """Judge the mean over the targets. The doubt comes from a t-test of the lead in separate batches of the rows."""
    batches = _batches(model, truth)

    def compare(key: str) -> Comparison | None:
        pairs = [(own, its) for some, its in zip(measures, given, strict=True) for own in some if own.key == key]
        if not pairs:
            return None
        shares = target_shares([own for own, _ in pairs])

        def lead_on(rows: np.ndarray) -> float:
            parts = [(own.on(rows), its[rows]) for own, its in pairs]
            return float(shares @ [own.of(its) - own.of(own.baseline) for own, its in parts])

        leads = np.array([lead for rows in batches if np.isfinite(lead := lead_on(rows))])
        count, doubt = len(leads), np.nan
        if count >= _FEWEST_BATCHES:
            doubt = stdtrit(count - 1, _CONFIDENCE) * leads.std(ddof=1) / np.sqrt(count)
        scores = shares @ [(own.of(its), own.of(own.baseline)) for own, its in pairs]
        return Comparison(key, float(scores[0]), float(scores[1]), pairs[0][0].is_loss, float(doubt), len(pairs))

    main, naive = compare(measures[0][0].key), compare("rmse_vs_no_change")
    assert main is not None
    orders = () if main.is_better else map(compare, _OF_ORDER)
    order = next((own for own in orders if own and own.lead > 1.25 * own.doubt), None)  # a second try, so stricter
    losses = {own.key: own.of(own.baseline) for own in measures[0] if own.key.startswith("rmse")}
    is_harder = losses.get("rmse_vs_no_change", np.inf) < losses.get("rmse", 0)
    return Verdict(main, order, naive if is_harder and main.is_better else None)


def target_shares(measures: Sequence[Measure]) -> np.ndarray:
    """Return what each target's score counts for in their mean, so that a target's unit makes no difference."""
    if len(measures) == 1 or not measures[0].is_loss:
        return np.full(len(measures), 1 / len(measures))
    losses = np.array([own.of(own.baseline) for own in measures])
    varies = np.array([bool(np.ptp(own.known, axis=0).any()) for own in measures]) & (losses > 0)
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
