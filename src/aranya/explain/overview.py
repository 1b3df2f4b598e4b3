"""A model described in a few lines, from the model alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aranya.data.feature import Derived
from aranya.data.schema import Schema
from aranya.data.wording import format_count, format_list, format_score, format_table, printable, shortened
from aranya.explain.fit_record import member_facts, term_facts, validation_facts
from aranya.explain.if_then import rules
from aranya.explain.importance import importances
from aranya.explain.models import class_lists, positive_label
from aranya.model.ensemble import Ensemble
from aranya.model.importance import has_importances
from aranya.model.model import Model, model_of

_MAX_COLUMNS = 40
_MAX_RULES = 32
_KINDS = {"number": "number", "boolean": "true or false", "datetime": "date and time"}


def summary(model: Any) -> str:
    """Return the model's kind, size and settings, its columns by importance, and a small tree's rules.

    Parameters
    ----------
    model : fitted estimator or Model

    Returns
    -------
    str

    Examples
    --------
    >>> import aranya
    >>> X, y = {"age": [20, 30, 40, 50], "pay": [3, 1, 4, 2]}, [0, 0, 1, 1]
    >>> model = aranya.DecisionTreeClassifier().fit(X, y)
    >>> aranya.explain.summary(model).splitlines()[0]
    'DecisionTreeClassifier'
    """
    model = model_of(model)
    schema = model.schema
    ensemble = model.tree_sum
    shares = importances(model, "impurity").importances_mean if has_importances(model) else None
    order = np.arange(len(schema.columns)) if shares is None else np.argsort(-shares, kind="stable")
    table = [("Column", "" if shares is None else "Importance", "Read as")]
    for index in order[:_MAX_COLUMNS]:
        share = "" if shares is None else f"{shares[index]:6.1%}"
        table.append((schema.columns[index].name, share, reading(schema, index)))
    more = f"\nand {format_count(len(order) - _MAX_COLUMNS, 'more column')}" * (len(order) > _MAX_COLUMNS)
    parts = [f"{model.name}\n{format_table(facts(model).items(), '  ')}", format_table(table) + more]
    if ensemble and len(ensemble.trees) == 1 and ensemble.trees.sizes[0] < 2 * _MAX_RULES:
        parts.append(str(rules(model)))
    return "\n\n".join(parts)


def facts(model: Model) -> dict[str, str]:
    """Return labelled lines on what the model predicts, its size, and how it was fitted."""
    history = model.history
    found = {"Predicts": _task(model)}
    if model.is_binary and not model.decision_rule.is_default:
        rule = "" if model.threshold is None else f", predicted from a probability of {model.threshold:g}"
        found["Positive class"] = printable(str(positive_label(model))) + rule
    needed = model.schema.needed_names if model.schema.ignored else model.schema.columns
    found["Reads"] = format_count(len(needed), "column")
    if model.tree_sum:
        found["Size"] = _size(model, model.tree_sum)
    else:
        found["Not a sum of trees"] = str(model.why_not_a_sum)
    found |= validation_facts(model) | term_facts(model)
    if model.needs_offset:
        found["Offset"] = "given beside the table, and needed to predict"
    if history.choices and (losses := history.validation_curve) is not None and len(losses):
        found["Best validation loss"] = format_score(losses.min())
        found["Best validation loss"] += ", for booster 1 alone" * (len(history.choices.get("members", ())) > 1)
    for label, figure in (("Out-of-bag score", history.oob_score), ("Fidelity to its teacher", history.fidelity)):
        if figure is not None:
            found[label] = format_score(figure)
    if (closeness := history.probability_fidelity) is not None:
        found["Fidelity to its teacher"] += f" by class, and an R² of {format_score(closeness)} on probabilities"
    settings = ", ".join(f"{name}={shortened(value, 80)}" for name, value in history.settings.items())
    found["Settings"] = printable(settings) or "the defaults"
    return found | member_facts(model)


def _size(model: Model, ensemble: Ensemble) -> str:
    """Give one count: that of the trees. Rounds would be another for each booster of a blend."""
    n_trees = len(ensemble.trees)
    leaves = format_count(round(len(ensemble.trees.cover) / n_trees), "leaf")
    text = f"{format_count(n_trees, 'tree')}, with {leaves}{' each on average' * (n_trees > 1)}"
    n_members = len((model.history.choices or {}).get("members", ()))
    return text + f", blended from {n_members} boosters" * (n_members > 1)


def reading(schema: Schema, index: int) -> str:
    """Say how a column is read, and what is derived from it."""
    column = schema.columns[index]
    if index in schema.ignored:
        return "ignored"
    count = f"{len(column.levels):,} {'category' if len(column.levels) == 1 else 'categories'}"
    first_levels = format_list([shortened(str(level), 30) for level in column.levels[:5]], None)
    text = _KINDS.get(column.kind, f"{count}: {first_levels}")
    text += f" in {column.zone}" * bool(column.zone)
    text += ", …" * (len(column.levels) > 5)
    derived = [feature for feature in schema.derived if index in feature.sources]
    if column.vocabulary:
        text = f"text, by {len(column.vocabulary.terms):,} words and parts of words"
    if column.matching == "hashes" and derived:
        text = "categories, through CatBoost's counters"
    return text + _uses(derived, index, schema.names) if derived else text


def _uses(features: Sequence[Derived], column: int, names: Sequence[str]) -> str:
    """Return clauses on the features that are derived from a column."""
    text = ""
    for kind in dict.fromkeys(type(feature) for feature in features):
        of_kind = [feature for feature in features if type(feature) is kind]
        partners = sorted({source for feature in of_kind for source in feature.sources} - {column})
        text += kind.remark(of_kind, format_list([names[partner] for partner in partners], 3))
    plainest_first = sorted(features, key=lambda feature: feature.sees_target)
    mentions = dict.fromkeys(mention for feature in plainest_first if (mention := feature.mention(names)))
    return text + f"; also in {format_list(list(mentions), 2)}" * bool(mentions)


def _task(model: Model) -> str:
    classes = class_lists(model)
    if model.classes and len(classes) == 1:
        return f"one of {format_count(len(classes[0]), 'class')}: {format_list(classes[0], 10)}"
    if model.has_labels:
        return f"{len(classes)} labels of 0 or 1"
    if model.classes:
        return f"a class for each of {len(classes)} targets"
    if model.task.is_relative:
        return model.output.description
    outputs = len(model.quantiles) or model.n_targets
    return "a number" if outputs == 1 else f"{outputs} numbers"
