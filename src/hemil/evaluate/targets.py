"""Writes `targets.tsv`, which ranks a study's targets by how well the slides predict them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hemil.evaluate.comparisons import holm
from hemil.evaluate.groups import POOLED
from hemil.evaluate.predictions import Model
from hemil.outcomes import Task
from hemil.outcomes.bootstrap import ALPHA
from hemil.store import Results, Row, read_table, write_table
from hemil.store.results import TARGETS_FILE

MEASURES = ("value", "low", "high", "n")
COLUMNS = (
    *("target", "kind", "encoder", "aggregator", "metric", "chance", *MEASURES),
    *("p", "p_adjusted", "above_chance", "sites_held_out"),
    *(f"test_{name}" for name in ("cohort", *MEASURES)),
)


def compare_targets(tasks: Mapping[str, Task], results: Results) -> None:
    """Rank the targets by their best model of the image, on all out-of-fold patients."""
    lines: list[dict[str, Any]] = []
    for name, task in tasks.items():
        path = results.for_target(name).root / "metrics.tsv"
        about = {"target": name, "kind": task.kind, "metric": task.metric, "chance": task.chance}
        lines.append(about | _best_model(read_table(path) if path.exists() else [], task))
    # The best of several models had as many tries.
    adjusted = holm([line.get("p", np.nan) * line.get("n_models", 1) for line in lines])
    for line, p in zip(lines, adjusted, strict=True):
        line |= {"p_adjusted": p, "above_chance": "yes" if p < ALPHA else "no"}
    # The share of the way from chance to perfect puts the kinds on one scale.
    lines.sort(key=lambda line: (1 - float(line.get("value", "-inf"))) / (1 - line["chance"]))
    write_table(results.root / TARGETS_FILE, COLUMNS, lines)


def _best_model(metrics: list[Row], task: Task) -> dict[str, Any]:
    rows = [
        row
        for row in metrics
        if (row["metric"], row["level"]) == (task.metric, "patient") and row["value"]
        if Model(row["encoder"], row["aggregator"]).is_image_alone
    ]

    def of_split(split: str) -> list[Row]:
        own = [row for row in rows if row["split"] == split]
        return [row for row in own if row["cohort"] == POOLED] or own

    if not (candidates := of_split("val")):
        return {}
    best = max(candidates, key=lambda row: float(row["value"]))
    rows = [row for row in rows if all(row[key] == best[key] for key in Model._fields)]
    line = best | {"p": float(best.get("p") or "nan"), "n_models": len(candidates)}
    for row in of_split("val-sites")[:1]:
        line["sites_held_out"] = row["value"]
    if test := max(of_split("test"), key=lambda row: int(row["n"]), default=None):
        line |= {f"test_{name}": test[name] for name in ("cohort", *MEASURES)}
    return line
