"""What every estimator shares. Its state is its parameters and, once it is fitted, `model_`."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_random_state

from aranya.cuda.exchange import refuse_device_array
from aranya.data.column import Column
from aranya.data.dataset import Dataset, Partition, warn_if_reordered
from aranya.data.schema import Schema
from aranya.data.table import Matrix
from aranya.data.target_names import in_fitted_order, target_names
from aranya.data.targets import encode_classes, match_classes, read_labels, read_values
from aranya.estimators import saving
from aranya.estimators.parameter_aliases import name_error
from aranya.estimators.parameters import changed_settings, check_parameters, constrained_columns
from aranya.model.decision import DecisionRule
from aranya.model.history import History
from aranya.model.importance import gain_shares
from aranya.model.model import Model, Task, output_for
from aranya.model.on_device import on_host
from aranya.model.ordered import with_orders_as_numbers, with_orders_as_sets
from aranya.model.profile import Profile, sampled
from aranya.model.used_levels import restore_levels, trim_levels


class Fitted:
    """An attribute that is read off `model_`. Where the model has None for it, there is no such attribute."""

    def __init__(self, read: Callable[[Model], Any], doc: str | None = None) -> None:
        self._read = read
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if not estimator.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' first.")
        if (value := self._read(estimator.model_)) is None:
            raise AttributeError(f"This {type(estimator).__name__} has no {self._name}.")
        return value


class Estimator(BaseEstimator):
    """The base of Aranya's estimators. `fit` sets `model_` last, so that an error or Ctrl-C changes nothing."""

    seed_limit = 2**31 - 1  # of the seed that a fit draws from random_state

    model_: Model = Fitted(lambda model: model, "The fitted model.")  # type: ignore[assignment]
    schema_ = Fitted(lambda model: model.schema, "Column names, kinds, category levels and derived features.")
    ensemble_ = Fitted(lambda model: model.tree_sum, "The trees, if the model is a sum of them.")
    classes_ = Fitted(lambda model: list(model.classes) if model.classes[1:] else next(iter(model.classes), None))
    n_features_in_ = Fitted(lambda model: len(model.schema.columns) - model.schema.has_date_index)
    feature_names_in_ = Fitted(
        lambda model: np.array(model.schema.given_names, dtype=object) if model.schema.named else None
    )

    def __init_subclass__(cls, stored_as: str | None = None, **options: Any) -> None:
        """`stored_as` names the method in model files, whatever the class is called."""
        super().__init_subclass__(**options)
        if stored_as:
            saving.METHODS[stored_as] = cls

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `aranya.load` reads. An existing file is replaced atomically."""
        saving.save(self, path)

    def set_params(self, **params: Any) -> Self:
        accepted = self._get_param_names()
        if unknown := [name for name in params if name.partition("__")[0] not in accepted]:
            raise ValueError("\n".join(name_error(name, type(self), "__init__", accepted) for name in unknown))
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return saving.reduced(self)

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(saving.restored_attributes(type(self), state))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @property
    def task(self) -> Task:
        return Task.classification if is_classifier(self) else Task.regression

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which input columns are categories. As in scikit-learn, None if none is."""
        schema = self.model_.schema
        marks = schema.categorical[: self.n_features_in_]
        return marks if marks.any() else None

    @property
    def _n_jobs(self) -> int | None:
        return getattr(self, "n_jobs", None)

    def _read_table(self, X: Any, categorical: Any, **beside: Any) -> tuple[Model, Matrix]:
        """Start a fit. Return an empty model, or the one that a warm start goes on from, and the encoded columns."""
        check_parameters(self)
        warn_if_reordered({"X": X, **beside})
        dataset = Dataset.of({"X": X, **beside})
        model = model_to_continue(self) or empty_model(self, dataset.infer_schema(categorical))
        model = ready_for_fit(model, self, dataset)
        inputs = dataset.encode(model.schema, type(self).__name__)
        return model.noting(profile=profile_of(model, inputs, dataset)), inputs

    def _adopt(self, model: Model) -> Self:
        self.model_ = signed(trim_levels(model), self)
        return self


def _importances(model: Model) -> np.ndarray | None:
    """A date index is no column of the table, so its share is left out."""
    shares = gain_shares(model, model.history.importance)
    return shares[:-1] if shares is not None and model.schema.has_date_index else shares


IMPORTANCES = Fitted(_importances, "Each input column's share of the gain.")


class Classifier(ClassifierMixin, Estimator):
    """A drop-in for one of scikit-learn's."""

    n_outputs_ = Fitted(lambda model: model.n_targets)
    n_classes_ = Fitted(
        lambda model: np.array([*map(len, model.classes)]) if model.classes[1:] else len(model.classes[0])
    )

    def predict(self, X: Any) -> np.ndarray:
        return self.model_.predict(X, None, self._n_jobs)

    def predict_proba(self, X: Any) -> Any:
        """Return a column per class, or for several outputs a list of such arrays."""
        return self.model_.predict_proba(X, None, self._n_jobs)

    def predict_log_proba(self, X: Any) -> Any:
        refuse_device_array(X)
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [np.log(part) for part in shares] if isinstance(shares, list) else np.log(shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        y = in_fitted_order(on_host(y), self.model_.history.targets)
        return accuracy_score(y, on_host(self.predict(X)), sample_weight=on_host(sample_weight))


class Regressor(RegressorMixin, Estimator):
    """A drop-in for one of scikit-learn's."""

    n_outputs_ = Fitted(lambda model: model.n_targets)

    def predict(self, X: Any) -> np.ndarray:
        return self.model_.predict(X, None, self._n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions."""
        y = in_fitted_order(on_host(y), self.model_.history.targets)
        return r2_score(y, on_host(self.predict(X)), sample_weight=on_host(sample_weight))


def model_to_continue(estimator: Estimator) -> Model | None:
    is_warm = estimator.__sklearn_is_fitted__() and estimator.get_params(False).get("warm_start")
    return estimator.model_ if is_warm else None


def empty_model(estimator: Estimator, schema: Schema) -> Model:
    """Return a model of no trees, with a newly drawn seed."""
    return Model(
        schema, output_for(estimator.task), history=History(type(estimator).__name__, seed=draw_seed(estimator))
    )


def ready_for_fit(model: Model, estimator: Estimator, dataset: Dataset) -> Model:
    """Give an empty model, or that of a warm start, the dataset's levels, ordered categories and target names."""
    if model_to_continue(estimator):
        model = restore_levels(model, dataset.tables(), dataset.communicator)
    if model.schema.of_kind("category"):
        model = _with_agreed_orders(model, dataset, constrained_columns(estimator, model.schema))
    if len(model.history.targets) > 1:  # a warm start keeps their order
        return model
    return model.noting(targets=dataset.collect(lambda partition: target_names(partition.y))[0])


def _with_agreed_orders(model: Model, dataset: Dataset, constrained: list[int]) -> Model:
    """Turn the ordered categories that have a monotone constraint into numbers, alike in all partitions."""

    def ordered_columns(partition: Partition) -> dict[int, Column]:
        columns = with_orders_as_numbers(model, partition.table, constrained).schema.columns
        return {index: column for index, column in enumerate(columns) if column.ordered}

    first, *others = dataset.collect(ordered_columns)
    for index in constrained:
        if any(other.get(index) != first.get(index) for other in others):
            raise ValueError(
                f"Column {model.schema.columns[index].name!r} has a monotonic_cst, but its partitions don't list the "
                "same ordered categories. Convert it with one pandas.CategoricalDtype(levels, ordered=True)."
            )
    if not first:
        return model
    columns = tuple(first.get(index, column) for index, column in enumerate(model.schema.columns))
    return dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=columns))


def profile_of(model: Model, inputs: Matrix, dataset: Dataset) -> Profile | None:
    """Return the drift profile of the whole table, from this worker's encoded inputs."""
    schema = with_orders_as_sets(model).schema
    ids = dataset.row_ids()
    if ids is None or not isinstance(inputs, np.ndarray):
        return Profile.of(schema, inputs)
    n_rows = int(dataset.communicator.sum(len(ids)))
    places = sampled(np.arange(n_rows, dtype=np.uint32)[:, None])[0].astype(np.uint32)
    here = inputs[ids.searchsorted(places[np.isin(places, ids)])]
    profile = Profile.of(schema, np.concatenate(dataset.communicator.gather(here)))
    return profile and dataclasses.replace(profile, n_rows=n_rows)


def draw_seed(estimator: Any) -> int:
    return int(check_random_state(estimator.random_state).randint(estimator.seed_limit, dtype=np.int64))


def signed(model: Model, estimator: Estimator) -> Model:
    """Finish a fit, and note in the model what made it."""
    return with_orders_as_sets(model).noting(method=type(estimator).__name__, settings=changed_settings(estimator))


def with_new_threshold(classifier: Any, changed: Mapping[str, Any]) -> Any:
    """Finish `set_params`. The trees don't depend on the threshold, so a fitted model takes a new one at once."""
    if "threshold" in changed and classifier.__sklearn_is_fitted__():
        check_parameters(classifier, for_fit=False)
        rule = DecisionRule().updated(classifier.model_.classes, classifier.pos_label, classifier.threshold)
        classifier.model_ = classifier.model_.with_rule(rule).noting(settings=changed_settings(classifier))
    return classifier


def read_targets(model: Model, y: Any, rows: int, several: bool = True, name: str = "y") -> tuple[Model, np.ndarray]:
    """Return the model with its classes, and the targets or class indices as floats with a column per target."""
    y = in_fitted_order(y, model.history.targets, name)
    is_new = not (model.ensemble or model.members or model.classes)
    columns = (read_labels if model.task is Task.classification else read_values)(y, rows, name, several=several)
    columns = columns.reshape(rows, -1)
    if not is_new and columns.shape[1] != model.n_targets:
        raise ValueError(f"y has {columns.shape[1]} outputs, but warm_start continues a model with {model.n_targets}.")
    if model.task is not Task.classification:
        return model.with_output(n_targets=columns.shape[1]), columns
    if not is_new:
        return model, np.column_stack(
            [match_classes(*pair, name) for pair in zip(columns.T, model.classes, strict=True)]
        )
    classes, codes = zip(*map(encode_classes, columns.T), strict=True)
    indices = np.column_stack(codes) if len(codes) > 1 else codes[0][:, None]
    return model.with_output(classes=classes), indices


def staged(
    model: Model, X: Any, convert: Callable[[np.ndarray], Any], offset: Any = None, n_jobs: int | None = None
) -> Iterator[Any]:
    return map(convert, model.staged_raw(X, offset, n_jobs))


def with_several_outputs(tags: Tags) -> Tags:
    tags.target_tags.multi_output = True
    if tags.classifier_tags:
        tags.classifier_tags.multi_label = True
    return tags
