"""What a pretrained encoder has seen, so that another study is not tested on it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hemil.cohort import SlideRow
from hemil.config import EncoderSettings
from hemil.encode.spec import SPEC_FILE
from hemil.engine import product
from hemil.errors import HemilError
from hemil.spelling import name_key
from hemil.stages.common.plan import StudyPlan
from hemil.store import Results, read_json, write_json
from hemil.warning import StudyWarning

RECORDS = ("patients", "slide_ids", "contents")
N_EXAMPLES = 5
Seen = dict[str, list[str]]


def _contents(plan: StudyPlan, slides: Sequence[SlideRow]) -> dict[str, set[str]]:
    """Hash each slide's file and its pixels. Neither depends on a name."""
    paths = {slide.path for slide in slides if slide.path}
    prints = plan.inputs.of(paths, sampled=paths)
    return {s.slide_id: {prints[s.path], *s.contents} if s.path else set() for s in slides}


def seen_in(plan: StudyPlan, slides: Sequence[SlideRow]) -> Seen:
    return {
        "patients": sorted({slide.patient_id for slide in slides}),
        "contents": sorted(set().union(*_contents(plan, slides).values())),
    }


def note_seen(folder: Path, seen: Seen) -> None:
    described = read_json(folder / SPEC_FILE)
    described["pretraining"].update(seen)
    write_json(folder / SPEC_FILE, described)


def read_seen(folder: Path) -> Seen | None:
    """Return all that is on record; `None` for an encoder that hemil did not train."""
    pretraining = read_json(folder / SPEC_FILE).get("pretraining")
    if pretraining is None:
        return None
    records = _stamped(folder.resolve()) | pretraining
    return {key: records[key] for key in RECORDS if key in records}


def _stamped(folder: Path) -> dict[str, Any]:
    """Encoders of an earlier hemil left patients and contents only in their study's records."""
    stamp = Results(folder.parent.parent).state / "stamps" / product("encoder", folder.name)
    stamp = stamp.with_name(f"{stamp.name}.json")
    return read_json(stamp)["facts"] if stamp.is_file() else {}


def refuse_leak(plan: StudyPlan, encoder: EncoderSettings, folder: Path) -> None:
    """Refuse a saved encoder that saw a test patient, or of which nothing can be told."""
    seen, test = read_seen(folder), [s for s in plan.study.slides if s.split == "test"]
    if seen is None or not test:
        return
    original = "name its original, results/encoders/NAME in the study that made it"
    if not seen:
        raise HemilError(
            f"Encoder '{encoder.name}' was trained on slides, and {folder} does not say which. "
            f"So that the test patients can be checked against them, {original}."
        )
    patients = {*map(name_key, seen.get("patients", []))}
    slide_ids = {*map(name_key, seen.get("slide_ids", []))}
    if "patients" not in seen:  # Slide ids often start with the patient's, as TCGA's do.
        patients = {i[: end.start()] for i in slide_ids for end in re.finditer(r"[\W_]|$", i)}
    contents, ours = set(seen.get("contents", [])), _contents(plan, test)
    leaked = {
        slide.patient_id
        for slide in test
        if name_key(slide.patient_id) in patients
        or name_key(slide.slide_id) in slide_ids
        or ours[slide.slide_id] & contents
    }
    if leaked:
        examples = ", ".join(sorted(leaked)[:N_EXAMPLES]) + ", ..." * (len(leaked) > N_EXAMPLES)
        raise HemilError(
            f"Encoder '{encoder.name}' ({folder}) was trained on {len(leaked)} of this study's "
            f"test patients ({examples}), so their results would be too good. Set their `split` "
            "to `train`, or use another encoder. If they are other people with the same ids, "
            "give them and their slides ids of their own."
        )
    if not {"patients", "contents"} <= seen.keys():
        known = "slides' contents" if "contents" in seen else "slides' ids"
        text = (
            f"Encoder '{encoder.name}' records only its training {known}, and none is a test "
            f"slide's. It may still have seen a test patient: for the full check, {original}."
        )
        plan.study.warnings.append(StudyWarning("An encoder may have seen test patients", text))
