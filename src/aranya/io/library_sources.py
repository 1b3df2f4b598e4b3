"""Reads an Arrow dataset, a polars LazyFrame or a DuckDB relation, a batch at a time and through its own library."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from aranya.io.folders import check_parts_have, unchanged
from aranya.io.layout import batch_rows
from aranya.io.parquet import SAVED_INDEX, naming_damage, naming_part
from aranya.progress import report


def column_names(source: Any) -> list[str]:
    if hasattr(source, "collect_schema"):
        return source.collect_schema().names()
    if hasattr(source, "to_batches"):
        schema = source.projected_schema if hasattr(source, "projected_schema") else source.schema
        return [name for name in schema.names if not name.startswith(SAVED_INDEX)]
    return list(source.columns)


def read_batches(source: Any, names: list[str]) -> Iterator[Mapping[str, pa.Array]]:
    """Yield the columns of each batch that has rows, in the source's order."""
    n_rows = 0
    for batch, share_read in _record_batches(source, names):
        n_rows += len(batch)
        report(f"Reading ({n_rows:,} rows)", share_read)
        if len(batch):
            yield {name: batch.column(name) for name in names}
    if not n_rows:
        raise ValueError(f"This {type(source).__name__} has no rows.")


def _record_batches(source: Any, names: list[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
    """With each comes the share of the table that is read, or 0 for a query, whose size isn't known."""
    size = batch_rows(len(names))
    if hasattr(source, "collect_schema"):
        if not hasattr(source, "collect_batches"):
            version = sys.modules["polars"].__version__
            raise TypeError(f"polars {version} can't give a LazyFrame's rows in batches. Upgrade it, or collect() it.")
        tables = (frame.to_arrow() for frame in source.collect_batches(chunk_size=size))
        batches = (batch for table in tables for batch in table.to_batches())
    elif hasattr(source, "files"):
        yield from _batches_of_files(source, names, size)
        return
    elif hasattr(source, "to_batches"):
        batches = source.to_batches()
    else:
        batches = (
            source.to_arrow_reader(size) if hasattr(source, "to_arrow_reader") else source.fetch_arrow_reader(size)
        )
    yield from ((batch, 0.0) for batch in batches)


def _batches_of_files(dataset: Any, names: list[str], size: int) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Left to itself, Arrow would read far ahead, and take a column that a file lacks for missing values."""
    import pyarrow.dataset
    import pyarrow.fs

    paths = dataset.files
    options: dict[str, Any] = {"columns": names, "batch_size": size, "batch_readahead": 0, "use_threads": False}
    if isinstance(dataset.format, pyarrow.dataset.ParquetFileFormat):
        scan_options = pyarrow.dataset.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        options["fragment_scan_options"] = scan_options
    is_local = isinstance(dataset.filesystem, pyarrow.fs.LocalFileSystem)
    with unchanged(lambda: paths if is_local else ()):
        schemas = {}
        for path in paths:
            with naming_damage(path):
                schemas[path] = dataset.format.inspect(path, dataset.filesystem)
        check_parts_have(names, paths, [schemas[path].names for path in paths])
        types = {field.name: field.type for field in dataset.schema}

        try:
            scans = [(part.path, part.scanner(schema=dataset.schema, **options)) for part in dataset.get_fragments()]
        except ValueError:  # a filtered dataset doesn't give out its parts
            scans = [("One of its files", dataset.scanner(**options))]
        for number, (name, scanner) in enumerate(scans):
            with naming_part(name, schemas.get(name, dataset.schema), types):
                yield from ((batch, number / len(scans)) for batch in scanner.to_batches())
