"""What each model says of each slide and its tiles. A job reads a bag once for all models."""

from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from hemil import mil
from hemil.cohort import SlideRow
from hemil.engine import Cost, Facts, Machine, Product, Schedule, product, spread
from hemil.errors import HemilError
from hemil.stages.common.folds import fold_folders
from hemil.stages.common.mixtures import feature_source, tile_side
from hemil.stages.common.plan import LIGHT_JOB_FACTOR, Model, StudyPlan, StudyStage
from hemil.stages.save_model import SaveModel
from hemil.store import Results, read_bag, remove, write_prediction


def scored(plan: StudyPlan) -> Iterator[tuple[Model, SlideRow]]:
    """Yield, slide by slide, each model with each slide that it scores, as its target sees it.

    A training slide is scored only for its heatmap, by the fold that did not train on it.
    """
    for seen in zip(*(view.slides for view in plan.views.values()), strict=True):
        by_target = dict(zip(plan.views, seen, strict=True))
        for model in plan.models:
            slide = by_target[model.target]
            if not slide.is_training or (slide.path and slide.fold is not None):
                yield model, slide


class PredictSlides(StudyStage):
    rule, kind, wildcards = "predict_slides", "scores", (*Model._fields, "slide_id")
    unit = "predictions"
    memory_mb = Cost(3000, per_gb=500, most=12_000)
    minutes = Cost(10, per_item=0.1)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan = self.plan
        ensembles = {model: SaveModel(plan).ensemble_key(schedule, model) for model in plan.models}
        for model, slide in scored(plan):
            bag = product("bag", model.encoder, slide.slide_id)
            inputs = [ensembles[model], plan.keys[bag], *[slide.fold] * slide.is_training]
            uses = [SaveModel.name(*model), bag]
            name = self.name(*model, slide.slide_id)
            yield Product(name, inputs, uses, items=[slide.slide_id], batch=model.encoder)

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        n_slides = self.plan.config.slides_per_job * LIGHT_JOB_FACTOR
        n_models = len(self.plan.models) // len(self.plan.config.encoders)
        workers = machine.cluster_jobs or machine.gpus or machine.cores
        return spread(n_products, most=n_slides * n_models, workers=workers, fewest=n_slides)

    @staticmethod
    def files(
        results: Results, target: str, encoder: str, aggregator: str, slide_id: str
    ) -> list[Path]:
        return [results.for_target(target).scores(encoder, aggregator, slide_id)]

    def run(self, names: list[str]) -> None:
        self._slide_ids = list(dict.fromkeys(self.parts(name)[-1] for name in names))
        self._model, self._bag = cache(self._load), lru_cache(1)(read_bag)
        self._slides = cache(lambda target: {s.slide_id: s for s in self.plan.views[target].slides})
        self._out_of_fold = cache(self._read_out_of_fold)
        super().run(names)

    def _load(self, target: str, encoder: str, aggregator: str) -> "mil.Model":
        model = mil.load_model(self.plan.results.for_target(target).model(encoder, aggregator))
        feature_source(self.plan, encoder, self._slide_ids, model.feature_source)
        if model.tile_um:
            tile_side(self.plan, encoder, self._slide_ids, model.tile_um)
        return model

    def _read_out_of_fold(self, model: Model) -> dict[str, np.ndarray]:
        task = self.plan.views[model.target].task
        found = mil.out_of_fold(fold_folders(self.plan, model, "fold"), task)
        return dict(zip(found.slide_ids, found.outputs, strict=True))

    def make(self, target: str, encoder: str, aggregator: str, slide_id: str) -> Facts:
        plan, model = self.plan, self._model(target, encoder, aggregator)
        (path,) = self.files(plan.results, target, encoder, aggregator, slide_id)
        if without := plan.excluded([product("bag", encoder, slide_id)]):
            remove(path)
            return {"without": without, "excluded": "It has no bag."}
        bag = self._bag(plan.results.bag(encoder, slide_id))
        slide = self._slides(target)[slide_id]
        fold, outputs = None, None
        if slide.is_training:
            own = self._out_of_fold(Model(target, encoder, aggregator))
            fold, outputs = slide.fold, own.get(slide_id)
        try:
            write_prediction(path, model.predict(bag, fold, outputs))
        except HemilError as error:
            raise HemilError(f"Slide '{slide_id}' ({slide.place}): {error}") from error
        return {}
