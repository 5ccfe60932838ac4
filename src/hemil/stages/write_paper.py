"""The paper's tables and figures."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Product, Schedule
from hemil.stages.common.summaries import SummaryStage, as_finished
from hemil.stages.write_report import WriteReport
from hemil.store import Results


class WritePaper(SummaryStage):
    rule, kind = "write_paper", "paper"

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for target in self.plan.views if self.plan.config.paper else ():
            report = WriteReport.name(target)
            yield Product(self.name(target), [self.plan.keys[report]], [report], items=self.rows)

    @staticmethod
    def files(results: Results, target: str) -> list[Path]:
        folder = results.for_target(target).root / "paper"
        return [folder / "README.md", folder]

    def make(self, target: str) -> None:
        from hemil.report.paper import write_paper

        write_paper(*as_finished(self.plan, target))
