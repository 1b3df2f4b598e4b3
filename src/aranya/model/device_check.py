"""Holds the kernels of prediction to the CPU's results, on a small table, before a GPU is trusted with them."""

import numpy as np

from aranya import _core
from aranya.cuda.arrays import DeviceArray
from aranya.data import expression as ex
from aranya.data.device_program import Compiler, Program
from aranya.data.evaluator import evaluate
from aranya.model.device_scores import sum_trees
from aranya.model.ensemble import Ensemble
from aranya.model.tree import Tree

_ROWS = 700
_FEATURES = 60  # more than fit in shared memory
_LEVELS = 3000  # so many that a set of one is a list


def predicts_as_the_cpu(gpu: _core.Device) -> bool:
    random = np.random.default_rng(0)
    table = random.normal(size=(_ROWS, _FEATURES))
    table[:, 0] = random.integers(0, _LEVELS, _ROWS)
    table[random.random(table.shape) < 0.05] = np.nan
    on_gpu = DeviceArray.of(gpu, table)
    return _copies_agree(gpu) and _expressions_agree(table, on_gpu) and _trees_agree(table, on_gpu, random)


def _copies_agree(gpu: _core.Device) -> bool:
    """The array is large enough to go in pieces."""
    values = np.arange(600_000).reshape(-1, 3)
    on_gpu = DeviceArray.of(gpu, values, threads=2)
    rows = np.array([7, 0, 199_999])
    return np.array_equal(on_gpu.to_host(threads=2), values) and np.array_equal(
        on_gpu.gathered(rows).to_host(), values[rows]
    )


def _expressions_agree(table: np.ndarray, on_gpu: DeviceArray) -> bool:
    levels = np.unique(table[~np.isnan(table[:, 0]), 0])
    if not np.array_equal(np.sort(on_gpu[:, 0].distinct()), levels):
        return False
    a: ex.Values = ex.Columns((1,))
    b: ex.Values = ex.Columns((2,))
    code: ex.Values = ex.LevelCode(0, _LEVELS)
    many: ex.Values = ex.Columns(tuple(range(1, 31)))
    expressions: list[ex.Values] = [
        np.where(np.isnan(a), np.sign(b), np.minimum(a, b) / np.fmax(a * b, -a) - np.maximum(np.abs(a), b)),
        np.where(a <= b, np.exp(a), np.log(b)),
        ex.LookUp(code * 2 + 1, 2 * levels[::2].astype(np.int64) + 1, levels[::2] / 3, -1.0),
        ex.PartOfDate(a * 1e9, "day of year", "+02:00"),
        ex.AlongRow("softmax", np.fmax(many, 0)),  # more values than fit in shared memory
    ]
    program = Program(on_gpu.gpu, _ROWS)
    compiler = Compiler(program, lambda index: on_gpu[:, index])
    columns = [program.stored(value) for expression in expressions for value in compiler.values(expression)]
    program.run()
    expected = np.hstack([evaluate(expression, table) for expression in expressions])
    return np.array_equal(np.column_stack([column.to_host() for column in columns]), expected, equal_nan=True)


def _trees_agree(table: np.ndarray, on_gpu: DeviceArray, random: np.random.Generator) -> bool:
    """The last tree is too large for shared memory."""
    trees = [_random_tree(n_splits, random) for n_splits in [*[20] * 11, 600]]
    ensemble = Ensemble.of_rounds(trees, np.array([0.5, -0.5]), _FEATURES)
    sums = sum_trees(Program(on_gpu.gpu, _ROWS), ensemble, lambda index: on_gpu[:, index], None)
    return np.array_equal(sums.to_host().T, ensemble.raw(table))


def _random_tree(n_splits: int, random: np.random.Generator) -> Tree:
    """The root splits on half of the levels of feature 0, and its other splits on one each."""
    nodes = np.arange(2 * n_splits + 1, dtype=np.int32)
    is_split = nodes < n_splits
    feature = np.where(is_split, random.integers(0, _FEATURES, len(nodes)) * (nodes > 0), -1).astype(np.int32)
    counts = (feature == 0).astype(np.int32)
    counts[0] = _LEVELS // 2
    levels = [np.sort(random.choice(_LEVELS, count, replace=False)) for count in counts[counts > 0]]
    ones = np.ones(len(nodes))
    return Tree(
        left=np.where(is_split, 2 * nodes + 1, -1),
        right=np.where(is_split, 2 * nodes + 2, -1),
        feature=feature,
        threshold=random.normal(size=len(nodes)),
        missing_left=(feature > 0) & (nodes % 2 == 0),
        category_counts=counts,
        categories=np.concatenate(levels).astype(np.int32),
        value=random.normal(size=(len(nodes), 1)),
        cover=ones,
        rows=ones.astype(np.int64),
        gain=ones,
        impurity=ones,
    )
