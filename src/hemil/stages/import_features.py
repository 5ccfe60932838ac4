"""Bags from feature files that were made elsewhere."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Cost, Facts, Machine, Product, Schedule, spread
from hemil.errors import UnusableSlide
from hemil.stages.common.bags import BagStage
from hemil.stages.common.plan import LIGHT_JOB_FACTOR, StudyPlan
from hemil.stages.tile_slides import TileSlides
from hemil.store import Bag

N_SIZED = 32


def imported_bag(plan: StudyPlan, slide_id: str) -> Bag:
    from hemil.encode.feature_files import import_features

    slide, tiles = plan.slides[slide_id], plan.made(TileSlides.name(slide_id))
    assert slide.features
    return import_features(slide.features, slide.mpp or (tiles.facts["mpp"] if tiles else None))


class ImportFeatures(BagStage):
    rule = "import_features"
    memory_mb = Cost(2000, per_gb=500, most=8000)
    minutes = Cost(10, per_item=0.02, per_gb=1)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan = self.plan
        for encoder in (entry.name for entry in plan.config.encoders if not entry.reads_slides):
            for slide_id, slide in plan.slides.items():
                tiles = TileSlides.name(slide_id)
                features = plan.fingerprints[slide_id]["features"]
                yield Product(
                    self.name(encoder, slide_id),
                    (features, plan.keys.get(tiles), *filter(None, [slide.mpp])),
                    uses=[tiles],
                    items=[slide_id],
                    batch=encoder,
                )

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        """A further job loads its libraries anew, which takes as long as a GB of files does."""
        sample = list(self.plan.slides)[:: -(-len(self.plan.slides) // N_SIZED)]
        per_gb = (len(sample) << 30) // (sum(map(self.plan.input_bytes, sample)) + 1) + 1
        most = max(per_gb, self.plan.config.slides_per_job * LIGHT_JOB_FACTOR)
        return spread(n_products, most=most, workers=machine.cores, fewest=per_gb)

    def sources(self, encoder: str, slide_id: str) -> dict[Path, str]:
        return self.plan.sources(slide_id, "features")

    def make(self, encoder: str, slide_id: str) -> Facts:
        try:
            return self.store(encoder, slide_id, imported_bag(self.plan, slide_id))
        except UnusableSlide as error:
            return self.store(encoder, slide_id, error)
