"""A model folder: the folds, their calibration and the encoder."""

from collections.abc import Iterator
from pathlib import Path

from hemil import mil
from hemil.engine import Cost, Machine, Product, Schedule, spread
from hemil.stages.check_bags import CheckBags
from hemil.stages.common.folds import REFIT, fold_folders, fold_names, fold_slides
from hemil.stages.common.mixtures import feature_fingerprint, feature_source, tile_side
from hemil.stages.common.plan import Model, StudyStage
from hemil.stages.common.trained_on import note_training
from hemil.stages.train_fold import TrainFold
from hemil.store import Results
from hemil.store.results import REFIT_FOLDER


class SaveModel(StudyStage):
    rule, kind, wildcards = "save_model", "model", Model._fields
    version = 2
    memory_mb, minutes = Cost(3000), Cost(15, per_item=1)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for model in self.plan.models:
            yield self._product(schedule, model, self.plan.config.refit)

    def ensemble_key(self, schedule: Schedule, model: Model) -> str:
        """Return the model's key less its refit, which each new test patient changes."""
        if not self.plan.config.refit:
            return self.plan.keys[self.name(*model)]
        return self.key(self._product(schedule, model, refit=False))

    def _product(self, schedule: Schedule, model: Model, refit: bool) -> Product:
        names = fold_names(self.plan.views[model.target]) + [REFIT] * refit
        folds = [TrainFold.name(*model, fold) for fold in names]
        rule = (self.plan.config.evaluation.call, *self._fitted_to(model.target))
        inputs = ([*map(schedule.identity, folds)], *rule)
        checked = CheckBags.name(model.encoder)
        return Product(self.name(*model), inputs, folds, [checked], items=[str(model)])

    def _fitted_to(self, target: str) -> tuple:
        """Return what else calibration and the clinical models depend on. Defaults add nothing."""
        config, study = self.plan.config, self.plan.views[target]
        asked = config.evaluation.model_dump(
            include={"coverage", "sensitivity"}, exclude_defaults=True
        )
        if target or study.task.name != "label":
            asked["task"] = study.task.model_dump(mode="json")
        for column in config.covariates:
            asked[f"covariate {column}"] = [
                s.covariates.get(column) for s in study.slides if s.is_training
            ]
        return (asked,) if asked else ()

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return spread(n_products, most=64, workers=machine.cores, fewest=32)

    @staticmethod
    def files(results: Results, target: str, encoder: str, aggregator: str) -> list[Path]:
        return [results.for_target(target).model(encoder, aggregator)]

    def make(self, target: str, encoder: str, aggregator: str) -> None:
        from hemil.slide import COLOUR_RULE

        plan, study, model = self.plan, self.plan.views[target], Model(target, encoder, aggregator)
        training = [slide.slide_id for slide in study.slides if slide.is_training]
        (folder,) = self.files(plan.results, *model)
        mil.save_model(
            fold_folders(plan, model, "fold"),
            folder,
            settings=plan.aggregator(aggregator),
            task=study.task,
            evaluation=plan.config.evaluation,
            encoder_name=encoder,
            encoder=plan.results.encoder(encoder) if plan.encoder(encoder).reads_slides else None,
            tiles=plan.config.tiles,
            mask=plan.config.mask,
            colour_rule=COLOUR_RULE,
            feature_source=feature_source(plan, encoder, training),
            fingerprint=feature_fingerprint(plan, encoder, training),
            tile_um=tile_side(plan, encoder, training),
            refit=plan.workspace(TrainFold.name(*model, REFIT)) if plan.config.refit else None,
        )
        note_training(plan, [slide for slide in study.slides if slide.is_training], folder)
        if plan.config.refit:
            note_training(plan, fold_slides(study, REFIT)[0], folder / REFIT_FOLDER)
        if not plan.config.covariates:
            return
        from hemil import evaluate

        out_of_fold = mil.out_of_fold(fold_folders(plan, model, "fold"), study.task)
        evaluate.save_clinical(study, plan.config, out_of_fold, folder)
