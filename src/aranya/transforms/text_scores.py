"""Learns a text column's features: a ridge regression on its terms, out of fold, and the words that tell most."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aranya.data.column import Column
from aranya.data.feature import Derived, OfText, distinct_texts
from aranya.data.prose import has_many_worded_texts
from aranya.data.rows import Rows
from aranya.data.words import Vocabulary, product
from aranya.threads import map_in_threads
from aranya.transforms.target_encoder import TargetEncoder, added_share, on_grid
from aranya.transforms.text import TextScore, Word

MAX_TEXTS = 50_000  # that are learnt from
MOST_ROWS_OF_A_RARE_TEXT = 5
_MAX_SCORES = 32
_MAX_WORDS = 24
_PENALTY = np.float32(4)
_STEPS = 12  # of conjugate gradients
_MOST_ROWS_A_TEXT = 20.0  # a text that recurs has quirks of its own, which its terms shouldn't all be blamed for
_WORD_SIGMAS = 4.0


def may_be_text(column: Column) -> bool:
    """Whether a column's words are worth a try: it has many distinct strings, which are made of words."""
    return column.prose == "recurring" or has_many_worded_texts(column.levels)


def is_prose(column: Column) -> bool:
    """Whether it has phrases or sentences, whether or not they recur."""
    return bool(column.prose)


def is_free_text(column: Column, n_rows: int) -> bool:
    """Whether it has phrases of which next to none recur. Those are no categories, and a model must not keep them."""
    if column.vocabulary and not column.vocabulary.keeps_symbols:  # of a model in an older format that is continued
        return not column.recurs
    return column.prose == "free"


@dataclass(frozen=True, eq=False)
class LearntText:
    source: int
    vocabulary: Vocabulary
    pairs: Sequence[tuple[Derived, np.ndarray]]  # features, and the training rows' values. No score saw its row's fold


class TextLearner:
    """Every worker learns from all workers' distinct texts, and from exact sums of their rows."""

    def __init__(self, encoder: TargetEncoder, rows: Rows, source: int, texts: np.ndarray, most_texts: int) -> None:
        self._rows = rows
        self._source = source
        self._column = encoder.schema.columns[source]
        self._distinct, self._codes = distinct_texts(texts)
        every = set().union(*rows.communicator.gather(self._distinct))
        self._sample = sorted(every, key=lambda text: (zlib.crc32(text.encode(errors="replace")), text))[:most_texts]
        places = {text: place for place, text in enumerate(self._sample)}
        # Missing values, and texts outside the sample, come after its last.
        self._places = np.array([*(places.get(text, len(places)) for text in self._distinct), len(places)])[self._codes]
        self._targets = list(encoder.targets(rows, sorted(encoder.classes[:_MAX_SCORES]), _MAX_SCORES))
        self._n_folds = 5 if len(self._targets) <= 4 else 3
        self._folds = encoder.coarse_folds(rows, self._n_folds).astype(np.intp)

    @property
    def rare_share(self) -> float:
        """Of the rows, those whose text has too few rows to speak for itself."""
        counts = self._rows.communicator.sum(np.bincount(self._places, minlength=len(self._sample) + 1))[:-1]
        return counts[counts <= MOST_ROWS_OF_A_RARE_TEXT].sum() / max(1, counts.sum())

    def learn(self, threads: int, needs_evidence: bool) -> LearntText | None:
        """Return None if no term recurs, or if the scores tell no more of unseen rows than the texts' own means do."""
        if vocabulary := self._column.vocabulary:  # of a model that is being continued
            found = vocabulary.find(self._sample)
        else:
            vocabulary, found = Vocabulary.fit(self._sample, 3)
        if not vocabulary.terms:
            return None
        weighed = vocabulary.weigh(found)
        amounts, exposures = np.stack([[*map(self._sums, both)] for _, *both in self._targets], axis=-1)
        priors = amounts[-1].sum(axis=0) / exposures[-1].sum(axis=0)
        excess = (amounts - priors * exposures)[:, :-1]
        sizes = exposures[:, :-1]
        typical = exposures[-1].sum(axis=0) / self._rows.total_rows
        damping = 1 / (typical + sizes / _MOST_ROWS_A_TEXT)
        transposed = weighed.T.tocsr()

        units = np.abs(excess[-1] * damping[-1]).max(axis=0) + 1e-300  # so that float32 has the range

        def solve(fold: int) -> np.ndarray:
            return _ridge(weighed, transposed, sizes[fold] * damping[fold], excess[fold] * damping[fold] / units)

        weights = map_in_threads(solve, range(self._n_folds + 1), threads)
        is_known = self._places < len(self._sample)
        cells = self._folds[is_known], self._places[is_known]
        guesses = np.array([product(weighed, of_fold) for of_fold in weights[:-1]], np.float64)[cells] * units
        if needs_evidence and not self._tell_more(guesses, (excess / (sizes + typical))[cells], is_known):
            return None
        scores = [
            TextScore(self._source, label, of_target.copy(), float(unit), float(prior))
            for (label, _, _), of_target, unit, prior in zip(self._targets, weights[-1].T, units, priors, strict=True)
        ]
        features = (*scores, *self._words(vocabulary, found, excess[-1] * damping[-1], sizes[-1] * damping[-1]))
        values = np.empty((len(features), len(self._rows)))
        values[:, is_known] = np.array([feature.of_terms(found, weighed) for feature in features])[:, cells[1]]
        values[: len(scores), is_known] = (guesses + priors).T
        others = np.unique(self._codes[~is_known])
        unseen = [None if code < 0 else self._distinct[code] for code in others.tolist()]
        of_unseen = OfText.of_texts(features, vocabulary, unseen)
        values[:, ~is_known] = of_unseen[:, others.searchsorted(self._codes[~is_known])]
        return LearntText(self._source, vocabulary, list(zip(features, values, strict=True)))

    def _sums(self, amounts: np.ndarray) -> np.ndarray:
        """Return by text the sums that each fold may learn from, and last those of all rows."""
        size = len(self._sample) + 1
        communicator = self._rows.communicator
        sums = np.bincount(self._folds * size + self._places, on_grid(amounts, communicator), self._n_folds * size)
        sums = communicator.sum(sums.astype(np.float64)).reshape(self._n_folds, size)
        others = sums.sum(axis=0) - sums
        return np.vstack([others, sums.sum(axis=0)])

    def _tell_more(self, guesses: np.ndarray, means: np.ndarray, is_known: np.ndarray) -> bool:
        rows = self._rows.take(np.flatnonzero(is_known), features=False)
        shares = [
            added_share(rows, amount[is_known], exposure[is_known], [means[:, at], guesses[:, at]])
            for at, (_, amount, exposure) in enumerate(self._targets)
        ]
        return max(shares) > max(0.002, 12 / rows.total_rows)

    def _words(
        self, vocabulary: Vocabulary, found: np.ndarray, excess: np.ndarray, sizes: np.ndarray
    ) -> Sequence[Word]:
        """Those whose texts differ from the rest by far more than chance."""
        variances = (excess * excess).sum(axis=0) / sizes.sum(axis=0)
        sums = found.T @ excess
        weights = found.T @ sizes
        chance = variances * weights * (1 - weights / sizes.sum(axis=0))
        squares = (sums * sums / np.where(chance > 1e-9 * variances, chance, np.inf)).max(axis=1)
        squares[vocabulary.is_fragment] = 0
        best = np.argsort(-squares, kind="stable")[:_MAX_WORDS]
        places = best[squares[best] > _WORD_SIGMAS**2].tolist()
        return [Word(self._source, vocabulary.terms[place], place) for place in places]


def _ridge(table: np.ndarray, transposed: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Solve (X'WX + λI) b = X's for each column of `weights` and `sums`, in a way that every processor repeats."""
    weights = weights.astype(np.float32)
    residual = product(transposed, sums.astype(np.float32))
    solution = np.zeros_like(residual)
    direction = residual.copy()
    norms = _dots(residual, residual)
    for _ in range(_STEPS):
        image = product(transposed, weights * product(table, direction)) + _PENALTY * direction
        step = (norms / (_dots(direction, image) + 1e-30)).astype(np.float32)
        solution += step * direction
        residual -= step * image
        before = norms
        norms = _dots(residual, residual)
        direction = residual + (norms / (before + 1e-30)).astype(np.float32) * direction
    return solution


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=0, dtype=np.float64)
