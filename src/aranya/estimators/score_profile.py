"""How a booster scores its training rows, for `explain.drift` to compare later rows with."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from aranya.boosting.problem import Problem
from aranya.data.input_schema import NumberColumns
from aranya.data.schema import Schema
from aranya.model.model import Model
from aranya.model.profile import SAMPLED_ROWS, Profile


def with_score_profile(model: Model, problem: Problem) -> Model:
    """Note the spread of the raw scores, without any `offset=`, over a sample of all workers' rows."""
    rows = problem.rows
    if model.ensemble is None or scipy.sparse.issparse(rows.features):
        return model
    places = rows.drawn(SAMPLED_ROWS)
    sample = rows.take(places, features=False)
    inputs = rows.features[places].astype(np.float64)
    for index in model.schema.trimmed:  # the model lists fewer levels than the fit did
        codes = model.schema.columns[index].matcher.codes
        levels = problem.schema.columns[index].levels
        inputs[:, index] = [codes.get(levels[int(code)], np.nan) if code == code else code for code in inputs[:, index]]
    raw = model.ensemble.raw(problem.derive(model.schema, replace(sample, features=inputs))) if len(inputs) else None
    raw = np.concatenate([part for part in rows.communicator.gather(raw) if part is not None])
    return model.noting(score_profile=Profile.of(Schema(NumberColumns(raw.shape[1])), np.sort(raw, axis=0)))
