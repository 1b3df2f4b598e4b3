"""`aranya train --scheduler`: Parquet files that are read by a Dask cluster, and stay there."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from glob import glob
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

import aranya.dask
from aranya.cli import terminal
from aranya.cli.dataset import Dataset, Roles
from aranya.cli.fitting import stops_on_validation
from aranya.cli.models import Task, takes, task_of_numbers
from aranya.cli.scores import Scores, mean_over_folds, score
from aranya.data.columns import Labels, read_column
from aranya.extras import require
from aranya.io.kinds import Spellings
from aranya.io.layout import ReadOptions, listed, name_key

MOST_SCORED_ROWS = 200_000  # scoring takes place on the client
_MOST_UNASKED_CLASSES = 200
_SAVED_INDEX = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True, eq=False)
class ClusterTable:
    client: Any
    frame: Any  # a Dask data frame of the rows that have a target
    rows: int
    task: Task
    roles: Roles
    features: list[str]
    unused: dict[str, str]  # why each of these columns is not a feature
    classes: list[Any]
    spellings: Spellings = field(default_factory=dict)  # Parquet has types, so there are none to learn

    def summarize(self, path: str, estimator: Any) -> dict[str, Any]:
        """Return what `train` tells of the table."""
        require("aranya.dask.fitting", "dask").check_can_spread(estimator)
        gaps, example = self.frame[self.features].isna().sum().compute(), self.frame.head(100, npartitions=-1)
        columns = []
        for name in self.features:
            cells = read_column(example[name], name)
            kind = "category" if isinstance(cells, Labels) else cells.kind
            columns.append({"name": name, "kind": kind, "gaps": int(gaps[name]), "remark": ""})
        return {
            "data": path,
            "rows": self.rows,
            "target": self.roles.target,
            "task": self.task,
            **({"classes": self.classes} if self.classes else {}),
            "model": type(estimator).__name__,
            "columns": columns,
            "other_columns": {name: why for name, why in self.unused.items() if why != "target"},
        }

    def fit(self, estimator: Any, frame: Any = None, validation: Any = None) -> Any:
        arguments: dict[str, Any] = {}
        for suffix, rows in {"": self.frame if frame is None else frame, "_val": validation}.items():
            if rows is None:
                continue
            arguments |= {"X" + suffix: rows[self.features], "y" + suffix: rows[self.roles.target]}
            beside = {"sample_weight": self.roles.weight, "offset": self.roles.offset, "groups": self.roles.group}
            for argument, column in beside.items():
                if column in rows.columns and takes(estimator.fit, argument + suffix):
                    arguments[argument + suffix] = rows[column]
        try:
            return aranya.dask.fit(clone(estimator), client=self.client, **arguments)
        except aranya.dask.ClusterError as error:
            raise ConnectionError(str(error)) from error

    def score(
        self,
        estimator: Any,
        validation: str | None,
        folds: int | None,
        share: float,
        seed: int,
        progress: Callable[[str], None],
    ) -> tuple[Any, str | None, Scores]:
        """Return the model if scoring fitted one on all rows, what it was scored on, and the scores."""
        if validation is None:
            return None, *self._score_on_own_rows(estimator, folds, share, seed, progress)
        progress(f"Fitting on all {self.rows:,} rows")
        return self._fit_with_validation(estimator, validation, seed)

    def _score_on_own_rows(
        self, estimator: Any, folds: int | None, share: float, seed: int, progress: Callable[[str], None]
    ) -> tuple[str | None, Scores]:
        """Hold out a range of the rows' lots for each fold. A query or a group shares one lot."""
        if not (folds or share):
            return None, {}
        lots, most = self._lots(self.frame, seed), MOST_SCORED_ROWS / self.rows
        edges, results, scored = np.linspace(0, 1, folds + 1) if folds else [0, min(share, most)], [], 0
        for low, high in pairwise(edges):
            held_out = self._fetch(self.frame[(lots >= low) & (lots < min(high, low + most))])
            reference = self._fetch(self.frame[(lots - high) % 1 < min(most, 1 - (high - low))])
            if not (len(held_out) and len(reference)):
                if folds:
                    raise ValueError(f"There are too few rows or groups for --cv {folds}.")
                terminal.note("There are too few rows or groups to hold some out for a score.")
                return None, {}
            progress(f"Fitting on the cluster, to score on {len(held_out):,} other rows")
            fitted = self.fit(estimator, self.frame[(lots < low) | (lots >= high)])
            results.append(score(fitted, held_out, reference))
            scored += len(held_out)
        return f"{folds} cross-validation folds" if folds else f"{scored:,} held-out rows", mean_over_folds(results)

    def _fit_with_validation(self, estimator: Any, path: str, seed: int) -> tuple[Any, str, Scores]:
        frame, target = _read_parquet(path), str(self.roles.target)
        needed = [*self.features, target, self.roles.offset, self.roles.group if self.task is Task.ranking else None]
        if lacking := [name for name in needed if name is not None and name not in frame.columns]:
            raise ValueError(f"{path}: It has no column {listed(lacking)}.")
        frame, size = _with_targets(frame, target, path)
        stops = stops_on_validation(estimator)
        known = frame[frame[target].isin(self.classes)] if self.classes else frame
        fitted = self.fit(estimator, validation=known if stops else None)
        rows = self._fetch(frame[self._lots(frame, seed) < MOST_SCORED_ROWS / size])
        reference = self._fetch(self.frame[self._lots(self.frame, seed) < MOST_SCORED_ROWS / self.rows])
        scored_on = f"{len(rows):,} rows of {path}" + (" (which also chose when to stop)" if stops else "")
        return fitted, scored_on, score(fitted, rows, reference)

    def _lots(self, frame: Any, seed: int) -> Any:
        group = self.roles.group if self.roles.group in frame.columns else None
        return frame.map_partitions(_draw_lots, group, seed, meta=("lot", "f8"))

    def _fetch(self, frame: Any) -> Dataset:
        rows = frame.compute()
        weight, offset = (
            rows[name].to_numpy(float) if name in rows else None for name in (self.roles.weight, self.roles.offset)
        )
        group = rows[self.roles.group].factorize()[0] if self.roles.group in rows else None
        y = np.asarray(rows[self.roles.target], None if self.classes else float)
        return Dataset(pa.Table.from_pandas(rows[self.features], preserve_index=False), y, weight, group, offset)


@contextmanager
def read_on_cluster(
    scheduler: str,
    path: str,
    reading: ReadOptions,
    roles: Roles,
    task: Task | None,
    ignored: Sequence[str],
    categorical: Sequence[str],
) -> Iterator[ClusterTable]:
    dask, distributed, _ = (require(module, "dask") for module in ("dask", "distributed", "dask.dataframe"))
    if given := [name for name, value in vars(reading).items() if value != getattr(ReadOptions(), name)]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} has no effect with --scheduler, which reads Parquet as it is."
        )
    # Dask would otherwise take dates, decimals and booleans with gaps for text.
    with dask.config.set({"dataframe.convert-string": False}):
        frame = _read_parquet(path)
        names = list(frame.columns)
        roles = Roles(**{role: _find(names, [name], role, path)[0] for role, name in roles.given().items()})
        target, forced = str(roles.target), _find(names, categorical, "categorical", path)
        if clashes := [role for role, name in roles.given().items() if name == target and role != "target"]:
            raise ValueError(f"Column {target!r} can't be both the target and the {clashes[0]}.")
        unused = dict.fromkeys(_find(names, ignored, "ignore", path), "ignored")
        unused |= {name: role for role, name in roles.given().items()}
        if not (features := [name for name in names if name not in unused]):
            raise ValueError(f"{path}: It has no column to learn from, beside {listed(list(unused))}.")
        frame = frame[[*features, *dict.fromkeys(roles.given().values())]]
        frame = frame.astype({name: "category" for name in forced if name in features})
        with distributed.Client(scheduler) as client:
            frame, rows = _with_targets(frame, target, path)
            table = ClusterTable(client, frame, rows, Task.regression, roles, features, unused, [])
            yield _with_task(table, task or (Task.classification if target in forced else None))


def _read_parquet(path: str) -> Any:
    """The workers open the files by the same path, whatever their own working folder."""
    location: str | list[str] = path
    if "://" not in path:
        location = os.path.abspath(path)
        if not os.path.exists(location):
            location = sorted(map(os.path.abspath, glob(path)), key=require("dask.utils", "dask").natural_sort_key)
    if not location:
        raise ValueError(f"{path}: There are no Parquet files.")
    try:
        frame = require("dask.dataframe", "dask").read_parquet(location, index=False)
        names = [name for name in frame.columns if not name.startswith(_SAVED_INDEX)]
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: --scheduler needs a folder or glob of Parquet files ({error}).") from error
    if not names:
        raise ValueError(f"{path}: There are no Parquet files.")
    return frame[names]


def _find(names: Sequence[str], given: Sequence[str], option: str, path: str) -> list[str]:
    """Match names as in a local file: in any letter case, and with a,b for two."""
    found = []
    for name in (name.strip() for text in given for name in ([text] if text in names else text.split(","))):
        similar = [name] if name in names else [own for own in names if name_key(own) == name_key(name)]
        if len(similar) != 1:
            raise ValueError(f"{path}: It has no column {name!r} for --{option}. It has {listed(names, 20)}.")
        found += similar
    return found


def _with_targets(frame: Any, target: str, path: str) -> tuple[Any, int]:
    frame = frame.persist()
    total, known = len(frame), int(frame[target].count().compute())
    if not known:
        raise ValueError(f"{path}: The target {target!r} has no values.")
    if known < total:
        terminal.note(f"{path}: left out the rows with no {target!r} ({total - known:,} of {total:,}).")
    return frame[frame[target].notnull()] if known < total else frame, known


def _with_task(table: ClusterTable, task: Task | None) -> ClusterTable:
    name = str(table.roles.target)
    y, is_asked = table.frame[name], task is not None
    sample = y.sample(frac=min(1.0, MOST_SCORED_ROWS / table.rows), random_state=0).compute()
    cells = read_column(sample, name)
    kind = "category" if isinstance(cells, Labels) else cells.kind
    if kind == "datetime" or (kind == "category" and task not in (None, Task.classification)):
        raise ValueError(f"The target {name!r} holds {sample.dtype}. Give a column of numbers or classes.")
    task = task or (task_of_numbers(sample.to_numpy(float)) if kind == "number" else Task.classification)
    if task is not Task.classification:
        return replace(table, task=task)
    classes = np.array(sorted(y.unique().compute().tolist()))
    if not is_asked and len(classes) > _MOST_UNASKED_CLASSES:
        raise ValueError(
            f"The target {name!r} has {len(classes):,} different values. Pass --task to say what they are."
        )
    frame = table.frame
    if kind == "boolean" or (classes.dtype.kind == "f" and (classes % 1 == 0).all()):  # gaps had changed their type
        classes = classes.astype(bool if kind == "boolean" else np.int64)
        frame = frame.astype({name: classes.dtype})
    return replace(table, frame=frame, task=task, classes=classes.tolist())


def _draw_lots(frame: Any, group: str | None, seed: int, partition_info: dict[str, Any] | None = None) -> Any:
    """Return a number from 0 to 1 for each row, which is the same for all rows of a group."""
    import pandas as pd

    if group is None:
        lots = np.random.default_rng([seed, (partition_info or {}).get("number", 0)]).random(len(frame))
    else:
        hashes = pd.util.hash_pandas_object(frame[group], index=False).to_numpy()
        lots = (pd.util.hash_array(hashes + np.uint64(seed)) >> 11) / 2.0**53
    return pd.Series(lots, frame.index, name="lot")
