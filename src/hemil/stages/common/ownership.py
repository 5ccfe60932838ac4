"""Before any compute: which files a run will write, and whether any of them is the user's."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hemil.engine import Schedule, product
from hemil.engine.stamps import Stamps
from hemil.errors import HemilError, refuse
from hemil.stages.common.plan import StudyPlan
from hemil.stages.registry import product_files
from hemil.store import Results, read_json, remove, write_text
from hemil.store.files import remove_partial_files
from hemil.store.ledger import Ledger, Mark, entries
from hemil.store.results import RECORDS, SUMMARIES, SUMMARY_FILES, is_result_name

_PAPER_FILE = re.compile(r"README\.md|fig\d\.(png|svg|tsv)|table\d(_imagenet)?\.(md|tex|tsv)")
_FIRST_SUMMARIES = {
    *("predictions.tsv", "fold_predictions.tsv", "site_predictions.tsv"),
    *("metrics.tsv", "site_metrics.tsv", "comparisons.tsv", "report.html", "figures"),
}
_HEADERS = (
    *(b"slide_id\tcohort\tstatus\t", b"slide_id\tpatient_id\tsplit\tfold\n"),
    *(b"encoder\taggregator\t", b"cohort\tsplit\tlevel\t"),
)


def read_provenance(folder: Path) -> dict[str, Any]:
    """Return the provenance of a study's results; nothing if `folder` holds none."""
    with suppress(OSError, HemilError):
        record = read_json(folder / "provenance.json")
        if isinstance(record, dict) and "stage_versions" in record:
            return record
    return {}


def protect_users_files(schedule: Schedule, tables: Iterable[str]) -> None:
    """Refuse a plan that would replace a user's file, or pass over a mask that they have edited."""
    plan, ledger = schedule.plan, Ledger(schedule.plan.results.root)
    assert isinstance(plan, StudyPlan)
    if not ledger.root.exists():
        return
    try:
        adopt(plan.results)
    except OSError:
        return  # A dry run of someone else's study. A real run fails when it starts.
    files = [ledger.root / name for name in tables]
    for name in schedule.makers:
        for path in product_files(plan.results, name):
            if path.suffix == ".zarr" or not path.is_dir():
                files.append(path)
            else:
                # Notes of the user's may stay in a folder.
                described = path / f"{name.partition('/')[0]}.json"
                files += [described, *filter(ledger.has_written, entries(path))]
    inputs = set(map(os.path.normpath, plan.input_paths()))
    refuse(
        [
            f"{file} is named in a sheet, and would be replaced by a result. Copy it elsewhere."
            for file in files
            if os.path.normpath(file.absolute()) in inputs
        ]
    )
    # An edit can leave a file's size as it was, and so its stamp whole.
    for slide_id, slide in plan.slides.items():
        if slide.path:
            files += [plan.results.mask(slide_id), plan.results.tiles(slide_id)]
    ledger.protect(files)


def adopt(results: Results) -> None:
    """Give a ledger to results that an earlier hemil wrote, or that have lost their `.state`."""
    ledger = Ledger(results.root)
    unfinished = results.state / "adopting"
    if ledger.folder.is_dir() and not unfinished.exists():
        return
    if not (sizes := dict(_made_earlier(results))):
        return
    write_text(unfinished, "")
    for file, size in sizes.items():
        mark = Mark.of(file)
        ledger.record(file, mark if size in (None, mark.size) else Mark(size or 0))
    remove(unfinished)


def _made_earlier(results: Results) -> Iterator[tuple[Path, int | None]]:
    """Yield the files that provenance and stamps vouch for, with their sizes where stamped."""
    root, stamps = results.root, Stamps(results).all()
    if provenance := read_provenance(root):
        files = [root / name for name in RECORDS if (root / name).is_file()]
        if "ready" in stamps or not stamps:
            files += _summaries(root)
            files += [file for folder in root.glob("targets/*") for file in _summaries(folder)]
        # It held these and nothing else. A copy that the user made has fewer, or `slides.tsv` too.
        if _FIRST_SUMMARIES <= {path.name for path in root.glob("previous/*")} <= set(SUMMARIES):
            files += _summaries(root / "previous")
        yield from ((file, None) for file in files if _has_our_columns(file))
        for name in _products(provenance) - set(stamps):
            for path in product_files(results, name):
                yield from ((file, None) for file in entries(path) if file.exists())
    elif stamps:  # Of `hemil predict`.
        tables = [root / "slides.tsv", root / "predictions.tsv"]
        yield from ((file, None) for file in tables if file.is_file() and _has_our_columns(file))
    for name, stamp in stamps.items():
        for path in product_files(results, name):
            for file in entries(path):
                size = stamp.sizes.get(str(file.relative_to(root)))
                if size is not None or file.suffix == ".zarr":
                    yield file, size


def _summaries(folder: Path) -> list[Path]:
    files = [folder / name for name in SUMMARIES if (folder / name).is_file()]
    page = (folder / "report.html").read_bytes() if folder / "report.html" in files else b""
    figures = {file: base64.b64encode(file.read_bytes()) for file in folder.glob("figures/*.svg")}
    files += [file for file, shown in figures.items() if shown and shown in page]
    return files + [file for file in folder.glob("paper/*") if _PAPER_FILE.fullmatch(file.name)]


def _has_our_columns(file: Path) -> bool:
    """Tell a result from a sheet that the user has put back in its place."""
    if file.name not in (*RECORDS, *SUMMARY_FILES) or file.suffix != ".tsv":
        return True
    with file.open("rb") as table:
        start = table.read(64)
    return any(start[: len(ours)] == ours[: len(start)] for ours in _HEADERS)


def _products(provenance: dict[str, Any]) -> set[str]:
    config, names = provenance["config"], set()
    per_slide = ["tiles", "stains"]
    targets = [entry["name"] for entry in config.get("targets") or []] or [""]
    for encoder in (entry["name"] for entry in config["encoders"]):
        names.add(product("encoder", encoder))
        per_slide.append(product("bag", encoder))
        for model in ((t, encoder, a["name"]) for t in targets for a in config["aggregators"]):
            names.add(product("model", *model))
            per_slide += [product("scores", *model), product("heatmap", *model)]
    return names | {product(stage, i) for stage in per_slide for i in provenance["fingerprints"]}


def open_ledger(results: Results) -> None:
    """Clear up after killed writers. From here on, writes and removals spare the user's files."""
    remove_partial_files(results.root, lambda name: is_result_name(name) or name == ".state")
    adopt(results)
    Ledger(results.root).folder.mkdir(parents=True, exist_ok=True)
