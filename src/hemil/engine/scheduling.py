"""Turning products that are out of date into jobs."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hemil.engine.fingerprints import digest, files_under
from hemil.engine.plan import Job, Plan
from hemil.engine.stamps import Stamp
from hemil.slide import slide_files

# Raise a stage's version when a change to the library changes what the stage makes.
VERSIONS = {
    "tiles": 1,
    "stains": 1,
    "weights": 1,
    "encoder": 1,
    "bag": 1,
    "fold": 3,
    "model": 1,
    "scores": 1,
    "heatmap": 1,
    "ready": 1,
}
MIN_BATCH = 8  # Fewer slides do not repay a job's start-up.
LIGHT_JOB_FACTOR = 8  # Predicting or drawing a slide is far less work than embedding it.


class Schedule:
    """Adds keys and jobs to a plan, and remembers which job makes which product."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stamps: dict[str, Stamp] = {}
        """Of the products that are up to date."""
        self.makers: dict[str, str] = {}
        """The receipt of the job that makes each of the others."""
        self._sizes: dict[str, int] = {}

    def is_due(
        self, name: str, *inputs: object, keep: Callable[[Stamp], bool] = lambda _: True
    ) -> bool:
        """Set a product's key from all that it depends on; return whether it must be made."""
        self.plan.keys[name] = digest(name, VERSIONS[name.split("/")[0]], *inputs)
        stamp = self.plan.made(name)
        if stamp and keep(stamp) and all(map(self._is_excluded, stamp.facts.get("without", []))):
            self.stamps[name] = stamp
            return False
        if stamp:
            self.plan.revoked.add(name)
        return True

    def _is_excluded(self, name: str) -> bool:
        """A product made `without` an excluded slide holds only while that stays excluded."""
        return name in self.stamps and bool(self.stamps[name].excluded)

    def identity(self, name: str) -> str:
        """Tell apart two makings of a product whose key does not fix its bytes.

        Weights that are trained or downloaded anew may differ, so all that used them is redone.
        """
        stamp = self.stamps.get(name)
        return f"{self.plan.keys[name]} {stamp.run if stamp else self.plan.run}"

    def add(
        self,
        rule: str,
        name: str,
        *,
        makes: Iterable[str] = (),
        uses: Iterable[str] = (),
        after: Iterable[str] = (),
        slide_ids: Iterable[str] = (),
        **details: Any,
    ) -> str:
        """Add a job that waits for the products it `uses` and the receipts in `after`."""
        needs = {self.makers[used] for used in uses if used in self.makers} | set(after)
        ids = list(slide_ids)
        receipt = self.plan.receipt(rule, name)
        self.plan.jobs[receipt] = Job(
            rule,
            name,
            sorted(needs) or [self.plan.start],
            ids,
            input_mb=sum(map(self._input_bytes, ids)) >> 20,
            **details,
        )
        self.makers.update(dict.fromkeys(makes, receipt))
        return receipt

    def add_batches(
        self,
        rule: str,
        prefix: str,
        slide_ids: list[str],
        *,
        makes: Callable[[str], str],
        uses: Callable[[str], Iterable[str]] = lambda _: (),
        workers: int = 1,
        per_job: int | None = None,
        **details: Any,
    ) -> None:
        """Spread slides evenly over jobs: enough for the `workers`, and none over `per_job`."""
        n_slides = len(slide_ids)
        per_job = per_job or self.plan.config.slides_per_job
        n_jobs = max(-(-n_slides // per_job), min(workers, n_slides // MIN_BATCH))
        for number in range(n_jobs):
            batch = slide_ids[n_slides * number // n_jobs : n_slides * (number + 1) // n_jobs]
            self.add(
                rule,
                f"{prefix}{number}",
                makes=map(makes, batch),
                uses=[used for slide_id in batch for used in uses(slide_id)],
                slide_ids=batch,
                **details,
            )

    def _input_bytes(self, slide_id: str) -> int:
        if slide_id not in self._sizes:
            slide = self.plan.slides[slide_id]
            files: list[Path] = []
            if slide.path:
                files = slide_files(slide.path)
            elif slide.features:
                files = files_under(slide.features)
            self._sizes[slide_id] = sum(file.stat().st_size for file in files)
        return self._sizes[slide_id]
