"""`slides.tsv`: which slides are used, and why the others are not."""

import logging
from collections.abc import Callable
from pathlib import Path

from hemil.engine.plan import Job, Plan, product
from hemil.engine.stamps import Stamp
from hemil.errors import HemilError
from hemil.store import Row, read_table, write_table

logger = logging.getLogger(__name__)
FLAWS = ("blurred", "inked")
COLUMNS = ("slide_id", "cohort", "status", "reason", "mpp", "tiles", *FLAWS)
N_SHOWN = 10


def _path(plan: Plan) -> Path:
    return plan.results.root / "slides.tsv"


def _rows(plan: Plan, find: Callable[[str], Stamp | None]) -> list[Row]:
    reads_slides = any(encoder.kind != "imported" for encoder in plan.config.encoders)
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


def is_listed(plan: Plan, find: Callable[[str], Stamp | None]) -> bool:
    """Whether `slides.tsv` already says what the stamps say."""
    try:
        return read_table(_path(plan)) == _rows(plan, find)
    except (FileNotFoundError, ValueError):
        return False


def list_slides(plan: Plan, job: Job, threads: int) -> None:
    rows = _rows(plan, plan.made)
    write_table(_path(plan), COLUMNS, rows)
    if n_excluded := sum(row["status"] == "excluded" for row in rows):
        logger.warning(f"{n_excluded} of {len(rows)} slides are excluded; {_path(plan)} says why.")


def refuse_many_exclusions(plan: Plan) -> None:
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
