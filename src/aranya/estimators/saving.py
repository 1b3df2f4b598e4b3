"""Saves and loads estimators: tells the model file which classes it may hold, and how to check them."""

import dataclasses
import os
from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from aranya import losses
from aranya.data.schema import Schema
from aranya.estimators.base import Estimator, is_fitted_name
from aranya.estimators.members import MemberEnsemble
from aranya.estimators.parameters import check_parameters
from aranya.explain.models import predict_a_blank_row
from aranya.io.archive import read_archive, write_archive
from aranya.io.validation import check_features, check_finite, check_trees, is_index, require
from aranya.io.values import MODEL_RECORDS, Decoder, Encoder, ForeignValueError, Record, Registry
from aranya.model.ensemble import Ensemble
from aranya.model.links import LINKS
from aranya.model.terms import Offset, Term, Trend
from aranya.training.intervals import Intervals


def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, or raise before anything is written."""
    encoder = Encoder(_registry())
    try:
        write_archive(path, {"model": encoder.encode(model, "model")}, encoder.arrays)
    except ForeignValueError as error:
        raise TypeError(
            f"This model can't be saved: {error}, which is not part of Aranya, and a model file never holds code. "
            "Use pickle or joblib.dump instead."
        ) from None
    except ValueError as error:
        raise ValueError(f"This model can't be saved: {str(error).rstrip('.')}.") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is run, and a file that fails any check is a ValueError."""
    with open(path, "rb") as file:
        try:
            document, arrays = read_archive(file)
            model = Decoder(_registry(), arrays).decode(document.get("model"))
            require(isinstance(model, Estimator) and "schema_" in vars(model), "it holds no fitted model")
            with np.errstate(all="ignore"):  # shows now, not in production, if some fitted attribute is missing
                predict_a_blank_row(model)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json, NumPy and the constructors each have errors of their own
            cause = str(error) if type(error) is ValueError else f"it is malformed ({type(error).__name__}: {error})"
            raise ValueError(f"Can't load {os.fspath(path)!r}: {cause.rstrip('.')}.") from error
    return model


def _registry() -> Registry:
    built_in_losses = [cls for cls in _own_subclasses(losses.Loss) if dataclasses.is_dataclass(cls)]
    estimators = [cls for cls in _own_subclasses(Estimator) if hasattr(cls, "fit") and hasattr(cls, "predict")]
    records = [
        *MODEL_RECORDS,
        Record(Offset, _check_term),
        Record(Trend, _check_term),
        Record(Intervals, _check_intervals),
        *(Record(cls, _check_loss) for cls in built_in_losses),
        *(Record(cls, _check_estimator, _estimator_fields, partial(_build_estimator, cls)) for cls in estimators),
    ]
    return {record.cls.__name__: record for record in records}


def _own_subclasses(base: Any) -> Iterator[type]:
    for cls in base.__subclasses__():
        if cls.__module__.startswith("aranya."):
            yield cls
            yield from _own_subclasses(cls)


def _estimator_fields(model: Any) -> dict[str, Any]:
    fitted = {name: value for name, value in model.__getstate__().items() if is_fitted_name(name)}
    return {**model.get_params(deep=False), **fitted}


def _build_estimator(cls: type, /, **fields: Any) -> Estimator:
    model = cls(**{name: value for name, value in fields.items() if not is_fitted_name(name)})
    vars(model).update({name: value for name, value in fields.items() if is_fitted_name(name)})
    return model


def _check_estimator(model: Estimator) -> None:
    check_parameters(model)
    state = {name: value for name, value in vars(model).items() if is_fitted_name(name)}
    if not state:
        return
    schema = state.get("schema_")
    if not isinstance(schema, Schema):
        raise ValueError("a fitted model has no schema")
    level_counts = schema.level_counts
    for name in state.keys() & {"ensemble_", "stages_"}:
        check_features(state[name], level_counts)
        _check_terms(state[name], len(schema.columns))
    if isinstance(model, MemberEnsemble):
        _check_members(model, state)
    if state.get("intervals_") is not None:
        check_features(state["intervals_"].spread, np.append(level_counts[: len(schema.columns)], 0))
        _check_terms(state["intervals_"].spread, len(schema.columns) + 1)
    if is_classifier(model):
        _check_classes(model.classes_, state.get("ensemble_"))
        targets = len(model.classes_) if isinstance(model.classes_, list) else 1
    else:
        targets = model.ensemble_.n_outputs if "ensemble_" in state else state.get("n_outputs_", 1)
    stated = state.get("n_outputs_", targets)
    require(is_index(stated, np.inf) and stated == targets, "the number of targets doesn't match the classes or trees")


def _check_members(model: MemberEnsemble, state: dict[str, Any]) -> None:
    if "leaf_shares_" in state:  # they take the place of the leaves' values in `estimators_`
        check_trees(model._stack)
    if "samplings_" in state:
        sizes, count = [size for size, _ in state["samplings_"]], len(state.get("members_") or model._stack)
        require(min(sizes) > 0 and sum(sizes) == count, "the samples don't match the members")
        widths = {own[name] for _, own in state["samplings_"] for name in ("n_features", "features_drawn")}
        require(max(widths) == model.n_features_in_, "the samples don't match the columns")


def _check_classes(classes: Any, ensemble: Ensemble | None) -> None:
    by_output = classes if isinstance(classes, list) else [classes]
    for labels in by_output:
        is_vector = isinstance(labels, np.ndarray) and labels.ndim == 1
        require(is_vector and 0 < len(labels) == len(set(labels.tolist())), "the classes are not distinct labels")
    if ensemble is not None:
        columns = LINKS[ensemble.link](np.zeros((1, ensemble.n_outputs))).shape[1]
        require(columns == sum(map(len, by_output)), "the number of classes doesn't match the trees' outputs")


def _check_intervals(intervals: Intervals) -> None:
    ratios = check_finite(intervals, "ratios", None)
    shares = check_finite(intervals, "shares", len(ratios))
    are_sorted = len(ratios) > 0 and (np.diff(ratios) >= 0).all() and (np.diff(shares) >= 0).all()
    is_whole = isinstance(intervals.spread, Ensemble) and intervals.floor in (0, -np.inf)
    require(are_sorted and is_whole, "the prediction intervals are malformed")


def _check_term(term: Term) -> None:
    numbers = [term.mean] if isinstance(term, Offset) else dataclasses.astuple(term)
    are_finite = all(isinstance(number, Real) and np.isfinite(float(number)) for number in numbers)
    require(are_finite and (isinstance(term, Offset) or term.reach > 0), "an offset or a trend is malformed")


def _check_terms(ensemble: Ensemble, n_columns: int) -> None:
    for term in ensemble.terms:
        is_term = isinstance(term, Offset | Trend) and is_index(term.column, n_columns)
        require(is_term and is_index(term.output or 0, ensemble.n_outputs), "an offset or a trend is out of range")


def _check_loss(loss: Any) -> None:
    settings = [value for field in dataclasses.astuple(loss) for value in (field if np.ndim(field) else [field])]
    require(all(isinstance(value, Real) for value in settings), "a loss has a setting that is not a number")
