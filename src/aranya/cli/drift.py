"""`aranya drift`."""

import warnings
from typing import Annotated, Any

import typer

import aranya
from aranya.cli import options, terminal
from aranya.cli.file_rows import Roles, opened
from aranya.cli.model_reader import ModelReader, find_roles
from aranya.cli.options import FLAG, as_in_training, option
from aranya.io.layout import ReadOptions
from aranya.model.model import Model, model_of

DRIFTED = 3  # the exit status of --check


def drift(
    model_file: options.ModelFile,
    data: options.Data,
    reading: ReadOptions,
    reference: Annotated[
        str | None, option("DATA", "Earlier rows to compare with, in the place of the training rows.")
    ] = None,
    check: Annotated[bool, option(FLAG, f"Exit with status {DRIFTED} if anything has drifted.", "--check")] = False,
    as_json: options.Json = False,
) -> None:
    """Say how far a table has moved from the training rows: the PSI of each column and of the score.

    No true values are needed.
    """
    model = model_of(aranya.load(model_file))
    reading = as_in_training(reading, model)
    rows = _read_features(data, reading, model)
    earlier = None if reference is None else _read_features(reference, reading, model)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*categories that the model never saw")  # the result lists them
        found = aranya.explain.drift(model, rows, earlier)
    if as_json:
        terminal.show_json(found.to_dict())
    else:
        terminal.show(repr(found))
    if check and (found.drifted or any(score.has_drifted for score in found.scores)):
        raise typer.Exit(DRIFTED)


def _read_features(path: str, reading: ReadOptions, model: Model) -> Any:
    with opened(path, reading, model.schema.names) as table:
        roles = Roles.of(model)
        others = find_roles(table, roles, optional=roles.given()).given().values()
        source = ModelReader(table, reading, model, [*others, *table.source.not_features], keeps_unseen=True)
        return source.features(table.read(source.columns))
