"""Which slides a model learnt from, so that `hemil predict` does not validate it on them.

A model is passed around, so it holds hashes, and neither ids nor outcomes.
"""

from dataclasses import replace
from pathlib import Path

from hemil.cohort import SlideRow, Study
from hemil.cohort.rows import TCGA_PATIENT
from hemil.engine.fingerprints import digest
from hemil.spelling import value_key
from hemil.stages.common.plan import StudyPlan
from hemil.store import read_json, read_table, write_json
from hemil.warning import StudyWarning
from hemil.wording import counted, quoted

TRAINED_ON = "trained_on.json"
Fingerprints = dict[str, dict[str, str]]


def _files(prints: Fingerprints, slide: SlideRow) -> set[str]:
    return {each for key, each in prints[slide.slide_id].items() if key in ("path", "features")}


def _patient(slide: SlideRow) -> str:
    return digest(value_key(slide.patient_id))


def _record(prints: Fingerprints, slides: list[SlideRow]) -> dict[str, list[str]]:
    return {
        "files": sorted(set().union(*(_files(prints, slide) for slide in slides))),
        "patients": sorted({_patient(slide) for slide in slides if slide.patient_is_known}),
    }


def note_training(plan: StudyPlan, slides: list[SlideRow], folder: Path) -> None:
    write_json(folder / TRAINED_ON, _record(plan.fingerprints, slides))


def _read(folder: Path) -> dict[str, list[str]] | None:
    """A model of an earlier hemil has no record, but may still lie among its study's results."""
    if (folder / TRAINED_ON).exists():
        return read_json(folder / TRAINED_ON)
    root = folder.resolve().parent.parent.parent
    splits, provenance = root / "splits.tsv", root / "provenance.json"
    if not (
        folder.resolve().is_relative_to(root / "models") and splits.exists() and provenance.exists()
    ):
        return None
    prints = read_json(provenance).get("fingerprints", {})
    slides = [
        SlideRow(row["slide_id"], row["patient_id"], "")
        for row in read_table(splits)
        if row["split"] in ("train", "val") and row["slide_id"] in prints
    ]
    return _record(prints, slides) if slides else None


def without_training_patients(plan: StudyPlan, folder: Path) -> Study:
    """Return the study with no outcome for the patients whom the model has surely seen.

    An id alone is no proof, unless it is a TCGA barcode: two hospitals may each have a patient 1.
    """
    study = plan.study
    labelled = [slide for slide in study.slides if slide.outcome is not None]
    if not labelled:
        return study
    if (saved := _read(folder)) is None:
        text = (
            "This model does not record its training slides, so make sure that none of these "
            "patients was among them. Running its study again adds the record."
        )
        unknown = StudyWarning("The training patients are unknown", text, serious=True)
        return replace(study, warnings=[unknown, *study.warnings])
    record = {key: set(hashes) for key, hashes in saved.items()}
    named = {s.patient_id for s in labelled if _patient(s) in record["patients"]}
    seen = {s.patient_id for s in study.slides if _files(plan.fingerprints, s) & record["files"]}
    seen |= set(filter(TCGA_PATIENT.fullmatch, named))
    warnings = []
    if left_out := [slide for slide in labelled if slide.patient_id in seen]:
        patients = sorted({slide.patient_id for slide in left_out})
        text = (
            f"The model was trained on {counted(len(patients), 'patient')} of this sheet "
            f"({quoted(patients)}). Their slides ({len(left_out):,}) are predicted, but count as "
            "unlabelled and are in no metric."
        )
        reasons = {slide.slide_id: "the model was trained on this patient" for slide in left_out}
        warnings.append(StudyWarning("Training patients are left out", text, slides=reasons))
    if doubtful := sorted(named - seen):
        text = (
            f"The model's training patients include {counted(len(doubtful), 'id')} of this sheet "
            f"({quoted(doubtful)}), with other files. If they are the same people, the metrics "
            "are too high: empty their outcomes. If not, give them other ids."
        )
        warnings.append(StudyWarning("Some may be training patients", text, serious=True))
    slides = [
        slide.but(outcome=None, split="unlabelled") if slide.patient_id in seen else slide
        for slide in study.slides
    ]
    return replace(study, slides=slides, warnings=[*warnings, *study.warnings])
