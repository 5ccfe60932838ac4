"""What the public cohorts' tables leave unsaid: the GDC's manifests and Camelyon16's reference."""

import re
from collections.abc import Collection
from pathlib import Path

from hemil.cohort.header import Table
from hemil.spelling import column_key, name_key

_GDC_COLUMNS = {"id", "filename", "md5", "size"}
_TCGA_PROJECT = re.compile(r"TCGA[-_]([A-Z]{2,4})(?![A-Za-z])")
# Sample types 10 to 19 are normal tissue.
TCGA_NORMAL = re.compile(r"TCGA-\w\w-\w{4}-1\d", re.IGNORECASE)
_CAMELYON16_SLIDE = re.compile(r"(normal|tumor|test)_\d{3}(?:\.\w+)?", re.IGNORECASE)


def is_manifest(table: Table) -> bool:
    return {column_key(name) for name in table.columns} >= _GDC_COLUMNS


def tcga_projects(paths: list[Path]) -> dict[Path, str]:
    return {path: match[1] for path in paths if (match := _TCGA_PROJECT.search(path.name))}


def manifest_labels(paths: list[Path]) -> dict[Path, str]:
    """Return the class that each manifest's name gives: its TCGA project, or its own words."""
    words = {path: re.findall(r"[^\W\d_][^\W_]*", path.stem) for path in paths}
    projects = tcga_projects(paths)
    if len(projects) == len(paths) and (len(paths) == 1 or len(set(projects.values())) > 1):
        return projects
    return {
        path: "-".join(word for word in own if not all(word in other for other in words.values()))
        for path, own in words.items()
    }


def is_camelyon16_label(table: Table, slide_column: int, column: int) -> bool:
    """Its tables also give each metastasis' size and type, which are not the task."""
    return {name_key(text) for text in table.values(column)} == {"normal", "tumor"} and all(
        map(_CAMELYON16_SLIDE.fullmatch, table.values(slide_column))
    )


def camelyon16_splits(slide_ids: Collection[str]) -> dict[str, str]:
    """Return the official splits, which only the names tell; none unless both are present."""
    splits = {}
    for slide_id in slide_ids:
        if not (match := _CAMELYON16_SLIDE.fullmatch(slide_id)):
            return {}
        splits[slide_id] = "test" if match[1].lower() == "test" else "train"
    return splits if len(set(splits.values())) == 2 else {}
