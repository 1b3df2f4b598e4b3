"""Other libraries' models, in the shape of our estimators."""

from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from aranya.estimators.base import IMPORTANCES, Classifier, Estimator, Regressor
from aranya.estimators.parameters import N_JOBS, param, parameters
from aranya.interop.reading import read_model
from aranya.model.model import Task


@parameters
class Imported(Estimator):
    """What `import_model` returns. Its one parameter is `n_jobs`, the threads to predict with; None is all cores."""

    n_jobs: int | None = param(None, N_JOBS, None)

    feature_importances_ = IMPORTANCES

    def fit(self, X: Any, y: Any = None, **_: Any) -> NoReturn:
        raise TypeError(
            "An imported model can't be fitted. To add rounds to it, pass it to a BoostedTrees estimator's fit as "
            "init_model. To use it as it is, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """`offset` is added to the raw scores, as LightGBM's `init_score` was in training."""
        return self.model_.predict(X, offset, self.n_jobs)

    def __sklearn_clone__(self) -> Self:
        """Without its model, a clone would be of no use."""
        return self.__copy__()


class ImportedClassifier(ClassifierMixin, Imported, stored_as="imported classifier"):
    score = Classifier.score

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        return self.model_.predict_proba(X, offset, self.n_jobs)

    @available_if(lambda self: self.model_.link != "identity")
    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the raw scores."""
        return self.model_.decision_function(X, offset, self.n_jobs)


class ImportedRegressor(RegressorMixin, Imported, stored_as="imported regressor"):
    score = Regressor.score


class ImportedRanker(Imported, stored_as="imported ranker"):
    @property
    def task(self) -> Task:
        return Task.ranking


_CLASSES = {Task.classification: ImportedClassifier, Task.regression: ImportedRegressor, Task.ranking: ImportedRanker}


def import_model(
    source: Any,
    X: Any = None,
    *,
    classes: Any = None,
    best_iteration: bool | None = None,
    missing: float | None = None,
) -> Any:
    """Read a model of LightGBM, XGBoost, CatBoost or scikit-learn.

    A file is read without the library that wrote it, except for CatBoost's `.cbm`, and no code in it is run.

    Parameters
    ----------
    source : path or fitted model
        A file in LightGBM's text, XGBoost's JSON or UBJSON, or CatBoost's JSON or `.cbm`. Or a fitted model of one of
        those libraries, or one of scikit-learn's trees, forests or gradient boosters.
    X : table, optional
        Some rows of the training frame, for what the source leaves out: the spaces in LightGBM's column names, which
        of its columns are categories, and the names of XGBoost's and CatBoost's categories.
    classes : list, optional
        The labels of classes 0, 1 and so on. LightGBM's files don't hold them, nor do XGBoost's from 1.6.
    best_iteration : bool, optional
        Whether to drop the trees after early stopping's best iteration. By default, as the source's own `predict`
        does: only XGBoost's `Booster`, and a file that it saved, keep them.
    missing : float, optional
        The value that XGBoost took for a missing one, which only the files of its scikit-learn classes in 1.x hold.

    Returns
    -------
    estimator
        A fitted classifier, regressor or ranker. It predicts, explains, saves and exports like any other.

    Raises
    ------
    ValueError
        If the file is damaged, or the model can't be reproduced exactly. The message names the cause.

    Examples
    --------
    >>> import aranya
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> forest = RandomForestClassifier(10).fit(X, y)
    >>> bool((aranya.import_model(forest).predict_proba(X) == forest.predict_proba(X)).all())
    True
    """
    model = read_model(source, X, classes, best_iteration, missing)
    estimator = _CLASSES[model.task]()
    estimator.model_ = model
    return estimator
