"""What each model said of each slide, read back from the prediction tables."""

from dataclasses import dataclass
from pathlib import Path

from hemil.cohort.study import Study
from hemil.report.predictions import ModelName, model_names
from hemil.store import read_table

__all__ = ["ModelName", "model_names", "read_verdicts"]


@dataclass(frozen=True)
class Verdict:
    """One row of a prediction table."""

    slide_id: str
    patient_id: str
    cohort: str
    split: str
    label: str | None
    predicted: str
    probabilities: dict[str, float]
    flags: str

    @property
    def is_wrong(self) -> bool:
        return self.label is not None and self.label != self.predicted

    @property
    def error(self) -> float | None:
        """The probability that went to classes other than the label."""
        return None if self.label is None else 1 - self.probabilities[self.label]


def read_verdicts(path: Path, study: Study) -> dict[ModelName, list[Verdict]]:
    """Return each model's verdicts on the study's slides; none if the table is absent."""
    verdicts: dict[ModelName, list[Verdict]] = {}
    known = {slide.slide_id for slide in study.slides}
    for row in read_table(path) if path.exists() else []:
        probabilities = {key[2:]: float(row[key]) for key in row if key.startswith("p_")}
        # The viewer may be opened after the sheet has changed and before the next run.
        if row["slide_id"] in known and set(probabilities) == set(study.classes):
            verdict = Verdict(
                **{key: row[key] for key in ("slide_id", "patient_id", "cohort", "split")},
                label=row["label"] or None,
                predicted=row["predicted"],
                probabilities=probabilities,
                flags=row.get("flags", ""),
            )
            verdicts.setdefault(ModelName(row["encoder"], row["aggregator"]), []).append(verdict)
    return verdicts
