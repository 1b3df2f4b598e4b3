"""Picks the reader for a file or a fitted object, and checks what it makes."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from aranya.data.cells import Labels
from aranya.data.table import Table
from aranya.interop import catboost, lightgbm, scikit_learn, xgboost
from aranya.interop.assembly import Hints
from aranya.interop.documents import read_json, read_ubjson
from aranya.interop.errors import MAX_FILE_BYTES, RefusalError, refuse_if
from aranya.model.model import Model, Task
from aranya.storage.records import MODEL_RECORDS
from aranya.storage.values import Writer

# By the package of a class: what only its models have, and its reader.
_LIBRARIES = {
    "lightgbm": (("model_to_string", "booster_"), lightgbm.from_object),
    "xgboost": (("save_raw", "get_booster"), xgboost.from_object),
    "catboost": (("get_text_feature_indices",), catboost.from_object),
}
_OTHER_FILES = {
    rb"\x80[\x02-\x05]": "it is a pickle, and opening one runs code. If you trust it, load it yourself and import the "
    "object",
    # Up to version 1.0 it had no mark, but the objective's name comes after a header of 136 bytes and its length.
    rb"(?s)binf|bs64|CONFIG-offset|.{137}\0{7}[a-z]+:[a-z]": "it is in XGBoost's old binary format. Load it in "
    "an XGBoost older than 3.1, and save it with save_model('model.json')",
    rb"PK\x03\x04": "it is a zip. If it is Aranya's own, use aranya.load; otherwise unpack it",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it",
    rb"\xff\xfet\0|\xfe\xff\0t": "it is text in UTF-16. Save it as UTF-8, as LightGBM does",
    rb"booster\[0\]|\s*\[\s*\{\s*\"nodeid": "it is from XGBoost's dump_model, with no base score. Use save_model",
}
_NOT_A_MODEL = "it is not a model in LightGBM's text, XGBoost's JSON or UBJSON, or CatBoost's JSON or .cbm"


def read_model(source: Any, X: Any, classes: Any, best_iteration: bool | None, missing: float | None) -> Model:
    """Return the `Model` of another library's file or fitted object. The arguments are `aranya.import_model`'s."""
    table = None if X is None else Table(X)
    hints = Hints(table, best_iteration=best_iteration, missing=None if missing is None else float(missing))
    is_file = isinstance(source, str | os.PathLike)
    name = repr(os.fspath(source)) if is_file else f"this {type(source).__name__}"
    reader = _from_file if is_file else _reader_of(source)
    try:
        with np.errstate(all="ignore"):
            model = reader(source, hints)
            Writer(MODEL_RECORDS).write(model, "model")  # which runs all the checks of our own files
        if table is not None:
            _refuse_text_for_codes(model, table)
        is_xgboost = model.name.startswith("XGBoost")
        refuse_if(missing is not None and not is_xgboost, "only XGBoost's models take a value for missing")
        return model if classes is None else _with_classes(model, classes)
    except (MemoryError, OSError):
        raise
    except RefusalError as error:
        raise ValueError(f"Can't import {name}: {str(error).rstrip('.')}.") from None
    except Exception as error:  # json, NumPy and plain indexing each have errors of their own
        raise ValueError(f"Can't import {name}, which is damaged or malformed: {_fault(error)}.") from error


def _refuse_text_for_codes(model: Model, example: Table) -> None:
    """The example was given to name the categories, so it is an error if it can't."""
    of_codes = [index for index in model.schema.of_kind("category") if model.schema.columns[index].matching == "codes"]
    for index in of_codes:
        refuse_if(
            isinstance(example.cells(model.schema.find_columns(example, "the model")[index]), Labels),
            f"it knows the categories of {model.schema.columns[index].name!r} only by their codes, and X doesn't say "
            "which level had which code. Give X the codes as numbers, or the pandas categories that it was fitted on",
        )


def _fault(error: Exception) -> str:
    text = str(error)[:200].rstrip(".")
    if isinstance(error, KeyError):
        return f"it lacks {text}"
    if isinstance(error, UnicodeError):
        return "it has text that is not UTF-8"
    return text if isinstance(error, ValueError) else f"a value has the wrong type or size ({text})"


def _from_file(path: Any, hints: Hints) -> Model:
    limit = f"it is over the limit of {MAX_FILE_BYTES:,} bytes"
    with open(path, "rb") as file:
        refuse_if(os.fstat(file.fileno()).st_size > MAX_FILE_BYTES, limit)
        data = file.read(256)
        for start, cause in _OTHER_FILES.items():
            refuse_if(re.match(start, data), cause)
        while len(data) <= MAX_FILE_BYTES and (block := file.read(max(len(data), 2**20))):  # a pipe has no size
            data += block
    refuse_if(len(data) > MAX_FILE_BYTES, limit)
    if data.startswith(b"CBM1"):
        return catboost.from_binary(data, hints)
    if re.match(rb"(\xef\xbb\xbf)?\s*tree *[\r\n]", data):
        return lightgbm.from_text(data.decode("utf-8-sig"), hints)
    refuse_if(not re.match(rb"[\xef\xbb\xbf\xfe\xff\0\s]*\{", data), _NOT_A_MODEL)
    document = read_ubjson(data) if re.match(rb"\{[iUIlL]", data) else read_json(data)
    if "learner" in document or "Model" in document:
        return xgboost.from_document(document, hints)
    refuse_if("tree_info" in document, "it is from LightGBM's dump_model. Use save_model")
    refuse_if("features_info" not in document, _NOT_A_MODEL)
    return catboost.from_document(document, hints)


def _reader_of(fitted: Any) -> Any:
    kind = type(fitted)
    packages = [cls.__module__.partition(".")[0] for cls in kind.__mro__]
    known = (read for package, (marks, read) in _LIBRARIES.items() if package in packages and {*marks} & {*dir(kind)})
    reader = next(known, None)
    if reader is None and not isinstance(fitted, scikit_learn.CLASSES):
        raise TypeError(
            f"Can't import a {kind.__name__}. import_model takes a file's path, a fitted model of LightGBM, XGBoost "
            "or CatBoost, or one of scikit-learn's trees, forests or gradient boosters. For a search pass its "
            "best_estimator_, and for a pipeline its last step."
        )
    for method in ("predict", "predict_proba"):
        owner = next(
            (package for package, cls in zip(packages, kind.__mro__, strict=True) if method in vars(cls)), "sklearn"
        )
        if owner not in (*_LIBRARIES, "sklearn"):
            raise TypeError(f"Can't import a {kind.__name__}, which has a {method} of its own.")
    if isinstance(fitted, BaseEstimator):
        check_is_fitted(fitted)

    def read(fitted: Any, hints: Hints) -> Model:
        if reader is None:
            return scikit_learn.from_object(fitted)
        if isinstance(fitted, BaseEstimator) and is_classifier(fitted):
            hints = replace(hints, task=Task.classification, classes=np.array(fitted.classes_))
        elif isinstance(fitted, BaseEstimator) and is_regressor(fitted):
            hints = replace(hints, task=Task.regression)
        return reader(fitted, hints)

    return read


def _with_classes(model: Model, classes: Any) -> Model:
    refuse_if(len(model.classes) != 1, "classes are given, but it is not a classifier of one target")
    labels = np.array(classes)
    count = len(model.classes[0])
    are_distinct = labels.shape == (count,) and len(set(labels.tolist())) == count
    refuse_if(not are_distinct, f"it has {count} classes, so it needs {count} distinct labels")
    return model.with_output(classes=(labels,))
