"""Sheets with empty files behind them, for tests that never open a slide."""

import csv
from pathlib import Path

from hemil.cohort import load_study, read_sheets, save_splits
from hemil.config import parse_config
from hemil.store import Results


def touch(folder: Path, *names: str) -> Path:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def write_sheet(path: Path, rows: list[dict], delimiter: str = "\t") -> Path:
    """Write rows and touch their slides. A row with no `path` gets one from its `slide_id`."""
    rows = [row if "path" in row else {**row, "path": f"{row['slide_id']}.svs"} for row in rows]
    touch(path.parent, *(row["path"] for row in rows))
    with path.open("w", encoding="utf-8", newline="") as file:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(file, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def patients(counts: dict[str, int], prefix: str = "", n_slides: int = 1, **cells) -> list[dict]:
    """Return the rows of so many patients of each class."""
    return [
        {
            "slide_id": f"{prefix}{label}{number}-{slide}",
            "patient_id": f"{prefix}{label}{number}",
            "label": label,
            **cells,
        }
        for label, count in counts.items()
        for number in range(count)
        for slide in range(n_slides)
    ]


def rows_of(paths):
    """Return the rows of some sheets, each with its label."""
    sheets = read_sheets(paths, parse_config({}).named_targets)
    return [row.but(outcome=sheets.readers[""].outcomes.get(row.slide_id)) for row in sheets.rows]


def study_of(folder: Path, *sheets: list[dict], label=None, config=None, **evaluation):
    """Load the sheets as a study and save its splits, as a run does."""
    paths = [write_sheet(folder / f"cohort{i}.tsv", rows) for i, rows in enumerate(sheets)]
    config = parse_config(
        {"samples": paths, "label": label, "evaluation": evaluation, **(config or {})}
    )
    results = Results(folder / "results")
    study = load_study(config, results)
    save_splits(study, config, results)
    return study


def places(study) -> dict[str, tuple]:
    return {slide.slide_id: (slide.split, slide.fold) for slide in study.slides}
