"""What `aranya train` needs of a table, whether it is in a local file or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from aranya.cli.file_rows import Roles
from aranya.cli.fitting import HoldOutRule
from aranya.cli.scores import FoldPredictions
from aranya.io.kinds import Spellings
from aranya.io.layout import ReadOptions
from aranya.io.names import ColumnNames, listed
from aranya.model.model import Task

MOST_UNASKED_CLASSES = 200


@dataclass(frozen=True)
class TableRequest:
    """The table that `aranya train` is to read, with the columns named as the user typed them."""

    path: str
    reading: ReadOptions
    targets: Sequence[str]
    task: Task | None = None  # None to infer it
    roles: Roles = field(default_factory=Roles)
    ignored: Sequence[str] = ()
    categorical: Sequence[str] = ()
    special: Mapping[str, str] = field(default_factory=dict)  # the "time" and the "exposure"
    temp_folder: str | None = None


@dataclass(frozen=True)
class Columns:
    """What each of a table's columns is for."""

    roles: Roles
    features: list[str]
    categorical: list[str]  # those that the user wants read as categories
    unused: dict[str, str]  # why each of the others is not a feature
    special: dict[str, str]  # those among the features that are the "time" and the "exposure"
    targets: list[str]  # of which `roles` has the first

    @classmethod
    def find(cls, table: ColumnNames, request: TableRequest) -> "Columns":
        targets = table.find_listed(request.targets, "for --target")
        found = {}
        for role, name in replace(request.roles, target=targets[0]).given().items():
            found[role] = table.find([name], f"for --{role}")[name]
        forced = table.find_listed(request.categorical, "for --categorical")
        if clashes := [role for role, name in found.items() if name in targets and role != "target"]:
            raise ValueError(f"Column {found[clashes[0]]!r} can't be both the target and the {clashes[0]}.")
        unused = dict.fromkeys(table.find_listed(request.ignored, "for --ignore"), "ignored")
        unused |= {name: role for role, name in found.items()} | dict.fromkeys(targets, "target")
        special = {role: table.find([name], f"for --{role}")[name] for role, name in request.special.items()}
        for role, name in special.items():
            if name in unused:
                raise ValueError(
                    f"Column {name!r} can't be the {role}, since it is not among the features ({unused[name]})."
                )
        features = [name for name in table.names if name not in unused]
        return cls(Roles(**found), features, forced, unused, special, targets)

    def __post_init__(self) -> None:
        if not self.features:
            raise ValueError(f"It has no column to learn from, beside {listed(list(self.unused))}.")

    @property
    def target(self) -> str:
        return self.targets[0]

    def task_asked(self, task: Task | None) -> Task | None:
        return task or (Task.classification if self.target in self.categorical else None)


@dataclass(frozen=True)
class Scored:
    """Trials, the rows that they are for, and the model if scoring fitted one on all the training rows."""

    trials: Sequence[FoldPredictions] = ()
    rows: str | None = None
    model: Any = None

    @classmethod
    def on_held_out_rows(
        cls, trials: Sequence[FoldPredictions], folds: int | None, rows: int, choice: Mapping[str, Any]
    ) -> "Scored":
        method = choice["validation"]
        if method == "latest":
            text = f"{folds} rolling origins" if folds else f"the latest {rows:,} rows"
        else:
            text = f"{folds} cross-validation folds" if folds else f"{rows:,} held-out rows"
        text += " in whole runs" * (method == "blocks")
        return cls(trials, f"{text} ({choice['validation_reason']})" if method in ("latest", "blocks") else text)

    @classmethod
    def on_file(cls, trial: FoldPredictions, name: str, rows: int, chose_when_to_stop: bool, model: Any) -> "Scored":
        return cls([trial], f"{rows:,} rows of {name}" + " (which also chose when to stop)" * chose_when_to_stop, model)


@dataclass(frozen=True, eq=False)
class TrainingTable(ABC):
    """The rows that have a target."""

    name: str
    n_rows: int
    columns: Columns
    task: Task
    classes: list[Any]  # empty unless the task is classification
    spellings: Spellings
    rows: Any  # `FileRows`, or on a cluster a Dask data frame

    @abstractmethod
    def describe_features(self) -> list[dict[str, Any]]:
        """Return each feature's "name", "kind", "gaps" and "remark", and perhaps its number of "levels"."""

    @abstractmethod
    def fit(self, estimator: Any, rows: Any, validation: Any = None) -> Any:
        """Return a clone that is fitted on all or some of `self.rows`, and stops early on any `validation` rows."""

    @abstractmethod
    def score_on_held_out_rows(self, estimator: Any, rule: HoldOutRule, progress: Callable[[str], None]) -> Scored:
        """Fit and score on each of the rule's splits. There are no scores if too few can be spared."""

    @abstractmethod
    def score_on_file(self, estimator: Any, path: str, seed: int) -> Scored:
        """Fit on all the rows, and score on another table."""
