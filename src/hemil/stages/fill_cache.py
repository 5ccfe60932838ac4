"""Copies of the study's masks, tiles, stains, pretrained encoders and bags, for other studies."""

import logging
from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Cost, Product, Schedule, digest
from hemil.engine.cache import Cache
from hemil.stages.common.plan import StudyStage
from hemil.stages.embed_slides import EmbedSlides
from hemil.stages.fit_stains import FitStains
from hemil.stages.pretrain_encoder import PretrainEncoder
from hemil.stages.tile_slides import TileSlides
from hemil.store import write_text

logger = logging.getLogger(__name__)
SHARED = {"tiles": (TileSlides, FitStains), "embeddings": (PretrainEncoder, EmbedSlides)}


class FillCache(StudyStage):
    rule, kind, wildcards, is_summary = "fill_cache", "cached", ("step",), True
    minutes = Cost(10, per_item=0.02, per_gb=0.5)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan = self.plan
        if not (plan.cache and Cache(plan.cache).is_writable):
            return
        for step, stages in SHARED.items():
            if names := [name for stage in stages for name in schedule.declared[stage]]:
                inputs, name = [plan.keys[each] for each in names], self.name(step)
                is_done = self._receipt(digest(name, self.version, *inputs)).exists()
                yield Product(name, inputs, names, (), [*plan.slides], step, is_done=is_done)

    def _receipt(self, key: str) -> Path:
        """It lies in the cache, so that a cache that is deleted is filled again."""
        return (self.plan.cache or Path()) / "filled" / key

    def make(self, step: str) -> None:
        plan = self.plan
        try:
            for stage in SHARED[step]:
                for name in plan.keys:
                    if name.startswith(f"{stage.kind}/"):
                        stage(plan).share(name)
            write_text(self._receipt(plan.keys[self.name(step)]), "")
        except OSError as error:  # A full disk there costs this study nothing.
            logger.warning(f"The cache {plan.cache} is not filled: {error}")
