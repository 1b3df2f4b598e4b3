"""Reads estimators through their attributes, since this layer lies below them."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from aranya.data.column import Column
from aranya.data.decoding import Decoder
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.explain.wording import format_list
from aranya.model.ensemble import Ensemble
from aranya.model.terms import Offset, Term
from aranya.model.terms import column_of as column_of
from aranya.threads import thread_count


def schema_of(model: Any) -> Schema:
    if hasattr(model, "fit") and not isinstance(model, type):
        check_is_fitted(model)
    schema = getattr(model, "schema_", None)
    if not isinstance(schema, Schema):
        raise TypeError(
            f"Expected a fitted Aranya model, but got a {type(model).__name__}. For a search pass its "
            "best_estimator_, for a pipeline its last step, and for another library's model a born-again tree of it."
        )
    return schema


def ensemble_of(model: Any, purpose: str) -> Ensemble:
    """Return the model as a sum of trees, or refuse with the reason that it is none."""
    schema_of(model)
    ensemble = getattr(model, "ensemble_", None)
    if ensemble is None:
        raise ValueError(
            f"{purpose} needs a sum of trees, which this {type(model).__name__} is not: "
            f"{model._why_not_a_sum().rstrip('.')}. "
            "Use permutation_importance, partial_dependence or a born-again tree instead."
        )
    return ensemble


def scoring_ensemble(model: Any, purpose: str) -> Ensemble:
    """As `ensemble_of`, on the scale of `decision_function`. AdaBoost's is a multiple of what its link takes."""
    ensemble = ensemble_of(model, purpose)
    if not hasattr(model, "_decision"):
        return ensemble
    return replace(ensemble, divisor=ensemble.divisor / model._decision(np.ones((1, ensemble.n_outputs))).max())


def encode_inputs(model: Any, X: Any) -> Matrix:
    return schema_of(model).encode_inputs(X, type(model).__name__)


def needs_offset(model: Any) -> bool:
    """Whether it was fitted with `offset=`, and so predicts only with one."""
    return getattr(model, "needs_offset_", False)


def at_unit_exposure(model: Any) -> dict[str, int]:
    """Return the arguments that make any model predict from its columns alone."""
    return {"offset": 0} if needs_offset(model) else {}


def terms_of(model: Any) -> tuple[Term, ...]:
    return model.ensemble_.terms if hasattr(model, "ensemble_") else ()


def predict_a_blank_row(model: Any) -> np.ndarray:
    row = np.full((1, model.n_features_in_), np.nan)
    row[:, [term.column for term in terms_of(model) if isinstance(term, Offset)]] = 1
    return model.predict(row, **at_unit_exposure(model))


def threads_of(model: Any, n_jobs: int | None = None) -> int:
    return thread_count(getattr(model, "n_jobs", None) if n_jobs is None else n_jobs)


class Probe:
    """Asks a model about altered rows: `probe.model` takes `probe.table(inputs)`, for any encoded inputs.

    A sum of trees is replaced by a twin that reads the numbers as they are. Others get a table like `X`.
    """

    def __init__(self, model: Any, X: Any, as_given: bool = False) -> None:
        self.model, self.inputs, schema = model, encode_inputs(model, X), model.schema_
        self._decoder = Decoder(X, schema, self.inputs) if as_given or not hasattr(model, "ensemble_") else None
        if self._decoder is None:
            self.model = copy.copy(model)
            self.model.schema_ = replace(schema, columns=tuple(map(Column, schema.names)), named=False)

    def table(self, inputs: Matrix) -> Any:
        return inputs if self._decoder is None else self._decoder.decode(inputs)


def class_lists(model: Any) -> list[list[Any]]:
    """Return the classes of each target: no list for a regressor, and one for most classifiers."""
    classes = getattr(model, "classes_", [])
    return [labels.tolist() for labels in (classes if isinstance(classes, list) else [classes])]


def quantile_levels(model: Any) -> list[float]:
    """Return the quantiles that a regressor predicts, if it does."""
    if getattr(model, "loss", None) != "quantile":
        return []
    levels = getattr(model, "quantile", getattr(model, "alpha", None))
    return np.atleast_1d(0.5 if levels is None else levels).tolist()


def output_names(model: Any, count: int) -> list[str]:
    """Name `count` scores or predictions. A lone score of two classes is the second one's."""
    classes = class_lists(model)
    if len(classes) > 1:
        return [f"target {target}: {label}" for target, labels in enumerate(classes) for label in labels]
    if classes:
        return [str(label) for label in classes[0][-count:]]
    if count > 1 and (levels := quantile_levels(model)):
        return [f"quantile {level:g}" for level in levels]
    return ["prediction"] if count == 1 else [f"target {target}" for target in range(count)]


def output_index(names: list[str], output: Any) -> int:
    """Find an output by its class or name, and failing that by its position."""
    if str(output) in names:
        return names.index(str(output))
    if (output is None and len(names) == 1) or (len(names) > 1 and output in range(len(names))):
        return int(output or 0)
    raise ValueError(
        f"output must be one of {format_list([repr(name) for name in names], 10)}. Got {output!r} instead."
    )


def raw_scale(model: Any) -> str:
    """Say what the trees add up to."""
    link = model.ensemble_.link
    if link == "identity" and class_lists(model):
        return "probability"
    return {"identity": "prediction", "logistic": "log odds", "exp": "log of the prediction"}.get(link, "raw score")


def some_rows(count: int, limit: int | None, random: np.random.RandomState) -> np.ndarray:
    """Return all row numbers, or a sorted sample of `limit`."""
    if limit is not None and limit < 1:
        raise ValueError(f"max_rows must be at least 1, or None for all rows. Got {limit!r} instead.")
    return np.arange(count) if limit is None or count <= limit else np.sort(random.choice(count, limit, replace=False))


def with_column(inputs: Matrix, column: int, values: np.ndarray) -> Matrix:
    """Return the table with a column replaced. A dense one is changed in place."""
    if scipy.sparse.issparse(inputs):
        parts = [inputs[:, :column], scipy.sparse.csr_array(values[:, None]), inputs[:, column + 1 :]]
        return scipy.sparse.hstack(parts, format="csr")
    inputs[:, column] = values
    return inputs
