# Plans the run, and looks up each job in the plan.

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

try:
    import hemil
except ModuleNotFoundError:
    sys.exit("hemil is not installed here. Run `make install`, then `source .venv/bin/activate`.")

from hemil.config import parse_config
from hemil.config.file import read_yaml
from hemil.errors import HemilError
from hemil.hardware import visible_gpus
from hemil.engine import containers
from hemil import demo
from hemil.stages.common.failures import describe_failures
from hemil.engine.gpus import SLOTS_PER_GPU
from hemil.engine.plan import load_plan
from hemil.stages.planner import make_plan
from hemil.engine.resources import LONGEST_MINUTES, MEMORY_MB, estimate, run_minutes
from hemil.stages.start import lock_study
from hemil.stages.summaries import summary_paths
from hemil.store import Results, write_text

# Conda environments hold hemil's dependencies, and find hemil itself by this.
os.environ.update(HEMIL_IMPORT_PATH=str(Path(hemil.__file__).parents[1]))


def granted(resource):
    given = workflow.global_resources.get(resource)
    return None if given is None else given.value


def is_local():
    """Snakemake chooses its executor after reading this file, so rules ask this in functions."""
    is_cluster_dry_run = workflow.dryrun and granted("_nodes") is not None
    return workflow.is_main_process and workflow.local_exec and not is_cluster_dry_run


CORES = granted("_cores") or 1
GPUS = visible_gpus(granted("gpu")) if workflow.is_main_process else []
EMBED_WORKERS = max(1, min(CORES, SLOTS_PER_GPU * len(GPUS)))


def stop(message):
    sys.exit(f"\nhemil: {message}\n")


def plan_run():
    if "_results_of_run" in config:
        return load_plan(Results(Path(config["_results_of_run"])))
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


def find_image():
    """Return the image for `--sdm apptainer`, and let jobs see their files and GPUs in it."""
    settings = workflow.deployment_settings
    if DeploymentMethod.APPTAINER not in settings.deployment_method:
        return None
    image = Path(os.environ.get("HEMIL_IMAGE", "hemil.sif")).absolute()
    if not image.exists():
        stop(
            f"There is no image {image}. Build one in hemil's checkout with `apptainer build "
            "hemil.sif envs/hemil.def`, and set HEMIL_IMAGE to its full path."
        )
    # Cluster jobs inherit the arguments.
    study = containers.study_arguments(PLAN) if workflow.is_main_process else ""
    settings.apptainer_args = f"{settings.apptainer_args} {study} {containers.driver_argument()} "
    return str(image)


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
    return lambda wildcards, attempt: run_minutes(job(rule, wildcards), attempt)


def doubling(amount, most=sys.maxsize):
    return lambda wildcards, attempt: min(amount * 2 ** (attempt - 1), most)


def threads_here(share, on_cluster):
    return lambda wildcards: max(1, CORES // share) if is_local() else on_cluster


def gpu_count(here=1):
    """How many GPUs Snakemake counts for a job on this machine. On a cluster it asks for one."""

    def count(wildcards, rulename):
        if granted("gpu") == 0:
            return 0
        if is_local():
            return here
        # SLURM's `--gpus` would contradict the `--gres` that the user chose.
        gres = workflow.get_rule(rulename).resources.get("gres")
        return 0 if "gpu" in str(gres.raw) else 1

    return count


def gpu_use(here="own"):
    return lambda wildcards: here if is_local() else "scheduled"


def gpus_in_use(wildcards):
    uses_gpu = any("gpu_use" in due.rule.params.keys() for due in workflow.dag.needrun_jobs())
    return GPUS if is_local() and uses_gpu else []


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


def freeze_config():
    """A cluster job is a Snakemake of its own, which must not read files that the user may edit."""
    frozen = PLAN.results.state / "runs" / PLAN.run / "config.json"
    write_text(frozen, json.dumps(config | {"_results_of_run": RESULTS}, default=str))
    workflow.config_settings.configfiles = [frozen.absolute()]


def begin():
    try:
        HELD.enter_context(lock_study(PLAN.results))
    except HemilError as error:
        stop(error)
    if not is_local():
        freeze_config()
    elif not GPUS:
        logger.info("No GPU is available, so this run uses the CPU.")


def finish():
    page = PLAN.results.root / "report.html"
    if PLAN.ready and Path(PLAN.ready).exists() and page.exists():
        logger.info(f"The report is {page.absolute()}")
    if failed := describe_failures(PLAN):
        stop("\n".join([*failed, "The other models are done. Mend this, and run again."]))
