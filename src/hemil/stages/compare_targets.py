"""The table and the report that compare a study's targets."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Product, Schedule
from hemil.stages.common.summaries import SummaryStage, with_failures
from hemil.stages.write_report import WriteReport
from hemil.store import Results
from hemil.store.results import TARGETS_FILE


class CompareTargets(SummaryStage):
    rule, kind, wildcards = "compare_targets", "ranking", ()

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        if self.plan.config.targets:
            reports = schedule.declared[WriteReport]
            yield Product(self.name(), [self.plan.keys[name] for name in reports], reports)

    @staticmethod
    def files(results: Results) -> list[Path]:
        return [results.root / name for name in (TARGETS_FILE, "report.html")]

    def make(self) -> None:
        from hemil import evaluate, report

        plan = self.plan
        tasks = {name: view.task for name, view in plan.views.items() if plan.finished_models(name)}
        evaluate.compare_targets(tasks, plan.results)
        report.write_study_report(with_failures(plan, plan.study), plan.config, plan.results)
