"""How the report, the heatmaps and the viewer show a kind of target.

Plots draw on axes that they are given and read frames that they are given, so that a heatmap job
can use these modules without loading matplotlib or pandas.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from hemil.outcomes.task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series

Row: TypeAlias = Mapping[str, Any]
"""One row of a table of predictions."""

INK, FAINT = "#1c2430", "#7a8594"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
GUIDE: dict[str, Any] = {"color": FAINT, "linestyle": ":", "linewidth": 1}
SIDE_IN = 2.6
Z_95 = 1.96
NEW_SCANNER = (
    "That holds for cases like the training ones. The promise does not cover a new scanner, "
    "stain or hospital, so look at the coverage reached on each test cohort."
)


class Plot(NamedTuple):
    name: str
    draw: Callable[["Axes"], None]
    is_wide: bool = False
    """Twice the usual width, and not square."""
    height_in: float = SIDE_IN
    has_names: bool = False
    """Whether users' names stand along its axes. Fitting margins to those doubles its cost."""


class Section(NamedTuple):
    """A section of the report, with these metrics for each cohort and split."""

    name: str
    title: str
    text: str
    metrics: list[str]


class Figures(ABC):
    """A kind's wording and plots. `cases` are labelled rows of one model's predictions."""

    metric_word: ClassVar[str]
    """The headline metric's name within a sentence."""
    metric_meaning: ClassVar[str]
    plots_caption: ClassVar[str]
    mistake_rule: ClassVar[str]
    """Completes "These are the slides ..."."""
    evidence_meaning: ClassVar[str] = (
        "Red tiles raise the prediction and blue tiles lower it, on one scale for all slides."
    )
    in_unit: ClassVar[tuple[str, ...]] = ()
    """The metrics that are in the target's own unit."""
    site_metrics: ClassVar[tuple[str, ...]] = ()
    """Shown by site beside the headline metric, which a small site may not define."""
    adjusted_metrics: ClassVar[tuple[str, ...]] = ()
    """What the image's score is worth once the covariates are allowed for."""

    def __init__(self, task: Task) -> None:
        self.task: Any = task

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def metric_names(self) -> dict[str, str]:
        """The metrics that the report lists, in order, as a reader knows them."""

    @property
    @abstractmethod
    def side_metrics(self) -> list[str]:
        """The two that stand beside the headline metric."""

    @property
    @abstractmethod
    def number_columns(self) -> list[str]: ...

    @abstractmethod
    def strata(self, cases: "DataFrame") -> "Series":
        """Name each case's group by its outcome, to see whether exclusions fall on one."""

    @abstractmethod
    def limiting_counts(self, cases: "DataFrame") -> dict[str, int]:
        """Count the patients on whose number the metrics' precision depends."""

    @abstractmethod
    def outcome(self, row: Row) -> str:
        """Say what is known of a labelled case."""

    @abstractmethod
    def prediction(self, row: Row) -> str:
        """Say what the model made of a case."""

    @abstractmethod
    def tally(self, cases: "DataFrame") -> str:
        """Sum up the calls in a sentence, for the headline."""

    @abstractmethod
    def rule(self, calibration: Any) -> str:
        """Say how the call follows from the score."""

    @abstractmethod
    def methods(self, calibration: Any, coverage: float) -> str:
        """Say, for a paper, what was fitted on out-of-fold outputs and how it was scored."""

    @abstractmethod
    def sections(self, calibration: Any, coverage: float) -> Iterator[Section]: ...

    @abstractmethod
    def mistakes(self, cases: "DataFrame") -> "DataFrame":
        """Return the cases that the model got wrong, the worst first."""

    @abstractmethod
    def plots(self, cases: "DataFrame") -> Iterator[Plot]: ...

    def composition(self, cases: "DataFrame") -> str:
        """Say which outcomes these cases have."""
        counts = self.strata(cases).value_counts(sort=False)
        return ", ".join(f"{n:,} {name}" for name, n in counts.sort_index().items() if n)

    def promises(self, coverage: float) -> dict[str, float]:
        """Return the metrics that calibration aims at, each with its aim."""
        return {"coverage": coverage}

    def missed_groups(self, cases: "DataFrame") -> list[str]:
        """Name the groups of which most cases are called wrongly."""
        return []

    def typical(self, rows: "DataFrame") -> list["DataFrame"]:
        """Return a few lists of predictions; the first of each that has a heatmap is shown."""
        ordered = rows.sort_values(self.task.score_columns[-1], kind="stable")
        return [ordered[len(rows) // 6 :], ordered[len(rows) * 5 // 6 :]]

    @property
    def score_name(self) -> str:
        return self.task.score_columns[0]

    def score(self, row: Row) -> float:
        """Return the one number by which the viewer lists a case."""
        return row[self.task.score_columns[0]]

    @property
    def evidence_titles(self) -> Sequence[str]:
        """What each column of a prediction's evidence stands for, to follow "Evidence for"."""
        return [f"{side} {self.task.name}" for side in ("lower", "higher")]

    def shown_evidence(self, row: Row) -> int | None:
        """Return the column that a heatmap shows; `None` to set the second against the first."""
        return None


def figures_for(task: Task) -> Figures:
    return import_module(f"{type(task).__module__}.figures").FIGURES(task)


def unit_square(axes: "Axes", title: str, xlabel: str, ylabel: str) -> None:
    """Set up axes that both run from 0 to 1."""
    limits = (-0.03, 1.03)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
