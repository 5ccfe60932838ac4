"""Check a study's sheets and slide headers, and estimate its run. Nothing is written."""

import argparse
import contextlib
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.cohort import SlideRow
    from hemil.config import Config

MAX_THREADS = 8
MAX_LISTED = 25


@dataclass(frozen=True)
class _Header:
    slide: "SlideRow"
    area_um2: float = 0.0
    fault: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", type=Path, default=Path(), help="the study's folder (default: here)"
    )


def run(args: argparse.Namespace) -> int:
    from hemil.config import load_config

    if not args.study.is_dir():
        raise HemilError(f"There is no folder {args.study}. Name the folder of a study.")
    with contextlib.chdir(args.study):
        return 0 if check_study(load_config()) else 1


def check_study(config: "Config") -> bool:
    """Print what a run would work on and what would stop it; return whether nothing would."""
    from hemil.cohort import find_obstacles
    from hemil.cohort.checks import missing_inputs
    from hemil.cohort.summary import describe_study
    from hemil.stages.common.mixtures import scale_problems
    from hemil.stages.common.weights import source_problems
    from hemil.stages.inspection.study import open_study, outline_problems
    from hemil.store import Results
    from hemil.wording import counted

    try:
        study = open_study(config, Results(config.results), keep_cache=False)
    except HemilError as error:
        print(error)
        return False
    print(describe_study(study), flush=True)
    reads_slides = any(encoder.reads_slides for encoder in config.encoders)
    headers = _read_headers([s for s in study.slides if s.path and reads_slides], config)
    usable = [header for header in headers if header.fault is None]
    excluded = {header.slide.slide_id for header in headers if header.fault}

    problems = [*missing_inputs(study.slides, config), *study.obstacles]
    if len(excluded) > config.max_excluded * len(study.slides):
        problems.append(
            f"{len(excluded):,} of {counted(len(study.slides), 'slide')} would be excluded, and "
            f"`max_excluded` allows {config.max_excluded * 100:g}%. See the reasons above."
        )
    elif excluded and not problems:
        kept = replace(study, slides=[s for s in study.slides if s.slide_id not in excluded])
        problems = [
            f"Target '{view.task.name}', without the excluded slides: {text}"
            for view in map(kept.for_target, kept.targets)
            for text in find_obstacles(view)
        ]
    problems += source_problems(config, study) + outline_problems(study, config)
    problems += scale_problems(config, study)

    if usable:
        _section("Scanners and scales", _scanners(usable))
        _section("Rough estimate, for a run from nothing", _estimate(usable, config))
    _section("Slides that would be excluded", _faults(headers))
    _section("Warnings", [warning.text for warning in study.all_warnings])
    _section("Problems", problems)
    print("\nFix the problems before you train." if problems else "\nReady. Next: hemil run")
    return not problems


def _section(title: str, lines: list[str]) -> None:
    if lines:
        print("\n  ".join([f"\n{title}", *lines]))


def _read_headers(slides: list["SlideRow"], config: "Config") -> list[_Header]:
    if not slides:
        return []
    from hemil.progress import Progress
    from hemil.slide import open_slide
    from hemil.slide.tiling import tile_size

    def read(row: "SlideRow") -> _Header:
        try:
            with open_slide(Path(str(row.path)), row.mpp) as slide:
                tile_size(slide, config.tiles)  # Refuses a scan that is too coarse.
                *_, width, height = slide.bounds
                return _Header(row, width * height * slide.mpp**2)
        except HemilError as error:
            return _Header(row, fault=str(error))

    headers, progress = [], Progress("Reading headers", len(slides), "slides")
    # The threads mostly wait for the disk, which is often a network's.
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for header in pool.map(read, slides):
            headers.append(header)
            progress.advance()
    return headers


def _faults(headers: list[_Header]) -> list[str]:
    """List each reason once, above the slides that share it."""
    reasons: dict[str, list[str]] = {}
    for header in headers:
        if header.fault:
            row = f"  {header.slide.slide_id} ({header.slide.place})"
            reasons.setdefault(header.fault, []).append(row)
    lines = []
    for reason, rows in reasons.items():
        lines += [reason, *rows[:MAX_LISTED]]
        if len(rows) > MAX_LISTED:
            lines.append(
                f"  and {len(rows) - MAX_LISTED:,} more; `hemil run tiles` lists all in slides.tsv"
            )
    return lines


def _scanners(headers: list[_Header]) -> list[str]:
    counts = Counter(header.slide.scanner for header in headers)
    return [f"{count:>7,}  {name}" for name, count in counts.most_common()]


def _estimate(headers: list[_Header], config: "Config") -> list[str]:
    from hemil.cohort.estimate import describe_estimate

    return describe_estimate([(h.area_um2, h.slide.is_training) for h in headers], config)
