"""The first job of a run: it saves the plan, the splits and the provenance."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from hemil.cohort import save_splits
from hemil.device import cpu_name
from hemil.engine.plan import Plan
from hemil.engine.scheduling import VERSIONS
from hemil.errors import HemilError
from hemil.hardware import visible_gpus
from hemil.stages.common.earlier import set_aside
from hemil.stages.common.ownership import open_ledger
from hemil.store import Results, remove, write_json, write_text

FORMAT_VERSION = 1


def lock_study(results: Results) -> AcquireReturnProxy:
    """Keep a second run out. Unlike Snakemake's own lock, this one does not outlive a kill."""
    results.state.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(results.state / "run.lock").acquire(blocking=False)
    except Timeout:
        raise HemilError(f"Another run is writing to {results.root}. Wait for it.") from None


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "hemil": metadata.version("hemil")}
    for requirement in metadata.requires("hemil") or []:
        if "extra ==" not in requirement:
            name = re.split(r"[^\w.-]", requirement)[0]
            versions[name] = next((d.version for d in metadata.distributions(name=name)), "absent")
    return versions


def _provenance(plan: Plan) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "run": plan.run,
        "versions": _versions(),
        "stage_versions": VERSIONS,
        "config": plan.config.model_dump(mode="json"),
        "seed": plan.config.evaluation.seed,
        "hardware": {
            "platform": platform.platform(),
            "cpu": cpu_name(),
            "cores": os.cpu_count(),
            "gpus": visible_gpus(plan.gpu_limit),
        },
        "fingerprints": plan.fingerprints,
    }


def start_run(plan: Plan, log_folder: Path) -> None:
    results = plan.results
    for run in (results.state / "runs").iterdir():
        if run.name != plan.run:
            remove(run)
    open_ledger(results)
    set_aside(plan)
    plan.save()
    if not plan.study.obstacles:
        save_splits(plan.study, plan.config, results)
    provenance = _provenance(plan)
    for folder in (results.root, log_folder):
        write_json(folder / "provenance.json", provenance)
    write_text(Path(plan.start), "")
