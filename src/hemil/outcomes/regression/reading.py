"""A column of measured values."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from statistics import median

from hemil.outcomes.association import Association, correlation_ratio
from hemil.outcomes.reading import (
    Entry,
    Reader,
    Slides,
    magnitude,
    numbers_in,
    other_unit,
    per_patient,
)
from hemil.outcomes.regression import Regression
from hemil.outcomes.regression.settings import RegressionSettings
from hemil.wording import counted, significant

# With fewer, the 95% interval of a correlation of 0.5 is wider than about ±0.3.
FEW_TEST_PATIENTS = 30
N_STRATA = 4


def _ranks(values: Sequence[float]) -> list[float]:
    """Return ranks between 0 and 1. Ties share their mean."""
    ordered = sorted(values)
    return [(bisect_left(ordered, v) + bisect_right(ordered, v)) / 2 / len(values) for v in values]


class ValueReader(Reader[RegressionSettings]):
    def read(self, entries: list[Entry], header: list[str]) -> None:
        self.outcomes = {**numbers_in(entries, self.settings.columns[0], self.problems)}

    def task(self, training: Slides) -> Regression:
        return Regression(**self.settings.model_dump(), magnitude=magnitude(per_patient(training)))

    def other_unit(self, task: Regression, slides: Slides) -> str | None:
        return other_unit(self.settings.columns[0], magnitude(per_patient(slides)), task.magnitude)

    def strata(self, outcomes: Sequence[float]) -> list[str]:
        return [str(int(rank * N_STRATA)) for rank in _ranks(outcomes)]

    def too_few(self, slides: Slides, training: Slides, n_folds: int) -> str | None:
        values, least = per_patient(training), 2 * max(n_folds, 2)
        if len(values) < least:
            return (
                f"Too few patients for {counted(n_folds, 'fold')}: {least} training patients need "
                f"a value, and {len(values)} have one. Add patients, or lower `evaluation.folds`."
            )
        return f"Every training value is {values[0]:g}." if len(set(values)) == 1 else None

    def lacking(self, fold: Collection[float]) -> str | None:
        return "no two different values" if len(set(fold)) < 2 else None

    def weak_test(self, slides: Slides) -> str | None:
        if (n_patients := len({slide.patient_id for slide in slides})) >= FEW_TEST_PATIENTS:
            return None
        return f"only {counted(n_patients, 'patient')}, so its metrics are very uncertain"

    def association(self, sites: Sequence[str], outcomes: Sequence[float]) -> Association:
        return correlation_ratio(sites, _ranks(outcomes))

    def counts(self, slides: Slides) -> dict[str, str]:
        values = per_patient(slides)
        summaries = {"min": min, "median": median, "max": max}
        return {name: significant(of(values)) for name, of in summaries.items() if values}  # type: ignore[operator]


READER = ValueReader
