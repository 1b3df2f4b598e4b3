"""`aranya train`."""

import time
from contextlib import nullcontext
from functools import partial
from typing import Annotated

import numpy as np

from aranya.cli import terminal
from aranya.cli.cluster import read_on_cluster
from aranya.cli.file_rows import Roles
from aranya.cli.fitting import HoldOutRule, stops_early
from aranya.cli.local import read_local
from aranya.cli.model_reader import remembering
from aranya.cli.models import (
    FAMILIES,
    SEVERAL_TARGETS,
    find_family,
    make_estimator,
    parse_settings,
    takes,
    task_of_settings,
)
from aranya.cli.options import Data, Json, Positive, Quiet, TempFolder, Threshold, column_option, option, out_option
from aranya.cli.output import check_output
from aranya.cli.positive_class import rule_for_training
from aranya.cli.scores import Scorecard
from aranya.cli.summary import show_summary, summarize
from aranya.cli.training_table import Scored, TableRequest
from aranya.extras import require
from aranya.io.layout import ReadOptions
from aranya.io.names import ColumnNames
from aranya.model.model import Task

_DEFAULT_HOLDOUT = 0.2
_model_option = partial(option, panel="The model")
_scoring_option = partial(option, panel="Scoring (one of these)")


def train(
    data: Data,
    reading: ReadOptions,
    target: Annotated[list[str], option("COLUMN", "The column to predict. Repeatable.", "--target", "-t")],
    out: Annotated[str | None, out_option("MODEL", "The model file to write, such as model.aranya.")] = None,
    model: Annotated[str, _model_option("KIND", f"One of {', '.join(FAMILIES)}.")] = "boosted-trees",
    task: Annotated[
        Task | None, _model_option("TASK", "classification, regression, ranking or survival. By default, inferred.")
    ] = None,
    settings: Annotated[
        list[str] | None, _model_option("NAME=VALUE", "A parameter, as in Python. Repeatable.", "--set")
    ] = None,
    time_limit: Annotated[
        float | None, _model_option("SECONDS", "The best model that fits in this time. Scoring takes as long again.")
    ] = None,
    seed: Annotated[int, _model_option("N", "Seeds the model and the held-out rows.", min=0, max=2**32 - 1)] = 0,
    ignore: Annotated[list[str] | None, column_option("Don't learn from this column. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, column_option("Read this column as categories. Repeatable.")] = None,
    text: Annotated[list[str] | None, column_option("Read the words of this column, and no other. Repeatable.")] = None,
    weight: Annotated[str | None, column_option("Each row's weight.")] = None,
    group: Annotated[
        str | None, column_option("Rows to hold out together, such as a customer's. For ranking, the query.")
    ] = None,
    offset: Annotated[str | None, column_option("Added to the raw scores, such as the log of an exposure.")] = None,
    event: Annotated[
        str | None, column_option("For survival: 1 if the target's duration ended in the event, and 0 if censored.")
    ] = None,
    exposure: Annotated[
        str | None, column_option("What a count or an amount is in proportion to, such as years insured.")
    ] = None,
    time_column: Annotated[
        str | None, column_option("Each row's date or time. The latest rows are then held out.", "--time")
    ] = None,
    holdout: Annotated[
        float | None,
        _scoring_option("SHARE", f"Score on this share of the rows; 0 for none. By default, {_DEFAULT_HOLDOUT}."),
    ] = None,
    cv: Annotated[
        int | None, _scoring_option("FOLDS", "Score by cross-validation; in time order, by rolling origins.", min=2)
    ] = None,
    validation: Annotated[
        str | None, _scoring_option("FILE", "Score on this table. Boosted trees also stop early on it.")
    ] = None,
    positive: Positive = None,
    threshold: Threshold = None,
    scheduler: Annotated[
        str | None,
        _model_option("ADDRESS", "Fit on this Dask cluster. DATA is then a folder or glob of Parquet files."),
    ] = None,
    temp_folder: TempFolder = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Fit a model to a table, score it on rows that it didn't see, and save one fitted on all the rows.

    Example: aranya train penguins.csv --target species --out penguins.aranya
    """
    if sum(choice is not None for choice in (holdout, cv, validation)) > 1:
        raise ValueError("Give only one of --holdout, --cv and --validation.")
    if holdout is not None and not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and under 1. Got {holdout:g}.")
    if out is not None:
        check_output(out, [data, validation])
    family = find_family(model)
    parameters = parse_settings(settings or ())
    if family != "BoostedTrees" and (text or time_limit is not None):
        raise ValueError(f"Only --model boosted-trees takes {'--text' if text else '--time-limit'}.")
    if time_limit is not None:
        parameters["time_limit"] = time_limit
    if exposure is not None:
        if family not in ("BoostedTrees", "AdditiveTrees") or task not in (None, Task.regression) or event is not None:
            raise ValueError("--exposure needs --model boosted-trees or additive, and a target of numbers.")
        parameters.setdefault("loss", "poisson")
    task = task or task_of_settings(parameters) or (None if event is None else Task.survival)
    if (task is Task.survival) != (event is not None):
        raise ValueError("Survival needs --event COLUMN, and no other task takes it.")
    if event is not None and scheduler is not None:
        raise ValueError("--event can't be used with --scheduler. Use aranya.dask.fit in Python.")
    if temp_folder is not None and scheduler is not None:
        raise ValueError("--temp-folder has no effect with --scheduler, whose workers hold the rows.")
    if task is Task.ranking and group is None:
        raise ValueError("Ranking needs each row's query. Pass --group COLUMN.")
    progress = (lambda message: None) if quiet else terminal.progress

    special = {role: name for role, name in (("time", time_column), ("exposure", exposure)) if name is not None}
    roles = Roles(None, weight, group, offset, event)
    labels = [*(categorical or ()), *(text or ())]
    request = TableRequest(data, reading, target, task, roles, ignore or (), labels, special, temp_folder)
    with terminal.progress_bar(quiet):
        reader = nullcontext(read_local(request)) if scheduler is None else read_on_cluster(scheduler, request)
    with reader as table:
        defaults = {"random_state": seed} | ({"verbose": 0} if quiet else {})
        special = table.columns.special
        estimator = make_estimator(family, table.task, parameters, defaults | {"exposure": special.get("exposure")})
        if text:
            estimator.set_params(text_features=ColumnNames(table.columns.features).find_listed(text, "for --text"))
        if "time" in special and stops_early(estimator):
            estimator.set_params(time_column=special["time"])
        if offset is not None and not takes(estimator.fit, "offset"):
            raise ValueError(f"{type(estimator).__name__} takes no --offset. Only boosted-trees and additive do.")
        if weight is not None and not takes(estimator.fit, "sample_weight"):
            raise ValueError(f"{type(estimator).__name__} takes no --weight.")
        if table.columns.targets[1:] and family not in SEVERAL_TARGETS:
            raise ValueError(f"--model {model} takes one --target.")
        classes = [np.array(table.classes, object)] * len(table.columns.targets) if table.classes else []
        rule = rule_for_training(estimator, classes, positive, threshold)
        if scheduler is not None:
            require("aranya.dask.fitting", "dask").check_cluster_support(estimator)
        summary = summarize(table, estimator)
        if not as_json:
            show_summary(summary, is_task_given=task is not None)

        started = time.monotonic()
        scored = Scored()
        if validation is not None:
            progress(f"Fitting on all {table.n_rows:,} rows")
            with terminal.progress_bar(quiet):
                scored = table.score_on_file(estimator, validation, seed)
        elif holdout != 0:
            splitting = HoldOutRule.of(estimator, special.get("time"), cv, holdout or _DEFAULT_HOLDOUT, seed)
            with terminal.progress_bar(quiet):
                scored = table.score_on_held_out_rows(estimator, splitting, progress)
            if not scored.trials:
                terminal.note(f"There are too few {'groups' if group else 'rows'} to hold some out for a score.")
        if card := Scorecard.of([trial.with_rule(rule) for trial in scored.trials]) if scored.trials else None:
            if not as_json:
                card.show(f"\nScores on {scored.rows}")
            card.note_leaks()

        if out is None:
            terminal.note("No model was saved. Pass --out FILE to save one.")
        else:
            if (fitted := scored.model) is None:
                progress(f"Fitting on all {table.n_rows:,} rows")
                fitted = table.fit(estimator, table.rows)
            fitted.model_ = remembering(fitted.model_.with_rule(rule), table.columns.roles, table.spellings, reading)
            fitted.save(out)
            if not as_json:
                terminal.show(f"\nSaved {out}: a {type(fitted).__name__} fitted on all {table.n_rows:,} rows.")
    if as_json:
        results = {"scored_on": scored.rows, **(card.as_json() if card else {"scores": {}}), "out": out}
        terminal.show_json(summary | results | {"seconds": round(time.monotonic() - started, 3)})
