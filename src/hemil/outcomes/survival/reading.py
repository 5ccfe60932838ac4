"""A column of times and one of events."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import median

import numpy as np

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
from hemil.outcomes.survival import Survival
from hemil.outcomes.survival.events import name_words, read_event
from hemil.outcomes.survival.settings import SurvivalSettings
from hemil.spelling import is_empty
from hemil.wording import counted, listed, significant

# With fewer, the 95% interval of a c-index is wider than about ±0.15.
FEW_TEST_EVENTS = 20
A_YEAR = {"days": 365, "weeks": 52, "months": 12, "years": 1}
YEARS = (1, 3, 5)
FollowUp = tuple[float, bool]


def _n_events(slides: Slides) -> int:
    return sum(event for _, event in per_patient(slides))


def _magnitude(slides: Slides) -> float | None:
    return magnitude([time for time, _ in per_patient(slides)])


class SurvivalReader(Reader[SurvivalSettings]):
    def read(self, entries: list[Entry], header: list[str]) -> None:
        time_column, event_column = self.settings.columns
        times = numbers_in(entries, time_column, self.problems)
        meanings = {
            text: read_event(text, is_censorship=bool(self.settings.censored))
            for text in {entry.cells[event_column] for entry in entries}
            if not is_empty(text)
        }
        patients: dict[str, dict[FollowUp, str]] = defaultdict(dict)
        n_partial = 0
        for entry in entries:
            time, text = times.get(entry.slide_id), entry.cells[event_column]
            event = meanings.get(text)
            if time is not None and time < 0:
                self.problems.append(
                    f"{entry.place}: {time_column} '{entry.cells[time_column]}' is negative. "
                    "Correct it, or empty the cell."
                )
            if event is None and text in meanings:
                self.problems.append(
                    f"{entry.place}: {event_column} '{text}' does not say whether there was an "
                    "event. Use 1 and 0, or Dead and Alive; or empty the cell."
                )
            if time is not None and event is not None:
                self.outcomes[entry.slide_id] = time, event
                patients[entry.patient_id].setdefault((time, event), entry.place)
            n_partial += (time is None) != (event is None)
        self.problems += [
            f"Patient '{patient}' has different outcomes in {time_column} and {event_column}: "
            + listed(
                f"{'an event' if event else 'censored'} at {time:g} ({place})"
                for (time, event), place in found.items()
            )
            + ". Give all slides of a patient the same time and event."
            for patient, found in patients.items()
            if len(found) > 1
        ]
        if n_partial:
            self.warn(
                "Incomplete follow-up",
                f"Only one of {time_column} and {event_column} is filled in for "
                f"{counted(n_partial, 'slide')}, left unlabelled. A patient with no "
                "event needs the time of the last follow-up.",
                serious=n_partial > len(self.outcomes) / 10,
            )

    def task(self, training: Slides) -> Survival:
        own, known = self.settings, per_patient(training)
        unit = own.unit or min(name_words(own.time) & A_YEAR.keys(), default=None)
        longest = max((time for time, _ in known), default=0)
        if late := [f"{at:g}" for at in own.horizons or () if known and at > longest]:
            self.warn(
                "A horizon is beyond the follow-up",
                f"No training patient is followed beyond {longest:g}, so survival at "
                f"{listed(late)} is left empty. Give `horizons` in the unit of '{own.time}'.",
            )
        year = A_YEAR.get(f"{(unit or '').lower().removesuffix('s')}s", np.inf)
        horizons = own.horizons or [n * year for n in YEARS if n * year < longest]
        if not horizons:
            times = [time for time, event in known if event and time] or [1]
            horizons = [float(f"{at:.2g}") for at in np.quantile(times, [0.25, 0.5, 0.75])]
        chosen = {"event": own.columns[1], "unit": unit, "horizons": sorted(set(horizons))}
        return Survival(**own.model_dump() | chosen, magnitude=_magnitude(training))

    def other_unit(self, task: Survival, slides: Slides) -> str | None:
        return other_unit(task.time, _magnitude(slides), task.magnitude)

    def strata(self, outcomes: Sequence[FollowUp]) -> list[str]:
        return ["event" if event else "censored" for _, event in outcomes]

    def too_few(self, slides: Slides, training: Slides, n_folds: int) -> str | None:
        if _n_events(training) >= max(n_folds, 2):
            return None
        return (
            f"Too few events for {counted(n_folds, 'fold')}: the training patients have "
            f"{_n_events(training)}, of {_n_events(slides)} in all, and each fold needs one. "
            f"Check '{self.settings.columns[1]}', add patients, or lower `evaluation.folds`."
        )

    def lacking(self, fold: Collection[FollowUp]) -> str | None:
        return None if any(event for _, event in fold) else "no event"

    def weak_test(self, slides: Slides) -> str | None:
        if (n_events := _n_events(slides)) >= FEW_TEST_EVENTS:
            return None
        effect = "its metrics are very uncertain" if n_events else "it has no c-index"
        return f"{counted(n_events, 'event')}, so {effect}"

    def association(self, sites: Sequence[str], outcomes: Sequence[FollowUp]) -> Association:
        """Compare log-rank scores, so that a site's longer follow-up is not taken for risk."""
        time, event = np.array(outcomes, np.float64).reshape(-1, 2).T
        _, at, n_leaving = np.unique(time, return_inverse=True, return_counts=True)
        hazard = np.cumsum(np.bincount(at, event) / np.cumsum(n_leaving[::-1])[::-1])
        return correlation_ratio(sites, (event - hazard[at]).tolist())

    def counts(self, slides: Slides) -> dict[str, str]:
        times = [time for time, _ in per_patient(slides)]
        if not times:
            return {}
        n_events = _n_events(slides)
        return {
            "events": f"{n_events:,}",
            "censored": f"{len(times) - n_events:,}",
            "median time": significant(median(times)),
            "longest": significant(max(times)),
        }

    def describe(self, task: Survival) -> str:
        return (
            f"Survival is predicted at {listed(task.horizon_names)} {task.unit or ''}".strip() + "."
        )


READER = SurvivalReader
