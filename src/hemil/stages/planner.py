"""From a config to a run's schedule."""

import logging
from collections.abc import Collection

from hemil.cohort import load_study
from hemil.cohort.checks import missing_inputs
from hemil.config import Config
from hemil.engine import Schedule, digest
from hemil.engine.plan import Job, Machine, new_run
from hemil.errors import HemilError, refuse
from hemil.stages.common.earlier import warn_of_new_masks
from hemil.stages.common.ownership import protect_users_files
from hemil.stages.common.plan import FILE_COLUMNS, StudyPlan
from hemil.stages.inspection.study import open_study, outline_problems
from hemil.stages.registry import SLIDE_STAGES, STAGES
from hemil.stages.start_run import StartRun
from hemil.store import Results
from hemil.store.results import RECORDS

logger = logging.getLogger(__name__)
MANY_SLIDES = 1000


def make_schedule(
    config: Config,
    machine: Machine = Machine(),  # noqa: B008 (it is a tuple)
    *,
    forced: Collection[str] = (),
    whole: bool = False,
    is_dry: bool = False,
) -> Schedule:
    """Check the sheets and plan every stage. Snakemake's targets pick the jobs that they need."""
    results = Results(config.results)
    if results.model_fingerprints.exists():
        raise HemilError(
            f"{config.results} holds results of `hemil predict`, which would be lost. Set "
            "`results` to another folder."
        )
    # Where nothing is made yet, all is due whatever the files hold.
    unread = load_study(config, results) if is_dry and not results.plan.exists() else None
    if unread and len(unread.slides) <= MANY_SLIDES:
        unread = None
    study = unread or open_study(config, results)
    refuse(missing_inputs(study.slides, config))
    cache = config.cache.expanduser() if config.cache else None
    plan = StudyPlan(
        run=new_run(), root=results.root, machine=machine, cache=cache, config=config, study=study
    )
    if unread:
        logger.warning("This first dry run opens no slide. `hemil check` does, and finds copies.")
        plan.fingerprints = {i: dict.fromkeys(FILE_COLUMNS, digest(i)) for i in plan.slides}
    else:
        fingerprint_inputs(plan)
    schedule = Schedule(plan, forced, whole)
    for stage in (StartRun, *(SLIDE_STAGES if study.obstacles else STAGES.values())):
        schedule.add(stage(plan))
    protect_users_files(schedule, RECORDS if plan.jobs else ["splits.tsv"])
    warn_of_new_masks(plan)
    if plan.jobs:
        refuse([] if unread else outline_problems(study, config), "the outlines")
        plan.jobs.setdefault(plan.start, Job(StartRun.rule, "start"))
    return schedule


def make_plan(config: Config) -> StudyPlan:
    """Return the plan of a run on one core."""
    plan = make_schedule(config).plan
    assert isinstance(plan, StudyPlan)
    return plan


def fingerprint_inputs(plan: StudyPlan) -> None:
    """Fingerprint the sheets' files into the plan."""
    files = {
        slide.slide_id: {c: getattr(slide, c) for c in FILE_COLUMNS if getattr(slide, c)}
        for slide in plan.study.slides
    }
    paths = {path for columns in files.values() for path in columns.values()}
    # An earlier hemil only sampled what it imported, and no job will now read those files whole.
    imported = {
        slide.features
        for encoder in plan.config.encoders
        for slide in plan.study.slides
        if not encoder.reads_slides and plan.results.bag(encoder.name, slide.slide_id).exists()
    }
    prints = plan.inputs.of(paths, sampled=paths - imported)
    plan.inputs.save()
    for slide_id, columns in files.items():
        plan.fingerprints[slide_id] = {column: prints[path] for column, path in columns.items()}
