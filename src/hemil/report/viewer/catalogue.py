"""All that the viewer may show. Requests name slides and models by number, never by path."""

from functools import lru_cache
from typing import Any

import shapely
from PIL import Image

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.report.layers import ATTENTION, EVIDENCE, relative_attention, shown_class
from hemil.report.verdicts import model_names, read_verdicts
from hemil.report.viewer.pyramid import SIDE_PX, Pyramid
from hemil.slide import read_outlines, read_record
from hemil.store import Results, read_prediction

N_OPEN_SLIDES = 8
DECIMALS = 8
"""Enough to keep the order of tiles whose scores are all but equal."""
VEIL = (20, 28, 40, 150)


class Catalogue:
    """The rows of a study that have a slide, with whatever results exist for them so far."""

    def __init__(self, study: Study, config: Config, results: Results) -> None:
        self._study, self._results = study, results
        self.slides = [slide for slide in study.slides if slide.path]
        if not self.slides:
            raise HemilError(
                "The study has no slides to view, only features. Fill in the sheet's `path` column."
            )
        self._verdicts = read_verdicts(results.root / "predictions.tsv", study)
        self._lesion_classes = config.evaluation.lesion_classes
        self.models = [model for model in model_names(config) if model in self._verdicts]
        self.pyramid = lru_cache(N_OPEN_SLIDES)(self._open)

    def _open(self, slide: int) -> Pyramid:
        row = self.slides[slide]
        assert row.path is not None
        return Pyramid(row.path, row.mpp, self._results.overview(row.slide_id))

    def study(self) -> dict[str, Any]:
        return {
            "classes": self._study.classes,
            "positive": self._study.positive,
            "models": [str(model) for model in self.models],
            "ramps": {"evidence": EVIDENCE.stops, "attention": ATTENTION.stops},
            "slides": [
                {"id": row.slide_id, "cohort": row.cohort, "split": row.split, "label": row.label}
                for row in self.slides
            ],
        }

    def verdicts(self, model: int) -> list[dict[str, Any] | None]:
        """Return one model's verdict on each slide, held against the sheet's present label."""
        by_id = {verdict.slide_id: verdict for verdict in self._verdicts[self.models[model]]}
        return [
            {
                "predicted": verdict.predicted,
                "score": verdict.probabilities[self._study.positive or verdict.predicted],
                "error": None if row.label is None else 1 - verdict.probabilities[row.label],
                "wrong": row.label not in (None, verdict.predicted),
                "flags": verdict.flags,
            }
            if (verdict := by_id.get(row.slide_id))
            else None
            for row in self.slides
        ]

    def describe(self, slide: int) -> dict[str, Any]:
        row, pyramid = self.slides[slide], self.pyramid(slide)
        notes, rings = [], []
        if (path := self._results.record(row.slide_id)).exists():
            record = read_record(path)
            notes = [*record.notes] if record.status == "ok" else [f"Excluded: {record.reason}"]
        if row.annotation:
            try:
                outlines = read_outlines(
                    row.annotation, pyramid.slide.bounds, lesion_classes=self._lesion_classes
                )
                lines = shapely.get_rings(shapely.get_parts(outlines))
                rings = [shapely.get_coordinates(line).round(1).tolist() for line in lines]
            except (HemilError, OSError) as error:
                notes.append(str(error))
        return {
            "width": pyramid.slide.width,
            "height": pyramid.slide.height,
            "bounds": pyramid.slide.bounds,
            "mpp": pyramid.slide.mpp,
            "side": SIDE_PX,
            "halvings": pyramid.n_halvings,
            "hasMask": self._results.mask(row.slide_id).exists(),
            "outlines": rings,
            "notes": notes,
        }

    def veil(self, slide: int) -> Image.Image:
        """Return a picture of the whole level-0 frame that darkens all but the tissue."""
        with Image.open(self._results.mask(self.slides[slide].slide_id)) as mask:
            veil = Image.new("RGBA", mask.size, VEIL)
            veil.putalpha(mask.convert("L").point(lambda value: 0 if value else VEIL[3]))
        return veil

    def scores(self, slide: int, model: int) -> dict[str, Any] | None:
        """Return the tile scores, where a heatmap vouches that they are in the slide's pixels."""
        key = (*self.models[model], self.slides[slide].slide_id)
        if not (self._results.heatmap(*key).exists() and self._results.scores(*key).exists()):
            return None
        prediction = read_prediction(self._results.scores(*key))
        if prediction.coords is None or self.slides[slide].is_training:
            return None
        return {
            "x": prediction.coords[:, 0].tolist(),
            "y": prediction.coords[:, 1].tolist(),
            "step": prediction.step,
            "classes": prediction.classes,
            "shown": shown_class(prediction, self._study.positive),
            "evidence": prediction.evidence.T.astype(float).round(DECIMALS).tolist(),
            "attention": relative_attention(prediction).astype(float).round(DECIMALS).tolist(),
        }
