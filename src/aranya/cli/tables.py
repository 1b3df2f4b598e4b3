"""`aranya tables`."""

from typing import Annotated

import aranya
from aranya.cli import options
from aranya.cli.options import FLAG, option, out_option
from aranya.cli.output import UNWRITTEN_TABLE_SUFFIXES, announce, check_output, write_table


def tables(
    model_file: options.ModelFile,
    out: Annotated[str | None, out_option("FILE", "A .csv, .tsv, .parquet, .json or .jsonl file to write.")] = None,
    verbatim: Annotated[
        bool, option(FLAG, "In CSV, put no apostrophe before text that looks like a formula.", "--verbatim")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write an additive model's rating tables, as CSV on standard output or in a file.

    The first row has the intercept, and each other row a cell of one table.
    """
    out = None if out == "-" else out
    if out is not None:
        check_output(out, [model_file], UNWRITTEN_TABLE_SUFFIXES)
    cells = aranya.explain.rating_tables(aranya.load(model_file)).to_arrow()
    write_table(iter([cells]), out, as_json=as_json, verbatim=verbatim)
    if out is not None:
        announce(out, as_json)
