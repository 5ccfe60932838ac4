"""A target's report and its figures."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Facts, Product, Schedule
from hemil.stages.common.mixtures import unknown_scales
from hemil.stages.common.summaries import SummaryStage, as_finished
from hemil.store import Results
from hemil.warning import StudyWarning

logger = logging.getLogger(__name__)


class WriteReport(SummaryStage):
    rule, kind = "write_report", "report"

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        """It waits for all that any stage makes for its target."""
        made = defaultdict(list)
        for stage, names in schedule.declared.items():
            for name in names if "target" in stage.wildcards else ():
                made[stage.parts(name)[0]].append(name)
        for target, uses in made.items():
            inputs = [self.plan.keys[name] for name in uses]
            yield Product(self.name(target), inputs, uses, items=self.rows)

    @staticmethod
    def files(results: Results, target: str) -> list[Path]:
        return [results.for_target(target).root / name for name in ("report.html", "figures")]

    def run(self, names: list[str]) -> None:
        self._notes = unknown_scales(self.plan)
        for note in self._notes:
            logger.warning(note)
        super().run(names)

    def make(self, target: str) -> Facts:
        from hemil import evaluate, report

        study, config, results = as_finished(self.plan, target)
        study.warnings.extend(StudyWarning("Unknown scale", note) for note in self._notes)
        model = results.model(*self.plan.finished_models(target)[0][1:])
        study.warnings.extend(evaluate.covariate_warnings(study, model))
        report.write_report(study, config, results)
        return {"headline": report.headline(study, config, results)}
