"""What tiling found out about a slide."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from hemil.store.files import check_format, read_json, write_json

FORMAT_VERSION = 1
COLOUR_RULE = "as-stored"
"""Pixels are used as the scanner stored them: no ICC profile is applied, at any level."""

Bounds = tuple[int, int, int, int]
"""x, y, width and height of the scanned area, in level-0 pixels."""


@dataclass(frozen=True)
class SlideRecord:
    """A slide's geometry and tile count, or why it is excluded. What is unknown is 0 or `None`."""

    status: Literal["ok", "excluded"]
    reason: str = ""
    mpp: float | None = None
    width: int = 0
    height: int = 0
    bounds: Bounds = (0, 0, 0, 0)
    scanner: str = ""
    n_tiles: int = 0
    size: int = 0
    """Side of a tile in level-0 pixels."""
    size_px: int = 0
    tissue_share: float = 0.0
    """Share of the scanned area that the mask keeps."""
    notes: list[str] = field(default_factory=list)
    n_scenes: int = 1
    glass: list[int] = field(default_factory=list)
    """Red, green and blue of the glass; empty under mask rules that keep every tile."""
    n_under_pen: int = 0
    """Tiles on the tissue that the mask left out as pen."""


def write_record(path: Path, record: SlideRecord) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **asdict(record)})


def read_record(path: Path) -> SlideRecord:
    fields = read_json(path)
    check_format(path, fields.pop("format_version", None), FORMAT_VERSION)
    return SlideRecord(**{**fields, "bounds": tuple(fields["bounds"])})
