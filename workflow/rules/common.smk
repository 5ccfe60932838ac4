# Plans the run, and looks up each job in the plan.

import os
import sys
from contextlib import ExitStack
from pathlib import Path

try:
    import hemil
except ModuleNotFoundError:
    sys.exit("hemil is not installed here. Run `make install`, then `source .venv/bin/activate`.")

from hemil.config import parse_config
from hemil.config.file import read_yaml
from hemil.errors import HemilError
from hemil.jobs import demo
from hemil.jobs.failures import describe_failures
from hemil.jobs.gpus import SLOTS_PER_GPU, visible_gpus
from hemil.jobs.plan import load_plan
from hemil.jobs.planner import make_plan
from hemil.jobs.resources import MEMORY_MB, MINUTES, estimate
from hemil.jobs.start import lock_study
from hemil.jobs.summaries import summary_paths

# Conda environments hold hemil's dependencies, and find hemil itself by this.
os.environ.update(HEMIL_IMPORT_PATH=str(Path(hemil.__file__).parents[1]))


def granted(resource):
    given = workflow.global_resources.get(resource)
    return None if given is None else given.value


# Under a cluster profile, Snakemake is given a number of jobs to submit.
IS_LOCAL = workflow.is_main_process and granted("_nodes") is None
CORES = (granted("_cores") or 1) if IS_LOCAL else 1
GPUS = visible_gpus(granted("gpu")) if IS_LOCAL else []
EMBED_WORKERS = max(1, min(CORES, SLOTS_PER_GPU * len(GPUS)))


def stop(message):
    sys.exit(f"\nhemil: {message}\n")


def plan_run():
    for path in workflow.configfiles:
        read_yaml(Path(path))
    given = parse_config(config)
    settings, results = demo.resolve(given)
    if not workflow.is_main_process:
        return load_plan(results)
    if not given.samples:
        logger.info(f"`samples` names no sheet, so this runs the demo, into {results.root}.")
        if not settings.samples[0].exists():
            demo.write_cohort(settings.samples[0].parent)
    if IS_LOCAL and not GPUS:
        logger.info("No GPU is available, so this run uses the CPU.")
    plan = make_plan(settings, cores=CORES, embed_workers=EMBED_WORKERS, gpu_limit=granted("gpu"))
    for warning in plan.study.warnings:
        logger.warning(warning)
    return plan


try:
    PLAN = plan_run()
except HemilError as error:
    stop(error)

RESULTS = str(PLAN.results.root)
SUMMARY_MB = 3000 + len(PLAN.slides) * len(PLAN.models) // 50
SUMMARY_MINUTES = 30 + len(PLAN.slides) * len(PLAN.models) // 500
STAIN_ENV = (
    f"../../envs/{'histomicstk' if PLAN.config.stains.method == 'macenko' else 'hemil'}.yaml"
)
HELD = ExitStack()


def receipt(rule):
    return PLAN.receipt(rule, "{name}")


def log_file(rule):
    return f"logs/{PLAN.run}/{rule}/{{name}}.log"


def job(rule, wildcards):
    return PLAN.jobs[PLAN.receipt(rule, wildcards.name)]


def needs(rule):
    return lambda wildcards: job(rule, wildcards).needs


def slides(rule):
    def describe(wildcards):
        ids = job(rule, wildcards).slide_ids
        return ", ".join(ids) if len(ids) <= 8 else f"{len(ids)} slides, {ids[0]} to {ids[-1]}"

    return describe


def memory(rule):
    return lambda wildcards, attempt: estimate(MEMORY_MB, job(rule, wildcards), attempt)


def minutes(rule):
    return lambda wildcards, attempt: estimate(MINUTES, job(rule, wildcards), attempt)


def doubling(amount):
    return lambda wildcards, attempt: amount * 2 ** (attempt - 1)


def threads_here(share, on_cluster):
    return max(1, CORES // share) if IS_LOCAL else on_cluster


ONE_GPU = 0 if granted("gpu") == 0 else 1
ALL_GPUS = len(GPUS) or (granted("gpu") if IS_LOCAL and granted("gpu") else ONE_GPU)


def ready(wildcards):
    """Only the classifier needs labels, so their problems are raised here and not at the start."""
    if PLAN.study.obstacles:
        stop("\n".join(["No classifier can be trained.", *PLAN.study.obstacles]))
    if PLAN.ready in PLAN.jobs:
        # Without its own records, as in a copied study, Snakemake would keep the old tables.
        workflow.dag.forcefiles.update(map(str, summary_paths(PLAN)))
    return PLAN.ready


def listed(stage):
    listing = PLAN.receipt("list_slides", stage)
    return [listing] if listing in PLAN.jobs else f"{RESULTS}/slides.tsv"


def begin():
    try:
        HELD.enter_context(lock_study(PLAN.results))
    except HemilError as error:
        stop(error)


def finish():
    page = PLAN.results.root / "report.html"
    if PLAN.ready and Path(PLAN.ready).exists() and page.exists():
        logger.info(f"The report is {page.absolute()}")
    if failed := describe_failures(PLAN):
        stop("\n".join([*failed, "The other models are done. Mend this, and run again."]))
