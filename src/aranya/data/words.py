"""Free text as terms: its words, its pairs of words, and runs of letters within words. It works in any script."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.caching import cached_property

FRAGMENT = "#"  # starts a run of letters. No word has it, and the run has a space where its word starts or ends

# `\w` would part Indic words at their vowel signs. Chinese and Japanese have no spaces, so each character is a word.
_SEPARATORS = r"\s!-/:-@\[-`{-~\xa1-\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u2000-\u200b\u200e-\u206f\u3000-\u303f"
_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = f"[{_IDEOGRAPHS}]|[^{_SEPARATORS}{_IDEOGRAPHS}]+"
_MAX_TERMS = 40_000


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that several of a column's texts share, and the inverse document frequency of each."""

    terms: tuple[str, ...]
    rarities: np.ndarray

    @classmethod
    def fit(cls, texts: Sequence[str], fewest_texts: int) -> tuple["Vocabulary", Any]:
        """Also return `find(texts)`. The texts should be distinct, so that no one text's terms are kept."""
        words = list(map(word_finder(), texts))
        by_word, distinct = _counted(words, list)
        (phrases, terms), (runs, fragments) = _counted(words, _with_pairs), _counted(distinct, _fragments)
        found = scipy.sparse.hstack([phrases, by_word @ runs], "csr")
        counts, terms = np.bincount(found.indices, minlength=found.shape[1]), np.append(terms, fragments)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(_MAX_TERMS, np.count_nonzero(counts >= fewest_texts))])
        rarities = (1 + _core.log((1 + len(texts)) / (1.0 + counts[kept]))).astype(np.float32)
        return cls(tuple(terms[kept]), rarities), _marks(found[:, kept])

    def find(self, texts: Iterable[str]) -> Any:
        """Return a sparse row of 0 and 1 for each text. Each distinct word is taken apart only once."""
        words, (phrases, fragments) = list(map(word_finder(), texts)), self._counters
        by_word, distinct = _counted(words, list)
        return _marks(phrases.transform(words) + by_word @ fragments.transform(distinct))

    def weigh(self, found: Any) -> Any:
        """Return TF-IDF rows, in which the words and the fragments each have a length of 1."""
        weights, rows = self.rarities[found.indices], np.arange(found.shape[0]).repeat(np.diff(found.indptr))
        parts = 2 * rows + self.is_fragment[found.indices]
        weights = weights / np.sqrt(np.bincount(parts, weights * weights))[parts]
        return scipy.sparse.csr_array((weights.astype(np.float32), found.indices, found.indptr), found.shape)

    @cached_property
    def is_fragment(self) -> np.ndarray:
        return np.array([term.startswith(FRAGMENT) for term in self.terms], bool)

    @cached_property
    def _counters(self) -> list[Any]:
        return [_vectoriser(analyzer=own, vocabulary=self.terms).fit([]) for own in (_with_pairs, _fragments)]

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}


@cache
def word_finder() -> Callable[[str], list[str]]:
    return _vectoriser(token_pattern=_WORD, preprocessor=_folded).build_analyzer()


@cache
def _run_finder() -> Callable[[str], list[str]]:
    return _vectoriser(analyzer="char_wb", ngram_range=(3, 4)).build_analyzer()


def _with_pairs(words: list[str]) -> list[str]:
    return [*words, *map(" ".join, pairwise(words))]


def _fragments(word: str) -> list[str]:
    return [FRAGMENT + run for run in _run_finder()(word)]


def _counted(items: Iterable[Any], terms_of: Callable[[Any], list[str]]) -> tuple[Any, np.ndarray]:
    """Return the counts of whatever terms there are, and those terms."""
    counter = _vectoriser(analyzer=terms_of)
    counts = counter.fit_transform([*items, "??"])[:-1]  # scikit-learn refuses to find nothing at all
    return counts, counter.get_feature_names_out()


def product(table: Any, dense: np.ndarray) -> np.ndarray:
    """As `table @ dense` for a float32 sparse matrix, but the same on every processor."""
    table, columns = table.tocsr(), dense[:, None] if dense.ndim == 1 else dense
    result = np.empty((table.shape[0], columns.shape[1]), np.float32)
    _core.sparse_product(table.indptr, table.indices, table.data, columns, result)
    return result[:, 0] if dense.ndim == 1 else result


def _marks(counts: Any) -> Any:
    marks = scipy.sparse.csr_array(counts)
    marks.sort_indices()  # the order in which a score is added up
    marks.data[:] = 1
    return marks


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _vectoriser(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer  # only now, as it is slow to import

    return CountVectorizer(lowercase=False, dtype=np.float32, **settings)
