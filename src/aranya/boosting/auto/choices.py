"""The record of what the defaults chose."""

from collections.abc import Sequence
from typing import Any

from aranya.boosting.auto.planning import Layout
from aranya.boosting.auto.trials import Trial
from aranya.boosting.problem import Problem
from aranya.boosting.staging import Outlook
from aranya.features.calendar import CALENDAR_PARTS
from aranya.features.requests import column_labels


def record_choices(
    problem: Problem, layout: Layout, outlook: Outlook, trials: Sequence[Trial], rounds: Sequence[int]
) -> dict[str, Any]:
    """Each member's entry, less its share, is the parameters that fit it again."""
    schema, splits, division = problem.schema, layout.splits, layout.division
    common: dict[str, Any] = {"early_stopping": False, "target_statistics": layout.plan.target_statistics}
    common["target_statistics"] = "auto" if common["target_statistics"] is None else common["target_statistics"]
    if outlook.trend:
        common["trend"] = outlook.trend
    if outlook.calendar_parts != CALENDAR_PARTS:
        common["calendar_parts"] = list(outlook.calendar_parts)
    read = [own for own in problem.text_columns if schema.columns[own].vocabulary]
    if ignored := outlook.ignored | problem.free_text.difference(read):
        common["ignored_features"] = column_labels(sorted(ignored), schema)
    if problem.text_columns or layout.plan.settings.text is not None:
        common["text_features"] = column_labels(read, schema)
    held_out = {"validation": None, "time_column": None, "validation_reason": "no rows were held out"}
    if is_given := problem.held_out is not None or problem.first_held_out:
        held_out |= {"validation": "given", "validation_reason": "X_val was given"}
    return {
        "members": [
            {
                **vars(trial.shape),
                "derived_features": [request.written(schema) for request in trial.shape.derived_features],
                **common,
                "n_estimators": own,
                "share": trial.share,
            }
            for trial, own in zip(trials, rounds, strict=True)
        ],
        "early_stopping": layout.plan.stopping is not None,
        **(division.record(schema) if division and splits and not is_given else held_out),
        "validation_fraction": layout.plan.validation_fraction if splits else None,
        "refitted_on_all_rows": layout.refits,
        "trend": outlook.trend,
    }
