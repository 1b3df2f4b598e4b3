"""`aranya import`."""

from typing import Annotated, Any

import pyarrow as pa
import typer

import aranya
from aranya.cli.file_rows import opened
from aranya.cli.options import Json, column_option, option, out_option
from aranya.cli.output import announce, check_output
from aranya.io.kinds import ColumnReader
from aranya.io.layout import ReadOptions
from aranya.model.history import TrainingFile


def import_model(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="LightGBM's text, XGBoost's JSON or UBJSON, or CatBoost's JSON or .cbm."),
    ],
    out: Annotated[str, out_option("MODEL", "The model file to write.")],
    target: Annotated[str | None, column_option("The target's name, for evaluate and explain to find.")] = None,
    labels: Annotated[
        list[str] | None, option("LABEL", "The label of class 0. Repeat for 1, 2 and so on.", "--class")
    ] = None,
    example: Annotated[str | None, option("DATA", "Some training rows, for names that the file leaves out.")] = None,
    best_iteration: Annotated[
        bool | None,
        typer.Option(
            "--best-iteration/--all-trees", help="Where XGBoost stops. By default, as the class that saved the file."
        ),
    ] = None,
    missing: Annotated[float | None, option("NUMBER", "The value that XGBoost took for a missing one.")] = None,
    as_json: Json = False,
) -> None:
    """Turn a model of LightGBM, XGBoost or CatBoost into one that the other commands read."""
    check_output(out, [file, example])
    rows = None if example is None else _read_example(example, target)
    estimator = aranya.import_model(file, rows, classes=labels or None, best_iteration=best_iteration, missing=missing)
    if target is not None:
        estimator.model_ = estimator.model_.noting(file=TrainingFile({"target": target}))
    estimator.save(out)
    model = estimator.model_
    found = {
        "model": model.name,
        "task": model.task,
        "trees": len(model.member_trees),
        "columns": estimator.n_features_in_,
    }
    announce(out, as_json, found, f"{aranya.explain.summary(model)}\n\n")


def _read_example(path: str, target: str | None) -> Any:
    with opened(path, ReadOptions(), ()) as table:
        reader = ColumnReader(table, ReadOptions(), {})
        batch = table.read({name: name for name in table.names})
        return pa.table({name: reader.infer(batch, name).values for name in table.names if name != target})
