"""`refit_leaves`: from a fitted BoostedTrees estimator and rows to a copy with the same splits and new leaves."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from aranya.boosting.devices import from_device
from aranya.data.dataset import Dataset, warn_if_reordered
from aranya.data.schema import Schema
from aranya.estimators.base import Estimator, signed
from aranya.estimators.boosted_problem import read_problem
from aranya.estimators.boosted_settings import labelled, settings_of
from aranya.estimators.parameters import check_parameters
from aranya.estimators.score_profile import with_score_profile
from aranya.estimators.streaming import read_sources
from aranya.model.history import History
from aranya.model.terms import GroupIntercept, Term
from aranya.tuning.leaf_refit import refit_leaves

Boosted = TypeVar("Boosted", bound=Estimator)

_NO_VALIDATION = {
    "validation": None,
    "validation_reason": "the leaves were refitted, and no rows were held out",
    "validation_fraction": None,
    "refitted_on_all_rows": False,
    "refitted_leaves": True,
}


def with_refitted_leaves(estimator: Boosted, rows: Mapping[str, Any]) -> Boosted:
    """Return a copy of a fitted estimator. `rows` has "X", "y" and whatever else `fit` takes for training rows."""
    model = estimator.model_
    for name, value in rows.items():
        if hasattr(value, "__dask_graph__"):
            raise TypeError(
                f"refit_leaves doesn't take Dask collections. Pass {name}.compute(), or fit frozen() on the cluster."
            )
    # The rows are read as those of a warm start are. Nothing is scored, so a scorer that wasn't saved is no obstacle.
    reader: Any = copy.copy(estimator)
    vars(reader).update(scoring="loss", time_limit=None)
    check_parameters(reader)
    params = reader.get_params(deep=False)
    reader.warm_start = True
    warn_if_reordered(rows)
    rows, _, _ = read_sources(reader, rows, {}, None)
    problem, read = read_problem(reader, Dataset.of(from_device(rows, reader.device, reader.n_jobs)), None)
    refitted = refit_leaves(problem, settings_of(params, problem, read.seed))
    refitted = with_score_profile(replace(refitted, history=_renewed(read)), problem)
    assert model.ensemble is not None and refitted.ensemble is not None

    # Reading gave the columns the rows' new levels, and so other codes. The copy keeps those that the model had.
    trees = replace(refitted.ensemble.trees, categories=model.ensemble.trees.categories)
    terms = tuple(_recoded(term, problem.schema, model.schema) for term in refitted.terms)
    ensemble = replace(refitted.ensemble, trees=trees, terms=terms)
    refitted = replace(refitted.with_intervals(None), schema=model.schema, ensemble=ensemble)
    twin = clone(estimator)
    twin.model_ = signed(labelled(refitted, params, problem.loss).with_rule(model.decision_rule), twin)
    return twin


def _renewed(history: History) -> History:
    """Keep what still holds, with the profile of the new rows. The curves and scores were those of the old leaves."""
    return History(
        seed=history.seed,
        file=history.file,
        targets=history.targets,
        profile=history.profile,
        choices=copy.deepcopy({**(history.choices or {}), **_NO_VALIDATION}),
    )


def _recoded(term: Term, read: Schema, kept: Schema) -> Term:
    """Give a term's groups the codes of the `kept` schema. Those that it doesn't know join all others."""
    if not isinstance(term, GroupIntercept):
        return term
    new_codes = {
        index: np.array([kept.columns[index].code_of(level) for level in read.columns[index].levels])
        for index in term.key_columns
        if read.columns[index].kind == "category"
    }
    keys = term.recoded(new_codes).keys
    is_known = ~np.isnan(keys).any(axis=1)
    return replace(term, keys=keys[is_known], intercepts=term.intercepts[np.append(is_known, True)])
