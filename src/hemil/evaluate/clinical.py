"""The model of the covariates alone, and its combination with a model of the image.

Both are cross-validated on the image's folds, and saved beside it as `clinical.json`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hemil.cohort.cases import cases_of
from hemil.cohort.covariates import OWN_COLUMNS
from hemil.cohort.sheets import group_rows
from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.evaluate.covariates import Term, category, design_matrix, fit_terms
from hemil.outcomes import Calibration, Task, load_calibration
from hemil.outcomes.patients import patient_means
from hemil.outcomes.task import Outputs, Scores
from hemil.spelling import column_key
from hemil.store import read_json, write_json
from hemil.warning import StudyWarning
from hemil.wording import quoted

CLINICAL_FILE = "clinical.json"
# As a prior, it expects a log odds or hazard ratio of about 0.3 for a category or a deviation.
PENALTY = 10.0
SHARES = np.linspace(0, 1, 11)


def calibrate(task: Task, config: Config, outputs: Outputs, slides: list[SlideRow]) -> Calibration:
    y, patient_ids = task.encode([s.outcome for s in slides]), [s.patient_id for s in slides]
    coverage, call = config.evaluation.coverage, config.evaluation.call
    return task.calibrate(outputs, y, patient_ids, coverage=coverage, call=call)


@dataclass(frozen=True)
class Linear:
    terms: list[Term]
    weights: list[list[float]]
    """A row for each term, and a last one for the intercept."""

    @classmethod
    def fit(cls, task: Task, columns: Sequence[str], slides: list[SlideRow]) -> Self:
        cases = cases_of(slides)
        if not (terms := fit_terms(columns, cases)):
            return cls([], [[0.0] * len(task.score_columns)])
        x = design_matrix(terms, [case.slides[0] for case in cases])
        y = task.encode([case.outcome for case in cases])
        return cls(terms, task.fit_linear(x, y, PENALTY).tolist())

    def outputs(self, slides: Sequence[SlideRow]) -> Outputs:
        weights = np.array(self.weights)
        return design_matrix(self.terms, slides) @ weights[:-1] + weights[-1]


@dataclass(frozen=True)
class Clinical:
    columns: list[str]
    linear: Linear
    alone: Calibration
    share: float
    """Of the covariates in the combination; the image has the rest."""
    combined: Calibration

    def scores(self, slides: Sequence[SlideRow], image: Scores) -> tuple[Scores, Scores]:
        """Return the scores of the covariates alone, and together with those of the image."""
        task, alone = self.alone.task, self.alone.scores(self.linear.outputs(slides))
        return alone, self.combined.scores(_mix(task.link(image), task.link(alone), self.share))

    def lacking(self, slides: Sequence[SlideRow]) -> list[str]:
        """Return the covariates that training used and none of these slides has."""
        used = dict.fromkeys(term.column for term in self.linear.terms)
        return [column for column in used if not any(column in s.covariates for s in slides)]

    def save(self, folder: Path) -> None:
        saved = {"columns": self.columns, **asdict(self.linear), "share": self.share}
        both = {"alone": self.alone.to_json(), "combined": self.combined.to_json()}
        write_json(folder / CLINICAL_FILE, saved | both)


def load_clinical(folder: Path) -> Clinical | None:
    """Return what is saved in a model's folder, if its study had covariates."""
    if not (folder / CLINICAL_FILE).exists():
        return None
    saved = read_json(folder / CLINICAL_FILE)
    linear = Linear([Term(**term) for term in saved["terms"]], saved["weights"])
    alone, combined = (load_calibration(saved[key]) for key in ("alone", "combined"))
    return Clinical(saved["columns"], linear, alone, saved["share"], combined)


def covariate_warnings(study: Study, folder: Path) -> Iterator[StudyWarning]:
    """Warn where a test cohort lacks a covariate, or gives it in other words or another unit.

    The clinical model then does badly, and the image seems to add more than it does.
    """
    clinical = load_clinical(folder)
    terms = [term for term in clinical.linear.terms if term.form != "empty"] if clinical else []
    tested = group_rows((s for s in study.slides if s.split == "test"), lambda s: s.cohort)
    for column in dict.fromkeys(t.column for t in terms if column_key(t.column) not in OWN_COLUMNS):
        own = [term for term in terms if term.column == column]
        for cohort, slides in tested.items():
            filled = [slide for slide in slides if column in slide.covariates]
            odd = [s.covariates[column] for s in filled if not any(t.knows(s) for t in own)]
            if filled and 2 * len(odd) < len(filled):
                continue
            fault = "is empty"
            if odd:
                usual = [t.category or f"about {t.centre:.4g}" for t in own if t.form != "grade"]
                fault = f"has {quoted(sorted(set(map(category, odd))), 3)}, unlike in training"
                fault += f" ({quoted(usual, 3)})" if usual else ""
            text = (
                f"In test cohort '{cohort}', covariate '{column}' {fault}. The clinical model "
                "cannot use it there, so the image may seem to add more than it does. Give it in "
                "the words and unit of the training sheet."
            )
            yield StudyWarning("A covariate is unlike that of training", text, serious=True)


def _mix(image: Outputs, clinical: Outputs, share: np.ndarray | float) -> Outputs:
    return image + share * (clinical - image)


def _choose_share(task: Task, image: Outputs, clinical: Outputs, slides: list[SlideRow]) -> float:
    """Return the mean share, weighed by likelihood. Few patients leave it near the middle."""
    if not slides:
        return 0.5
    number = {s.slide_id: n for n, case in enumerate(cases_of(slides)) for s in case.slides}
    cases = np.array([number[slide.slide_id] for slide in slides])
    _, once = np.unique(cases, return_index=True)
    y, likelihoods = task.encode([slides[row].outcome for row in once]), []
    for share in SHARES:
        mixed = np.transpose([patient_means(x, cases) for x in _mix(image, clinical, share).T])
        scores = task.calibrate(mixed[once], y, once).scores(mixed[once])
        likelihoods.append(task.log_likelihood(scores, y))
    return float(np.average(SHARES, weights=np.exp(likelihoods - np.max(likelihoods))))


def fit_clinical(
    study: Study, config: Config, split: str, slides: list[SlideRow], image: Scores
) -> tuple[Clinical, Scores, Scores]:
    """Fit on training patients, given the image's out-of-fold scores of `slides` in `split`.

    Also return those slides' out-of-fold scores, of the covariates alone and of the combination.
    """
    task = study.task
    training = [slide for slide in study.slides if slide.is_training and slide.outcome is not None]
    fold_of = {s.slide_id: s.fold if split == "val" else s.site_fold for s in training}
    held_out, outputs = [], []
    for fold in sorted({fold for fold in fold_of.values() if fold is not None}):
        own = [slide for slide in training if fold_of[slide.slide_id] == fold]
        others = [slide for slide in training if fold_of[slide.slide_id] != fold]
        held_out += own
        outputs += list(Linear.fit(task, config.covariates, others).outputs(own))
    calibration = calibrate(task, config, np.array(outputs), held_out)
    row_of = {slide.slide_id: row for row, slide in enumerate(held_out)}
    alone = calibration.scores(np.array([outputs[row_of[slide.slide_id]] for slide in slides]))

    both, folds = (task.link(image), task.link(alone)), [fold_of[s.slide_id] for s in slides]

    def share_without(fold: int | None) -> float:
        rows = [row for row, own in enumerate(folds) if own != fold]
        return _choose_share(task, both[0][rows], both[1][rows], [slides[row] for row in rows])

    # No fold has a say in the share that it is scored with.
    shares = {fold: share_without(fold) for fold in set(folds)}
    mixed = _mix(*both, np.array([[shares[fold]] for fold in folds]))
    combined, linear = (
        calibrate(task, config, mixed, slides),
        Linear.fit(task, config.covariates, training),
    )
    clinical = Clinical(config.covariates, linear, calibration, share_without(None), combined)
    return clinical, alone, combined.scores(mixed)
