"""An encoder trained on the training slides' tiles."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hemil.cohort import SlideRow
from hemil.device import fp32_forced
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.engine import Cost, Facts, Product, Schedule, Stamp
from hemil.errors import HemilError
from hemil.stages.common.plan import StudyStage
from hemil.stages.common.seen import note_seen, seen_in
from hemil.stages.common.weights import WeightsStage, weights_of
from hemil.stages.fit_stains import FitStains
from hemil.stages.list_slides import refuse_many_exclusions
from hemil.stages.tile_slides import TileSlides, tile_settings


class PretrainEncoder(StudyStage):
    rule, kind, wildcards = "pretrain_encoder", "encoder", ("encoder",)
    # The pool of tiles is bounded, so memory stops growing.
    memory_mb = Cost(12_000, per_gb=100, most=32_000)
    minutes = Cost(60, per_item=0.2, per_gb=0.5)
    files = staticmethod(WeightsStage.files)

    @property
    def training(self) -> list[SlideRow]:
        return [slide for slide in self.plan.study.slides if slide.is_training]

    @property
    def usable(self) -> list[SlideRow]:
        return [s for s in self.training if not self.plan.need(FitStains.name(s.slide_id)).excluded]

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan, config = self.plan, self.plan.config
        settings = tile_settings(config) | {"stains": config.stains.model_dump(mode="json")}
        slide_ids = [slide.slide_id for slide in self.training]
        for encoder in config.encoders:
            if isinstance(encoder, SimSiamSettings):
                weights = weights_of(encoder)
                yield Product(
                    self.name(encoder.name),
                    (encoder.training_key(), settings, config.evaluation.seed, plan.keys[weights]),
                    uses=[weights],
                    after=[*map(FitStains.name, slide_ids)],
                    items=slide_ids,
                    batch=encoder.name,
                    keep=partial(self._still_fits, weights),
                )

    def _still_fits(self, weights: str, stamp: Stamp) -> bool:
        """Whether a pretrained encoder may be kept: it saw nothing that is now held out."""
        plan, training = self.plan, self.training
        held_out = {plan.content(s.slide_id) for s in plan.study.slides if not s.is_training}
        held_out -= {plan.content(slide.slide_id) for slide in training}
        return (
            weights not in plan.revoked
            and set(stamp.facts["patients"]) <= {slide.patient_id for slide in training}
            and held_out.isdisjoint(stamp.facts["contents"])
            and len(training) <= 2 * stamp.facts["n_slides"]
        )

    def sources(self, encoder: str) -> dict[Path, str]:
        each = (self.plan.sources(slide.slide_id, "path") for slide in self.training)
        return {path: found for sources in each for path, found in sources.items()}

    def content(self, encoder: str) -> object:
        """Only a study with the very same training slides may share it."""
        plan, settings, stains = self.plan, self.plan.encoder(encoder), FitStains(self.plan)
        if not settings.pretrains:
            return None
        stamp, seen = plan.made(self.name(encoder)), self._seen()
        if stamp and any(stamp.facts[key] != seen[key] for key in seen):
            return None  # It has outlived a change to the sheet.
        slides = [
            (slide.slide_id, slide.patient_id, stains.cache_key(stains.name(slide.slide_id)))
            for slide in self.usable
        ]
        precision = plan.uses_gpus, fp32_forced()
        own = (settings.model_dump(mode="json"), plan.config.evaluation.seed, precision)
        return own, plan.hash_files(weights_of(settings)), slides, seen

    def _seen(self) -> Facts:
        return {
            "patients": sorted({slide.patient_id for slide in self.usable}),
            "contents": [self.plan.content(slide.slide_id) for slide in self.usable],
            "n_slides": len(self.training),
        }

    def make(self, encoder: str) -> Facts:
        import torch

        from hemil.encode.simsiam import PoolSlide, pretrain
        from hemil.slide import read_grid, read_stains

        plan, results, settings = self.plan, self.plan.results, self.plan.encoder(encoder)
        assert isinstance(settings, SimSiamSettings)
        refuse_many_exclusions(plan)
        if not (slides := self.usable):
            raise HemilError(
                f"Encoder '{encoder}' learns from training slides, and there is no usable one. "
                "Add some to the sheet, or use `encoders: [dino-small]`."
            )
        pool = [
            PoolSlide(
                slide.slide_id,
                slide.path,
                slide.mpp,
                read_grid(results, slide.slide_id),
                read_stains(results.stains(slide.slide_id)),
            )
            for slide in slides
            if slide.path
        ]
        tiles = [plan.keys[TileSlides.name(slide.slide_id)] for slide in slides]
        pretrain(
            settings,
            plan.workspace(weights_of(settings)),
            results.encoder(encoder),
            pool,
            seed=plan.config.evaluation.seed,
            scratch=plan.checkpoint(self.name(encoder), tiles),
            threads=self.threads,
            n_processes=max(1, torch.cuda.device_count()),
        )
        settings.fix_precision(results.encoder(encoder), on_gpu=plan.uses_gpus)
        note_seen(results.encoder(encoder), seen_in(plan, slides))
        return self._seen()
