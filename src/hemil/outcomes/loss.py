"""What training needs of a kind of target. Each kind's `loss.py` defines a subclass, `TaskLoss`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int64

from hemil.outcomes.task import Outputs, Task

Logits = Float[np.ndarray, "*choice slide logit"]


@dataclass(frozen=True)
class Labels:
    """Some slides' outcomes, in the form that a network learns."""

    values: np.ndarray
    patients: np.ndarray
    weights: Float[np.ndarray, " slide"]
    """They sum to 1 over a patient's slides."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        return Labels(self.values[rows], self.patients[rows], self.weights[rows])


class Loss(ABC):
    """It is fitted to a fold's training outcomes, as `Task.encode` gives them."""

    has_classes: ClassVar[bool]
    """Whether there is a logit for each class. If not, see `ScoreLoss`."""
    metric: ClassVar[str]
    """The name of what `ranking` returns."""
    title: ClassVar[str]
    """What the methods paragraph calls the loss."""
    has_known_noise: ClassVar[bool] = False
    """Whether the weights of `quadratic` are the precisions of its scores."""
    n_logits: int
    readout: Any
    """What `outputs` needs to know of this fold, as JSON."""

    @abstractmethod
    def __init__(self, task: Any, y: np.ndarray, weights: np.ndarray) -> None: ...

    @abstractmethod
    def label(self, y: np.ndarray) -> np.ndarray:
        """Return the outcomes as the network learns them."""

    @staticmethod
    @abstractmethod
    def outputs(task: Any, readout: Any, logits: Logits) -> Outputs:
        """Return the task's outputs, which mean the same in all folds."""

    @staticmethod
    @abstractmethod
    def losses(logits: Any, label: Any) -> Any:
        """Return the loss of each row of a tensor of logits. The rows may share one label."""

    def shares(self, labels: Labels) -> Float[np.ndarray, " slide"]:
        """Return each slide's part in a mean over patients."""
        return labels.weights / labels.weights.sum()

    @abstractmethod
    def validation(self, logits: Logits, labels: Labels) -> Float[np.ndarray, "*choice"]:
        """Return the mean negative log-likelihood of a patient."""

    @abstractmethod
    def ranking(self, logits: Logits, labels: Labels) -> float | None:
        """Return how well the logits order the slides; `None` if the labels give no order."""

    @abstractmethod
    def strata(self, labels: Labels) -> Int64[np.ndarray, " slide"]:
        """Return the groups that an inner split spreads evenly."""

    @abstractmethod
    def quadratic(self, labels: Labels) -> tuple[Logits, Float[np.ndarray, " slide"]]:
        """Return the targets and weights of a squared error that stands in for the loss."""


class ScoreLoss(Loss):
    """For a target with one score, which is the second of two logits less the first.

    So whatever tells two classes apart can learn it, and a tile's evidence is for `lowers` or
    `raises`. Its `losses` take arrays too.
    """

    has_classes = False
    n_logits = 2

    def validation(self, logits: Logits, labels: Labels) -> Float[np.ndarray, "*choice"]:
        return self.losses(logits, labels.values) @ self.shares(labels)


def score_of(logits: Any) -> Any:
    return logits[..., 1] - logits[..., 0]


def loss_of(task: Task) -> type[Loss]:
    return resolve_name(f"{type(task).__module__}.loss:TaskLoss")
