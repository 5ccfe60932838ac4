"""The slides of a study, with their patients, outcomes and splits."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from hemil.outcomes import AnyTask, Outcome
from hemil.warning import StudyWarning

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
    outcome: Outcome | None = None
    """That of one target; `Study.for_target` fills it in."""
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
    """The known cells of the covariate and subgroup columns. Each is all numbers or all text."""

    def but(self, **changes: Any) -> Self:
        """Return a changed copy, in a fifth of the time of `dataclasses.replace`."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, **changes)
        return changed

    @property
    def group_id(self) -> str:
        return self.group or self.patient_id

    @property
    def is_training(self) -> bool:
        """Whether anything may be fitted or chosen on this slide."""
        return self.split in ("train", "val")


@dataclass(frozen=True)
class Target:
    """What one target adds to the slides and splits that all of them share."""

    task: AnyTask
    outcomes: dict[str, Outcome]
    site_folds: dict[str, int] = field(default_factory=dict)
    held_out: Source = "site"
    warnings: list[StudyWarning] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    """All slides, sorted by id, each with its split."""

    slides: list[SlideRow]
    task: AnyTask
    """With `targets`, the first one's: take `for_target` before using outcomes."""
    n_folds: int
    n_site_folds: int = 0
    """Not zero where site or scanner predicts the outcome, so that those are also held out."""
    held_out: Source = "site"
    """What predicts the outcome, if anything does, and what those folds hold out."""
    warnings: list[StudyWarning] = field(default_factory=list)
    """What the reader of the results should know."""
    obstacles: list[str] = field(default_factory=list)
    """Why no model can be trained. Tiling and embedding need no labels, and go on."""
    assignments: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """What `save_splits` remembers, patients who have left the sheets included."""
    by_target: dict[str, Target] = field(default_factory=dict, repr=False)
    """Empty where the study is already one target's."""

    @property
    def targets(self) -> list[str]:
        """The targets' names. The one target of a `label` study has none."""
        return list(self.by_target) or [""]

    def for_target(self, name: str) -> "Study":
        """Return the study as one target sees it: a slide without its outcome is unlabelled."""
        if not self.by_target:
            return self
        target = self.by_target[name]
        slides = [
            slide.but(outcome=outcome, site_fold=target.site_folds.get(slide.slide_id))
            if (outcome := target.outcomes.get(slide.slide_id)) is not None or not target.outcomes
            else slide.but(split="unlabelled", fold=None)
            for slide in self.slides
        ]
        return replace(
            self,
            slides=slides,
            task=target.task,
            n_site_folds=len(set(target.site_folds.values())),
            held_out=target.held_out,
            warnings=[*target.warnings, *self.warnings],
            by_target={},
        )

    @property
    def all_warnings(self) -> list[StudyWarning]:
        """The study's own warnings, then each target's under its name."""
        return self.warnings + [
            replace(warning, text=f"Target '{name}': {warning.text}")
            for name, target in self.by_target.items()
            for warning in target.warnings
        ]

    @property
    def classes(self) -> list[str]:
        return getattr(self.task, "classes", [])

    @property
    def positive(self) -> str | None:
        """The positive one of two classes."""
        return getattr(self.task, "positive", None)

    @property
    def breakdown(self) -> Source:
        """What results are broken down by: scanners stand in for sites where they matter."""
        return "site" if any(slide.site for slide in self.slides) else self.held_out
