"""What the stages share that sum up a target: its tables, its report and the paper's figures."""

from dataclasses import replace
from typing import ClassVar

from hemil.cohort import Study
from hemil.config import Config
from hemil.engine import Cost, Machine, spread
from hemil.stages.common.plan import StudyPlan, StudyStage
from hemil.store import Results
from hemil.warning import StudyWarning


class SummaryStage(StudyStage):
    wildcards: ClassVar[tuple[str, ...]] = ("target",)
    is_summary = True
    unit = "targets"
    memory_mb = Cost(3000, per_item=0.02, most=32_000)
    minutes = Cost(30, per_item=0.002)

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        return spread(n_products, most=32, workers=machine.cluster_jobs or machine.cores, fewest=4)

    @property
    def rows(self) -> list[str]:
        """An item for each row of a target's predictions."""
        return [*self.plan.slides] * (len(self.plan.models) // len(self.plan.views))


def as_finished(plan: StudyPlan, target: str) -> tuple[Study, Config, Results]:
    """Return a target as its report shows it: led by a model with results, the failed named."""
    _, encoders, aggregators = map(dict.fromkeys, zip(*plan.finished_models(target), strict=True))
    entries = {
        "encoders": list(map(plan.encoder, encoders)),
        "aggregators": list(map(plan.aggregator, aggregators)),
    }
    study = with_failures(plan, plan.views[target], target)
    return study, plan.config.model_copy(update=entries), plan.results.for_target(target)


def with_failures(plan: StudyPlan, study: Study, target: str | None = None) -> Study:
    failed = plan.describe_failures(target)
    warnings = [StudyWarning("A model failed", text, serious=True) for text in failed]
    return replace(study, warnings=[*warnings, *study.warnings])
