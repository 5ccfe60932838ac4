"""Time tile reading against OpenSlide, and masking and tiling of a 100,000 px pyramid.

python benchmarks/reading.py SLIDE [SLIDE ...]

A JPEG 2000 copy of the middle of each slide is timed too. All figures are in CPU time.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from openslide import OpenSlide
from PIL import Image

from hemil.config import MaskSettings, StainSettings, TileSettings
from hemil.slide import TileGrid, open_slide, prepare_slide, prepare_stains, read_tiles, tile_slide
from hemil.store import Results

STORED_PX = 240


def describe(mpp: float) -> dict:
    description = f"Aperio Image Library v12\n|MPP = {mpp}"
    return {"tile": (STORED_PX, STORED_PX), "description": description, "metadata": None}


def openslide_tiles(path: Path, grid: TileGrid) -> list[np.ndarray]:
    """Read as most tools do: a call a tile, then an antialiased resize."""
    with OpenSlide(path) as slide:
        level = slide.get_best_level_for_downsample(1.03 * grid.size / grid.size_px)
        side = round(grid.size / slide.level_downsamples[level])
        tiles = []
        for corner in grid.coords.tolist():
            image = slide.read_region(corner, level, (side, side)).convert("RGB")
            if side != grid.size_px:
                image = image.resize((grid.size_px, grid.size_px), Image.BILINEAR)
            tiles.append(np.asarray(image))
    return tiles


def compare_reading(path: Path, n_tiles: int) -> None:
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
    grid = replace(grid, coords=grid.coords[:n_tiles])
    start = time.process_time()
    theirs = openslide_tiles(path, grid)
    middle = time.process_time()
    with open_slide(path) as slide:
        n_read = sum(len(rows) for rows, _ in read_tiles(slide, grid))
        end = time.process_time()
        rows, ours = next(read_tiles(slide, grid))
    difference = np.abs(ours.astype(np.int16) - [theirs[row] for row in rows]).mean()
    slow, fast = n_read / (middle - start), n_read / (end - middle)
    print(
        f"{path.name}: {n_read} tiles; OpenSlide {slow:.0f}/s, hemil {fast:.0f}/s, "
        f"{fast / slow:.1f}x; pixels differ by {difference:.2f} on average"
    )


def middle_of(path: Path, side: int, downsample: int = 1) -> tuple[np.ndarray, float]:
    with open_slide(path) as slide:
        x, y = ((length - side * downsample) // 2 for length in (slide.width, slide.height))
        return slide.read_region(x, y, side, side, downsample), slide.mpp


def write_jpeg2000(path: Path, source: Path) -> None:
    pixels, mpp = middle_of(source, 3072)
    options = {"level": 35, "reversible": False, "codecformat": "j2k"}
    tifffile.imwrite(path, pixels, compression=33005, compressionargs=options, **describe(mpp))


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
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in args.slides:
            compare_reading(path, args.tiles)
            write_jpeg2000(copy := Path(folder, f"{path.stem}.jpeg2000.svs"), path)
            compare_reading(copy, args.tiles)
        write_huge(huge := Path(folder, "huge.svs"), args.slides[0])
        time_preparing(huge, Results(Path(folder)))


if __name__ == "__main__":
    main()
