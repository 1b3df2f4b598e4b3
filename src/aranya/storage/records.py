"""The records of the model file, field by field. That of the model itself is in `model_record.py`.

The tags and the fields' names are the format. If an attribute is renamed, write it here as `field=attribute`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from aranya import losses, transforms
from aranya.data.column import Column
from aranya.data.conventions import Conventions
from aranya.data.input_schema import NumberColumns
from aranya.data.schema import Schema
from aranya.data.words import Vocabulary
from aranya.growth.sampling import Sampling
from aranya.growth.small_samples import SmallSampling
from aranya.model.ensemble import Ensemble
from aranya.model.history import History, TrainingFile
from aranya.model.intervals import Intervals
from aranya.model.leaf_targets import LeafTargets
from aranya.model.members import Members
from aranya.model.profile import Profile
from aranya.model.stack import TreeStack
from aranya.model.terms import DampedTrend, GroupIntercept, Offset, Trend
from aranya.storage import checks, model_checks
from aranya.storage.model_record import MODEL_AND_OUTPUT_RECORDS
from aranya.storage.values import Record
from aranya.transforms.combination import Combination

_COLUMN = Record.of(
    "column",
    Column,
    "name kind levels blank zone spelling recurs prose vocabulary matching ordered",
    checks.check_column,
)
_TREES = Record.of(
    "trees",
    TreeStack,
    "sizes left right feature threshold missing_left category_counts gain categories value cover rows impurity "
    "inner_value",
    checks.check_trees,
)
_FEWEST_SPLITS_TO_SHORTEN = 1000


def _tree_fields(trees: TreeStack) -> dict[str, Any]:
    """Trees on bins use the same few thresholds again and again, and without weights the covers are the row counts."""
    fields = _TREES.fields_of(trees)
    if len(trees.threshold) < _FEWEST_SPLITS_TO_SHORTEN:
        return fields
    if trees.rows.dtype == trees.cover.dtype and np.array_equal(trees.rows, trees.cover):
        del fields["rows"]
    if trees.threshold.dtype == np.float64 and 2 * len(np.unique(some := trees.threshold[: 2**16])) < len(some):
        distinct, places = np.unique(trees.threshold, return_inverse=True)
        fields |= {"threshold": distinct, "threshold_places": places.astype(np.min_scalar_type(len(distinct)))}
    return fields


def _built_trees(fields: dict[str, Any]) -> TreeStack:
    fields = {"rows": fields.get("cover"), **fields}
    if (places := fields.pop("threshold_places", None)) is not None:
        distinct = fields["threshold"]
        are_places = places.dtype.kind == "u" and distinct.ndim == 1 and places.max(initial=0) < len(distinct)
        checks.require(are_places, "a threshold's place is out of range")
        fields["threshold"] = distinct[places]
    return _TREES.build(fields)


def _column_fields(column: Column) -> dict[str, Any]:
    """Only the name for a plain column of numbers, of which there may be very many."""
    is_plain = column.kind == "number" and not (column.blank or column.spelling)
    return {"name": column.name} if is_plain else _COLUMN.fields_of(column)


MODEL_RECORDS = (
    *MODEL_AND_OUTPUT_RECORDS,
    Record.of(
        "schema", Schema, "columns named derived trimmed conventions ignored has_date_index", checks.check_schema
    ),
    Record.of(
        "conventions",
        Conventions,
        "underscores codes_in_arrays absent_is_gap=absent_is_missing gap_range=missing_range "
        "gap_columns=missing_range_columns rounds_integers",
        checks.check_conventions,
    ),
    replace(_COLUMN, fields_of=_column_fields),
    Record.of("vocabulary", Vocabulary, "terms rarities keeps_symbols", checks.check_vocabulary),
    Record.of("number columns", NumberColumns, "size", checks.check_number_columns),
    Record.of("combination", Combination, "categories cuts matches keys", checks.check_combination),
    *(Record.of(kind.tag, kind, kind.stored) for kind in transforms.KINDS),  # their schema checks them
    Record.of(
        "ensemble",
        Ensemble,
        "trees weights outputs rounds baseline n_features link divisor terms",
        checks.check_ensemble,
    ),
    replace(_TREES, fields_of=_tree_fields, build=_built_trees),
    Record.of("offset", Offset, "column name is_exposure output mean factor", model_checks.check_term),
    Record.of("trend", Trend, "column first last centre slope reach gain", model_checks.check_term),
    Record.of("damped trend", DampedTrend, "column last slope reach output gain", model_checks.check_damped_trend),
    Record.of(
        "group intercept",
        GroupIntercept,
        "column key_columns keys intercepts last output gain",
        model_checks.check_group_intercept,
    ),
    Record.of("intervals", Intervals, "spread ratios shares floor is_under", model_checks.check_intervals),
    Record.of("leaf targets", LeafTargets, "targets row_numbers weights leaves", model_checks.check_leaf_targets),
    Record.of(
        "members", Members, "estimators weights baseline gives link divisor columns labels", model_checks.check_members
    ),
    Record.of(
        "history",
        History,
        "method settings seed criterion importance file measure training_curve validation_curve oob_losses "
        "oob_improvements oob_curve choices tree_parameters samplings oob_score oob_predictions row_weights "
        "validation_scores leaf_shares teacher fidelity rows_made rows_kept_aside probability_fidelity targets profile "
        "tweedie_power validation_is_loss score_profile eval_scores",
        model_checks.check_history,
    ),
    Record.of("profile", Profile, "n_rows missing edges under levels", model_checks.check_profile),
    Record.of("training file", TrainingFile, "roles spellings missing_markers"),
    *(
        Record.of(tag, kind, "seed n_rows rows_drawn bootstrap weights n_features features_drawn bootstrap_features")
        for tag, kind in (("sampling", Sampling), ("small sampling", SmallSampling))
    ),
    *(
        Record.of(tag, kind, fields, model_checks.check_loss)
        for tag, kind, fields in (
            ("squared error", losses.SquaredError, ""),
            ("absolute error", losses.AbsoluteError, ""),
            ("huber", losses.Huber, "quantile delta"),
            ("quantile", losses.Quantile, "levels"),
            ("tweedie", losses.Tweedie, "power"),
            ("poisson", losses.Poisson, "power"),
            ("gamma", losses.Gamma, "power"),
            ("log loss", losses.LogLoss, ""),
            ("softmax loss", losses.SoftmaxLoss, "n_classes"),
            ("exponential loss", losses.ExponentialLoss, ""),
        )
    ),
)
