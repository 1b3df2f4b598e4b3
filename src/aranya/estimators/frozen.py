"""From what a fit of BoostedTrees chose to the parameters that repeat it."""

import dataclasses
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from aranya.boosting.params import HYPERPARAMETERS
from aranya.estimators.parameters import SEQUENCE, Allowed, is_allowed, whole
from aranya.model.model import Model

_OF_A_MEMBER = (*HYPERPARAMETERS, "derived_features", "n_estimators", "refitted_rounds")
_SHARED = ("target_statistics", "trend", "calendar_parts", "ignored_features", "text_features")
# These only steer a search.
_NO_SEARCH = {
    "n_estimators": "auto",
    "refitted_rounds": 0,
    "early_stopping": "auto",
    "validation_fraction": "auto",
    "n_iter_no_change": "auto",
    "derived_features": "auto",
    "refit": "auto",
    "time_limit": None,
    "warm_start": False,
    "members": None,
}


def frozen_params(params: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Return what to change in the parameters of the estimator that fitted `model`."""
    choices = model.history.choices
    assert choices is not None and model.ensemble is not None
    members = choices["members"]
    frozen: dict[str, Any] = _NO_SEARCH | {name: members[0][name] for name in _SHARED if name in members[0]}
    frozen["trend"] = choices.get("trend") or False
    if "scoring" in params:
        frozen["scoring"] = "loss"
    if frozen["trend"] and choices.get("time_column") in model.schema.names:
        time = choices["time_column"]
        frozen |= {"time_column": time if model.schema.named else model.schema.names.index(time), "validation": "auto"}
        if "ignored_features" in frozen:  # models of format 2 could hide the time from their trees
            frozen["ignored_features"] = [name for name in frozen["ignored_features"] if name != frozen["time_column"]]

    of_members = [{name: member[name] for name in (*_OF_A_MEMBER, "share") if name in member} for member in members]
    was_searched = choices["early_stopping"] and params["n_estimators"] == "auto" and not params["warm_start"]
    if was_searched or params["members"] or params["refitted_rounds"]:
        return frozen | {"members": of_members}
    del of_members[0]["share"]
    frozen |= of_members[0] | {"n_estimators": model.ensemble.n_rounds, "early_stopping": False}
    if not (frozen["trend"] or frozen.get("target_statistics")):  # so nothing reads the order of the rows
        frozen |= {"validation": "auto", "time_column": None}
    return frozen


def members_rule(estimator_class: Callable[[], type]) -> Allowed:
    """Each member's parameters must meet the rules of the estimator's own."""

    def is_member(member: Any) -> bool:
        if not isinstance(member, Mapping) or not whole(1).accepts(member.get("n_estimators")):
            return False
        share = member.get("share")
        fields = {field.name: field for field in dataclasses.fields(estimator_class())}
        are_valid = all(
            name in _OF_A_MEMBER
            and is_allowed(fields[name], value)
            and not (isinstance(value, str) and value == "auto")
            for name, value in member.items()
            if name != "share"
        )
        return are_valid and isinstance(share, Real) and 0 < float(share) < np.inf

    return Allowed(
        "a list of dicts of n_estimators, share and tree parameters",
        lambda value: SEQUENCE.accepts(value) and len(value) > 0 and all(map(is_member, value)),
    )
