"""Tiny studies, and ways to run the real workflow on them."""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import yaml

from hemil.config import load_config
from hemil.demo import write_cohort
from hemil.stages.planner import make_plan
from hemil.stages.registry import STAGES
from hemil.stages.start_run import start_run
from hemil.store import read_table, write_table

CHECKOUT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
TABLES = ("slides", "splits", "predictions", "fold_predictions", "metrics", "comparisons")
TINY = {
    "samples": ["cohort/samples.tsv"],
    "tiles": {"size_px": 32, "mpp": 4.0},
    # The ResNet50 spares each job the import of timm.
    "encoders": [{"kind": "simsiam", "init": "imagenet", "batch_size": 16, "pool_tiles": 48}],
    "aggregators": [{"kind": "gat", "epochs": 2, "min_draws": 0}],
    "evaluation": {"folds": 2, "bootstrap": 100},
}
N_TRAIN, N_TEST = 12, 4


def write_config(study, values):
    (study / "config").mkdir(parents=True, exist_ok=True)
    (study / "config/config.yaml").write_text(yaml.safe_dump(values))


def make_study(study, **changes):
    write_cohort(study / "cohort", N_TRAIN, N_TEST)
    write_config(study, TINY | changes)
    return study


def edit_sheet(study, change):
    """Rewrite the sheet; `change` edits the list of rows in place."""
    sheet = study / "cohort/samples.tsv"
    rows = read_table(sheet)
    change(rows)
    write_table(sheet, list({column: 0 for row in rows for column in row}), rows)


def command(study, *arguments, cores=("--cores", "2", "--resources", "gpu=2")):
    where = ["--snakefile", CHECKOUT / "Snakefile", "--directory", study]
    return [BIN / "snakemake", *arguments, *where, *cores]


def run(arguments, *, fails=False, **options):
    """Run a command and return all that it printed."""
    done = subprocess.run(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def snakemake(study, *arguments, fails=False):
    return run(command(study, *arguments), fails=fails)


def due(study):
    """Return the rules that have jobs, each with its slides, or else with its products' names."""
    with chdir(study):
        plan = make_plan(load_config())
    found = {}
    for rule, stage in STAGES.items():
        for name in plan.due(rule):
            found.setdefault(rule, set()).add(
                stage.scope(name).get("slide_id") or name.partition("/")[2]
            )
    for bookkeeping in ("list_slides", "check_bags", "fit_screen"):
        found.pop(bookkeeping, None)
    return found


def do(plan, *rules):
    """Do the jobs of some rules, or of all, in this process."""
    for job in plan.jobs.values():
        if job.rule in (rules or STAGES):
            STAGES[job.rule](plan).run(job.products)
    return plan


def run_here(study, *rules):
    """Do a run's work without Snakemake, which spares each job its imports."""
    with chdir(study):
        plan = make_plan(load_config())
        start_run(plan, study / "logs")
        return do(plan, *rules)


def tables(study):
    return {name: (study / f"results/{name}.tsv").read_text() for name in TABLES}


def files(folder):
    """Return the bytes of every file in a folder, by relative name."""
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
