"""The arguments and options that several commands share."""

import functools
import inspect
import io
import re
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any, cast

import typer

from aranya.io.layout import DateOrder, DecimalMark, ReadOptions
from aranya.model.model import Model

FLAG = " "  # as a metavar, keeps a type from showing beside an option that takes no value


def option(metavar: str, text: str, *names: str, panel: str | None = None, **limits: Any) -> Any:
    """Declare an option. `metavar` stands for its value in the help, where `panel` is its heading."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **limits)


def out_option(metavar: str, text: str) -> Any:
    return option(metavar, text, "--out", "-o")


column_option = functools.partial(option, "COLUMN", panel="Columns")
_reading_option = functools.partial(option, panel="Reading the table")

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, Excel, LibSVM or ARFF file, a folder of Parquet or CSV, or - for standard input.",
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file from `aranya train` or `model.save`.")]
Json = Annotated[bool, option(FLAG, "Print JSON, for scripts.", "--json")]
Quiet = Annotated[bool, option(FLAG, "Print no progress. Notes on the input are still printed.", "--quiet", "-q")]
TempFolder = Annotated[
    str | None, _reading_option("FOLDER", "Keep the table in temporary files here. By default, only a large one is.")
]
Threshold = Annotated[
    float | None, option("P", "Give a row the positive class where its probability is at least this.")
]
Positive = Annotated[
    str | None, option("LABEL", "Of two classes, the one that the threshold, scores and reasons are about.")
]
# The columns that every command which takes a saved model reads beside the features.
Group = Annotated[str | None, column_option("Each row's query, for a ranker. By default, as in training.")]
Offset = Annotated[str | None, column_option("Added to the raw scores. By default, as in training.")]
Event = Annotated[str | None, column_option("Each row's event, for survival. By default, as in training.")]


class _Order(StrEnum):
    dmy = "dmy"
    mdy = "mdy"
    ymd = "ymd"


def _read_options(
    delimiter: Annotated[str | None, _reading_option("CHAR", "What separates the fields; 'tab' for a tab.")] = None,
    quote: Annotated[str | None, _reading_option("CHAR", "What quotes a field; '' for nothing.")] = None,
    encoding: Annotated[str | None, _reading_option("NAME", "The text's encoding, such as cp1251.")] = None,
    sheet: Annotated[str | None, _reading_option("NAME", "The workbook's sheet.")] = None,
    header_row: Annotated[
        int | None, _reading_option("N", "The row with the names. 0: none, and they are x0, x1 and so on.", min=0)
    ] = None,
    short_rows: Annotated[
        bool, _reading_option(FLAG, "Read the fields that a row lacks at its end as missing.", "--short-rows")
    ] = False,
    missing: Annotated[list[str] | None, _reading_option("TEXT", "A mark for a missing value. Repeatable.")] = None,
    na_is_text: Annotated[
        bool, _reading_option(FLAG, "Keep NA, ? and their like as categories.", "--na-is-text")
    ] = False,
    decimal: Annotated[str | None, _reading_option("CHAR", "The decimal mark: . or ,")] = None,
    date_order: Annotated[_Order | None, _reading_option(FLAG, "How to read a date such as 03/04/25.")] = None,
) -> ReadOptions:
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and len(delimiter.encode()) not in range(1, 5):
        raise typer.BadParameter("it must be one character.", param_hint="--delimiter")
    if quote is not None and len(quote.encode()) > 1:
        raise typer.BadParameter("it must be one ASCII character, or empty.", param_hint="--quote")
    if decimal not in (None, ".", ","):
        raise typer.BadParameter("it must be . or ,", param_hint="--decimal")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError:
        raise typer.BadParameter(f"there is none named {encoding!r}.", param_hint="--encoding") from None
    return ReadOptions(
        delimiter,
        quote,
        encoding,
        sheet,
        header_row,
        short_rows=short_rows,
        missing=tuple(marker.strip() for marker in missing or ()),
        na_is_text=na_is_text,
        decimal=cast(DecimalMark | None, decimal),
        date_order=cast(DateOrder | None, date_order and date_order.value),
    )


def as_in_training(reading: ReadOptions, model: Model) -> ReadOptions:
    """Expect no header if the model's training file had none, which shows in the names of its columns and target."""
    names = [model.history.file.roles.get("target", ""), *model.schema.names]
    return replace(reading, may_lack_header=all(re.fullmatch(r"x\d+", name) for name in names))


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of `_read_options` in the place of the command's parameter `reading`."""
    shared = inspect.signature(_read_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = _read_options(**{name: arguments.pop(name) for name in shared})
        command(reading=reading, **arguments)

    declared = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    run.__signature__ = inspect.Signature([*declared, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*declared, *shared.values())}
    return run
