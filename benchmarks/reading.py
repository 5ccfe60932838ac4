"""Time tile reading against OpenSlide, and masking and tiling of a 100,000 px pyramid.

python benchmarks/reading.py SLIDE [SLIDE ...]

The middle of each slide is also timed as JPEG 2000, DICOM and Hamamatsu files. These are as wide as
a small scan, since on a narrow crop OpenSlide's cache spares it work. All figures are in CPU time.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from openslide import OpenSlide
from PIL import Image
from pydicom import uid

from hemil.config import MaskSettings, StainSettings, TileSettings
from hemil.slide import TileGrid, open_slide, prepare_slide, prepare_stains, read_tiles, tile_slide
from hemil.slide.tiling import tile_size
from hemil.store import Results

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import stored_samples as stored

STORED_PX = 240
JPEG2000_PSNR = 37


def describe(mpp: float) -> dict:
    description = f"Aperio Image Library v12\n|MPP = {mpp}"
    return {"tile": (STORED_PX, STORED_PX), "description": description, "metadata": None}


def openslide_tiles(path: Path, grid: TileGrid) -> Iterator[np.ndarray]:
    """Read as most tools do: a call a tile, then an antialiased resize."""
    with OpenSlide(path) as slide:
        level = slide.get_best_level_for_downsample(1.03 * grid.size / grid.size_px)
        side = round(grid.size / slide.level_downsamples[level])
        for corner in grid.coords.tolist():
            image = slide.read_region(corner, level, (side, side)).convert("RGB")
            if side != grid.size_px:
                image = image.resize((grid.size_px, grid.size_px), Image.BILINEAR)
            yield np.asarray(image)


def compare_reading(path: Path, n_tiles: int, name: str = "") -> None:
    """Read the first tiles of the lattice, row by row, with both readers."""
    with open_slide(path) as slide:
        size = tile_size(slide, TileSettings())
        places = np.argwhere(np.ones((slide.height // size, slide.width // size)))[:n_tiles, ::-1]
    grid = TileGrid(size * places, size, TileSettings().size_px)
    start = time.process_time()
    n_read = sum(1 for _ in openslide_tiles(path, grid))
    middle = time.process_time()
    with open_slide(path) as slide:
        deque(read_tiles(slide, grid), maxlen=0)
        slow, fast = n_read / (middle - start), n_read / (time.process_time() - middle)
        few = replace(grid, coords=grid.coords[:8])
        _, ours = next(read_tiles(slide, few))
    difference = np.abs(ours.astype(np.int16) - list(openslide_tiles(path, few))).mean()
    print(
        f"{name or path.name}: {n_read} tiles; OpenSlide {slow:.0f}/s, hemil {fast:.0f}/s, "
        f"{fast / slow:.1f}x; pixels differ by {difference:.2f} on average"
    )


def middle_of(path: Path, side: int, downsample: int = 1) -> tuple[np.ndarray, float]:
    with open_slide(path) as slide:
        x, y = ((length - side * downsample) // 2 for length in (slide.width, slide.height))
        return slide.read_region(x, y, side, side, downsample), slide.mpp


def write_copies(folder: Path, source: Path, mpp: float, width: int) -> Iterator[tuple[str, Path]]:
    """Repeat the middle of a slide over a band of five rows of tiles, in each scanner's format."""
    pixels, _ = middle_of(source, 960)
    shape = (round(5.2 * 128 / mpp) // 32 * 32, width, 3)
    band = np.tile(pixels, (shape[0] // 960 + 1, width // 960 + 1, 1))[: shape[0], :width]

    def streams(encode: Callable[[np.ndarray], bytes]) -> list[bytes]:
        few = [bytes(encode(tile)) for tile in stored.cut(pixels, STORED_PX)]
        places = np.ndindex(*(-(-side // STORED_PX) for side in shape[:2]))
        return [few[row % 4 * 4 + column % 4] for row, column in places]

    def dicom(name: str, frames: list[bytes], syntax: uid.UID, colours: str) -> Path:
        (folder / name).mkdir(exist_ok=True)
        tags = {"mpp": mpp, "Rows": STORED_PX, "Columns": STORED_PX}
        return stored.write_dicom(folder / name / "a.dcm", shape, frames, syntax, colours, **tags)

    wavelets = streams(partial(stored.jpeg2000, reversible=False, level=JPEG2000_PSNR))
    svs, layout = folder / "a.svs", {"shape": shape, "dtype": np.uint8, **describe(mpp)}
    tifffile.imwrite(svs, iter(wavelets), compression=33005, **layout)
    yield "Aperio JPEG 2000", svs
    yield "DICOM JPEG 2000", dicom("jpeg2000", wavelets, uid.JPEG2000, "YBR_ICT")
    frames = streams(partial(imagecodecs.jpeg8_encode, level=90, subsampling="422"))
    yield "DICOM JPEG", dicom("jpeg", frames, uid.JPEGBaseline8Bit, "YBR_FULL_422")
    yield "Hamamatsu", stored.write_ndpi(folder / "a.ndpi", [band], mpp, interval_px=4096)


def write_huge(path: Path, source: Path, side: int = 100_000) -> None:
    """Write levels 1, 4 and 16 at 40x. The two fine ones repeat one stored tile, to stay small."""
    tissue, _ = middle_of(source, 1024, 8)
    coarse = side // 16
    picture = np.tile(tissue, (7, 7, 1))[:coarse, :coarse].copy()
    disc = cv2.circle(np.zeros((coarse, coarse), np.uint8), (coarse // 2,) * 2, coarse // 2, 1, -1)
    picture[disc == 0] = 243
    stored = imagecodecs.jpeg8_encode(middle_of(source, STORED_PX)[0], level=70)
    options = {"compression": "jpeg", "photometric": "rgb", **describe(0.25)}
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for length in (side, side // 4):
            n_tiles = (-(-length // STORED_PX)) ** 2
            tiles = iter([stored, *[b"0"] * (n_tiles - 1)])
            tiff.write(tiles, shape=(length, length, 3), dtype=np.uint8, **options)
        tiff.write(picture, compressionargs={"level": 70}, **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for page in tiff.pages[:2]:
            for tag in (page.tags["TileOffsets"], page.tags["TileByteCounts"]):
                tag.overwrite(tag.value[:1] * tag.count)


def time_preparing(path: Path, results: Results) -> None:
    start = time.process_time()
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
    middle = time.process_time()
    settings = {"tiles": TileSettings(), "mask": MaskSettings()}
    prepare_slide(path, path.stem, results, **settings)
    prepare_stains(path, path.stem, results, StainSettings())
    print(
        f"{slide.width:,} px, {len(grid.coords):,} tiles: mask and tiles {middle - start:.2f} s; "
        f"with stains and all files {time.process_time() - middle:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slides", type=Path, nargs="+", help="JPEG slides, at 20x and at 40x")
    parser.add_argument("--tiles", type=int, default=1000, help="the most to read of a slide")
    parser.add_argument("--width", type=int, default=24576, help="of the copies; 4096 divides it")
    parser.add_argument("--mpp", type=float, help="of the copies, in place of each slide's own")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in args.slides:
            if OpenSlide.detect_format(path):
                compare_reading(path, args.tiles)
            mpp = args.mpp or middle_of(path, 1)[1]
            for name, copy in write_copies(Path(folder), path, mpp, args.width):
                compare_reading(copy, args.tiles, f"  {name} at {mpp:.4g} mpp")
        write_huge(huge := Path(folder, "huge.svs"), args.slides[0])
        time_preparing(huge, Results(Path(folder)))


if __name__ == "__main__":
    main()
