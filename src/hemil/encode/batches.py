"""Reads slides into batches of tiles. No batch spans two slides, so none depends on its job."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int64

from hemil import slide as slides
from hemil.encode.spec import Spec, Tiles
from hemil.errors import UnusableSlide

if TYPE_CHECKING:
    from hemil.slide import Quality, TileGrid


@dataclass(frozen=True)
class SlideTiles:
    """The tiles to embed from one slide file."""

    path: Path
    mpp: float | None
    """Overrides the file's scale."""
    grid: "TileGrid"


@dataclass(frozen=True)
class Batch:
    item: SlideTiles
    rows: Int64[np.ndarray, " tile"]
    """Row numbers in the grid."""
    tiles: Tiles


@dataclass(frozen=True)
class End:
    """Follows a slide's last batch."""

    item: SlideTiles
    outcome: float | UnusableSlide
    """The scale at which the slide was read, or why it could not be."""
    judged: list[tuple[np.ndarray, "Future[Quality]"]] = field(default_factory=list)
    """Each block's rows in the grid, and what its tiles show."""

    def quality(self) -> "Quality":
        """Return what each tile of the grid shows."""
        order = np.argsort(np.concatenate([rows for rows, _ in self.judged]))
        columns = zip(*(future.result() for _, future in self.judged), strict=True)
        return slides.Quality(*(np.concatenate(column)[order] for column in columns))


def read_batches(
    items: Iterable[SlideTiles], spec: Spec, batch_size: Callable[[int], int], threads: int
) -> Generator[list[Batch | End], None, None]:
    """Yield batches, ready for the network, as soon as their tiles are decoded."""
    with ThreadPoolExecutor(threads, "resize") as pool:
        each = pool.map if threads > 1 else map

        def prepared(slide: "slides.Slide", end: End) -> Iterator[tuple[np.ndarray, Tiles]]:
            grid = end.item.grid
            mpp = slide.mpp * grid.size / grid.size_px
            for rows, tiles in slides.read_tiles(
                slide, grid, threads=threads, wavelets=spec.wavelets
            ):
                end.judged.append((rows, pool.submit(slides.judge_tiles, tiles, mpp, grid.glass)))
                yield rows, spec.prepare(tiles, each)

        for item in items:
            try:
                if not len(item.grid.coords):
                    raise UnusableSlide("it has no tiles")
                with slides.open_slide(item.path, item.mpp) as slide:
                    end = End(item, slide.mpp)
                    size = batch_size(spec.side_px(item.grid.size_px))
                    yield from _rebatch(prepared(slide, end), size, end)
            except UnusableSlide as error:
                yield [End(item, error)]


def _rebatch(
    blocks: Iterable[tuple[np.ndarray, Tiles]], size: int, end: End
) -> Iterator[list[Batch | End]]:
    """Cut one slide's blocks into batches of `size`. Only the last may be short."""
    held = []
    n_held, n_unread = 0, len(end.item.grid.coords)
    for block in blocks:
        held.append(block)
        n_held, n_unread = n_held + len(block[0]), n_unread - len(block[0])
        n_ready = n_held - n_held % size if n_unread else n_held
        if not n_ready:
            continue
        rows, tiles = map(np.concatenate, zip(*held, strict=True)) if held[1:] else block
        n_held -= n_ready
        held = [(rows[n_ready:], tiles[n_ready:])] if n_held else []
        parts = (slice(start, start + size) for start in range(0, n_ready, size))
        batches = [Batch(end.item, rows[part], tiles[part]) for part in parts]
        yield [*batches] if n_unread else [*batches, end]
