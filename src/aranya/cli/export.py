"""`aranya export`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import aranya
from aranya.atomic import atomic_output
from aranya.cli import options
from aranya.cli.options import FLAG, option, out_option
from aranya.cli.output import MODEL_SUFFIX, TABLE_SUFFIXES, announce, check_output
from aranya.model.model import model_of


class _Format(StrEnum):
    onnx = "onnx"
    sql = "sql"
    lightgbm = "lightgbm"


class _Dialect(StrEnum):
    duckdb = "duckdb"
    sqlite = "sqlite"
    postgres = "postgres"


_FORMATS = {".onnx": _Format.onnx, ".sql": _Format.sql, ".txt": _Format.lightgbm}
_sql_option = partial(option, panel="SQL")


def export(
    model_file: options.ModelFile,
    out: Annotated[str, out_option("FILE", "The file to write: model.onnx, score.sql, or model.txt for LightGBM.")],
    form: Annotated[_Format | None, option(FLAG, "What to write. By default, by --out's ending.", "--format")] = None,
    dialect: Annotated[_Dialect | None, _sql_option(FLAG, "The database. By default, duckdb.")] = None,
    table: Annotated[str | None, _sql_option("NAME", "The table or view to score. By default, data.")] = None,
    schema: Annotated[str | None, _sql_option("NAME", "The schema that the table is in.")] = None,
    id: Annotated[
        list[str] | None, _sql_option("COLUMN", "A column to give beside the predictions. Repeatable.")
    ] = None,
    rename: Annotated[
        list[str] | None, _sql_option("COLUMN=NAME", "The table's name for one of the model's columns. Repeatable.")
    ] = None,
    offset: Annotated[str | None, _sql_option("COLUMN", "Added to the raw scores. By default, as in training.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as ONNX, as a SQL query, or in LightGBM's format."""
    check_output(out, [model_file], (*TABLE_SUFFIXES, MODEL_SUFFIX))
    of_sql = {"dialect": dialect, "table": table, "schema": schema, "id": id, "rename": rename, "offset": offset}
    given = [name for name, value in of_sql.items() if value is not None]
    suffix = Path(out).suffix.lower()
    if form is None:
        form = _Format.sql if given and suffix != ".onnx" else _FORMATS.get(suffix, _Format.onnx)
    if given and form is not _Format.sql:
        raise ValueError(f"--{given[0]} is only for SQL. Leave it out, or give --out a name that ends in .sql.")

    model = model_of(aranya.load(model_file))
    if form is _Format.sql:
        name = [*([schema] if schema else []), "data" if table is None else table]
        renamed = _renamed(rename or [], model.schema.names)
        query = aranya.export.to_sql(model, name, dialect or "duckdb", keep=id or (), columns=renamed, offset=offset)
        content = f"{query}\n".encode()
    elif form is _Format.lightgbm:
        content = aranya.export.to_lightgbm(model).encode()
    else:
        content = aranya.export.to_onnx(model).SerializeToString()
    with atomic_output(out) as draft:
        draft.write_bytes(content)
    announce(out, as_json)


def _renamed(pairs: list[str], names: list[str]) -> dict[str, str]:
    """Either name may have an equals sign in it."""
    renamed = {}
    for pair in pairs:
        if not (found := [name for name in names if pair.startswith(f"{name}=")]):
            raise ValueError(f"--rename takes one of the model's columns, = and the table's name for it. Got {pair!r}.")
        column = max(found, key=len)
        renamed[column] = pair.removeprefix(f"{column}=")
    return renamed
