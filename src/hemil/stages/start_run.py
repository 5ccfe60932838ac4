"""The first job of a run: it saves the plan, the splits and the provenance."""

import os
import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from hemil.cohort import save_splits
from hemil.device import cpu_name
from hemil.engine import Cost, Product, Schedule
from hemil.errors import HemilError
from hemil.hardware import visible_gpus
from hemil.stages.common.earlier import set_aside
from hemil.stages.common.ownership import open_ledger
from hemil.stages.common.plan import StudyPlan, StudyStage
from hemil.stages.registry import STAGES
from hemil.stages.write_report import WriteReport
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


def _provenance(plan: StudyPlan) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "run": plan.run,
        "versions": _versions(),
        "stage_versions": {stage.kind: stage.version for stage in STAGES.values()},
        "config": plan.config.model_dump(mode="json"),
        "seed": plan.config.evaluation.seed,
        "hardware": {
            "platform": platform.platform(),
            "cpu": cpu_name(),
            "cores": os.cpu_count(),
            "gpus": visible_gpus(plan.machine.gpu_limit),
        },
        "fingerprints": plan.fingerprints,
    }


class StartRun(StudyStage):
    """Its job comes before any other. Its product makes it due by itself when the splits change."""

    rule, kind = "start_run", "start"
    memory_mb = Cost(1000)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        study = self.plan.study
        splits = [(s.slide_id, s.patient_id, s.split, s.fold) for s in study.slides]
        yield Product(self.name(), (splits, not study.obstacles), batch="start")

    @staticmethod
    def files(results: Results) -> list[Path]:
        return [
            results.root / name for name in ("splits.tsv", "assignments.json", "provenance.json")
        ]


def start_run(plan: StudyPlan, log_folder: Path) -> None:
    results = plan.results
    for run in plan.folder.parent.glob("*"):
        if run != plan.folder:
            remove(run)
    open_ledger(results)
    set_aside(plan)
    plan.save()
    if not plan.study.obstacles:
        save_splits(plan.study, plan.config, results)
    provenance = _provenance(plan)
    for folder in (results.root, log_folder):
        write_json(folder / "provenance.json", provenance)
    StartRun(plan).finish(StartRun.name())
    write_text(Path(plan.start), "")


def closing_lines(plan: StudyPlan) -> Iterator[str]:
    """Yield what a run that has written its report ends with."""
    page = plan.results.root / "report.html"
    if plan.due("write_report", "compare_targets") and page.exists():
        for target in plan.views:
            stamp = plan.made(WriteReport.name(target))
            if stamp and stamp.facts["headline"]:
                yield ": ".join(filter(None, [target, stamp.facts["headline"]]))
        yield f"The report is {page.absolute()}"
