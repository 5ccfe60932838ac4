"""Reading many tiles at speed."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import starmap
from typing import Any, Literal

import cv2
import numpy as np
from jaxtyping import Int64, UInt8

from hemil.slide.grid import TileGrid
from hemil.slide.levels import Pixels, Window
from hemil.slide.reader import AREA_RATIO, PIECE_PX, SCALE_TOLERANCE, Slide, resize

MAX_BLOCK_TILES = 256

Block = tuple[Int64[np.ndarray, " tile"], UInt8[np.ndarray, "tile height width 3"]]


def read_tiles(
    slide: Slide, grid: TileGrid, *, threads: int = 1, wavelets: Literal["needed", "all"] = "needed"
) -> Iterator[Block]:
    """Yield blocks of (row numbers in `grid.coords`, pixels), from the top of the slide down.

    A stored tile is decoded when first needed and dropped after its last use, so about one
    row of them is in memory. The blocks do not depend on `threads`. Of JPEG 2000 that is twice
    as fine as the tiles, the finest wavelet level is decoded only if `wavelets` is "all".
    """
    downsample = grid.size / grid.size_px
    level, shrink = slide.source(downsample)
    side = max(1, round(grid.size / (level.downsample * shrink)))
    is_twice = 2 / (1 + SCALE_TOLERANCE) <= downsample <= 2 * AREA_RATIO and side <= 2 * PIECE_PX
    may_halve = wavelets == "needed" and is_twice and level.downsample == shrink == 1
    halved = level.without_finest_wavelets() if may_halve else None
    # The lattice is that of the finest level, so a tile may start or end inside a halved pixel.
    is_between = bool(halved) and bool(grid.size % 2 or (grid.coords % 2).any())
    if halved:
        level, shrink, side = halved, 2, grid.size // 2 + is_between
    corners = grid.coords - grid.coords % 2 if halved else grid.coords
    in_pieces = side > 2 * PIECE_PX
    per_block = min(MAX_BLOCK_TILES, max(1, PIECE_PX**2 // max(side, grid.size_px) ** 2))
    order = np.lexsort(grid.coords.T)
    blocks = [order[start : start + per_block] for start in range(0, len(order), per_block)]

    def windows(rows: np.ndarray) -> list[Window]:
        return [Window(x, y, side, side, shrink) for x, y in corners[rows].tolist()]

    def needs(rows: np.ndarray) -> np.ndarray:
        under = [] if in_pieces else map(level.stored_tiles, windows(rows))
        return np.array(sorted(set().union(*under)), np.int64)

    def cut(decoded: Mapping[int, Pixels], window: Window, corner: list, out: Pixels) -> None:
        if in_pieces:
            out[:] = slide.read_region(window.x, window.y, grid.size_px, grid.size_px, downsample)
        elif is_between:
            start = (corner[0] - window.x) / 2, (corner[1] - window.y) / 2
            _resample(level.read(window, decoded), start, downsample / 2, out)
        else:
            out[:] = resize(level.read(window, decoded), grid.size_px, grid.size_px)

    needed = [needs(rows) for rows in blocks]
    last_use = np.zeros(1 + max((each.max(initial=0) for each in needed), default=0), np.int64)
    for number, indices in enumerate(needed):
        last_use[indices] = number

    decoded: dict[int, Pixels] = {}
    with ThreadPoolExecutor(threads) as pool:
        run = partial(_map_in_shares, pool, threads)
        for number, (rows, indices) in enumerate(zip(blocks, needed, strict=True)):
            new = [index for index in indices.tolist() if index not in decoded]
            decoded.update(zip(new, run(partial(level.decode, shrink=shrink), new), strict=True))
            pixels = np.empty((len(rows), grid.size_px, grid.size_px, 3), np.uint8)
            run(partial(cut, decoded), windows(rows), grid.coords[rows].tolist(), pixels)
            for index in indices[last_use[indices] == number].tolist():
                del decoded[index]
            yield rows, pixels


def _resample(pixels: Pixels, start: tuple[float, float], step: float, out: Pixels) -> None:
    """Fill `out` with pixels that each span `step` of those given, from the corner `start`."""
    x, y = (edge + (step - 1) / 2 for edge in start)
    matrix, flags = np.array([[step, 0, x], [0, step, y]]), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(pixels, matrix, out.shape[1::-1], out, flags, cv2.BORDER_REPLICATE)


def _map_in_shares(pool: ThreadPoolExecutor, n_shares: int, work: Callable, *columns: Any) -> list:
    """Like `map`, with one task a thread: handing out each tile alone holds the GIL."""
    calls = list(zip(*columns, strict=True))
    if n_shares == 1:
        return list(starmap(work, calls))
    step = max(1, -(-len(calls) // n_shares))
    shares = (starmap(work, calls[start : start + step]) for start in range(0, len(calls), step))
    done: Iterator[list] = pool.map(list, shares)
    return [result for share in done for result in share]
