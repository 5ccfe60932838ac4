"""A target's tables of predictions, from all of its models."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hemil import mil
from hemil.engine import Product, Schedule
from hemil.stages.common.folds import SCHEMES, fold_folders
from hemil.stages.common.plan import FILE_COLUMNS
from hemil.stages.common.summaries import SummaryStage
from hemil.stages.draw_heatmaps import DrawHeatmaps
from hemil.stages.list_slides import LISTED
from hemil.stages.predict_slides import PredictSlides, scored
from hemil.stages.save_model import SaveModel
from hemil.store import Results
from hemil.store.results import PREDICTION_FILES

UNUSED_COLUMNS = (*FILE_COLUMNS, "place")
UNUSED_SETTINGS = {"samples", "targets", "slides_per_job", "results", "cache"}


class CollectPredictions(SummaryStage):
    rule, kind = "collect_predictions", "tables"

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan, made = self.plan, defaultdict(list)
        for model in plan.models:
            made[model.target].append(SaveModel.name(*model))
        for model, slide in scored(plan):
            if not slide.is_training:
                made[model.target].append(PredictSlides.name(*model, slide.slide_id))
        settings = plan.config.model_dump(mode="json", exclude=UNUSED_SETTINGS)
        for target, study in plan.views.items():
            slides = [
                [value for column, value in vars(slide).items() if column not in UNUSED_COLUMNS]
                for slide in study.slides
            ]
            inputs = ([plan.keys[name] for name in made[target]], slides, settings)
            yield Product(self.name(target), inputs, [*made[target], LISTED], items=self.rows)

    @staticmethod
    def files(results: Results, target: str) -> list[Path]:
        return [results.for_target(target).root / name for name in PREDICTION_FILES]

    def make(self, target: str) -> None:
        from hemil import evaluate

        plan, study = self.plan, self.plan.views[target]
        # No job has read whole the slides that an earlier hemil has done.
        with suppress(FileNotFoundError):
            plan.inputs.of(path for s in study.slides for path in (s.path, s.features) if path)
        self._drop_stale_scores(target)
        out_of_fold = {
            (model.encoder, model.aggregator): {
                split: mil.out_of_fold(folds, study.task)
                for scheme, split in SCHEMES.items()
                if (folds := fold_folders(plan, model, scheme))
            }
            for model in plan.finished_models(target)
        }
        evaluate.write_predictions(study, plan.config, plan.results.for_target(target), out_of_fold)

    def _drop_stale_scores(self, target: str) -> None:
        """A slide that has joined the training set may be scored no more."""
        plan = self.plan
        for model in plan.finished_models(target):
            (any_scores,) = PredictSlides.files(plan.results, *model, "any")
            for slide_id in (path.stem for path in any_scores.parent.glob("*.npz")):
                if (
                    slide_id in plan.slides
                    and PredictSlides.name(*model, slide_id) not in plan.keys
                ):
                    for stage in (DrawHeatmaps, PredictSlides):
                        stage(plan).discard(stage.name(*model, slide_id))
