"""What depends on what, and so which jobs a run needs.

Snakemake cannot decide this from file times: a job handles many slides, a trained encoder outlives
additions to the sheet, and a moved slide is the same slide. So each product gets a key, hashed from
its settings and its inputs' content, and only products without a matching stamp get a job.
"""

from functools import partial

from hemil.cohort.review import missing_inputs
from hemil.cohort.words import refuse
from hemil.config import Config, EncoderSettings
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.engine.plan import FILE_COLUMNS, Job, Plan, new_run, product
from hemil.engine.scheduling import LIGHT_JOB_FACTOR, Schedule
from hemil.engine.stamps import Stamp
from hemil.errors import HemilError
from hemil.stages.common.earlier import warn_of_new_masks
from hemil.stages.common.ownership import protect_users_files
from hemil.stages.common.weights import plan_weights
from hemil.stages.inspection.study import open_study, outline_problems
from hemil.stages.listing import is_listed
from hemil.stages.model_planner import plan_model, plan_predictions, plan_summaries
from hemil.store import Results
from hemil.store.results import RECORDS, SUMMARY_FILES


def make_plan(
    config: Config, *, cores: int = 1, embed_workers: int = 1, gpu_limit: int | None = None
) -> Plan:
    """Check the sheets and plan every stage. The target picks the jobs that it needs."""
    if Results(config.results).model_fingerprints.exists():
        raise HemilError(
            f"{config.results} holds results of `hemil predict`, which would be lost. Set "
            "`results` to another folder."
        )
    study = open_study(config, Results(config.results))
    refuse(missing_inputs(study.slides, config))
    plan = Plan(new_run(), config, study, gpu_limit=gpu_limit)
    sources = fingerprint_inputs(plan)
    schedule = Schedule(plan)

    plan_tiles(schedule, cores)
    for encoder in config.encoders:
        if encoder.kind == "imported":
            plan_import(schedule, encoder, cores)
        else:
            _plan_encoder(schedule, encoder, sources.get(encoder.name))
            plan_embedding(schedule, encoder, embed_workers)
    _plan_listing(schedule)
    if not study.obstacles:
        for encoder_name, aggregator_name in plan.models:
            plan_model(schedule, encoder_name, aggregator_name)
            plan_predictions(schedule, encoder_name, aggregator_name, cores)
        plan_summaries(schedule)
    tables = [*RECORDS, *SUMMARY_FILES] if plan.jobs else ["splits.tsv"]
    protect_users_files(schedule, tables + ["paper/README.md"] * bool(plan.jobs and config.paper))
    warn_of_new_masks(plan)
    if plan.jobs:
        refuse(outline_problems(study, config), "the outlines")
        plan.jobs[plan.start] = Job("start_run", "start")
    return plan


def fingerprint_inputs(plan: Plan) -> dict[str, str]:
    """Fingerprint the slides' files into the plan; return those of encoders' own folders."""
    files = {
        slide.slide_id: {c: getattr(slide, c) for c in FILE_COLUMNS if getattr(slide, c)}
        for slide in plan.study.slides
    }
    folders = {e.name: folder for e in plan.config.encoders if (folder := e.folder)}
    for name, folder in folders.items():
        if not folder.exists():
            raise HemilError(f"Encoder '{name}' names the folder {folder}, which is not there.")
    paths = {path for columns in files.values() for path in columns.values()}
    # An earlier hemil only sampled what it imported, and no job will now read those files whole.
    imported = {
        slide.features
        for encoder in plan.config.encoders
        for slide in plan.study.slides
        if encoder.kind == "imported" and plan.results.bag(encoder.name, slide.slide_id).exists()
    }
    prints = plan.inputs.of(paths | set(folders.values()), sampled=paths - imported)
    plan.inputs.save()
    for slide_id, columns in files.items():
        plan.fingerprints[slide_id] = {column: prints[path] for column, path in columns.items()}
    return {name: prints[folder] for name, folder in folders.items()}


def plan_tiles(schedule: Schedule, cores: int) -> None:
    plan = schedule.plan
    settings = plan.config.model_dump(mode="json", include={"tiles"})
    settings["mask"] = plan.config.mask.as_stored()
    stain_settings = plan.config.stains.model_dump(mode="json")
    to_tile, to_fit = [], []
    for slide_id, slide in plan.slides.items():
        if slide.path is None:
            continue
        prints, tiles = plan.fingerprints[slide_id], product("tiles", slide_id)
        if schedule.is_due(tiles, settings, prints["path"], prints.get("mask"), slide.mpp):
            to_tile.append(slide_id)
        inputs = (stain_settings, schedule.identity(tiles))
        if schedule.is_due(product("stains", slide_id), *inputs):
            to_fit.append(slide_id)
    schedule.add_batches("tile_slides", "", to_tile, makes=partial(product, "tiles"), workers=cores)
    schedule.add_batches(
        "fit_stains",
        "",
        to_fit,
        makes=partial(product, "stains"),
        uses=lambda slide_id: [product("tiles", slide_id)],
        workers=cores,
    )


def _plan_listing(schedule: Schedule) -> None:
    """Plan `slides.tsv` for each target: embedding can find a slide corrupt that tiling passed."""
    plan = schedule.plan
    is_current = is_listed(plan, schedule.stamps.get)
    tiling = plan.receipts("tile_slides", "fit_stains")
    embedding = plan.receipts("embed_slides", "import_features")
    for target, makers in {"tiles": tiling, "embeddings": tiling + embedding}.items():
        if makers or not is_current:
            schedule.add("list_slides", target, makes=[product("listing", target)], after=makers)


def _still_fits(plan: Plan, stamp: Stamp) -> bool:
    """Whether a pretrained encoder may be kept: it saw nothing that is now held out."""
    training = [slide for slide in plan.study.slides if slide.is_training]
    held_out = {plan.content(s.slide_id) for s in plan.study.slides if not s.is_training}
    held_out -= {plan.content(slide.slide_id) for slide in training}
    return (
        set(stamp.facts["patients"]) <= {slide.patient_id for slide in training}
        and held_out.isdisjoint(stamp.facts["contents"])
        and len(training) <= 2 * stamp.facts["n_slides"]
    )


def _plan_encoder(schedule: Schedule, encoder: EncoderSettings, source_print: str | None) -> None:
    plan, name = schedule.plan, encoder.name
    seed = plan.config.evaluation.seed
    weights = plan_weights(schedule, encoder, source_print)
    if not isinstance(encoder, SimSiamSettings):
        return
    trained = product("encoder", name)
    settings = plan.config.model_dump(mode="json", include={"tiles", "stains"})
    settings["mask"] = plan.config.mask.as_stored()
    inputs = (encoder.training_key(), settings, seed, plan.keys[weights])

    def keep(stamp: Stamp) -> bool:
        return weights not in plan.revoked and _still_fits(plan, stamp)

    if schedule.is_due(trained, *inputs, keep=keep):
        schedule.add(
            "pretrain_encoder",
            name,
            makes=[trained],
            uses=[weights, *(product("stains", slide_id) for slide_id in plan.slides)],
            slide_ids=[slide.slide_id for slide in plan.study.slides if slide.is_training],
            encoder=name,
        )


def plan_embedding(schedule: Schedule, encoder: EncoderSettings, workers: int) -> None:
    plan, weights = schedule.plan, product("encoder", encoder.name)
    bag, identity = partial(product, "bag", encoder.name), schedule.identity(weights)

    def is_due(slide_id: str) -> bool:
        tiles = product("tiles", slide_id)

        def keep(stamp: Stamp) -> bool:
            """An excluded slide gets another chance once it is tiled anew."""
            tiled = schedule.stamps.get(tiles)
            return not stamp.excluded or (tiled is not None and tiled.run <= stamp.run)

        return schedule.is_due(bag(slide_id), identity, plan.keys[tiles], keep=keep)

    schedule.add_batches(
        "embed_slides",
        f"{encoder.name}/",
        list(filter(is_due, plan.slides)),
        makes=bag,
        uses=lambda slide_id: [weights, product("tiles", slide_id)],
        workers=workers,
        encoder=encoder.name,
    )


def plan_import(schedule: Schedule, encoder: EncoderSettings, cores: int) -> None:
    plan, bag = schedule.plan, partial(product, "bag", encoder.name)

    def is_due(slide_id: str) -> bool:
        inputs = [
            plan.fingerprints[slide_id]["features"],
            plan.keys.get(product("tiles", slide_id)),
        ]
        return schedule.is_due(bag(slide_id), *inputs, *filter(None, [plan.slides[slide_id].mpp]))

    schedule.add_batches(
        "import_features",
        f"{encoder.name}/",
        list(filter(is_due, plan.slides)),
        makes=bag,
        uses=lambda slide_id: [product("tiles", slide_id)],
        workers=cores,
        per_job=plan.config.slides_per_job * LIGHT_JOB_FACTOR,
        encoder=encoder.name,
    )
