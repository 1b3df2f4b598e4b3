"""A model's trees as a data frame."""

from typing import Any

import numpy as np

from aranya.explain.models import ensemble_of
from aranya.extras import require
from aranya.model.model import model_of


def trees_to_dataframe(model: Any) -> Any:
    """Return a pandas frame with a row for each node, under the names of LightGBM's `trees_to_dataframe`.

    `attrs["baseline"]` plus the `value` of a row's leaf in each tree is its raw score, but for offsets and trends.

    Parameters
    ----------
    model : fitted estimator or Model

    Returns
    -------
    pandas.DataFrame
        `tree_index`, `node_depth` (1 at the root), and the labels `node_index`, `left_child`, `right_child` and
        `parent_index`, such as "3-S0" for a split and "3-L5" for a leaf. The number is the node's in `apply`.
        A split has `split_feature`, `split_gain`, `missing_direction`, and either the `decision_type` "<=" with a
        `threshold`, or "==" with the list of `categories` that go left. Each node has its `value`, and its training
        rows' `weight` and `count`. A tree adds to the raw score `output`, in its `round`. Leaves that hold several
        scores have `value_0`, `value_1` and so on.

    Examples
    --------
    >>> import aranya
    >>> model = aranya.DecisionTreeRegressor().fit({"age": [20, 40]}, [1, 5])
    >>> print(*aranya.explain.trees_to_dataframe(model).loc[0, ["node_index", "split_feature", "threshold", "value"]])
    0-S0 age 30.0 3.0
    """
    model = model_of(model)
    ensemble = ensemble_of(model, "A table of the trees")
    schema = model.schema
    trees = list(ensemble.trees)
    sizes = ensemble.trees.sizes.astype(np.int64)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    tree_index = np.arange(len(trees)).repeat(sizes)
    roots = (sizes.cumsum() - sizes)[tree_index]
    is_split = ensemble.trees.left >= 0
    places = zip(tree_index.tolist(), is_split.tolist(), (np.arange(len(roots)) - roots).tolist(), strict=True)
    labels = np.array([f"{tree}-{'S' if splits else 'L'}{node}" for tree, splits, node in places], object)

    def labels_of(nodes: np.ndarray) -> np.ndarray:
        return np.append(labels, [None])[np.where(nodes >= 0, roots + nodes, -1)]

    def of_splits(values: np.ndarray) -> np.ndarray:
        return np.where(is_split, values, np.nan if values.dtype.kind == "f" else None)  # type: ignore[arg-type]

    feature = joined("feature")
    threshold = joined("threshold")
    counts = joined("category_counts")
    ends = counts.cumsum()
    is_category = is_split & schema.categorical[feature]
    categories = np.full(len(labels), None)
    for node in np.flatnonzero(is_category).tolist():
        levels = schema.columns[feature[node]].levels
        codes = ensemble.trees.categories[ends[node] - counts[node] : ends[node]].tolist()
        is_ordered = not codes
        codes = np.flatnonzero(np.arange(len(levels)) <= threshold[node]).tolist() if is_ordered else codes
        categories[node] = [levels[code] for code in codes]

    values = joined("value") * (ensemble.weights / ensemble.divisor)[tree_index, None]
    value_names = [f"value_{place}" for place in range(values.shape[1])] if values.shape[1] > 1 else ["value"]
    frame = require("pandas", "pandas").DataFrame(
        {
            "tree_index": tree_index,
            "node_depth": joined("depths") + 1,
            "node_index": labels,
            "left_child": labels_of(joined("left")),
            "right_child": labels_of(joined("right")),
            "parent_index": labels_of(joined("parents")),
            "split_feature": of_splits(np.array(schema.feature_names, object)[feature]),
            "split_gain": of_splits(joined("gain")),
            "threshold": of_splits(np.where(is_category, np.nan, threshold)),
            "categories": categories,
            "decision_type": of_splits(np.where(is_category, "==", "<=")),
            "missing_direction": of_splits(np.where(joined("missing_left"), "left", "right")),
            **dict(zip(value_names, values.T, strict=True)),
            "weight": joined("cover"),
            "count": joined("rows"),
            "round": ensemble.rounds[tree_index],
            "output": ensemble.outputs[tree_index],
        }
    )
    frame.attrs["baseline"] = (ensemble.baseline / ensemble.divisor).tolist()
    return frame
