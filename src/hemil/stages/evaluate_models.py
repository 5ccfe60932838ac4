"""A target's metrics, and the comparisons of its models."""

from collections.abc import Iterator
from pathlib import Path

from hemil.engine import Product, Schedule
from hemil.stages.collect_predictions import CollectPredictions
from hemil.stages.common.summaries import SummaryStage
from hemil.store import Results
from hemil.store.results import METRIC_FILES


class EvaluateModels(SummaryStage):
    rule, kind = "evaluate_models", "metrics"

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        outlines = [prints.get("annotation") for prints in self.plan.fingerprints.values()]
        for target in self.plan.views:
            tables = CollectPredictions.name(target)
            inputs = (self.plan.keys[tables], outlines)
            yield Product(self.name(target), inputs, [tables], items=self.rows)

    @staticmethod
    def files(results: Results, target: str) -> list[Path]:
        return [results.for_target(target).root / name for name in METRIC_FILES]

    def make(self, target: str) -> None:
        from hemil import evaluate

        plan = self.plan
        evaluate.evaluate_study(plan.views[target], plan.config, plan.results.for_target(target))
