"""One model's failure holds back no other: the run goes on without it, and fails at its end."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.device import UnusableGpu
from hemil.engine.plan import Job, Plan
from hemil.errors import HemilError
from hemil.store import write_text

logger = logging.getLogger(__name__)
FAILED = "No results for the model"
Model = tuple[str, str]


def _record(plan: Plan, model: Model) -> Path:
    return plan.results.state.joinpath("runs", plan.run, "failed", *model)


def failures(plan: Plan) -> dict[Model, str]:
    """Return why each model that has failed in this run did so."""
    records = {model: _record(plan, model) for model in plan.models}
    return {model: path.read_text("utf-8") for model, path in records.items() if path.exists()}


def describe_failures(plan: Plan) -> list[str]:
    by_cause = defaultdict(list)
    for model, cause in failures(plan).items():
        by_cause[cause].append("/".join(model))
    return [
        f"{FAILED}{'s' * (len(names) > 1)} {', '.join(names)}: {cause}"
        for cause, names in by_cause.items()
    ]


def attempt(plan: Plan, job: Job, work: Callable[[], None]) -> None:
    """Do a job. If it fails and some model does not need it, note that and let the run go on."""
    served = [m for m in plan.models if job.encoder == m[0] and job.aggregator in ("", m[1])]
    if served and set(served) <= set(failures(plan)):
        logger.info("Skipped, because its model has failed.")
        return
    try:
        work()
    except (OSError, MemoryError, UnusableGpu):
        raise  # The machine's fault, which a cluster's retry may mend.
    except Exception as error:
        if len(served) in (0, len(plan.models)):
            raise
        logger.exception("The job failed.")
        cause = str(error) if isinstance(error, HemilError) else f"{type(error).__name__}: {error}"
        logger.warning(f"{job.rule} {job.name} failed, and the other models go on. {cause}")
        for model in served:
            write_text(_record(plan, model), cause)


def finished_models(plan: Plan) -> list[Model]:
    failed = failures(plan)
    return [model for model in plan.models if model not in failed]


def as_finished(plan: Plan) -> tuple[Study, Config]:
    """Return the study as the report shows it: led by a model with results, the failed named."""
    models = finished_models(plan)
    encoders, aggregators = map(dict.fromkeys, zip(*models, strict=True))
    entries = {
        "encoders": list(map(plan.encoder, encoders)),
        "aggregators": list(map(plan.aggregator, aggregators)),
    }
    warnings = [*describe_failures(plan), *plan.study.warnings]
    return replace(plan.study, warnings=warnings), plan.config.model_copy(update=entries)
