"""The words that a model reads in a text."""

from typing import Any

import numpy as np

from aranya.data.selection import column_indices
from aranya.data.wording import format_list
from aranya.model.model import model_of


def words(model: Any, column: Any, count: int = 10) -> dict[str, dict[str, float]]:
    """Return for each linear score of a text column the `count` words that most raise it, and most lower it.

    A score estimates the target or the share of a class, and the trees read it as a feature. A word's figure is how
    much a text of that word alone moves the score.

    Parameters
    ----------
    model : fitted estimator or Model
    column : str or int
        A column whose words the model reads.
    count : int, default 10

    Returns
    -------
    dict
        For each score, each word's figure.

    Examples
    --------
    >>> import aranya
    >>> X, y = {"note": [f"{word} tea, cup {n}" for n in range(50) for word in ("good", "bad")]}, [1.0, 0.0] * 50
    >>> model = aranya.BoostedTreesRegressor(text_features=["note"], n_estimators=5).fit(X, y)
    >>> aranya.explain.words(model, "note")["mean target"]["good"] > 0
    True
    """
    model = model_of(model)
    schema = model.schema
    (index,) = column_indices([column], schema.names, "column")
    if not (vocabulary := schema.columns[index].vocabulary):
        read = format_list([repr(schema.names[source]) for source in schema.text_features], 10) or "none"
        raise ValueError(f"The model doesn't read the words of {schema.names[index]!r}. Its text columns are: {read}.")
    if count < 1:
        raise ValueError(f"count must be at least 1. Got {count!r} instead.")
    places = np.flatnonzero(~vocabulary.is_fragment)
    terms = [vocabulary.terms[place] for place in places.tolist()]
    found = vocabulary.find(terms)
    weighed = vocabulary.weigh(found)
    result = {}
    for feature in schema.text_features[index].values():
        for label, effects in feature.effects(found, weighed).items():
            order = np.argsort(-effects, kind="stable").tolist()
            result[label] = {terms[place]: float(effects[place]) for place in (*order[:count], *order[-count:])}
    return result
