"""Each model's light network for `hemil predict --screen`, and its check on held-out slides."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.cohort import SlideRow
from hemil.engine import Cost, Machine, Product, Schedule, digest, product
from hemil.outcomes import Outcome
from hemil.screen.record import FOLDER, LEAST_TILES, ScreenCheck, write_screen
from hemil.stages.common.plan import Model, StudyStage
from hemil.store import Results, remove

if TYPE_CHECKING:
    from hemil.screen.light import Embedded

MAX_SLIDES = 200
LEAST_TRAINING_TILES = 500


class FitScreen(StudyStage):
    rule, kind, wildcards = "fit_screen", "screen", Model._fields
    memory_mb, minutes = Cost(8000), Cost(120, per_item=20)

    def _sample(self, is_training: bool) -> list[SlideRow]:
        """Return training or held-out slides, chosen so that a further slide changes few."""
        slides = [s for s in self.plan.study.slides if s.path and s.is_training == is_training]
        return sorted(slides, key=lambda slide: digest(slide.slide_id))[:MAX_SLIDES]

    def _outcomes(self, target: str, slide_ids: Collection[str]) -> dict[str, Outcome | None]:
        slides = self.plan.views[target].slides
        return {slide.slide_id: slide.outcome for slide in slides if slide.slide_id in slide_ids}

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan, held_out = self.plan, {slide.slide_id for slide in self._sample(False)}
        for model in (model for model in plan.models if plan.encoder(model.encoder).reads_slides):
            outcomes, saved = self._outcomes(model.target, held_out), product("model", *model)
            bags = [product("bag", model.encoder, slide_id) for slide_id in outcomes]
            inputs = (schedule.identity(saved), [plan.keys[bag] for bag in bags], outcomes)
            yield Product(
                self.name(*model), inputs, [saved, *bags], items=[str(model)], batch=model.encoder
            )

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return 1

    @staticmethod
    def files(results: Results, target: str, encoder: str, aggregator: str) -> list[Path]:
        return [results.for_target(target).model(encoder, aggregator) / FOLDER]

    def run(self, names: list[str]) -> None:
        plan, failed = self.plan, self.plan.failures()
        models = {name: Model(*self.parts(name)) for name in self.remaining(names)}
        models = {name: model for name, model in models.items() if model not in failed}
        with plan.attempt(self.rule, [*map(self.scope, models)]) as is_wanted:
            if models and is_wanted:
                self._fit(list(models.values()))
                for name in models:
                    self.finish(name)

    def _n_tiles(self, encoder: str, slide: SlideRow) -> int:
        return self.plan.need(product("bag", encoder, slide.slide_id)).facts.get("n_tiles", 0)

    def _embedded(self, encoder: str, slides: Iterable[SlideRow]) -> dict[str, "Embedded"]:
        from hemil.encode import SlideTiles
        from hemil.slide import read_grid

        results = self.plan.results
        return {
            slide.slide_id: (
                SlideTiles(slide.path, slide.mpp, read_grid(results, slide.slide_id)),
                results.bag(encoder, slide.slide_id),
            )
            for slide in slides
            if slide.path and self._n_tiles(encoder, slide)
        }

    def _fit(self, models: list[Model]) -> None:
        plan, encoder, training = self.plan, models[0].encoder, self._sample(True)
        folders = {self.files(plan.results, *model)[0].parent: model.target for model in models}
        if sum(self._n_tiles(encoder, slide) for slide in training) < LEAST_TRAINING_TILES:
            obstacle = f"its training slides have under {LEAST_TRAINING_TILES} tiles"
            for folder in folders:
                write_screen(folder, ScreenCheck(obstacle=obstacle))
            return
        from hemil.screen import fit_screens

        large = [s for s in self._sample(False) if self._n_tiles(encoder, s) > LEAST_TILES]
        held_out = self._embedded(encoder, large)
        scratch = plan.workspace(product("light", encoder))
        kept = {
            slide_id: scratch / f"{plan.keys[product('bag', encoder, slide_id)]}.npy"
            for slide_id in held_out
        }
        for stale in set(scratch.glob("*.npy")) - set(kept.values()):
            remove(stale)
        fit_screens(
            plan.results.encoder(encoder),
            {folder: self._outcomes(target, held_out) for folder, target in folders.items()},
            list(self._embedded(encoder, training).values()),
            {slide_id: (slide, kept[slide_id]) for slide_id, slide in held_out.items()},
            scratch,
            threads=self.threads,
        )
