"""Parameters as dataclass fields, each with the rule that its value must meet."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from aranya.data.schema import Schema
from aranya.data.selection import column_indices
from aranya.estimators.docstrings import document
from aranya.estimators.left_out import LeftOut
from aranya.estimators.parameter_aliases import naming_ours, value_hint
from aranya.losses import Loss

Class = TypeVar("Class", bound=type)


@dataclasses.dataclass(frozen=True)
class Allowed:
    """A kind of value that a parameter accepts."""

    description: str
    accepts: Callable[[Any], bool]


def param(default: Any, *allowed: Allowed | str | None, kw_only: bool = True) -> Any:
    """Declare a parameter whose value must meet one of the rules, or be one of the strings or None."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"allowed": allowed})


def param_of(owner: Any, name: str) -> Any:
    """Declare a parameter with the default and the rules that it has in another estimator."""
    field = owner.__dataclass_fields__[name]
    return param(field.default, *field.metadata["allowed"])


@dataclass_transform(kw_only_default=True, eq_default=False)
def parameters(cls: Class) -> Class:
    """Give a class an `__init__` that only stores its own and its bases' parameters."""
    dataclasses.dataclass(kw_only=True, repr=False, eq=False)(cls)
    cls.__init__ = naming_ours(cls.__init__)  # type: ignore[misc]
    document(cls, {field.name: f"{_options(field)}, default {field.default!r}" for field in dataclasses.fields(cls)})
    return cls


def whole(at_least: int, at_most: float = math.inf) -> Allowed:
    bounds = f"of at least {at_least}" if at_most == math.inf else f"from {at_least} to {at_most}"
    return Allowed(f"an int {bounds}", lambda v: _is(v, Integral) and at_least <= v <= min(at_most, 2**63 - 1))


def real(low: float, high: float = math.inf, brackets: str = "[)") -> Allowed:
    """A number in an interval. `brackets` says which ends belong to it."""

    def accepts(value: Any) -> bool:
        if not _is(value, Real):
            return False
        return (low < value < high) or (value == low and brackets[0] == "[") or (value == high and brackets[1] == "]")

    return Allowed(f"a number in {brackets[0]}{low:g}, {high:g}{brackets[1]}", accepts)


def share(brackets: str = "(]", high: float = 1) -> Allowed:
    """A float that stands for a fraction, where an int would be a count."""
    interval = real(0, high, brackets)
    return Allowed(
        interval.description.replace("a number", "a float"), lambda v: not _is(v, Integral) and interval.accepts(v)
    )


def instance(description: str, *types: type) -> Allowed:
    return Allowed(description, lambda value: isinstance(value, types))


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


BOOLEAN = instance("a bool", bool, np.bool_)
OFF = Allowed("False", lambda value: value is False)
MAPPING = instance("a dict", Mapping)
SEQUENCE = Allowed("a list", lambda v: not isinstance(v, str | Mapping) and np.iterable(v) and hasattr(v, "__len__"))
COLUMN = Allowed("a column's name or index", lambda value: isinstance(value, str) or whole(0).accepts(value))
N_JOBS = Allowed("an int other than 0", lambda value: _is(value, Integral) and value != 0)
VERBOSE = (whole(0), BOOLEAN)
LOSS = instance("an aranya.losses.Loss", Loss)
SEEDS = (whole(0, 2**32 - 1), instance("a RandomState", np.random.RandomState), None)


def check_parameters(estimator: Any, for_fit: bool = True) -> None:
    for field in dataclasses.fields(estimator):
        value = getattr(estimator, field.name)
        if isinstance(value, LeftOut):
            if not for_fit:
                continue
            raise ValueError(
                f"This {type(estimator).__name__} was saved without its {field.name} ({value.name}), since a model "
                f"file holds no code. To fit it, set {field.name} again: set_params({field.name}=...)."
            )
        if not is_allowed(field, value):
            raise ValueError(
                f"The {field.name!r} parameter of {type(estimator).__name__} must be {_options(field)}. "
                f"Got {value!r} instead.{value_hint(field.name, value)}"
            )


def is_allowed(field: dataclasses.Field[Any], value: Any) -> bool:
    options = field.metadata["allowed"]
    if (value is None or isinstance(value, str)) and value in options:
        return True
    return any(option.accepts(value) for option in options if isinstance(option, Allowed))


def _options(field: dataclasses.Field[Any]) -> str:
    return " or ".join(
        option.description if isinstance(option, Allowed) else repr(option) for option in field.metadata["allowed"]
    )


def changed_parameters(estimator: Any) -> dict[str, Any]:
    """Return those that aren't at their defaults."""
    defaults = {field.name: field.default for field in dataclasses.fields(estimator)}
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if not (name in defaults and type(value) is type(defaults[name]) and value == defaults[name])
    }


def changed_settings(estimator: Any) -> dict[str, str]:
    """The same, as short text."""
    return {
        name: f"{value:.4g}" if isinstance(value, float) else " ".join(repr(value).split())[:300]
        for name, value in changed_parameters(estimator).items()
        if name != "callbacks"  # whose text may hold anything, such as a tracker's address or key
    }


def monotone_directions(constraints: Mapping[Any, int] | Sequence[int] | None, schema: Schema) -> tuple[int, ...]:
    """Resolve `monotonic_cst` to -1, 0 or 1 for each input column, or to nothing if none is constrained."""
    if constraints is None:
        return ()
    names = schema.names
    if isinstance(constraints, Mapping):
        given = dict(zip(column_indices(constraints, names, "monotonic_cst"), constraints.values(), strict=True))
        constraints = [given.get(index, 0) for index in range(len(names))]
    if len(constraints) != len(names):
        raise ValueError(f"monotonic_cst has {len(constraints)} entries, but X has {len(names)} features.")
    for column, direction in zip(schema.columns, constraints, strict=True):
        if direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must hold -1, 0 or 1, but has {direction!r} for {column.name!r}.")
        if direction and column.kind == "category":
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, but its categories have no order. Make it an ordered "
                "pandas Categorical, a polars Enum or an ordered Arrow dictionary. For `aranya train`, make it numbers."
            )
    return tuple(map(int, constraints)) if any(constraints) else ()


def constrained_columns(estimator: Any, schema: Schema) -> list[int]:
    """Return the category columns that the estimator's or its member's `monotonic_cst` names. It is checked later."""
    params = estimator.get_params(deep=False)
    given = params.get("monotonic_cst", getattr(params.get("estimator"), "monotonic_cst", None))
    given = given if isinstance(given, Mapping) else dict(enumerate(given)) if SEQUENCE.accepts(given) else {}
    return [at for at in schema.of_kind("category") if given.get(schema.columns[at].name, given.get(at)) in (-1, 1)]


def estimator_with(*methods: str) -> Allowed:
    return Allowed(
        f"an estimator with {' and '.join(methods)}",
        lambda value: not isinstance(value, type) and all(hasattr(value, name) for name in methods),
    )
