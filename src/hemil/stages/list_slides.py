"""`slides.tsv`: which slides are used, and why the others are not."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from hemil.engine import Cost, Product, Schedule, Stamp, product
from hemil.errors import HemilError
from hemil.stages.common.plan import StudyPlan, StudyStage
from hemil.store import Results, Row, read_table, write_table

logger = logging.getLogger(__name__)
FLAWS = ("blurred", "inked")
COLUMNS = ("slide_id", "cohort", "status", "reason", "mpp", "tiles", *FLAWS)
N_SHOWN = 10
LISTED = "listing/embeddings"


def _path(plan: StudyPlan) -> Path:
    return plan.results.root / "slides.tsv"


def _rows(plan: StudyPlan, find: Callable[[str], Stamp | None]) -> list[Row]:
    reads_slides = any(encoder.reads_slides for encoder in plan.config.encoders)
    rows = []
    for slide_id, slide in plan.slides.items():
        names = [product("bag", encoder.name, slide_id) for encoder in plan.config.encoders]
        if reads_slides:
            names = [product("tiles", slide_id), *names, product("stains", slide_id)]
        stamps = [stamp for stamp in map(find, names) if stamp]
        reason = next((stamp.excluded for stamp in stamps if stamp.excluded), "")
        facts = stamps[0].facts if stamps else {}
        # Embedding sees each tile, and may leave some out.
        facts = next((stamp.facts for stamp in stamps if FLAWS[0] in stamp.facts), facts)
        rows.append(
            {
                "slide_id": slide_id,
                "cohort": slide.cohort,
                "status": "excluded" if reason else "ok",
                "reason": reason,
                "mpp": f"{facts['mpp']:.6g}" if facts.get("mpp") else "",
                "tiles": str(facts.get("n_tiles", "")),
                **{flaw: f"{facts[flaw]:.3g}" if flaw in facts else "" for flaw in FLAWS},
            }
        )
    return rows


def _is_listed(plan: StudyPlan, find: Callable[[str], Stamp | None]) -> bool:
    """Whether `slides.tsv` already says what the stamps say."""
    try:
        return read_table(_path(plan)) == _rows(plan, find)
    except (FileNotFoundError, ValueError):
        return False


class ListSlides(StudyStage):
    """It runs after tiling, or after embedding, which can find corrupt a slide that was tiled."""

    rule, kind, wildcards, is_summary = "list_slides", "listing", ("step",), True
    memory_mb = Cost(1000)

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        is_done, uses = _is_listed(self.plan, schedule.stamps.get), list[str]()
        for step, kinds in {"tiles": ("tiles/", "stains/"), "embeddings": ("bag/",)}.items():
            uses = uses + [name for name in self.plan.keys if name.startswith(kinds)]
            yield Product(self.name(step), uses=uses, batch=step, is_done=is_done)

    def make(self, step: str) -> None:
        rows, path = _rows(self.plan, self.plan.made), _path(self.plan)
        write_table(path, COLUMNS, rows)
        if n_excluded := sum(row["status"] == "excluded" for row in rows):
            logger.warning(f"{n_excluded} of {len(rows)} slides are excluded; {path} says why.")


def usable_slides(results: Results) -> list[str]:
    rows = read_table(results.study_root / "slides.tsv")
    return [row["slide_id"] for row in rows if row["status"] == "ok"]


def refuse_many_exclusions(plan: StudyPlan) -> None:
    """Stop before training on what is left of a study that has lost too many slides."""
    rows = _rows(plan, plan.made)
    excluded = [row for row in rows if row["status"] == "excluded"]
    if len(excluded) > plan.config.max_excluded * len(rows):
        write_table(_path(plan), COLUMNS, rows)
        shown = [f"  {row['slide_id']}: {row['reason']}" for row in excluded[:N_SHOWN]]
        raise HemilError(
            f"Training does not start: {len(excluded)} of {len(rows)} slides are excluded, over "
            f"the {plan.config.max_excluded:.0%} that `max_excluded` allows. Mend them or take "
            f"them off the sheet ({_path(plan)} lists all), or raise `max_excluded`.\n"
            + "\n".join(shown)
        )
