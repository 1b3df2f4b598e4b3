"""Time and peak memory of fitting a Parquet file that is streamed, beside reading it whole and beside the peers' ways.

    python benchmarks/streaming.py FOLDER [--rows 20000000] [--columns 50] [--rounds 100] [--only NAME ...]

The file is written to FOLDER once, and temporary files go there too. Each fit runs once, in a fresh process, on all
cores. Its peak is the whole process's resident memory, with the pages of mapped files. It needs Linux.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import in_new_process, megabytes
from synthetic import blocks_of_classes

GROUP_ROWS = 250_000
LEAVES = 31
RATE = 0.1
CAP = 1_500_000_000  # bytes

Predictor = Callable[[np.ndarray], np.ndarray]


def write_table(path: Path, rows: int, columns: int) -> None:
    names = [f"x{index}" for index in range(columns)]
    schema = pa.schema([*((name, pa.float32()) for name in names), ("y", pa.int8())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for X, y in blocks_of_classes(rows, columns, GROUP_ROWS):
            writer.write_table(pa.table([*X.T, y.astype(np.int8)], schema=schema))


def row_group(file: pq.ParquetFile, number: int) -> tuple[np.ndarray, np.ndarray]:
    *features, y = (column.to_numpy() for column in file.read_row_group(number).columns)
    return np.array(features).T, y


def plain_model(rounds: int) -> Any:
    import aranya

    return aranya.BoostedTreesClassifier(n_estimators=rounds, max_leaf_nodes=LEAVES, learning_rate=RATE, random_state=0)


def in_memory(path: Path, rounds: int) -> Predictor:
    """The row groups go straight into one array, which takes less time and memory than a data frame."""
    file = pq.ParquetFile(path)
    columns = np.empty((file.metadata.num_columns, file.metadata.num_rows), np.float32)
    for number in range(file.num_row_groups):
        for values, cells in zip(columns, file.read_row_group(number).columns, strict=True):
            values[number * GROUP_ROWS :][:GROUP_ROWS] = cells.to_numpy()
    model = plain_model(rounds).fit(columns[:-1].T, columns[-1])
    return lambda X: model.predict_proba(X)[:, 1]


def streamed(path: Path, rounds: int) -> Predictor:
    model = plain_model(rounds).fit(path, "y", temp_folder=path.parent)
    return lambda X: model.predict_proba(X)[:, 1]


def streamed_under_a_cap(path: Path, rounds: int) -> Predictor:
    """The limit is on what the process allocates, and leaves out the files that it maps."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    return streamed(path, rounds)


def streamed_defaults(path: Path, rounds: int) -> Predictor:
    import aranya

    model = aranya.BoostedTreesClassifier(random_state=0).fit(path, "y", temp_folder=path.parent)
    return lambda X: model.predict_proba(X)[:, 1]


def lightgbm_sequence(path: Path, rounds: int) -> Predictor:
    import lightgbm

    file = pq.ParquetFile(path)

    class RowGroups(lightgbm.Sequence):
        """LightGBM asks for single rows in rising order, and then for slices. One row group is kept for both."""

        batch_size = GROUP_ROWS
        number = -1

        def __getitem__(self, index: Any) -> np.ndarray:
            number, first = divmod(index.start if isinstance(index, slice) else index, GROUP_ROWS)
            if number != self.number:
                self.number = number
                self.rows = row_group(file, number)[0]
            return self.rows if isinstance(index, slice) else self.rows[first].astype(np.float64)

        def __len__(self) -> int:
            return file.metadata.num_rows

    dataset = lightgbm.Dataset(RowGroups(), file.read(["y"])["y"].to_numpy())
    params = {"objective": "binary", "num_leaves": LEAVES, "learning_rate": RATE, "verbose": -1}
    return lightgbm.train(params, dataset, rounds).predict


def xgboost_external_memory(path: Path, rounds: int) -> Predictor:
    import xgboost

    file = pq.ParquetFile(path)

    class RowGroups(xgboost.DataIter):
        numbers: Iterator[int] = iter(range(file.num_row_groups))

        def next(self, input_data: Callable[..., None]) -> bool:
            if (number := next(self.numbers, None)) is not None:
                X, y = row_group(file, number)
                input_data(data=X, label=y)
            return number is not None

        def reset(self) -> None:
            self.numbers = iter(range(file.num_row_groups))

    params = {"objective": "binary:logistic", "grow_policy": "lossguide", "max_leaves": LEAVES, "max_depth": 0}
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        matrix = xgboost.ExtMemQuantileDMatrix(RowGroups(cache_prefix=f"{cache}/pages"), max_bin=255)
        booster = xgboost.train(params | {"eta": RATE, "max_bin": 255}, matrix, rounds)
        del matrix
    return booster.inplace_predict


FITS = {
    fit.__name__: fit
    for fit in (
        in_memory,
        streamed,
        streamed_under_a_cap,
        streamed_defaults,
        lightgbm_sequence,
        xgboost_external_memory,
    )
}


def measured(name: str, path: Path, rounds: int) -> str:
    started = time.perf_counter()
    cpu_started = time.process_time()
    predict = FITS[name](path, rounds)
    seconds = time.perf_counter() - started
    cpu_seconds = time.process_time() - cpu_started
    peak = megabytes("VmHWM") / 1000
    X, y = row_group(pq.ParquetFile(path), 0)
    chances = predict(X)
    loss = -np.log(np.where(y, chances, 1 - chances)).mean()
    return f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} | {peak:.2f} | {loss:.6f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=FITS, default=list(FITS))
    options = parser.parse_args()
    path = options.folder / f"table-{options.rows}x{options.columns}.parquet"
    if not path.exists():
        write_table(path, options.rows, options.columns)
    print("| Fit | Seconds | CPU seconds | Peak GB | Log loss of the first rows |\n|---|--:|--:|--:|--:|")
    for name in options.only:
        print(in_new_process(measured, name, path, options.rounds), flush=True)


if __name__ == "__main__":
    main()
