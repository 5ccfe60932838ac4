"""Prediction from a model folder alone: the workflow's own jobs, run one after another."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from hemil.api import check_colour_rule, scale_for, usable_threads
from hemil.cohort import SlideRow, Study
from hemil.cohort.checks import missing_inputs
from hemil.cohort.external import external_study
from hemil.cohort.intake.slide_index import FEATURE_SUFFIXES, SlideIndex, find_files
from hemil.config import Config, EncoderSettings, EvaluationSettings
from hemil.config.slides import MAX_MPP, MIN_MPP
from hemil.engine.fingerprints import fingerprint
from hemil.engine.plan import new_run, product
from hemil.engine.scheduling import Schedule
from hemil.engine.stamps import Stamp
from hemil.errors import HemilError, refuse
from hemil.evaluate import covariate_warnings, evaluate_study, load_clinical, write_predictions
from hemil.mil import Model, load_model
from hemil.progress import Progress
from hemil.report import headline, write_report
from hemil.screen.record import require_screen
from hemil.slide.discovery import IMAGE_SUFFIXES, slide_files, without_previews
from hemil.stages.common.earlier import keep_earlier_predictions
from hemil.stages.common.ownership import adopt, open_ledger, protect_users_files, read_provenance
from hemil.stages.common.plan import StudyPlan
from hemil.stages.common.predicted import Predicted, save_predicted
from hemil.stages.common.trained_on import without_training_patients
from hemil.stages.for_model import stages_for_model
from hemil.stages.planner import fingerprint_inputs
from hemil.stages.start_run import lock_study
from hemil.store import Results, read_json, read_table, remove
from hemil.store.ledger import Ledger
from hemil.store.results import METRIC_FILES, PREDICTION_FILES

logger = logging.getLogger(__name__)
SHEET_SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx")
TABLES = ["slides.tsv", *PREDICTION_FILES]
VALIDATION = [*METRIC_FILES, "report.html"]
RULES = (
    *("tile_slides", "embed_slides", "import_features", "list_slides"),
    *("predict_slides", "draw_heatmaps"),
)


@dataclass(frozen=True)
class _BesideModel(Results):
    """A results folder whose model and encoder lie elsewhere."""

    folder: Path

    def model(self, encoder: str, aggregator: str) -> Path:
        return self.folder

    def encoder(self, encoder: str) -> Path:
        return self.folder / "encoder"


def _rows(source: Path, takes_features: bool) -> Iterator[SlideRow]:
    """Yield the slides that a folder or a file stands for."""
    source, suffixes = source.absolute(), FEATURE_SUFFIXES if takes_features else IMAGE_SUFFIXES
    is_folder = source.is_dir() and source.suffix.lower() != ".zarr"
    root = source if is_folder else source.parent
    files = find_files(source, suffixes, slide_files) if is_folder else [source]
    files = without_previews(root, files)
    if not files:
        raise HemilError(f"{source} holds no file that ends in {', '.join(suffixes)}.")
    on_disk = SlideIndex(root, files, suffixes)
    for file in files:
        slide_id = on_disk.slide_id(file)
        row = SlideRow(slide_id, slide_id, root.name, place=str(file))
        yield replace(row, features=file) if takes_features else replace(row, path=file)


def _covariates(model: Model) -> list[str]:
    return clinical.columns if (clinical := load_clinical(model.folder)) else []


def _study(model: Model, sources: list[Path], mpp: float | None) -> Study:
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise HemilError(f"--mpp is {mpp}; it must lie between {MIN_MPP} and {MAX_MPP}.")
    for source in sources:
        if not source.exists():
            raise HemilError(f"There is no {source}. Name slides, folders of slides, or sheets.")
    sheets = [source for source in sources if source.suffix.lower() in SHEET_SUFFIXES]
    takes_features = model.encoder_folder is None
    files = [row for s in sources if s not in sheets for row in _rows(s, takes_features)]
    study = external_study(model.task, _covariates(model), sheets, files)
    return replace(study, slides=[s.but(mpp=s.mpp or scale_for(s.path, mpp)) for s in study.slides])


def _plan(model: Model, folder: Path, study: Study, out: Path, screen: bool) -> StudyPlan:
    # Jobs ask of this entry only its name, and whether it reads slides.
    kind = "imagenet" if model.encoder_folder else "imported"
    encoder = EncoderSettings.model_validate({"name": model.encoder_name, "kind": kind})
    config = Config(
        tiles=model.tiles,
        mask=model.mask,
        encoders=[encoder],
        aggregators=[model.settings],
        evaluation=EvaluationSettings(
            coverage=read_json(folder / "model.json").get("coverage", 0.9)
        ),
        covariates=_covariates(model),
        slides_per_job=len(study.slides),
        results=out,
    )
    refuse(missing_inputs(study.slides, config))
    plan = StudyPlan(run=new_run(), root=out, config=config, study=study)
    plan.results = _BesideModel(out, folder)
    fingerprint_inputs(plan)
    parts = {
        product("model", *plan.models[0]): folder,
        product("encoder", encoder.name): model.encoder_folder or folder,
    }
    prints = fingerprint(parts.values(), plan.results.model_fingerprints)
    plan.keys.update({name: prints[path] for name, path in parts.items()})
    schedule = Schedule(plan)
    # These keys fix the bytes, so no run tells two makings apart.
    schedule.stamps.update({name: Stamp(plan.keys[name], "predict", {}) for name in parts})
    for rule in RULES:
        schedule.add(stages_for_model(screen)[rule](plan))
    protect_users_files(schedule, TABLES)
    return plan


def predict_to_folder(
    folder: Path,
    sources: list[Path],
    out: Path,
    mpp: float | None,
    threads: int | None,
    screen: bool = False,
) -> int:
    """Write predictions and heatmaps under `out`, going on from what is there; count them.

    Slides whose outcome a sheet gives also get metrics and a report.
    """
    results = Results(out)
    if results.plan.exists() or read_provenance(out):
        raise HemilError(f"{out} holds a study's results, which would be lost. Give another --out.")
    adopt(results)
    Ledger(out).protect(out / name for name in TABLES)
    threads = usable_threads(threads)
    torch.set_num_threads(threads)
    model = load_model(folder)
    check_colour_rule(model)
    if screen:
        logger.info(require_screen(folder).text)
    study = _study(model, sources, mpp)
    with lock_study(results):
        open_ledger(results)
        plan = _plan(model, folder, study, out, screen)
        table, key = out / "predictions.tsv", plan.keys[product("model", *plan.models[0])]
        keep_earlier_predictions(plan, is_same_model=bool(plan.stamps.find("predictions", key)))
        study = without_training_patients(plan, folder)
        study = replace(study, warnings=[*study.warnings, *covariate_warnings(study, folder)])
        for warning in study.warnings:
            logger.warning(warning.text)
        if any(slide.split == "test" for slide in study.slides):
            Ledger(out).protect(out / name for name in VALIDATION)
        for name in (*PREDICTION_FILES, *VALIDATION, "figures"):
            remove(out / name)
        plan.stamps.record("predictions", key, plan.run, [])
        for job in plan.jobs.values():
            stage = stages_for_model(screen)[job.rule]
            progress = Progress(job.rule, len(job.products), stage.unit)
            stage(plan, threads, progress.advance).run(job.products)
        write_predictions(study, plan.config, plan.results, {plan.models[0][1:]: {}})
        save_predicted(results, Predicted(study, plan.fingerprints))
        rows = [row for row in read_table(table) if row["aggregator"] == model.settings.name]
        n_flagged = sum(bool(row["flags"]) for row in rows)
        logger.info(
            f"Predicted {len(rows)} of {len(study.slides)} slides, {n_flagged} flagged: {table}"
        )
        if any(row["split"] == "test" for row in rows):
            evaluate_study(study, plan.config, plan.results)
            write_report(study, plan.config, plan.results)
            figure = headline(study, plan.config, plan.results)
            logger.info("\n".join(filter(None, [figure, f"The report is {out / 'report.html'}"])))
    return len(rows)
