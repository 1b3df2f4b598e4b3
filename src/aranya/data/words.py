"""Free text as terms: its words, its pairs of words, and runs of letters within words. It works in any script."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import scipy.sparse

from aranya import _core
from aranya.caching import cached_property
from aranya.data.targets import distinct_integers

# Patterns of the regex module. Chinese and Japanese have no spaces, so each character is a word.
_IDEOGRAPH = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTERS_AND_DIGITS = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--{_IDEOGRAPH}--\p{{Variation_Selector}}]"
_SYMBOL = r"[[\p{P}\p{S}]--[.,]--\p{Extended_Pictographic}]"
# A word, as is c++; an ideograph or an emoji; a run of symbols, such as :) ; a lone symbol that isn't mere punctuation.
_WORD = rf"(?V1){_LETTERS_AND_DIGITS}+[+#]*|{_IDEOGRAPH}|\p{{Extended_Pictographic}}|{_SYMBOL}{{2,}}|[\p{{S}}!?#%&*@]"
# Thai, Lao, Khmer and Burmese have no spaces either. Their words are counted by length, and read by their n-grams.
_COUNTED_WORD = rf"(?V1)\p{{Line_Break=Complex_Context}}{{1,5}}|{_IDEOGRAPH}|{_LETTERS_AND_DIGITS}+"
_SPELLED_WORD = r"(?<![\p{L}\p{M}\p{N}])[\p{L}\p{M}]{3,}(?![\p{L}\p{M}\p{N}])"

# The words of models in formats 1 and 2, which drop all symbols.
_OLD_SEPARATORS = r"\s!-/:-@\[-`{-~\xa1-\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u2000-\u200b\u200e-\u206f\u3000-\u303f"
_OLD_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff"
_OLD_WORD = f"[{_OLD_IDEOGRAPHS}]|[^{_OLD_SEPARATORS}{_OLD_IDEOGRAPHS}]+"

# What starts a character n-gram among the terms, and no word. The n-gram has a space where its word starts or ends.
_FRAGMENT_MARK = "\t"
_OLD_FRAGMENT_MARK = "#"
_MAX_TERMS = 40_000


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that several of a column's texts share, and the inverse document frequency of each."""

    terms: tuple[str, ...]
    rarities: np.ndarray
    keeps_symbols: bool = False  # whether c++ and :) are words. They are not before format 3

    @classmethod
    def fit(cls, texts: Sequence[str], fewest_texts: int) -> tuple["Vocabulary", Any]:
        """Also return `find(texts)`. The texts should be distinct, so that no one text's terms are kept."""
        words = [split_words(text) for text in texts]
        word_counts, distinct_words = _counted(words, list)
        phrase_counts, phrases = _recurring_phrases(words, word_counts, distinct_words, fewest_texts)
        fragments_by_word, fragments = _counted(distinct_words, partial(_fragments, _FRAGMENT_MARK))
        found = scipy.sparse.hstack([phrase_counts, word_counts @ fragments_by_word], "csr")
        terms = np.append(phrases, fragments)
        counts = np.bincount(found.indices, minlength=found.shape[1])
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(_MAX_TERMS, np.count_nonzero(counts >= fewest_texts))])
        rarities = (1 + _core.log((1 + len(texts)) / (1.0 + counts[kept]))).astype(np.float32)
        return cls(tuple(terms[kept]), rarities, keeps_symbols=True), _marks(found[:, kept])

    def find(self, texts: Iterable[str]) -> Any:
        """Return a sparse row of 0 and 1 for each text. Each distinct word is taken apart only once."""
        words = list(map(split_words if self.keeps_symbols else _split_old_words, texts))
        phrases, fragments = self._counters
        word_counts, distinct_words = _counted(words, list)
        return _marks(phrases.transform(words) + word_counts @ fragments.transform(distinct_words))

    def weigh(self, found: Any) -> Any:
        """Return TF-IDF rows, in which the words and the fragments each have a length of 1."""
        weights = self.rarities[found.indices]
        rows = np.arange(found.shape[0]).repeat(np.diff(found.indptr))
        parts = 2 * rows + self.is_fragment[found.indices]
        weights = weights / np.sqrt(np.bincount(parts, weights * weights))[parts]
        return scipy.sparse.csr_array((weights.astype(np.float32), found.indices, found.indptr), found.shape)

    @property
    def _fragment_mark(self) -> str:
        return _FRAGMENT_MARK if self.keeps_symbols else _OLD_FRAGMENT_MARK

    @cached_property
    def is_fragment(self) -> np.ndarray:
        mark = self._fragment_mark
        return np.array([term.startswith(mark) for term in self.terms], bool)

    @cached_property
    def _counters(self) -> list[Any]:
        analyzers = (_with_pairs, partial(_fragments, self._fragment_mark))
        return [_vectoriser(analyzer=analyzer, vocabulary=self.terms).fit([]) for analyzer in analyzers]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def split_words(text: str) -> list[str]:
    """Return a text's words and symbols, in lower case."""
    return _compiled(_WORD).findall(_folded(text))


def count_words(text: str) -> int:
    return len(_compiled(_COUNTED_WORD).findall(text))


def spelled_words(text: str) -> list[str]:
    """Return the words of three or more letters and no digit."""
    return _compiled(_SPELLED_WORD).findall(text)


def _split_old_words(text: str) -> list[str]:
    return re.findall(_OLD_WORD, _folded(text))


@cache
def _compiled(pattern: str) -> Any:
    import regex  # only now, as it is slow to import

    return regex.compile(pattern)


@cache
def _run_finder() -> Callable[[str], list[str]]:
    return _vectoriser(analyzer="char_wb", ngram_range=(3, 4)).build_analyzer()


def _with_pairs(words: list[str]) -> list[str]:
    return [*words, *map(" ".join, pairwise(words))]


def _fragments(mark: str, word: str) -> list[str]:
    return [mark + run for run in _run_finder()(word)]


def _recurring_phrases(
    words: list[list[str]], word_counts: Any, distinct_words: np.ndarray, fewest_texts: int
) -> tuple[Any, np.ndarray]:
    """As `_counted(words, _with_pairs)`, less the rare pairs. Those are most of them, and are never spelled out."""
    places = dict(zip(distinct_words, count()))
    codes = np.fromiter(map(places.__getitem__, chain.from_iterable(words)), np.int64)
    owners = np.arange(len(words)).repeat([len(of_text) for of_text in words])
    firsts = np.flatnonzero(owners[1:] == owners[:-1])
    pairs, pair_codes = distinct_integers(codes[firsts] * len(places) + codes[firsts + 1])
    entries = (np.ones(len(firsts), np.float32), (owners[firsts], pair_codes))
    pair_counts = scipy.sparse.csr_array(entries, (len(words), len(pairs)))
    recurring = np.flatnonzero(np.bincount(pair_counts.indices, minlength=len(pairs)) >= fewest_texts)
    first_words, second_words = distinct_words[np.array(np.divmod(pairs[recurring], len(places)))]
    phrases = np.append(distinct_words, first_words + " " + second_words)
    order = phrases.argsort()
    return scipy.sparse.hstack([word_counts, pair_counts[:, recurring]], "csr")[:, order], phrases[order]


def _counted(items: Iterable[Any], terms_of: Callable[[Any], list[str]]) -> tuple[Any, np.ndarray]:
    """Return the counts of whatever terms there are, and those terms."""
    counter = _vectoriser(analyzer=terms_of)
    counts = counter.fit_transform([*items, "??"])[:-1]  # scikit-learn refuses to find nothing at all
    return counts, counter.get_feature_names_out()


def product(table: Any, dense: np.ndarray) -> np.ndarray:
    """As `table @ dense` for a float32 sparse matrix, but the same on every processor."""
    table = table.tocsr()
    columns = dense[:, None] if dense.ndim == 1 else dense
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
