"""Saves, loads and pickles models. An estimator is stored as its method's name, its parameters and its model."""

import copyreg
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aranya.estimators.left_out import LeftOut, without_code
from aranya.estimators.parameters import changed_settings, check_parameters
from aranya.model.model import Model, model_of
from aranya.storage import format_1
from aranya.storage.archive import FORMAT, read_archive, write_archive
from aranya.storage.checks import require
from aranya.storage.records import MODEL_RECORDS
from aranya.storage.values import Reader, Record, UnstorableValueError, Writer
from aranya.storage.worded_history import with_typed_history

METHODS: dict[str, Any] = {}  # the estimators' classes, by their names in a file


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file, whole or not at all. Every estimator has this as its method `save`.

    Parameters
    ----------
    model : fitted estimator or Model
    path : str or path

    Examples
    --------
    >>> import aranya
    >>> aranya.save(aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4]), "tree.aranya")
    """
    model_of(model)
    writer = Writer(_records())
    try:
        write_archive(path, {"model": writer.write(model, "model")}, writer.arrays)
    except UnstorableValueError as error:
        raise TypeError(
            f"This model can't be saved: {error}, which is not part of Aranya, and a model file never holds code. "
            "Use pickle or joblib.dump instead."
        ) from None
    except ValueError as error:
        raise ValueError(f"This model can't be saved: {str(error).rstrip('.')}.") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file. No code in the file is run, and a file that fails any check is a ValueError.

    Parameters
    ----------
    path : str or path
        A file that `save` or `aranya train` wrote, in this version or an earlier one.

    Returns
    -------
    estimator or Model
        Whichever was saved.

    Examples
    --------
    >>> import aranya
    >>> aranya.DecisionTreeRegressor().fit([[0], [1]], [0, 4]).save("tree.aranya")
    >>> aranya.load("tree.aranya").predict([[1]]).tolist()
    [4.0]
    """
    with open(path, "rb") as file:
        try:
            document, arrays = read_archive(file)
            records = _for_format(_records(), document["format"])
            loaded = Reader(records, arrays, format_1.upgraded_record).read(document.get("model"))
            require(isinstance(loaded, Model) or hasattr(loaded, "model_"), "it holds no fitted model")
            with np.errstate(all="ignore"):  # shows now, not in production, if the parts don't work together
                model_of(loaded).predict_a_blank_row()
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json, NumPy and the constructors each have errors of their own
            cause = str(error) if type(error) is ValueError else f"it is malformed ({type(error).__name__}: {error})"
            raise ValueError(f"Can't load {os.fspath(path)!r}: {cause.rstrip('.')}.") from error
    return loaded


def _records() -> list[Record]:
    storable = {record.cls for record in MODEL_RECORDS}

    def fields_of(method: str, estimator: Any) -> dict[str, Any]:
        parameters = without_code(estimator.get_params(deep=False), storable)
        return {"method": method, "parameters": parameters, "model": vars(estimator).get("model_")}

    check = partial(check_parameters, for_fit=False)
    records = [*MODEL_RECORDS, Record.of("left out", LeftOut, "name")]
    for method, kind in METHODS.items():
        records.append(Record("estimator", kind, partial(fields_of, method), _build_estimator, check))
    return records


def _for_format(records: Sequence[Record], version: int) -> Sequence[Record]:
    """Return records that also fill in the fields that a model of an earlier format lacks."""
    if version >= 3:
        return records

    def upgraded(record: Record, fields: dict[str, Any]) -> Any:
        built = record.build(fields)
        if isinstance(built, Model):
            record.check(built)
            return with_typed_history(built)
        if "model_" in vars(built):
            built.model_ = with_typed_history(built.model_)
        return built

    return [
        replace(record, build=partial(upgraded, record)) if record.tag in ("model", "estimator") else record
        for record in records
    ]


def _build_estimator(fields: dict[str, Any]) -> Any:
    method = fields["method"]
    model = fields["model"]
    require(method in METHODS, f"it holds a {str(method)[:80]!r}, which this version of Aranya doesn't have")
    estimator = METHODS[method](**fields["parameters"])
    if model is not None:
        require(isinstance(model, Model) and model.task is estimator.task, "an estimator's model is for another task")
        estimator.model_ = model if model.history.settings else model.noting(settings=changed_settings(estimator))
    return estimator


def reduced(estimator: Any) -> tuple[Any, ...]:
    """A pickle names one of our methods as a file does, and a user's subclass by its class."""
    method = next((name for name, kind in METHODS.items() if kind is type(estimator)), type(estimator))
    return unpickle, (method,), _packed(vars(estimator))


def unpickle(kind: Any, *state: Any) -> Any:
    """Pickles call this by the name `aranya.unpickle`, so it must stay there."""
    return _unpacked(*state) if kind == "model" else object.__new__(METHODS.get(kind, kind))


unpickle.__module__ = "aranya"
copyreg.pickle(Model, lambda model: (unpickle, ("model", _packed(model))))


def restored_attributes(kind: type, state: Any) -> dict[str, Any]:
    if isinstance(state, tuple):
        return _unpacked(state)
    # Beside format 1, a pickle held the attributes themselves.
    name = next(base.__name__ for base in kind.__mro__ if base in METHODS.values())
    model = format_1.upgraded_model(name, state)
    kept = {key: value for key, value in state.items() if not key.endswith("_")}
    return kept if model is None else kept | {"model_": with_typed_history(model)}


def _packed(value: Any) -> tuple[int, Any, list[Any]]:
    """Return the format, the same record as in a file, and what rides beside it: arrays, and the user's own objects."""
    writer = Writer(MODEL_RECORDS, riders=[])
    return FORMAT, writer.write(value, "model"), writer.riders or []


def _unpacked(state: tuple[int, Any, list[Any]]) -> Any:
    version, document, riders = state
    require(version <= FORMAT, f"This pickle has the newer format {version}. Upgrade Aranya.")
    return Reader(_for_format(MODEL_RECORDS, version), {}, format_1.upgraded_record, riders).read(document)
