"""Seeded tables of any size, whose targets mix thresholds, curves and interactions with noise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

Table = tuple[Any, np.ndarray]


def _features(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    X = rng.standard_normal((rows, columns), dtype=np.float32)
    X[:, ::3] *= np.abs(X[:, ::3])  # heavy tails
    return X


def _effect(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """A standardised function of the columns, in which the early ones matter most."""
    total = np.zeros(len(X))
    for term in range(36):
        first, second = (X[:, int(X.shape[1] ** rng.random()) - 1] for _ in range(2))
        if term % 3 == 0:
            shape = np.arctan(2 * first + rng.normal())
        elif term % 3 == 1:
            shape = np.cos(first + rng.normal()) * np.sign(second)
        else:
            shape = np.minimum(np.abs(first), 1) * (second > rng.normal())
        total += rng.normal() * shape
    return (total - total.mean()) / total.std()


def numbers(rows: int, columns: int) -> Table:
    rng = np.random.default_rng(0)
    X = _features(rng, rows, columns)
    return X, _effect(rng, X) + rng.normal(scale=0.5, size=rows)


def blocks_of_classes(rows: int, columns: int, block_rows: int) -> Iterator[Table]:
    """Yield a table with two classes in blocks, which all have the same function of the columns."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, block_rows):
        X = _features(rng, min(block_rows, rows - start), columns)
        yield X, 2 * _effect(np.random.default_rng(1), X) + rng.logistic(size=len(X)) > 0


def classes(rows: int, columns: int, count: int = 2) -> Table:
    rng = np.random.default_rng(0)
    X = _features(rng, rows, columns)
    return X, np.argmax([1.5 * _effect(rng, X) + rng.gumbel(size=rows) for _ in range(count)], axis=0)


def grades(rows: int, columns: int) -> Table:
    X, y = numbers(rows, columns)
    return X, np.quantile(y, [0.6, 0.8, 0.93, 0.98]).searchsorted(y)


def mixed(rows: int) -> Table:
    """A data frame of eight numbers with missing values, and five categories of up to 4,000 levels."""
    rng = np.random.default_rng(1)
    X, y = numbers(rows, 8)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X)).add_prefix("number_")
    for levels in (3, 16, 100, 1000, 4000):
        codes = (levels * rng.random(rows) ** 3).astype(int)
        frame[f"category_{levels}"] = pd.Categorical(codes)
        y += rng.normal(scale=1 / np.log(levels + 10), size=levels)[codes]
    return frame, y


def sparse(rows: int, columns: int, per_row: int) -> Table:
    """A bag of words: a few columns are common, and most are rare."""
    rng = np.random.default_rng(0)
    words = (columns ** rng.random(rows * per_row)).astype(np.int32) - 1
    counts = rng.exponential(size=len(words)).astype(np.float32)
    X = scipy.sparse.csr_matrix((counts, (np.arange(rows).repeat(per_row), words)), (rows, columns))
    return X, X.tanh() @ rng.normal(size=columns) + rng.normal(size=rows)


def one_hot(rows: int, columns: int, levels: int) -> Table:
    """Categories as a sparse matrix of ones, with an effect for each level."""
    rng = np.random.default_rng(0)
    places = (levels * rng.random((rows, columns)) ** 3).astype(np.int32) + levels * np.arange(columns)
    ones = np.ones(places.size, np.float32)
    X = scipy.sparse.csr_matrix((ones, (np.arange(rows).repeat(columns), places.ravel())), (rows, columns * levels))
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=rows)
