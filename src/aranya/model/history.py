"""What is known of how a model was fitted. Nothing here changes a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aranya.growth.sampling import Sampling
from aranya.model.profile import Profile


@dataclass(frozen=True)
class TrainingFile:
    """What the commands need to read later files as the training file was read."""

    roles: Mapping[str, str] = field(default_factory=dict)  # the columns of the "target", "weight" and so on
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    missing_markers: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class History:
    """Each method fills the fields that it has."""

    method: str = "Model"  # such as "RandomForestClassifier"
    settings: Mapping[str, str] = field(default_factory=dict)  # those that weren't the defaults, as text
    seed: int = 0
    criterion: str = "impurity"
    tweedie_power: float | None = None  # of the loss, if it is of that family: 1 for Poisson's and 2 for the gamma
    importance: str = "gain"  # or "gain per tree", where each tree counts alike, or "gain per row" of each tree's rows
    file: TrainingFile = TrainingFile()
    targets: tuple[str, ...] = ()  # their names, if they had any
    profile: Profile | None = None  # of the training rows
    score_profile: Profile | None = None  # of their raw scores, for BoostedTrees
    # A value after each round, or each tree:
    measure: str = "Loss"  # the label of the curves' axis
    validation_is_loss: bool = True  # so that its curve is on the scale of the training curve
    training_curve: np.ndarray | None = None
    validation_curve: np.ndarray | None = None
    oob_losses: np.ndarray | None = None
    oob_improvements: np.ndarray | None = None
    oob_curve: np.ndarray | None = None  # of the accuracy or R²
    # BoostedTrees:
    choices: Mapping[str, Any] | None = None
    validation_scores: Mapping[str, np.ndarray] | None = None  # each metric's curve
    eval_scores: Mapping[str, Mapping[str, np.ndarray]] | None = None  # the same for each of `eval_sets`
    # Bagging and the classic boosters:
    tree_parameters: tuple[tuple[int, Mapping[str, Any]], ...] = ()  # for each fit, from its first tree on
    samplings: tuple[tuple[int, Sampling], ...] = ()  # for each fit, with its number of members
    oob_score: float | None = None
    oob_predictions: np.ndarray | None = None
    row_weights: np.ndarray | None = None
    leaf_shares: np.ndarray | None = None  # of the classes, where the model's leaves hold votes
    # Born-again trees:
    teacher: Any = None  # if it was fitted for the purpose
    fidelity: float | None = None
    probability_fidelity: float | None = None
    rows_made: int | None = None
    rows_kept_aside: int | None = None

    @property
    def time_column(self) -> str | None:
        """The name of the column that the fit took for the time."""
        return (self.choices or {}).get("time_column")

    @property
    def sampling_by_member(self) -> list[Sampling]:
        return [sampling for size, sampling in self.samplings for _ in range(size)]


def measure_name(loss: object, scoring: object) -> str:
    """Say what a booster's learning curves show."""
    if scoring != "loss":
        return "Negated score"
    return f"Loss ({loss})" if isinstance(loss, str) else "Loss"
