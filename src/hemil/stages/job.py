"""What the workflow's one script does."""

from pathlib import Path
from typing import Any

from hemil.encode.consent import allow_code
from hemil.engine.gpus import check_gpus, claim_for
from hemil.engine.runner import log_to, run_job
from hemil.stages.common.plan import StudyPlan
from hemil.stages.registry import STAGES


def do_job(snakemake: Any) -> None:
    """Do the planned job that a script's `snakemake` object stands for."""
    params, (log,), (receipt,) = snakemake.params, snakemake.log, snakemake.output
    with log_to(log):
        if plan := params.get("plan"):
            from hemil.stages.start_run import start_run

            check_gpus(params.gpus)
            return start_run(plan, Path(log).parent.parent)
        plan = StudyPlan.load(params.results)
        allow_code(plan.config.encoders)
        claim = claim_for(params.get("gpu_use"), snakemake.resources, plan.machine.gpu_limit)
        run_job(STAGES[snakemake.wildcards.stage], plan, receipt, snakemake.threads, claim)
