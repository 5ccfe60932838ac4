"""The rows of `metrics.tsv` that come from the outlines of test slides."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import shapely

from hemil.cohort.study import SlideRow, Study
from hemil.config import EvaluationSettings
from hemil.evaluate.lesions import (
    OutlinedTiles,
    SlideEvidence,
    lesion_froc,
    tile_auc,
    within_slide_auc,
)
from hemil.evaluate.predictions import Model
from hemil.progress import Progress
from hemil.slide import read_outlines, read_record
from hemil.store import Results, read_prediction

Lesions = tuple[shapely.Geometry, float]
"""A slide's outlines, and its microns a pixel."""


def localisation_rows(
    study: Study,
    slides: list[SlideRow],
    tested: dict[Model, set[str]],
    settings: EvaluationSettings,
    results: Results,
) -> Iterator[dict[str, object]]:
    """Yield each model's tile AUC and lesion FROC on those of `slides` that it was tested on."""
    scored: dict[Model, list[SlideEvidence]] = defaultdict(list)
    left_out: dict[Model, Counter[str]] = defaultdict(Counter)
    progress = Progress("Scoring heatmaps", len(slides), "slides")
    for slide in slides:
        models = [model for model, slide_ids in tested.items() if slide.slide_id in slide_ids]
        truth = read_lesions(study, slide, results, settings.lesion_classes)
        for model, outcome in _score_slide(study, slide, truth, models, results):
            if isinstance(outcome, str):
                left_out[model][outcome] += 1
            else:
                scored[model].append(outcome)
        progress.advance()

    for model in tested:
        found = scored[model]
        note = "; ".join(f"{n} left out: {why}" for why, n in sorted(left_out[model].items()))
        n_tiles = sum(len(slide.lesion_tiles) + len(slide.clear_tiles) for slide in found)
        n_lesions = sum(len(slide.lesions) for slide in found)
        for level, metric, score, n in (
            ("tile", "auc", tile_auc, n_tiles),
            ("tile", "auc_within", within_slide_auc, sum(slide.has_both for slide in found)),
            ("lesion", "froc", lesion_froc, n_lesions),
        ):
            row = {**model._asdict(), "level": level, "metric": metric, "n": n, "note": note}
            if n and (value := score(found, n_resamples=settings.bootstrap, seed=settings.seed)):
                row |= value._asdict()
            yield row


def _score_slide(
    study: Study, slide: SlideRow, truth: Lesions | str, models: list[Model], results: Results
) -> Iterator[tuple[Model, SlideEvidence | str]]:
    """Yield each model's evidence on a slide, or why there is none."""
    tiles = None
    for model in models:
        if isinstance(truth, str):
            yield model, truth
            continue
        prediction = read_prediction(results.scores(*model, slide.slide_id))
        coords, size = prediction.coords, prediction.step
        if coords is None or size is None:
            yield model, "slides whose features have no positions"
            continue
        if tiles is None or tiles.size != size or not np.array_equal(tiles.coords, coords):
            tiles = OutlinedTiles(truth[0], coords, size, truth[1])
        column = prediction.classes.index(study.positive or str(slide.outcome))
        yield model, tiles.sort_evidence(prediction.evidence[:, column], slide.patient_id)


def read_lesions(
    study: Study, slide: SlideRow, results: Results, classes: Collection[str] = ()
) -> Lesions | str:
    """Return a slide's lesions and scale, or why its lesions are not known."""
    outlines: shapely.Geometry = shapely.MultiPolygon()
    mpp = 1.0  # Only outlines need a scale.
    if slide.annotation is not None:
        # Only the slide can say where its outlines' origin is, and what a pixel measures.
        path = results.record(slide.slide_id)
        record = read_record(path) if slide.path and path.exists() else None
        if record is None or record.mpp is None:
            return "slides with outlines and no readable slide file"
        if record.n_scenes > 1:
            return "slides with several scenes, whose outlines do not say which they were drawn on"
        outlines = read_outlines(slide.annotation, record.bounds, lesion_classes=classes)
        mpp = record.mpp
    is_negative = study.positive not in (None, slide.outcome)
    if is_negative and not outlines.is_empty:
        return f"'{slide.outcome}' slides with outlines"
    if not is_negative and outlines.is_empty:
        return f"'{slide.outcome}' slides with no outlines"
    return outlines, mpp
