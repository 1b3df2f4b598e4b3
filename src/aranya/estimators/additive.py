"""AdditiveTrees for classes and numbers."""

from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin

from aranya.boosting.additive import AdditivePlan, fit_additive
from aranya.data.schema import Schema
from aranya.data.selection import column_indices
from aranya.estimators.as_boosted import BoostedFit
from aranya.estimators.base import IMPORTANCES, Estimator, Fitted, with_new_threshold
from aranya.estimators.boosted import BoostedTreesClassifier, BoostedTreesRegressor
from aranya.estimators.boosted_base import BoostedTrees
from aranya.estimators.parameter_aliases import naming_ours
from aranya.estimators.parameters import OFF, SEQUENCE, Allowed, param, param_of, parameters, real, whole
from aranya.progress import ProgressBar

_PAIRS = Allowed(
    "a list of pairs of columns",
    lambda pairs: SEQUENCE.accepts(pairs) and all(SEQUENCE.accepts(pair) and len(pair) == 2 for pair in pairs),
)


@parameters
class AdditiveTrees(Estimator):
    """An intercept, a curve for each column and a table for each of a few pairs, which add up to the raw score."""

    n_pairs: int | str = param("auto", whole(0), "auto", OFF)
    pairs: Any = param(None, _PAIRS, None)
    n_bags: int = param(8, whole(2))
    learning_rate: float | str = param_of(BoostedTrees, "learning_rate")
    min_samples_leaf: int | str = param_of(BoostedTrees, "min_samples_leaf")
    max_bins: int = param_of(BoostedTrees, "max_bins")
    max_pair_bins: int | str = param("auto", whole(2, 255), "auto")
    categorical_features: Any = param_of(BoostedTrees, "categorical_features")
    ignored_features: Any = param(None, SEQUENCE, None)
    monotonic_cst: Any = param_of(BoostedTrees, "monotonic_cst")
    offset_column: Any = param_of(BoostedTrees, "offset_column")
    n_jobs: int | None = param_of(BoostedTrees, "n_jobs")
    random_state: Any = param_of(BoostedTrees, "random_state")
    verbose: int | None = param_of(BoostedTrees, "verbose")

    device = "cpu"  # no parameter, but the methods that are shared with BoostedTrees read it
    predict = BoostedTrees.predict
    feature_importances_ = IMPORTANCES
    pairs_ = Fitted(lambda model: [tuple(pair) for pair in (model.history.choices or {})["pairs"]])

    @naming_ours
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None) -> Self:
        """Fit to a table. `offset` is added to the raw scores, and each bag holds out `groups` whole."""
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        fit = BoostedFit.read(self, training, validation_set=None, n_estimators=1, validation="random")
        n_pairs = None if self.n_pairs == "auto" else int(self.n_pairs)
        pair_bins = None if self.max_pair_bins == "auto" else int(self.max_pair_bins)
        plan = AdditivePlan(self.n_bags, n_pairs, self._named_pairs(fit.problem.schema), pair_bins)
        with ProgressBar(self.verbose) as bar:
            self.model_ = fit.finish(fit_additive(fit.problem, fit.settings, plan, bar), self)
        return self

    def _named_pairs(self, schema: Schema) -> tuple[tuple[int, int], ...] | None:
        if self.pairs is None:
            return None
        if self.n_pairs != "auto":
            raise ValueError("n_pairs has no effect when pairs names them. Leave out one of the two.")
        pairs = [sorted(column_indices(pair, schema.names, "pairs")) for pair in self.pairs]
        for first, second in pairs:
            if first == second:
                raise ValueError(f"pairs has {schema.names[first]!r} twice in one pair.")
        return tuple(dict.fromkeys((first, second) for first, second in pairs))


@parameters
class AdditiveTreesClassifier(ClassifierMixin, AdditiveTrees, stored_as="additive trees classifier"):
    """A classifier that can be read whole: its log odds are the sum of a curve for each column, and a few pairs.

    `aranya.explain.rating_tables` gives the exact model as tables, with standard errors.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = aranya.AdditiveTreesClassifier(n_pairs=0, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: Any = param_of(BoostedTreesClassifier, "loss")
    class_weight: Any = param_of(BoostedTreesClassifier, "class_weight")
    pos_label: Any = param_of(BoostedTreesClassifier, "pos_label")
    threshold: float | None = param_of(BoostedTreesClassifier, "threshold")

    decision_function = BoostedTreesClassifier.decision_function
    predict_proba = BoostedTreesClassifier.predict_proba
    predict_log_proba = BoostedTreesClassifier.predict_log_proba
    score = BoostedTreesClassifier.score

    def set_params(self, **params: Any) -> Self:
        return with_new_threshold(super().set_params(**params), params)


@parameters
class AdditiveTreesRegressor(RegressorMixin, AdditiveTrees, stored_as="additive trees regressor"):
    """A regressor that can be read whole: the sum of a curve for each column, and a few pairs.

    Under the Poisson, gamma and Tweedie losses it is their product. `aranya.explain.rating_tables` gives the exact
    model as tables, with standard errors.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = aranya.AdditiveTreesRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.3
    True
    """

    loss: Any = param_of(BoostedTreesRegressor, "loss")
    quantile: float | None = param(None, real(0, 1, "()"), None)
    exposure: Any = param_of(BoostedTreesRegressor, "exposure")
    tweedie_power: float | None = param_of(BoostedTreesRegressor, "tweedie_power")

    score = BoostedTreesRegressor.score
