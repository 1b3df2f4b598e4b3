"""Completes the estimators' docstrings from their signatures, so that each description is written once."""

import inspect
import textwrap
from collections.abc import Iterable, Mapping

from sklearn.base import ClassifierMixin, RegressorMixin

from aranya.estimators.parameter_docs import ARGUMENTS, ATTRIBUTES, PARAMETERS, RESULTS

_EXAMPLES = "\n\nExamples\n"
# How the docstring of a drop-in for one of scikit-learn's classes ends.
_DROP_IN = """

It has scikit-learn's parameters, methods and attributes, and takes text, categories and missing values as they are.

Examples
--------
>>> import aranya
>>> from sklearn.datasets import {loader}
>>> X, y = {loader}({arguments})
>>> model = aranya.{name}(random_state=0).fit(X[::2], y[::2])
>>> model.score(X[1::2], y[1::2]) > {least_score}
True"""
_EXAMPLE_DATA = {
    ClassifierMixin: {"loader": "load_wine", "arguments": "return_X_y=True", "least_score": 0.75},
    RegressorMixin: {"loader": "make_friedman1", "arguments": "1000, random_state=0", "least_score": 0.5},
}


def document(cls: type, kinds: Mapping[str, str]) -> None:
    """Add to the docstrings of a public estimator, and of its methods. `kinds` describes its parameters.

    A classifier or regressor with no example is a drop-in, and gets the usual one. Other such classes are bases.
    """
    text = inspect.cleandoc(cls.__doc__ or "")
    for mixin, example in _EXAMPLE_DATA.items():
        if issubclass(cls, mixin) and _EXAMPLES not in text:
            text += _DROP_IN.format(name=cls.__name__, **example)
    summary, heading, examples = text.partition(_EXAMPLES)
    if not heading:
        return
    settings = [(name, f"{kind}: {_description(PARAMETERS, cls, name)}") for name, kind in kinds.items()]
    fitted = [(name, text) for name, text in ATTRIBUTES.items() if hasattr(cls, name)]
    cls.__doc__ = summary + _section("Parameters", settings) + _section("Attributes", fitted) + heading + examples
    for name, result in RESULTS.items():
        method = getattr(cls, name, None)
        is_ours = inspect.isfunction(method) and method.__module__.startswith("aranya.")
        if method and is_ours and "\nReturns\n" not in (method.__doc__ or ""):
            code = inspect.unwrap(method).__code__
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            method.__doc__ = (
                inspect.cleandoc(method.__doc__ or name.replace("_", " ").capitalize() + ".")
                + _section("Parameters", [(argument, _description(ARGUMENTS, cls, argument)) for argument in names])
                + _section("Returns", [("", result)])
            )


def _description(parameter_docs: Mapping[str, str], cls: type, name: str) -> str:
    keys = (f"{owner.__name__}.{name}" for owner in cls.__mro__)
    return parameter_docs[next((key for key in keys if key in parameter_docs), name)]


def _section(title: str, entries: Iterable[tuple[str, str]]) -> str:
    """Each entry is a name, and then its kind and its description with a colon between."""
    lines = ["", "", title, "-" * len(title)]
    for name, text in entries:
        kind, _, description = text.partition(": ")
        lines += [f"{name} : {kind}" if name else kind, textwrap.indent(description, "    ")]
    return "\n".join(lines)
