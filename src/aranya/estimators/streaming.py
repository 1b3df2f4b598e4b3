"""Where a fit that is given a source of rows joins the way of one that is given a table."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from aranya.data.scratch import keeping_room_to_fit
from aranya.data.table import is_source
from aranya.estimators.base import model_to_continue
from aranya.estimators.init_model import aranya_model

Arguments: TypeAlias = Mapping[str, Any]


def read_sources(
    estimator: Any,
    training: Arguments,
    validation: Arguments,
    temp_folder: str | os.PathLike[str] | None,
    init_model: Any = None,
) -> tuple[Arguments, Arguments, Mapping[str, Mapping[str, str]]]:
    """Return both sets' arguments with any source read, and how a file of text spelled each column's values."""
    if not (is_source(training["X"]) or is_source(validation.get("X"))):
        if temp_folder is not None:
            raise ValueError("temp_folder has no effect on a table in memory. It is for a path, dataset or query.")
        return training, validation, {}
    from aranya.estimators.source_reader import SourceReader  # only now, as Arrow is slow to import

    reader = SourceReader.of(estimator, temp_folder, model_to_continue(estimator) or aranya_model(init_model))
    with keeping_room_to_fit():
        if is_source(training["X"]):
            training = reader.read(training)
        spellings = reader.spellings
        reader.labels = training["y"]
        if is_source(validation.get("X")):
            validation = reader.read(validation, "_val")
    return training, validation, spellings
