"""What every kind of target provides before training: its outcomes, strata, checks and counts."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from hemil.config import TargetSettings
from hemil.outcomes import TASKS
from hemil.outcomes.association import Association
from hemil.outcomes.numbers import read_numbers
from hemil.outcomes.task import Outcome, Task
from hemil.spelling import is_empty
from hemil.warning import StudyWarning
from hemil.wording import significant

Own = TypeVar("Own", bound=TargetSettings)


# Just under days to weeks, and more than cohorts of one unit usually differ by.
UNIT_RATIO = 6


class Entry(NamedTuple):
    """A sheet's row, with the text of the columns that the config names."""

    slide_id: str
    patient_id: str
    place: str
    sheet: int
    is_test: bool
    cells: dict[str, str]

    @property
    def rank(self) -> tuple[bool, int]:
        """Test rows and later sheets come last, so that adding them changes no spelling."""
        return self.is_test, self.sheet


class Labelled(Protocol):
    """A slide that has an outcome."""

    @property
    def patient_id(self) -> str: ...
    @property
    def place(self) -> str: ...
    @property
    def outcome(self) -> Any: ...


Slides: TypeAlias = Sequence[Labelled]


def per_patient(slides: Slides) -> list[Any]:
    """Return each patient's outcome. One whose slides differ gives each of them."""
    return [outcome for _, outcome in dict.fromkeys((s.patient_id, s.outcome) for s in slides)]


def magnitude(values: Sequence[float]) -> float | None:
    """Return the size that a tenth of the values exceed, if there are enough to tell."""
    return sorted(map(abs, values))[9 * (len(values) - 1) // 10] if len(values) >= 8 else None


def other_unit(column: str, found: float | None, trained: float | None) -> str | None:
    if not (found and trained) or 1 / UNIT_RATIO < found / trained < UNIT_RATIO:
        return None
    found_text, trained_text = significant(found), significant(trained)
    return f"'{column}' reaches about {found_text}, against {trained_text} in all of training"


def numbers_in(entries: list[Entry], column: str, problems: list[str]) -> dict[str, float]:
    """Return a column's numbers by slide. Each sheet may have its own decimal mark."""
    sheets = defaultdict(list)
    for entry in entries:
        if not is_empty(entry.cells[column]):
            sheets[entry.sheet].append(entry)
    numbers = {}
    for filled in sheets.values():
        values = read_numbers(entry.cells[column] for entry in filled)
        for entry in filled:
            if isinstance(value := values[entry.cells[column]], str):
                problems.append(f"{entry.place}: {column} '{entry.cells[column]}' {value}")
            else:
                numbers[entry.slide_id] = value
    return numbers


class Reader(ABC, Generic[Own]):
    """Reads one target from the sheets, and judges whether it can be learnt and tested."""

    noun: ClassVar[str] = "outcome"

    def __init__(self, settings: Own, is_trained: bool = False) -> None:
        self.settings = settings
        self.is_trained = is_trained
        """Whether a model exists, so that the sheets cannot change the task."""
        self.outcomes: dict[str, Outcome] = {}
        """By slide, once read."""
        self.problems: list[str] = []
        self.warnings: list[StudyWarning] = []

    def warn(self, title: str, text: str, serious: bool = False) -> None:
        self.warnings.append(StudyWarning(title, text, serious))

    @abstractmethod
    def read(self, entries: list[Entry], header: list[str]) -> None:
        """Fill in `outcomes`, `problems` and `warnings`. `header` has all columns of the sheets."""

    @abstractmethod
    def task(self, training: Slides) -> Task:
        """Return the task. What the settings leave open is chosen on training slides alone."""

    @abstractmethod
    def strata(self, outcomes: Sequence[Any]) -> list[str]:
        """Return the stratum of each outcome, of which every split and fold gets its share."""

    @abstractmethod
    def too_few(self, slides: Slides, training: Slides, n_folds: int) -> str | None:
        """Say why no choice of folds could serve this target, if none could."""

    @abstractmethod
    def lacking(self, fold: Collection[Any]) -> str | None:
        """Say what a fold with these outcomes lacks, as in "it has no event"."""

    @abstractmethod
    def weak_test(self, slides: Slides) -> str | None:
        """Say why a test split is too small, as in "it has 3 events, so…"."""

    @abstractmethod
    def association(self, sites: Sequence[str], outcomes: Sequence[Any]) -> Association:
        """Measure how far site predicts the outcome, given a pair for each patient."""

    @abstractmethod
    def counts(self, slides: Slides) -> dict[str, str]:
        """Return the cells of a row in the table of `hemil check`."""

    def other_unit(self, task: Any, slides: Slides) -> str | None:
        """Say why a cohort's outcomes seem not to be in the task's unit, if they do."""
        return None

    def describe(self, task: Any) -> str:
        """Say what was chosen for the task that the user should confirm."""
        return ""


def reader_for(target: TargetSettings | Task) -> Reader[Any]:
    settings = TargetSettings.of(target) if isinstance(target, Task) else target
    reader = resolve_name(f"{TASKS[settings.kind].__module__}.reading:READER")
    return reader(settings, is_trained=isinstance(target, Task))
