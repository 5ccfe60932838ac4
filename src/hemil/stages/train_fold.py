"""One aggregator trained on one fold of one target. A job trains many, and reads each bag once."""

from collections.abc import Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

from hemil import mil
from hemil.cohort import SlideRow
from hemil.config import Config
from hemil.config.aggregators import KINDS
from hemil.engine import Cost, Facts, Machine, Product, Schedule, digest, product
from hemil.errors import HemilError
from hemil.outcomes.reading import reader_for
from hemil.stages.check_bags import CheckBags
from hemil.stages.common.folds import REFIT, fold_folders, fold_names, fold_slides
from hemil.stages.common.plan import Model, StudyStage


def training_threads(cores: int, config: Config) -> int:
    """Threads of a job on one machine. A sum's last bits depend on them, so what is due may not."""
    return max(1, cores // config.evaluation.folds)


def _own_code(kind: str) -> str | None:
    """Fingerprint the module of a user's own aggregator, so that editing it trains it again."""
    if kind in KINDS:
        return None
    try:
        module = find_spec(kind.partition(":")[0])
    except ModuleNotFoundError:
        module = None
    if module is None or module.origin is None:
        raise HemilError(
            f"The module of aggregator '{kind}' is not found. Install it, or add its folder to "
            "PYTHONPATH."
        )
    return digest(Path(module.origin).read_bytes().hex())


class TrainFold(StudyStage):
    rule, kind, wildcards, unit = "train_fold", "fold", (*Model._fields, "fold"), "folds"
    version = 3
    # Bags are streamed past this bound.
    memory_mb = Cost(8000, per_gb=100, most=16_000)
    minutes = Cost(20, per_item=0.05, per_gb=0.3)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        plan, config = self.plan, self.plan.config
        settings = {a.name: a.identity() | {"code": _own_code(a.kind)} for a in config.aggregators}
        folds = [(fold, target) for target, view in plan.views.items() for fold in fold_names(view)]
        # By fold, so that each job gets a like share of every aggregator and target.
        folds.sort(key=lambda pair: pair[0])
        folds += [(REFIT, target) for target in plan.views if config.refit]
        for encoder in (entry.name for entry in config.encoders):
            bags = {slide_id: product("bag", encoder, slide_id) for slide_id in plan.slides}
            for fold, target in folds:
                study = plan.views[target]
                parts = fold_slides(study, fold)
                slides = [
                    [(plan.keys[bags[s.slide_id]], s.group_id, s.outcome, s.site) for s in part]
                    for part in parts
                ]
                data = (*slides, study.classes, study.positive, *[study.task.kind] * bool(target))
                slide_ids = [slide.slide_id for part in parts for slide in part]
                for aggregator, own in settings.items():
                    name = partial(self.name, target, encoder, aggregator)
                    guides = [*map(name, fold_names(study, "fold"))] if fold == REFIT else []
                    yield Product(
                        name(fold),
                        (own, config.evaluation.seed, data, *map(schedule.identity, guides)),
                        uses=[*(bags[slide_id] for slide_id in slide_ids), *guides],
                        after=[CheckBags.name(encoder)],
                        items=slide_ids,
                        batch=f"{encoder}/refit" if guides else encoder,
                    )

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        """As many as run at once: each pays for torch's import and for reading the bags."""
        threads = training_threads(machine.cores, self.plan.config)
        return machine.cluster_jobs or machine.gpus or machine.cores // threads

    @cached_property
    def _bags(self) -> "mil.BagCache":
        return mil.BagCache()

    def make(self, target: str, encoder: str, aggregator: str, fold: str) -> Facts:
        plan, study, model = self.plan, self.plan.views[target], Model(target, encoder, aggregator)
        name, parts = self.name(*model, fold), fold_slides(study, fold)
        without = plan.excluded(product("bag", encoder, s.slide_id) for p in parts for s in p)
        train, val = (self._usable(model, fold, slides, set(without)) for slides in parts)
        mil.train_fold(
            plan.aggregator(aggregator),
            study.task,
            train,
            val,
            seed=plan.config.evaluation.seed * 100 + int(fold.split("-")[1]),
            out=plan.workspace(name),
            checkpoint=plan.checkpoint(name, without),
            bags=self._bags,
            like=fold_folders(plan, model, "fold") if fold == REFIT else (),
        )
        return {"without": without}

    def _usable(
        self, model: Model, fold: str, slides: list[SlideRow], without: set[str]
    ) -> list["mil.TrainingSlide"]:
        bag, task = self.plan.results.bag, self.plan.views[model.target].task
        usable = [
            mil.TrainingSlide(
                s.slide_id, s.group_id, s.outcome, s.site, bag(model.encoder, s.slide_id)
            )
            for s in slides
            if s.outcome is not None and product("bag", model.encoder, s.slide_id) not in without
        ]
        if without and slides and (lack := reader_for(task).lacking([s.outcome for s in usable])):
            raise HemilError(
                f"Exclusions leave a part of {fold} with {lack}. "
                "Mend the slides that slides.tsv lists, add more, or lower `evaluation.folds`."
            )
        return usable
