"""One tree of a model, with its tests and leaves in the user's words. Rules, text and diagrams start here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aranya.data.selection import column_indices
from aranya.data.wording import format_amount, format_share, printable
from aranya.explain.conditions import Condition, left_and_right
from aranya.explain.models import class_lists, ensemble_of, output_names, raw_scale
from aranya.model.ensemble import Ensemble
from aranya.model.model import Model, model_of
from aranya.model.outputs.regression import Regression


class ReadableTree:
    """`missing` says for which columns a condition mentions missing values: all, none, those listed, or "auto".

    A split that saw none sends them to its heavier child. "auto" picks the columns where a split does otherwise.
    If one of two classes has under `rare_share` of the rows, an outcome is the chance of that class. A positive
    class that the user named comes before that.
    """

    def __init__(
        self,
        model: Any,
        index: int | None = None,
        missing: Any = "auto",
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[Any] | None = None,
        rare_share: float = 0.1,
    ) -> None:
        model = model_of(model)
        if index is not None and model.ensemble and not model.tree_sum:  # our trees, though the model is not their sum
            tree = model.member_trees.take(np.arange(len(model.ensemble.trees))[[index]])
            alone = Ensemble.average(tree, model.schema.n_features)
            model = Model(model.schema, Regression(), alone, combine="mean", history=model.history)
            index = 0
        ensemble = ensemble_of(model, "Reading a tree")
        count = len(ensemble.trees)
        if (index is None and count > 1) or not -count <= (index or 0) < count:
            raise ValueError(
                f"This {model.name} has {count} trees. Pick one with tree=0 to tree={count - 1}, "
                "or fit a born-again tree to read the whole model as one."
            )
        index = index or 0
        self.tree = ensemble.trees[index]
        self.schema = model.schema
        self.classes = class_lists(model)
        self._rename(feature_names, class_names)
        first = ensemble.outputs[index]
        # A forest's tree predicts by itself, where a booster's tree only adds to a score.
        self.adds = ensemble.link != "identity" or ensemble.divisor != count or bool(ensemble.baseline.any())
        self.values = self.tree.value * (ensemble.weights[index] / ensemble.divisor if self.adds else 1)
        self.has_shares = bool(self.classes) and not self.adds
        shares = self.values[0]
        is_lopsided = self.has_shares and len(shares) == len(self.classes[0]) == 2 and 0 < shares.min() < rare_share
        self.shown_class = int(shares.argmin()) if is_lopsided else None  # which few leaves would ever name
        self._rule = model.decision_rule
        if self.has_shares and model.is_binary and not self._rule.is_default:
            self.shown_class = model.positive_class
        self.scale = raw_scale(model)
        self.outputs = output_names(model, ensemble.n_outputs)[first : first + ensemble.trees.width]
        self.names_outputs = bool(self.classes) or ensemble.n_outputs > 1
        self.criterion = "impurity" if self.adds else model.history.criterion
        self._level_starts = np.concatenate([[0], self.tree.category_counts.cumsum()])
        self._sources = self.schema.feature_sources
        self._mentions_missing = self._columns_that_mention(missing)

    def _rename(self, feature_names: Sequence[str] | None, class_names: Sequence[Any] | None) -> None:
        columns = self.schema.columns
        if feature_names is not None:
            if len(feature_names) != len(columns):
                raise ValueError(f"feature_names must contain {len(columns)} elements, got {len(feature_names)}.")
            renamed = [replace(column, name=str(name)) for column, name in zip(columns, feature_names, strict=True)]
            self.schema = replace(self.schema, columns=tuple(renamed))
        if class_names is not None and len(self.classes) == 1:
            if len(class_names) != len(self.classes[0]):
                raise ValueError(f"class_names must contain {len(self.classes[0])} elements, got {len(class_names)}.")
            self.classes = [list(class_names)]

    def _columns_that_mention(self, missing: Any) -> set[int]:
        tree = self.tree
        if isinstance(missing, bool):
            return set(range(len(self.schema.columns) * missing))
        if not (isinstance(missing, str) and missing == "auto"):
            return set(column_indices(missing, self.schema.names, "missing"))
        lead = (tree.cover[tree.left] - tree.cover[tree.right]) * np.where(tree.missing_left, 1, -1)
        learned = ~tree.is_leaf & ((lead < 0) | (tree.threshold == np.inf))
        return {self._sources[feature][0] for feature in np.unique(tree.feature[learned])}

    def sides(self, node: int) -> tuple[Condition, Condition]:
        """Return the conditions for a split's left and right child."""
        tree = self.tree
        feature = int(tree.feature[node])
        codes = tree.categories[self._level_starts[node] : self._level_starts[node + 1]]
        sides = left_and_right(self.schema, feature, float(tree.threshold[node]), bool(tree.missing_left[node]), codes)
        says_missing = self._sources[feature][0] in self._mentions_missing
        left, right = (replace(side, says_missing=says_missing) for side in sides)
        return left, right

    def walk(self, max_depth: int | None = None) -> Iterator[tuple[int, int, Condition | None, bool]]:
        """Yield each node depth first, with its depth, the condition for it, and whether the walk ends there."""
        if max_depth is not None and max_depth < 0:
            raise ValueError(f"max_depth must be at least 0, or None. Got {max_depth!r} instead.")
        waiting: list[tuple[int, int, Condition | None]] = [(0, 0, None)]
        while waiting:
            node, depth, condition = waiting.pop()
            ends = bool(self.tree.left[node] < 0 or depth == max_depth)
            yield node, depth, condition, ends
            if not ends:
                left, right = self.sides(node)
                waiting.append((int(self.tree.right[node]), depth + 1, right))
                waiting.append((int(self.tree.left[node]), depth + 1, left))

    def shares(self, node: int) -> list[np.ndarray]:
        """Return the class shares of each target."""
        return np.split(self.values[node], np.cumsum([len(labels) for labels in self.classes])[:-1])

    def prediction(self, node: int) -> Any:
        """Return the class, the value or what is added; a list if there are several."""
        if self.has_shares:
            by_target = zip(self.classes, self.shares(node), strict=True)
            items = [labels[self._rule.choose(shares[None])[0]] for labels, shares in by_target]
        else:
            items = self.values[node].tolist()
        return items[0] if len(items) == 1 else items

    def outcome(self, node: int, digits: int = 4) -> str:
        if (shown := self.shown_class) is not None:
            return printable(f"{format_share(self.values[node, shown])} chance of {self.classes[0][shown]}")
        if self.has_shares:
            best = zip(self.classes, self.shares(node), strict=True)
            return printable(", ".join(f"{labels[shares.argmax()]} ({shares.max():.0%})" for labels, shares in best))
        numbers = [format_amount(value, digits) for value in self.values[node]]
        if not self.adds:
            return ", ".join(numbers)
        if not self.names_outputs:
            return f"add {numbers[0]} to the {self.scale}"
        parts = [f"{number} to the {self.scale} of {name}" for number, name in zip(numbers, self.outputs, strict=True)]
        parts = [part for part, value in zip(parts, self.values[node], strict=True) if value] or parts[:1]
        return printable("add " + ", ".join(parts))
