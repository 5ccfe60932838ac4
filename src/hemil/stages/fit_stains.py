"""Each slide's stain matrix."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Cost, Facts, Machine, Product, Schedule, spread
from hemil.errors import UnusableSlide
from hemil.stages.common.plan import StudyStage
from hemil.stages.tile_slides import TileSlides
from hemil.store import Results, remove


class FitStains(StudyStage):
    rule, kind, wildcards, unit = "fit_stains", "stains", ("slide_id",), "slides"
    minutes = Cost(10, per_item=0.1)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        settings = self.plan.config.stains.model_dump(mode="json")
        for slide_id, slide in self.plan.slides.items():
            if slide.path:
                tiles = TileSlides.name(slide_id)
                inputs = (settings, schedule.identity(tiles))
                yield Product(self.name(slide_id), inputs, [tiles], items=[slide_id])

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return spread(n_products, most=self.plan.config.slides_per_job, workers=machine.cores)

    @staticmethod
    def files(results: Results, slide_id: str) -> list[Path]:
        return [results.stains(slide_id)]

    def sources(self, slide_id: str) -> dict[Path, str]:
        return self.plan.sources(slide_id, "path")

    def content(self, slide_id: str) -> object:
        tiles = TileSlides(self.plan).cache_key(TileSlides.name(slide_id))
        return tiles, self.plan.config.stains.model_dump(mode="json")

    def make(self, slide_id: str) -> Facts:
        from hemil.slide import prepare_stains

        plan, slide = self.plan, self.plan.slides[slide_id]
        assert slide.path
        remove(plan.results.stains(slide_id))
        if not (excluded := plan.need(TileSlides.name(slide_id)).excluded):
            try:
                prepare_stains(slide.path, slide_id, plan.results, plan.config.stains, slide.mpp)
            except UnusableSlide as error:
                excluded = str(error)
        return {"excluded": excluded}
