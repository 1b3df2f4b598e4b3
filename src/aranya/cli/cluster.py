"""`aranya train --scheduler`: Parquet files that are read by a Dask cluster, and stay there."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from glob import glob
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

import aranya.dask
from aranya.cli import terminal
from aranya.cli.file_rows import FileRows, naming
from aranya.cli.fitting import HoldOutRule, fit_arguments, stops_on_validation
from aranya.cli.models import task_of_numbers
from aranya.cli.scores import FoldPredictions
from aranya.cli.training_table import MOST_UNASKED_CLASSES, Columns, Scored, TableRequest, TrainingTable
from aranya.data.cells import read_column
from aranya.data.dataset import Dataset
from aranya.extras import require
from aranya.io.layout import ReadOptions
from aranya.io.names import ColumnNames, listed
from aranya.io.parquet import INT96_UNIT, SAVED_INDEX
from aranya.model.model import Task

_MOST_SCORED_ROWS = 200_000  # scoring takes place on the client


@dataclass(frozen=True, eq=False)
class ClusterTable(TrainingTable):
    client: Any

    def describe_features(self) -> list[dict[str, Any]]:
        features = self.columns.features
        n_missing = self.rows[features].isna().sum().compute()
        example = self.rows.head(100, npartitions=-1)

        def kind(name: str) -> str:
            cells = example[name] if example[name].count() else self.rows[name].dropna().head(100, npartitions=-1)
            return read_column(cells, name).kind

        return [{"name": name, "kind": kind(name), "gaps": int(n_missing[name]), "remark": ""} for name in features]

    def score_on_held_out_rows(self, estimator: Any, rule: HoldOutRule, progress: Callable[[str], None]) -> Scored:
        from aranya.dask.cluster import Cluster
        from aranya.dask.jobs import JobRunner

        frame = self.rows.persist()  # the masks go by the places of its rows
        rows = self._parts(frame)
        arguments = {"X": rows.X, "y": rows.y} | ({} if rows.group is None else {"groups": rows.group})
        with _as_connection_error():
            results = JobRunner(Cluster(self.client), arguments).run(partial(_split_partitions, rule))
        choice, n_splits, _ = results[0]
        masks = {number: bits for _, _, by_number in results for number, bits in by_number.items()}
        trials = []
        for fold in range(n_splits):
            training, rest = (_masked(frame, masks, fold, side) for side in range(2))
            held_out = self._fetch(rest, rule.seed)
            progress(f"Fitting on the cluster, to score on {len(held_out):,} other rows")
            trials.append(FoldPredictions.of(self.fit(estimator, training), held_out, self._fetch(training, rule.seed)))
        return Scored.on_held_out_rows(trials, rule.folds, len(held_out), choice) if trials else Scored()

    def score_on_file(self, estimator: Any, path: str, seed: int) -> Scored:
        frame = _read_parquet(path)
        target = self.columns.target
        roles = self.columns.roles.for_scoring(self.task)
        needed = [*self.columns.features, target, roles.offset, roles.group]
        if lacking := [name for name in needed if name is not None and name not in frame.columns]:
            raise ValueError(f"{path}: It has no column {listed(lacking)}.")
        frame, _ = _with_targets(frame, target, path)
        stops = stops_on_validation(estimator)
        known = frame[frame[target].isin(self.classes)] if self.classes else frame
        model = self.fit(estimator, self.rows, known if stops else None)
        rows = self._fetch(frame, seed)
        reference = self._fetch(self.rows, seed)
        return Scored.on_file(FoldPredictions.of(model, rows, reference), path, len(rows), stops, model)

    def fit(self, estimator: Any, rows: Any, validation: Any = None) -> Any:
        arguments = fit_arguments(estimator, self._parts(rows), None if validation is None else self._parts(validation))
        with _as_connection_error():
            return aranya.dask.fit(clone(estimator), client=self.client, **arguments)

    def _parts(self, frame: Any) -> FileRows:
        beside = {role: frame[name] for role, name in self.columns.roles.given().items() if name in frame.columns}
        return FileRows(frame[self.columns.features], beside.pop("target"), **beside)

    def _fetch(self, frame: Any, seed: int) -> FileRows:
        """Bring the rows to the client, or a sample of them that keeps groups whole."""
        share = _MOST_SCORED_ROWS / max(1, len(frame))
        if share < 1 and (group_column := self.columns.roles.group) in list(frame.columns):
            frame = frame.map_partitions(_sample_groups, group_column, share, seed, meta=frame)
        elif share < 1:
            frame = frame.sample(frac=share, random_state=seed)
        rows = self._parts(frame.compute())
        weight, offset = (None if part is None else part.to_numpy(float) for part in (rows.weight, rows.offset))
        group = None if rows.group is None else rows.group.factorize()[0]
        y = np.asarray(rows.y, None if self.classes else float)
        return FileRows(pa.Table.from_pandas(rows.X, preserve_index=False), y, weight, group, offset)


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except aranya.dask.ClusterError as error:
        raise ConnectionError(str(error)) from error


def _split_partitions(
    rule: HoldOutRule, dataset: Dataset, validation: Dataset | None
) -> tuple[dict[str, Any], int, dict[int, np.ndarray]]:
    """Run on each worker. Return the choice, the number of splits, and by partition each split's two masks as bits."""
    choice, splits = rule.split(dataset)
    sizes = dataset.map(lambda partition: partition.n_rows)
    parts = np.split(np.array(splits, bool), np.cumsum(list(sizes.values()), dtype=np.intp), axis=-1)
    return choice, len(splits), {number: np.packbits(part, axis=-1) for number, part in zip(sizes, parts, strict=False)}


def _masked(frame: Any, masks: Mapping[int, np.ndarray], fold: int, side: int) -> Any:
    """Return the rows that one mask of `_split_partitions` picks. An empty partition has no mask."""
    import dask.dataframe

    @dask.delayed
    def pick(partition: Any, bits: np.ndarray) -> Any:
        return partition[np.unpackbits(bits, count=len(partition)).view(bool)]

    partitions = frame.to_delayed()
    picked = [pick(partitions[number], masks[number][fold, side]) for number in sorted(masks)]
    return dask.dataframe.from_delayed(picked, meta=frame, verify_meta=False)


def _sample_groups(partition: Any, column: str, share: float, seed: int) -> Any:
    from pandas.util import hash_array, hash_pandas_object

    hashes = hash_pandas_object(partition[column], index=False).to_numpy()
    return partition[hash_array(hashes + np.uint64(seed)) < share * 2.0**64]


@contextmanager
def read_on_cluster(scheduler: str, request: TableRequest) -> Iterator[ClusterTable]:
    path = request.path
    dask, distributed, _ = (require(module, "dask") for module in ("dask", "distributed", "dask.dataframe"))
    if given := [name for name, value in vars(request.reading).items() if value != getattr(ReadOptions(), name)]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} has no effect with --scheduler, which reads Parquet as it is."
        )
    # Dask would otherwise take dates, decimals and booleans with missing values for text.
    with dask.config.set({"dataframe.convert-string": False}):
        frame = _read_parquet(path)
        with naming(path):
            columns = Columns.find(ColumnNames(list(frame.columns)), request)
        if columns.targets[1:]:
            raise ValueError("--scheduler takes one --target.")
        frame = frame[[*columns.features, *dict.fromkeys(columns.roles.given().values())]]
        frame = frame.astype({name: "category" for name in columns.categorical if name in columns.features})
        with distributed.Client(scheduler) as client:
            frame, n_rows = _with_targets(frame, columns.target, path)
            frame, task, classes = _read_target(frame, n_rows, columns.target, columns.task_asked(request.task))
            yield ClusterTable(path, n_rows, columns, task, classes, {}, frame, client)


def _read_parquet(path: str) -> Any:
    """The workers open the files by the same path, whatever their own working folder."""
    from pyarrow.dataset import ParquetFileFormat

    location: str | list[str] = path
    if "://" not in path:
        location = os.path.abspath(path)
        if not os.path.exists(location):
            location = sorted(map(os.path.abspath, glob(path)), key=require("dask.utils", "dask").natural_sort_key)
    if not location:
        raise ValueError(f"{path}: There are no Parquet files.")
    try:
        read = partial(require("dask.dataframe", "dask").read_parquet, location, index=False)
        frame = read()
        # Dask heeds the unit of INT96 times only when it filters, so it gets a filter that every row passes.
        for name in [name for name, dtype in frame.dtypes.items() if dtype == np.dtype("M8[ns]")][:1]:
            in_microseconds = {"format": ParquetFileFormat(coerce_int96_timestamp_unit=INT96_UNIT)}
            frame = read(dataset=in_microseconds, filters=[[(name, "is", None)], [(name, "is not", None)]])
        names = [name for name in frame.columns if not name.startswith(SAVED_INDEX)]
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: --scheduler needs a folder or glob of Parquet files ({error}).") from error
    if not names:
        raise ValueError(f"{path}: There are no Parquet files.")
    return frame[names]


def _with_targets(frame: Any, target: str, path: str) -> tuple[Any, int]:
    frame = frame.persist()
    total = len(frame)
    known = int(frame[target].count().compute())
    if not known:
        raise ValueError(f"{path}: The target {target!r} has no values.")
    if known < total:
        terminal.note(f"{path}: left out the rows with no {target!r} ({total - known:,} of {total:,}).")
    return frame[frame[target].notnull()] if known < total else frame, known


def _read_target(frame: Any, n_rows: int, name: str, task: Task | None) -> tuple[Any, Task, list[Any]]:
    """Return the frame with its target in the right type, the task, and any classes."""
    y = frame[name]
    is_asked = task is not None
    sample = y.sample(frac=min(1.0, _MOST_SCORED_ROWS / n_rows), random_state=0).compute()
    kind = read_column(sample, name).kind
    if kind == "datetime" or (kind == "category" and task not in (None, Task.classification)):
        raise ValueError(f"The target {name!r} holds {sample.dtype}. Give a column of numbers or classes.")
    task = task or (task_of_numbers(sample.to_numpy(float)) if kind == "number" else Task.classification)
    if task is not Task.classification:
        return frame, task, []
    classes = np.array(sorted(y.unique().compute().tolist()))
    if not is_asked and len(classes) > MOST_UNASKED_CLASSES:
        raise ValueError(
            f"The target {name!r} has {len(classes):,} different values. Pass --task to say what they are."
        )
    are_whole_floats = classes.dtype.kind == "f" and (classes % 1 == 0).all()
    if kind == "boolean" or are_whole_floats:  # missing values had changed their type
        classes = classes.astype(bool if kind == "boolean" else np.int64)
        frame = frame.astype({name: classes.dtype})
    return frame, task, classes.tolist()
