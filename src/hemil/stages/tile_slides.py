"""Each slide's tissue mask and tiles."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hemil.config import Config
from hemil.engine import Cost, Facts, Machine, Product, Schedule, spread
from hemil.stages.common.plan import StudyStage
from hemil.store import Results


def tile_settings(config: Config) -> dict[str, Any]:
    return {"tiles": config.tiles.model_dump(mode="json"), "mask": config.mask.as_stored()}


class TileSlides(StudyStage):
    rule, kind, wildcards, unit = "tile_slides", "tiles", ("slide_id",), "slides"
    minutes = Cost(10, per_item=0.2, per_gb=0.5)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        settings = tile_settings(self.plan.config)
        for slide_id, slide in self.plan.slides.items():
            if slide.path:
                prints = self.plan.fingerprints[slide_id]
                inputs = (settings, prints["path"], prints.get("mask"), slide.mpp)
                yield Product(self.name(slide_id), inputs, items=[slide_id])

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return spread(n_products, most=self.plan.config.slides_per_job, workers=machine.cores)

    @staticmethod
    def files(results: Results, slide_id: str) -> list[Path]:
        paths = (results.mask, results.overview, results.tiles, results.record)
        return [path(slide_id) for path in paths]

    def sources(self, slide_id: str) -> dict[Path, str]:
        return self.plan.sources(slide_id, "path", "mask")

    def content(self, slide_id: str) -> object:
        files = [*map(self.plan.inputs.whole, self.sources(slide_id))]
        return tile_settings(self.plan.config), files, self.plan.slides[slide_id].mpp

    def make(self, slide_id: str) -> Facts:
        from hemil.slide import prepare_slide

        slide, config = self.plan.slides[slide_id], self.plan.config
        assert slide.path
        record = prepare_slide(
            slide.path,
            slide_id,
            self.plan.results,
            tiles=config.tiles,
            mask=config.mask,
            mpp=slide.mpp,
            region=slide.mask,
        )
        excluded = record.reason if record.status == "excluded" else None
        return {"excluded": excluded, "mpp": record.mpp, "n_tiles": record.n_tiles}
