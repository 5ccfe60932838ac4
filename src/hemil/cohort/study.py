"""The slides of a study, with their patients, labels and splits."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hemil.outcomes import Classes, Outcome, Task

Split = Literal["train", "val", "test", "unlabelled"]
Source = Literal["site", "scanner"]


@dataclass(frozen=True)
class SlideRow:
    """One row of a sheet, with its defaults filled in and its paths absolute."""

    slide_id: str
    patient_id: str
    cohort: str
    place: str = ""
    """The sheet and line, for messages."""
    path: Path | None = None
    label: str | None = None
    split: Split | None = None
    """As the sheet gives it; in a `Study`, as assigned."""
    fold: int | None = None
    """The fold, from 0, that validates on this slide. Every other fold trains on it."""
    site: str | None = None
    site_fold: int | None = None
    """Like `fold`, for the extra cross-validation that holds sites out."""
    mpp: float | None = None
    mask: Path | None = None
    annotation: Path | None = None
    features: Path | None = None
    patient_is_known: bool = True
    """False where the slide stands in for its patient, since nothing names one."""
    scanner: str | None = None
    """The make and scale that the file states."""
    contents: tuple[str, ...] = ()
    """Hashes of what the slide's files show. Copies share one."""
    looks: tuple[str, ...] = ()
    """Shared with slides that look the same, as a copy does that was compressed or sorted anew."""
    group: str | None = None
    """Shared by patients who may be one person, and so stay together."""
    covariates: dict[str, str | float] = field(default_factory=dict, hash=False)
    """The known values of the columns in `covariates` and `subgroups`."""

    @property
    def outcome(self) -> Outcome | None:
        return self.label

    @property
    def group_id(self) -> str:
        return self.group or self.patient_id

    @property
    def is_training(self) -> bool:
        """Whether anything may be fitted or chosen on this slide."""
        return self.split in ("train", "val")


@dataclass(frozen=True)
class Study:
    """All slides, sorted by id, each with its split."""

    slides: list[SlideRow]
    classes: list[str]
    positive: str | None
    """The positive one of two classes; `None` beyond two."""
    n_folds: int
    n_site_folds: int = 0
    """Not zero where site or scanner predicts the label, so that those are also held out."""
    held_out: Source = "site"
    """What predicts the label, if anything does, and what those folds hold out."""
    warnings: list[str] = field(default_factory=list)
    """What the reader of the results should know."""
    obstacles: list[str] = field(default_factory=list)
    """Why no classifier can be trained. Tiling and embedding need no labels, and go on."""
    assignments: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """What `save_splits` remembers, patients who have left the sheets included."""

    @property
    def task(self) -> Task:
        return Classes(name="label", classes=self.classes, positive=self.positive)

    @property
    def breakdown(self) -> Source:
        """What results are broken down by: scanners stand in for sites where they matter."""
        return "site" if any(slide.site for slide in self.slides) else self.held_out
