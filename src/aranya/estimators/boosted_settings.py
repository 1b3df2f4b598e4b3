"""From the parameters of a BoostedTrees estimator to the loss and the settings of its fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aranya import losses
from aranya.boosting.metrics import with_decision_rule
from aranya.boosting.params import BY_LOSS, HYPERPARAMETERS, BoosterParams
from aranya.boosting.plain import plain_params
from aranya.boosting.problem import Problem
from aranya.boosting.settings import MemberSpec, Settings
from aranya.data.calendar import CALENDAR_PARTS
from aranya.data.schema import Schema
from aranya.data.selection import column_indices, forced_categories
from aranya.estimators.parameters import COLUMN, SEQUENCE, monotone_directions
from aranya.losses import Loss
from aranya.losses.classification import ShareLoss, checked_for_classes, checked_for_numbers
from aranya.losses.objective import Objective
from aranya.losses.regression import tweedie_power_of
from aranya.losses.several import SeveralTargets
from aranya.model.decision import DecisionRule
from aranya.model.history import measure_name
from aranya.model.model import Model, Task
from aranya.model.outputs.regression import Quantiles
from aranya.model.terms import Offset
from aranya.threads import thread_count
from aranya.transforms.specs import FeatureSpec, read_feature_specs
from aranya.transforms.text_scores import may_be_text

_OFF: dict[str, Any] = {
    "ignored_features": [],
    "derived_features": [],
    "text_features": [],
    "calendar_parts": [],
    "trend": None,
    "time_column": None,
    "features_per_path": None,
}
# These say what is fitted, and are the user's alone.
_OF_THE_TASK = (
    "loss",
    "quantile",
    "tweedie_power",
    "exposure",
    "offset_column",
    "class_weight",
    "pos_label",
    "threshold",
    "categorical_features",
    "monotonic_cst",
    "interaction_cst",
    "max_bins",
)
_FOR_SEVERAL = (losses.SquaredError, losses.Poisson, losses.Gamma, losses.Tweedie, losses.LogLoss, ShareLoss)


def loss_of(params: Mapping[str, Any], model: Model) -> Loss:
    """Return the loss of a classifier or a regressor. `model` has the task, the number of targets and the classes."""
    each = _loss_of_one_target(params, model)
    if model.n_targets == 1:
        return each
    if type(each) not in _FOR_SEVERAL:
        raise ValueError(
            f"loss={params['loss']!r} takes one target, and y has {model.n_targets}. Fit a model for each, or use "
            + ("'log_loss'." if model.classes else "'squared_error', 'poisson', 'gamma' or 'tweedie'.")
        )
    for name, is_given in (("scoring", scorers_of(params) != BY_LOSS), ("class_weight", params.get("class_weight"))):
        if is_given:
            raise ValueError(f"{name} takes one target, and y has {model.n_targets}. Leave it out.")
    return SeveralTargets(each, (1.0,) * model.n_targets)


def _loss_of_one_target(params: Mapping[str, Any], model: Model) -> Loss:
    loss = params["loss"]
    count = len(model.classes[0]) if model.classes else 0
    if callable(loss) and not isinstance(loss, Loss):
        loss = Objective(loss, count)
    if model.task is Task.classification:
        if isinstance(loss, Loss):
            return checked_for_classes(loss, count)
        return losses.LogLoss() if count == 2 else losses.SoftmaxLoss(count)
    for name, users in (("quantile", ("quantile", "huber")), ("tweedie_power", ("tweedie",))):
        if params[name] is not None and loss not in users:
            raise ValueError(f"{name} has no effect unless loss is {' or '.join(map(repr, users))}.")
    if isinstance(loss, Loss):
        return checked_for_numbers(loss)
    levels = tuple(np.atleast_1d(0.5 if params["quantile"] is None else params["quantile"]).tolist())
    if len(levels) > 1 and (loss == "huber" or scorers_of(params) != BY_LOSS):
        raise ValueError("Several quantiles need loss='quantile' and scoring='loss'.")
    return {
        "squared_error": losses.SquaredError(),
        "absolute_error": losses.AbsoluteError(),
        "huber": losses.Huber() if params["quantile"] is None else losses.Huber(levels[0]),
        "quantile": losses.Quantile(levels),
        "poisson": losses.Poisson(),
        "gamma": losses.Gamma(),
        "tweedie": losses.Tweedie(float(params["tweedie_power"] or 1.5)),
    }[loss]


def settings_of(params: Mapping[str, Any], problem: Problem, seed: int, started: float = 0.0) -> Settings:
    schema = problem.schema
    given = _given(params)
    if isinstance(params["max_features"], int) and params["max_features"] > len(schema.columns):
        raise ValueError(f"max_features is {params['max_features']}, but X has {len(schema.columns)} features.")
    booster = _booster_params(params, problem, seed)
    if (vector_leaves := _vector_leaves(given.get("vector_leaves"), problem, bool(booster.monotone))) is not None:
        given["vector_leaves"] = vector_leaves
    derived_features = None
    if "derived_features" in given or problem.previous:
        derived_features = _feature_specs(given.get("derived_features"), problem, booster.monotone)
    ignored = given.get("ignored_features")
    calendar_parts = list(given.get("calendar_parts", CALENDAR_PARTS))
    settings = Settings(
        shared_params=booster,
        hyperparameters={name: given[name] for name in HYPERPARAMETERS if name in given},
        n_estimators=given.get("n_estimators"),
        early_stopping=_stops_early(given, problem.user_validation is not None),
        validation_fraction=given.get("validation_fraction"),
        patience=given.get("n_iter_no_change"),
        split_method=params["validation"],
        time=_time_column(given, problem),
        finds_time=params["time_column"] is not False,
        refit=None if (refit := given.get("refit")) is None else bool(refit),
        target_statistics=given.get("target_statistics"),
        derived_features=derived_features,
        trend=given.get("trend", "auto"),
        calendar_parts=tuple(part for part in CALENDAR_PARTS if part in calendar_parts),
        ignored=None if ignored is None else frozenset(column_indices(ignored, schema.names, "ignored_features")),
        offsets=_offsets(params, schema, problem.loss),
        text=problem.text_columns if "text_features" in given else None,
        max_bins=params["max_bins"],
        warm_start=params["warm_start"],
        time_limit=params["time_limit"],
        started=started,
    )
    if params["members"]:
        return replace(settings, members=_members(given, settings, problem))
    return _as_only_member(problem, settings, params["refitted_rounds"]) if params["refitted_rounds"] else settings


def _given(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that aren't "auto", with each False as the empty list or the None that it stands for."""
    given = {name: value for name, value in params.items() if not (isinstance(value, str) and value == "auto")}
    return given | {name: off for name, off in _OFF.items() if given.get(name) is False}


def _booster_params(params: Mapping[str, Any], problem: Problem, seed: int) -> BoosterParams:
    """Return what every booster of the fit has in common."""
    monotone = monotone_directions(params["monotonic_cst"], problem.schema)
    scoring = scorers_of(params)
    if _has_decision_rule(params):
        rule = _decision_rule(params, problem)
        if not rule.is_default:
            scoring = with_decision_rule(scoring, rule)
        if rule.positive_class == 0:  # the raw score is the log odds of the second class
            monotone = tuple(-direction for direction in monotone)
    if monotone and problem.loss.link == "softmax" and problem.loss.n_outputs > 1:
        raise ValueError("monotonic_cst needs two classes: with more, the probabilities can't all rise together.")
    return BoosterParams(
        monotone=monotone,
        interaction_groups=_interaction_groups(params["interaction_cst"], problem.schema),
        columns_per_path={"pairwise": 2, "no_interactions": 1}.get(str(params["interaction_cst"])),
        scoring=scoring,
        seed=seed,
        threads=thread_count(params["n_jobs"]),
        device=params["device"],
    )


def _time_column(given: Mapping[str, Any], problem: Problem) -> int | None:
    if given["time_column"] is None:
        return None
    if given.get("validation", "latest") != "latest":
        raise ValueError(f"time_column has no effect with validation={given['validation']!r}. Leave out one.")
    has_no_trend = problem.task.is_relative or given.get("trend", "auto") is None
    if problem.rows.groups is not None and has_no_trend:
        raise ValueError(
            "time_column has no effect here: with groups=, whole groups are held out, so the time serves only a trend, "
            "and this fit has none. Leave out one of them, or pass the latest groups as X_val."
        )
    return _columns(given["time_column"], problem.schema, "time_column", ("datetime", "number"))[0]


def _members(given: Mapping[str, Any], settings: Settings, problem: Problem) -> tuple[MemberSpec, ...]:
    """Read the `members` of a frozen estimator. A hyperparameter that is given beside them binds them all."""
    for name in (
        "n_estimators",
        "early_stopping",
        "n_iter_no_change",
        "warm_start",
        "derived_features",
        "refitted_rounds",
    ):
        if given.get(name):
            raise ValueError(f"{name} can't be used with members, which fix each booster. Leave out one of them.")
    members = []
    for member in given["members"]:
        hyperparameters = {name: member[name] for name in HYPERPARAMETERS if name in member}
        params = settings.booster_params(**hyperparameters, n_estimators=member["n_estimators"])
        feature_specs = _feature_specs(member.get("derived_features"), problem, params.monotone)
        refitted_rounds = member.get("refitted_rounds", 0)
        _check_refitted_rounds(refitted_rounds, params.n_estimators)
        members.append(MemberSpec(params, feature_specs, member["share"], refitted_rounds))
    if len({member.params.vector_leaves for member in members}) > 1:
        raise ValueError("All members must have the same vector_leaves.")
    return tuple(members)


def _as_only_member(problem: Problem, settings: Settings, refitted_rounds: int) -> Settings:
    """A booster with refitted rounds is fitted as it was in the blend that it came from."""
    _check_refitted_rounds(refitted_rounds, settings.n_estimators or 0)
    if settings.early_stopping or settings.warm_start:
        raise ValueError("refitted_rounds can't be used with early stopping or warm_start. Pass refitted_rounds=0.")
    member = MemberSpec(
        plain_params(problem, settings), settings.derived_features or (), refitted_rounds=refitted_rounds
    )
    return replace(settings, members=(member,), n_estimators=None)


def _check_refitted_rounds(refitted_rounds: int, n_estimators: int) -> None:
    if refitted_rounds > n_estimators:
        raise ValueError(f"refitted_rounds={refitted_rounds} needs n_estimators of at least that, as a number.")


def _has_decision_rule(params: Mapping[str, Any]) -> bool:
    return params.get("pos_label") is not None or params.get("threshold") is not None


def _decision_rule(params: Mapping[str, Any], problem: Problem) -> DecisionRule:
    classes = [np.arange(2)] * problem.loss.n_outputs if problem.classes is None else [problem.classes]
    return DecisionRule().updated(classes, params["pos_label"], params["threshold"])


def scorers_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metrics of `scoring` by name."""
    if isinstance(given := params.get("scoring", "loss"), Mapping):
        return dict(given)
    named: dict[str, Any] = {}
    for scorer in given if isinstance(given, list | tuple) else [given]:
        name = scorer if isinstance(scorer, str) else getattr(scorer, "__name__", "score").strip("<>")
        named[f"{name}_{len(named)}" if name in named else name] = scorer
    return named


def text_columns_of(params: Mapping[str, Any], model: Model) -> tuple[int, ...]:
    """Return the columns whose words may be read."""
    schema = model.schema
    given = _given(params).get("text_features", "auto")
    if isinstance(given, str) and not model.ensemble:
        forced = forced_categories(params["categorical_features"], schema.names) if schema.of_kind("category") else ()
        return tuple(
            index for index in schema.of_kind("category") if index not in forced and may_be_text(schema.columns[index])
        )
    columns = (
        () if isinstance(given, str) else tuple(sorted(set(_columns(given, schema, "text_features", ("category",)))))
    )
    if model.ensemble and not isinstance(given, str) and not set(schema.text_features) <= set(columns):
        raise ValueError("warm_start can't change text_features.")
    return tuple(schema.text_features) if model.ensemble else columns


def labelled(model: Model, params: Mapping[str, Any], loss: Loss) -> Model:
    """Add to a fitted model what only the parameters tell."""
    stopping_metric = next(iter(scorers_of(params).values()))
    if isinstance(loss, losses.Quantile):
        model = replace(model, output=Quantiles(quantiles=loss.levels, intervals=model.intervals))
    if np.ndim(params.get("quantile", 0.5)):
        model = model.with_output(keeps_columns=True)
    rule = DecisionRule()
    if _has_decision_rule(params):
        rule = rule.updated(model.classes, params["pos_label"], params["threshold"])
    return model.with_rule(rule).noting(
        measure=measure_name(params["loss"], stopping_metric),
        validation_is_loss=stopping_metric == "loss",
        tweedie_power=tweedie_power_of(loss.each if isinstance(loss, SeveralTargets) else loss),
    )


def with_task_in_members(model: Model, changed: Mapping[str, Any]) -> Model:
    """Complete each member in `choices_` with the loss, the constraints and so on, so that it can be fitted again."""
    choices = model.history.choices
    if choices is None:
        return model
    task = {name: _storable(changed[name]) for name in _OF_THE_TASK if name in changed}
    if choices.get("trend") and changed.get("time_column") is not None:
        task["time_column"] = changed["time_column"]
    return model.noting(choices={**choices, "members": [member | task for member in choices["members"]]})


def _storable(value: Any) -> Any:
    """Return a parameter as plain lists, numbers and text. A loss of the user's own gets a name that no fit takes."""
    if isinstance(value, Loss) or callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}: use frozen()>"
    if isinstance(value, Mapping):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if SEQUENCE.accepts(value):
        return [_storable(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _feature_specs(given: Any, problem: Problem, monotone: tuple[int, ...]) -> tuple[FeatureSpec, ...]:
    """A model that is continued keeps those that it has."""
    schema = problem.schema
    feature_specs = read_feature_specs(given or (), problem.schema)
    if problem.previous:
        members = (problem.previous.history.choices or {}).get("members", ())
        had = dict.fromkeys(
            FeatureSpec.read(feature_spec, schema)
            for member in members
            for feature_spec in member.get("derived_features", ())
        )
        if given is not None and set(feature_specs) != set(had):
            raise ValueError("warm_start can't change derived_features.")
        feature_specs = tuple(had)
    for column in (
        index for feature_spec in feature_specs for index in feature_spec.columns if monotone and monotone[index]
    ):
        raise ValueError(f"derived_features reads {schema.names[column]!r}, which would break its monotonic_cst.")
    return feature_specs


def _vector_leaves(asked: bool | None, problem: Problem, is_monotone: bool) -> bool | None:
    """None leaves the choice open."""
    if problem.loss.n_outputs == 1:
        return False
    if problem.previous:
        if asked not in (None, has_vectors := problem.previous.member_trees.width > 1):
            raise ValueError("warm_start can't change vector_leaves.")
        asked = has_vectors
    obstacle = "monotonic_cst" if is_monotone else None if problem.loss.newton_leaves else "a loss that has no Hessian"
    if asked and obstacle:
        raise ValueError(f"vector_leaves=True can't be used with {obstacle}.")
    return False if obstacle else asked


def _stops_early(given: Mapping[str, Any], has_validation: bool) -> bool | None:
    """Any setting that only early stopping reads turns it on."""
    of_stopping = [name for name in ("validation_fraction", "n_iter_no_change") if name in given]
    of_order = [name for name in ("validation", "time_column") if given.get(name) is not None]
    of_stopping += ["refit"] * bool(given.get("refit"))
    scoring = ["scoring"] * (scorers_of(given) != BY_LOSS)
    if has_validation and "validation_fraction" in given:
        raise ValueError("validation_fraction has no effect when X_val is given. Leave out one of them.")
    if given.get("early_stopping", True):
        return True if "early_stopping" in given or of_stopping or of_order or scoring or has_validation else None
    reads_order = given.get("trend") or given.get("target_statistics")
    if idle := of_stopping + of_order * (not reads_order) + scoring * (not has_validation):
        raise ValueError(f"{idle[0]} has no effect with early_stopping=False. Leave it out.")
    return False


def _offsets(params: Mapping[str, Any], schema: Schema, loss: Loss) -> tuple[Offset, ...]:
    offsets = []
    if (exposure := params.get("exposure")) is not None:
        if loss.link != "exp":
            raise ValueError(
                "exposure needs a log link: loss='poisson', 'gamma' or 'tweedie'. "
                "To add a column to the prediction as it is, use offset_column."
            )
        offsets += [Offset(index, schema.columns[index].name, True) for index in _columns(exposure, schema, "exposure")]
    if params["offset_column"] is not None:
        columns = _columns(params["offset_column"], schema, "offset_column")
        if len(columns) != loss.n_outputs and (len(columns) != 1 or loss.link == "softmax"):
            raise ValueError(
                f"offset_column names {len(columns)} of the columns, but the model has {loss.n_outputs} raw scores for "
                "a row. Give a list with a column for each."
            )
        offsets += [
            Offset(index, schema.columns[index].name, False, at if columns[1:] else None)
            for at, index in enumerate(columns)
        ]
    return tuple(offsets)


def _columns(given: Any, schema: Schema, parameter: str, kinds: tuple[str, ...] = ("number",)) -> list[int]:
    columns = column_indices([given] if COLUMN.accepts(given) else given, schema.names, parameter)
    for column in (schema.columns[index] for index in columns):
        if column.kind not in kinds:
            raise ValueError(
                f"{parameter} names {column.name!r}, which is a {column.kind} column. "
                f"Convert it to a {' or '.join(kinds)} column."
            )
    return columns


def _interaction_groups(given: Any, schema: Schema) -> tuple[tuple[int, ...], ...]:
    """As in scikit-learn, the columns that `interaction_cst` leaves out form one more group."""
    if given is None or isinstance(given, str):
        return ()
    if not all(SEQUENCE.accepts(group) for group in given):
        raise ValueError("interaction_cst must be a list of lists of columns.")
    groups = [tuple(column_indices(group, schema.names, "interaction_cst")) for group in given]
    return (*groups, tuple(sorted(set(range(len(schema.columns))).difference(*groups))))
