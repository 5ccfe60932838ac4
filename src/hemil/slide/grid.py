"""The lattice of tiles on a slide."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int64

from hemil.errors import HemilError
from hemil.slide.records import read_record
from hemil.store import Results, write_text

_HEADER = "x\ty\tsize"


@dataclass(frozen=True)
class TileGrid:
    """Where a slide's tiles are."""

    coords: Int64[np.ndarray, "tile 2"]
    """Level-0 x and y of each tile's top left corner."""
    size: int
    """Side of a tile in level-0 pixels."""
    size_px: int
    """Side of a tile as it is read."""
    glass: tuple[int, ...] | None = None
    """The glass's colour. Given that, embedding leaves out tiles of bare glass or of ink."""
    n_under_pen: int = 0
    """The number of further tiles on the tissue, which the mask left out as pen."""


def write_grid(path: Path, grid: TileGrid) -> None:
    lines = (f"{x}\t{y}\t{grid.size}" for x, y in grid.coords.tolist())
    write_text(path, "\n".join([_HEADER, *lines]) + "\n")


def read_grid(results: Results, slide_id: str) -> TileGrid:
    record, path = read_record(results.record(slide_id)), results.tiles(slide_id)
    if record.status != "ok":
        raise HemilError(f"Slide '{slide_id}' is excluded and has no tiles. {record.reason}")
    try:
        table = np.loadtxt(path, np.int64, skiprows=1, ndmin=2).reshape(record.n_tiles, 3)
    except ValueError as error:
        raise HemilError(
            f"{path} is damaged: it should list {record.n_tiles} tiles. Delete it and run again."
        ) from error
    coords, glass = np.ascontiguousarray(table[:, :2]), tuple(record.glass) or None
    return TileGrid(coords, record.size, record.size_px, glass, record.n_under_pen)
