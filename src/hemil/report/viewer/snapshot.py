"""All that the viewer may show at one moment. Slides are named by number, never by path."""

from functools import cache, lru_cache
from typing import Any

import shapely
from PIL import Image

from hemil.errors import HemilError
from hemil.report.viewer.pyramid import SIDE_PX, Pyramid
from hemil.report.viewer.source import Source
from hemil.report.viewer.target import Target
from hemil.slide import read_outlines, read_record
from hemil.store import read_table

N_OPEN_SLIDES = 8
VEIL = (20, 28, 40, 150)


class Snapshot:
    """The rows of a study that have a slide, with whatever results exist for them so far."""

    def __init__(self, source: Source) -> None:
        self._source, self._results = source, source.results
        self.targets = list(source.targets)
        self.slides = [slide for slide in source.targets[self.targets[0]].slides if slide.path]
        if not self.slides:
            raise HemilError(
                "There are no slides to view, only features. Fill in the sheet's `path` column."
            )
        table = self._results.study_root / "slides.tsv"
        rows = read_table(table) if table.exists() else []
        self._exclusions = {row["slide_id"]: row["reason"] for row in rows}
        self.pyramid = lru_cache(N_OPEN_SLIDES)(self._open)
        self.target = cache(self._read_target)

    def _read_target(self, number: int) -> Target:
        return Target(self._source, self.targets[number], self._exclusions)

    def _is_as_run(self, slide: int) -> bool:
        return self.slides[slide].slide_id not in self._source.replaced

    def _open(self, slide: int) -> Pyramid:
        row = self.slides[slide]
        assert row.path is not None
        if not row.path.exists():
            raise HemilError(f"The slide's file {row.path} is not there. Has it been moved?")
        overview = self._results.overview(row.slide_id) if self._is_as_run(slide) else None
        return Pyramid(row.path, row.mpp, overview)

    def study(self) -> dict[str, Any]:
        return {
            "targets": self.targets,
            "slides": [
                {
                    "id": row.slide_id,
                    "patient": row.patient_id,
                    "cohort": row.cohort,
                    "excluded": self._is_as_run(number) and self._exclusions.get(row.slide_id),
                }
                for number, row in enumerate(self.slides)
            ],
        }

    def describe(self, slide: int) -> dict[str, Any]:
        row, pyramid = self.slides[slide], self.pyramid(slide)
        notes, rings = [], []
        if self._is_as_run(slide) and (path := self._results.record(row.slide_id)).exists():
            record = read_record(path)
            notes = [*record.notes] if record.status == "ok" else [f"Excluded: {record.reason}"]
        if row.annotation:
            bounds, classes = pyramid.slide.bounds, self._source.lesion_classes
            try:
                outlines = read_outlines(row.annotation, bounds, lesion_classes=classes)
                lines = shapely.get_rings(shapely.get_parts(outlines))
                rings = [shapely.get_coordinates(line).round(1).tolist() for line in lines]
            except (HemilError, OSError) as error:
                notes.append(f"The outlines cannot be shown. {error}")
        return {
            "width": pyramid.slide.width,
            "height": pyramid.slide.height,
            "bounds": pyramid.slide.bounds,
            "mpp": pyramid.slide.mpp,
            "side": SIDE_PX,
            "halvings": pyramid.n_halvings,
            "hasMask": self._is_as_run(slide) and self._results.mask(row.slide_id).exists(),
            "outlines": rings,
            "notes": notes,
        }

    def veil(self, slide: int) -> Image.Image:
        """Return a picture of the whole level-0 frame that darkens all but the tissue."""
        with Image.open(self._results.mask(self.slides[slide].slide_id)) as mask:
            veil = Image.new("RGBA", mask.size, VEIL)
            veil.putalpha(mask.convert("L").point(lambda value: 0 if value else VEIL[3]))
        return veil
