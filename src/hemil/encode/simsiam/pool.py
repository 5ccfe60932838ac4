"""A bounded sample of the training tiles, decoded once and kept on disk as raw pixels."""

import logging
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int

from hemil.encode.spec import Spec, Tiles
from hemil.errors import HemilError, UnusableSlide
from hemil.progress import Progress
from hemil.slide import TileGrid, open_slide, read_tiles
from hemil.store import atomic

logger = logging.getLogger(__name__)

# Of a larger tile only the centre is kept, so that neither disk nor memory grows with its size.
MAX_SIDE_PX = 256
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class PoolSlide:
    """A training slide that tiles may be drawn from."""

    slide_id: str
    path: Path
    mpp: float | None
    """Overrides the file's scale."""
    grid: TileGrid
    stains: Float[np.ndarray, "2 3"]


@dataclass(frozen=True)
class Pool:
    """One file a slide, holding its tiles' pixels and then their checksum."""

    slide_ids: list[str]
    files: list[Path]
    starts: list[int]
    """The number of each slide's first tile, and last the number of tiles."""
    stains: list[list[list[float]]]
    side_px: int

    def __len__(self) -> int:
        return self.starts[-1]

    def read(
        self, numbers: Int[np.ndarray, " tile"]
    ) -> tuple[Tiles, Float32[np.ndarray, "tile 2 3"]]:
        """Return these tiles and their slides' stain matrices."""
        slides = [bisect_right(self.starts, number) - 1 for number in numbers]
        tiles = np.empty((len(numbers), self.side_px, self.side_px, 3), np.uint8)
        # Not mapped: a cluster's memory accounting would charge the job for the whole pool.
        for tile, slide, number in zip(tiles, slides, numbers, strict=True):
            with self.files[slide].open("rb") as file:
                file.seek((number - self.starts[slide]) * tile.nbytes)
                if file.readinto(tile.data) != tile.nbytes:
                    raise OSError(f"{file.name} was cut short during pretraining. Run again.")
        return tiles, np.array([self.stains[slide] for slide in slides], np.float32)


def even_shares(
    available: Int[np.ndarray, " slide"], total: int, random: np.random.Generator
) -> Int[np.ndarray, " slide"]:
    """Split `total` as evenly as can be; what a small slide lacks, the larger ones make up."""
    shares = np.zeros_like(available)
    # Which slides get the remainder is left to chance, not to their names or sizes.
    while (left := total - shares.sum()) and len(room := np.flatnonzero(shares < available)):
        if left < len(room):
            shares[random.choice(room, left, replace=False)] += 1
        else:
            shares = np.minimum(shares + left // len(room), available)
    return shares


def build_pool(
    slides: Sequence[PoolSlide], n_tiles: int, spec: Spec, folder: Path, *, seed: int, threads: int
) -> Pool:
    """Draw at most `n_tiles` into `folder`, keeping the slides that an earlier run finished."""
    random = np.random.default_rng(seed)
    shares = even_shares(np.array([len(s.grid.coords) for s in slides], int), n_tiles, random)
    drawn = [
        replace(slide, grid=replace(slide.grid, coords=random.choice(slide.grid.coords, n, False)))
        for slide, n in zip(slides, shares, strict=True)
        if n
    ]
    files = [folder / f"{number}.rgb" for number in range(len(drawn))]
    progress = Progress("Drawing tiles to pretrain on", len(drawn), "slides")
    kept = []
    executor = ThreadPoolExecutor(threads)
    try:
        outcomes = executor.map(lambda slide, file: _store(slide, spec, file), drawn, files)
        for slide, file, is_stored in zip(drawn, files, outcomes, strict=True):
            if is_stored:
                kept.append((slide, file))
            progress.advance()
    finally:
        executor.shutdown(cancel_futures=True)
    counts = [len(slide.grid.coords) for slide, _ in kept]
    if sum(counts) < 2:
        raise HemilError(
            f"SimSiam needs at least 2 tiles, and the training slides gave {sum(counts)}. "
            "Add readable training slides, or use `encoders: [dino-small]`."
        )
    return Pool(
        [slide.slide_id for slide, _ in kept],
        [file for _, file in kept],
        np.cumsum([0, *counts]).tolist(),
        [slide.stains.tolist() for slide, _ in kept],
        _side_px(kept[0][0].grid, spec),
    )


def _side_px(grid: TileGrid, spec: Spec) -> int:
    return spec.side_px(min(grid.size_px, MAX_SIDE_PX))


def _store(slide: PoolSlide, spec: Spec, path: Path) -> bool:
    """Write a slide's file, unless it is there and sound. Return whether the slide is readable."""
    if _is_sound(path):
        return True
    side = _side_px(slide.grid, spec)
    try:
        with (
            open_slide(slide.path, slide.mpp) as reader,
            atomic(path) as partial,
            partial.open("wb") as file,
        ):
            checksum = 0
            for _, tiles in read_tiles(reader, slide.grid):
                tiles = spec.prepare(tiles)
                at = (tiles.shape[1] - side) // 2
                pixels = tiles[:, at : at + side, at : at + side].tobytes()
                checksum = zlib.crc32(pixels, checksum)
                file.write(pixels)
            file.write(checksum.to_bytes(CHECKSUM_BYTES, "little"))
    except UnusableSlide as error:
        logger.warning(f"Pretraining goes on without slide '{slide.slide_id}': {error}")
        return False
    return True


def _is_sound(path: Path) -> bool:
    if not path.is_file():
        return False
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    # Any bytes that end in their own CRC-32 have this one.
    return checksum == 0x2144DF1C and path.stat().st_size > CHECKSUM_BYTES
