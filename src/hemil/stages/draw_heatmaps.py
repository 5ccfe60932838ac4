"""Heatmaps and tiles for QuPath, from stored tile scores."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Cost, Facts, Machine, Product, Schedule, spread
from hemil.stages.common.plan import LIGHT_JOB_FACTOR, Model, StudyStage
from hemil.stages.predict_slides import PredictSlides, scored
from hemil.stages.tile_slides import TileSlides
from hemil.store import Results, read_prediction


class DrawHeatmaps(StudyStage):
    rule, kind, wildcards = "draw_heatmaps", "heatmap", (*Model._fields, "slide_id")
    unit = "heatmaps"
    minutes = Cost(10, per_item=0.2)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for model, slide in scored(self.plan):
            if slide.path:
                scores = PredictSlides.name(*model, slide.slide_id)
                yield Product(
                    self.name(*model, slide.slide_id),
                    [self.plan.keys[scores]],
                    uses=[scores, TileSlides.name(slide.slide_id)],
                    items=[slide.slide_id],
                    batch=model.encoder,
                )

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        most = self.plan.config.slides_per_job * LIGHT_JOB_FACTOR
        return spread(n_products, most=most, workers=machine.cores, fewest=16)

    @staticmethod
    def files(
        results: Results, target: str, encoder: str, aggregator: str, slide_id: str
    ) -> list[Path]:
        heatmap = results.for_target(target).heatmap
        return [heatmap(encoder, aggregator, slide_id, end) for end in (".jpg", ".geojson")]

    def make(self, target: str, encoder: str, aggregator: str, slide_id: str) -> Facts:
        from hemil.report.heatmap import write_heatmap
        from hemil.slide import read_record

        parts, results = (target, encoder, aggregator, slide_id), self.plan.results
        self.discard(self.name(*parts))
        without = self.plan.excluded([TileSlides.name(slide_id), PredictSlides.name(*parts)])
        if not without:
            prediction = read_prediction(*PredictSlides.files(results, *parts))
            if prediction.coords is not None:
                record, overview = read_record(results.record(slide_id)), results.overview(slide_id)
                jpg, geojson = self.files(results, *parts)
                task = self.plan.views[target].task
                write_heatmap(prediction, record, overview, jpg, geojson, task=task)
        return {"without": without}
