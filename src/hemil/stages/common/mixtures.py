"""Imported features that must not be pooled: of different encoders, or different scales."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hemil.cohort import Study
from hemil.config import Config
from hemil.engine import product
from hemil.errors import HemilError
from hemil.stages.common.plan import StudyPlan
from hemil.stages.import_features import imported_bag
from hemil.store.bags import bag_attributes, scales_differ
from hemil.wording import counted, some

N_SAMPLED = 500


def feature_source(
    plan: StudyPlan, encoder: str, slide_ids: Iterable[str], trained_on: str | None = None
) -> str | None:
    """Return the encoder that the slides' imported files name. Refuse a mixture of equal width."""
    examples = {trained_on: "the training slides"} if trained_on else {}
    bags = {i: plan.need(product("bag", encoder, i)).facts for i in slide_ids}
    for slide_id, facts in bags.items():
        if source := facts.get("source"):
            examples.setdefault(source, f"slide '{slide_id}'")
    # Tiles that name no encoder may be as wide as the slide's vector that was made from them.
    tiled = [i for i, facts in bags.items() if facts.get("n_tiles", 0) > 1]
    whole = [
        i for i, f in bags.items() if f.get("source") and f["n_tiles"] == 1 and not f.get("step")
    ]
    if tiled and whole and not any(bags[i].get("source") for i in tiled):
        raise HemilError(
            f"The feature files hold one vector for slide '{whole[0]}', but a row for each tile "
            f"of slide '{tiled[0]}'. Use one kind for all."
        )
    if len(examples) > 1:
        found = ", ".join(f"'{source}' for {slides}" for source, slides in examples.items())
        raise HemilError(f"The feature files name different encoders: {found}. Use one for all.")
    return next(iter(examples), None)


def feature_fingerprint(plan: StudyPlan, encoder: str, slide_ids: Iterable[str]) -> str | None:
    """Return the fingerprint of the bags' encoder, where they hold it. Refuse a mixture."""
    examples = {
        plan.need(product("bag", encoder, i)).facts.get("fingerprint"): i for i in slide_ids
    }
    examples.pop(None, None)
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise HemilError(
            f"The features of slides '{first}' and '{second}' are of encoders with one name, but "
            "other weights or settings. Embed all slides with one: `kind: saved` takes the "
            "encoder of another study."
        )
    return next(iter(examples), None)


def _tile_um(plan: StudyPlan, encoder: str, slide_id: str) -> float | None:
    stamp = plan.need(product("bag", encoder, slide_id))
    bag = plan.results.bag(encoder, slide_id)
    if "tile_um" in stamp.facts or not bag_attributes(bag).get("step"):
        return stamp.facts.get("tile_um")
    return imported_bag(plan, slide_id).tile_um  # An earlier hemil did not note the scale.


def tile_side(
    plan: StudyPlan, encoder: str, slide_ids: Iterable[str], trained_on: float | None = None
) -> float | None:
    """Return the usual side of imported tiles in microns, where known. Refuse a mixture."""
    if plan.encoder(encoder).reads_slides:
        return None
    sides = {i: side for i in slide_ids if (side := _tile_um(plan, encoder, i))}
    return _usual_side(sides, trained_on)


def scale_problems(config: Config, study: Study) -> list[str]:
    """Say why a run would refuse the feature files' scales. Of a large study, it reads a sample."""
    from hemil.encode.feature_files import import_features
    from hemil.slide import open_slide

    if all(encoder.reads_slides for encoder in config.encoders):
        return []
    kinds = defaultdict(list)
    for slide in study.slides:
        if slide.features and slide.scanner:  # The others' files and rows state no scale.
            kinds[slide.cohort, slide.scanner, slide.features.parent].append(slide)
    sides = {}
    for slides in kinds.values():
        for slide in slides[:: -(-len(slides) * len(kinds) // N_SAMPLED)]:
            with suppress(HemilError):  # Importing says what is wrong with it.
                mpp = slide.mpp
                if slide.path and not mpp:
                    with open_slide(slide.path) as opened:
                        mpp = opened.mpp
                if side := import_features(Path(str(slide.features)), mpp).tile_um:
                    sides[slide.slide_id] = side
    try:
        _usual_side(sides)
    except HemilError as error:
        return [str(error)]
    return []


def _usual_side(sides: dict[str, float], trained_on: float | None = None) -> float | None:
    if not sides:
        return trained_on
    usual = trained_on or sorted(sides.values())[len(sides) // 2]
    if odd := [f"'{i}' ({side:.0f})" for i, side in sides.items() if scales_differ(side, usual)]:
        raise HemilError(
            f"The feature files were tiled at different scales: tiles span {usual:.0f} microns in "
            f"{'the training slides' if trained_on else 'most'}, but not in "
            f"{counted(len(odd), 'slide')}: {some(odd)}. Extract those again at the same "
            "magnification, or take them off the sheet. If a scale is wrong, correct the sheet's "
            "`mpp`."
        )
    return usual


def unknown_scales(plan: StudyPlan) -> list[str]:
    """Say where tiles differ in pixels, and nothing tells whether they do in microns too."""
    notes = []
    for encoder in (entry.name for entry in plan.config.encoders if not entry.reads_slides):
        stamps = filter(None, (plan.made(product("bag", encoder, i)) for i in plan.slides))
        unknown = [stamp.facts for stamp in stamps if not stamp.facts.get("tile_um")]
        steps = [facts["step"] for facts in unknown if facts.get("step")]
        if steps and scales_differ(min(steps), max(steps)):
            notes.append(
                f"Imported tiles lie {min(steps):.0f} to {max(steps):.0f} pixels apart, and their "
                "files state no scale. That is right for scans of different resolutions that were "
                "tiled alike. Fill in the sheet's `mpp` or `path`, and hemil checks it."
            )
    return notes
