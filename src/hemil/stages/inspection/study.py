"""A study with what only its files can tell: which slides are copies, and what scanned each."""

import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hemil.cohort import SlideRow, Study, load_study
from hemil.config import Config
from hemil.engine.fingerprints import digest, files_under
from hemil.errors import HemilError
from hemil.progress import Progress
from hemil.stages.inspection.lookalikes import near_in_detail, near_in_tone
from hemil.store import Results, read_json, write_json

MAX_THREADS = 8
File = tuple[str, Path]
"""A sheet's column, and a path in it."""


def open_study(config: Config, results: Results, *, keep_cache: bool = True) -> Study:
    """Read the sheets, look into their files, and give each slide its split."""
    return load_study(config, results, partial(_look, results.state / "looks.json", keep_cache))


def outline_problems(study: Study, config: Config) -> list[str]:
    """Return what would keep the heatmaps from being scored against the `annotation` files."""
    if not (paths := [slide.annotation for slide in study.slides if slide.annotation]):
        return []
    from hemil.slide import annotation_problems  # Loads Shapely.

    views = (view for view in map(study.for_target, study.targets) if view.task.has_lesions)
    lesions = config.evaluation.lesion_classes
    problems = (
        text for view in views for text in annotation_problems(paths, lesions, view.classes)
    )
    return list(dict.fromkeys(problems))


def scanner_name(make: str, mpp: float) -> str:
    return f"{make or 'unknown scanner'} at {mpp:.2g} mpp"


def _files(row: SlideRow) -> list[File]:
    return [(name, path) for name in ("path", "features") if (path := getattr(row, name))]


def _look(cache: Path, keep_cache: bool, rows: list[SlideRow]) -> list[SlideRow]:
    known: dict[str, Any] = {}
    with suppress(FileNotFoundError, HemilError):
        known = read_json(cache)
    asked: dict[str, Any] = {}
    statuses = {file: _status(*file) for row in rows for file in _files(row)}

    def ask(question: str, files: list[File], n_threads: int) -> dict[File, Any]:
        keys = {file: f"{question} {statuses[file]}" for file in files}
        asked.update({key: known[key] for key in keys.values() if key in known})
        new = [file for file in files if keys[file] not in known]
        progress = Progress("Looking into new files", len(new), "files")
        with ThreadPoolExecutor(min(n_threads, os.cpu_count() or 1)) as pool:
            for file, answer in zip(new, pool.map(partial(_answer, question), new), strict=True):
                if answer is not None:
                    asked[keys[file]] = answer
                progress.advance()
        return {file: asked[key] for file, key in keys.items() if key in asked}

    glances = ask("glance", list(statuses), MAX_THREADS)
    # Only files that are alike at a glance are read further.
    n_alike = Counter(sketch for sketch, *_ in glances.values())
    contents = {file: sketch for file, (sketch, *_) in glances.items()}
    tones = {file: (shape, greys) for file, (_, shape, greys, *_) in glances.items() if greys}
    alike = [file for file, sketch in contents.items() if n_alike[sketch] > 1]
    read = ask("content", list(dict.fromkeys([*alike, *near_in_tone(tones)])), 1)
    contents |= {file: read[file][0] if file in read else None for file in alike}
    details = {file: (tones[file][0], detail) for file, (_, detail) in read.items() if detail}
    looks = {file: shape for file, (_, shape, *_) in glances.items() if file not in tones}
    looks |= {file: str(first) for file, first in near_in_detail(details).items()}
    if keep_cache and asked != known:
        with suppress(OSError):  # A dry run of someone else's study needs no cache.
            write_json(cache, asked)

    def described(row: SlideRow) -> SlideRow:
        *_, make, mpp = glances.get(_files(row)[0], ("", None))
        mpp = row.mpp or mpp
        same, like = (tuple(filter(None, map(each.get, _files(row)))) for each in (contents, looks))
        spacing = None if row.path else make or None
        scanner = scanner_name(make, mpp) if mpp else spacing
        return replace(row, scanner=scanner, contents=same, looks=like)

    return list(map(described, rows))


def _status(column: str, path: Path) -> str:
    stats = map(Path.stat, files_under(path))
    return digest(column, str(path), [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats])


def _answer(question: str, file: File) -> Any:
    """Return `None` for a faulty file: tiling or importing says what is wrong with it."""
    from hemil.stages.inspection import (
        likeness,  # Loads the readers, which a planned study does not need.
    )

    readers: dict[tuple[str, str], Callable[[Path], Any]] = {
        ("glance", "path"): likeness.glance_at_slide,
        ("glance", "features"): likeness.glance_at_bag,
        ("content", "path"): likeness.slide_content,
        ("content", "features"): likeness.bag_content,
    }
    try:
        return readers[question, file[0]](file[1])
    except HemilError:
        return None
