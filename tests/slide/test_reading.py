"""Pixels, against OpenSlide or against what was written."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
import slide_samples as samples
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from openslide import OpenSlide
from PIL import Image, ImageCms

from hemil.config import MaskSettings, TileSettings
from hemil.slide import COLOUR_RULE, TileGrid, open_slide, read_tiles, tile_slide
from hemil.slide.tiff_level import TiffLevel

PIXELS = samples.tissue(1003, 1210)


def all_tiles(slide, grid, threads=1):
    tiles = np.zeros((len(grid.coords), grid.size_px, grid.size_px, 3), int)
    seen = []
    for rows, pixels in read_tiles(slide, grid, threads=threads):
        tiles[rows] = pixels
        seen += rows.tolist()
    assert sorted(seen) == list(range(len(tiles)))
    return tiles


def lattice(size, size_px, n=3):
    return TileGrid(np.array(list(np.ndindex(n, n))) * size, size, size_px)


def openslide_tiles(path, grid, level=0, side=None, resample=Image.BOX):
    side = side or grid.size_px
    tiles = []
    with OpenSlide(path) as slide:
        for corner in grid.coords.tolist():
            tile = slide.read_region(corner, level, (side, side))
            tile = Image.alpha_composite(Image.new("RGBA", tile.size, "white"), tile)
            tiles.append(tile.convert("RGB").resize((grid.size_px,) * 2, resample))
    return np.array(tiles)


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    path = tmp_path_factory.mktemp("lossless") / "a.svs"
    with open_slide(samples.write_svs(path, PIXELS, compression=None)) as slide:
        yield slide


def test_real_tiles_equal_openslides(cmu):
    with open_slide(cmu) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
        assert isinstance(slide.source(1)[0], TiffLevel)
        assert np.array_equal(all_tiles(slide, grid), openslide_tiles(cmu, grid))


@pytest.mark.parametrize("header", [samples.aperio(0.5), samples.per_cm(0.5)])
@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": (1, 1)},
        {"subsampling": (2, 1)},
        {"subsampling": (2, 2)},
        {"subsampling": (4, 1), "tile": (256, 128)},
        {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "planarconfig": None},
    ],
)
def test_each_encoding_equals_openslide(tmp_path, header, options):
    path = samples.write_pyramid(tmp_path / "a.tif", PIXELS[:500, :600], **header, **options)
    grid = lattice(224, 224)  # Reaches past both edges.
    with open_slide(path) as slide:
        assert np.array_equal(all_tiles(slide, grid), openslide_tiles(path, grid))


def test_real_jpeg2000_equals_openslide(shared):
    path, grid = shared / "data/slides/TCGA-CR-7395-01A-01-TS1.svs", lattice(700, 256)
    grid = TileGrid(grid.coords + 1000, 256, 256)
    with open_slide(path, 0.5) as slide:
        assert np.array_equal(all_tiles(slide, grid), openslide_tiles(path, grid))


def test_a_level_at_a_fractional_downsample_is_interpolated_like_openslide(tmp_path):
    path, grid = samples.write_svs(tmp_path / "a.svs", PIXELS, 0.125, (1, 4)), lattice(257, 64)
    with open_slide(path) as slide:
        assert np.abs(all_tiles(slide, grid) - openslide_tiles(path, grid, level=1)).max() <= 2


@pytest.mark.parametrize("level", [0, 1, 2])
def test_philips_levels_and_gaps_equal_openslides(tmp_path, level):
    path = samples.write_philips(tmp_path / "a.tif", PIXELS)
    samples.leave_out(path, 1, page=level)
    grid = lattice(400, 400 >> level)
    with open_slide(path) as slide:
        assert (slide.mpp, slide.scanner) == (0.5, "philips")
        assert isinstance(slide.source(2**level)[0], TiffLevel)
        assert np.array_equal(all_tiles(slide, grid), openslide_tiles(path, grid, level))


def test_a_gap_in_an_aperio_level_is_filled_from_the_finer_one(tmp_path):
    path = samples.write_svs(tmp_path / "a.svs", PIXELS[:960, :960], factors=(1, 2))
    samples.leave_out(path, 0, page=1)
    with open_slide(path) as slide:
        assert slide.read_region(0, 0, 200, 200, 2).mean() == pytest.approx(
            PIXELS[:400, :400].mean(), abs=2
        )


def test_a_slide_with_bounds_is_tiled_in_its_frame_and_white_outside(tmp_path):
    path = samples.write_leica(tmp_path / "a.scn", PIXELS[:512, :768], (1024, 512), (2500, 1500))
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
        assert (slide.width, slide.bounds) == (2500, (1024, 512, 768, 512))
        assert grid.coords.tolist() == [[x, y] for y in (512, 768) for x in (1024, 1280, 1536)]
        assert np.array_equal(all_tiles(slide, grid, threads=2), openslide_tiles(path, grid))
        assert (slide.read_region(0, 0, 100, 100, 4) == 255).all()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "webp", "compressionargs": {"lossless": True}},
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"compression": "zstd", "tile": None, "rowsperstrip": 37},
        {"planarconfig": "separate"},
        {"photometric": "minisblack", "ome": True, "metadata": {"axes": "CYX"}},
    ],
)
def test_tiffs_that_openslide_lacks_give_what_was_written(tmp_path, options):
    pixels = PIXELS[:300, :400]
    planar = "planarconfig" in options or "ome" in options
    options = {"tile": (128, 128), "photometric": "rgb", **options}
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(2, 0, 1) if planar else pixels, **options)
    with open_slide(tmp_path / "a.tif", 0.5) as slide:
        assert np.array_equal(slide.read_region(0, 0, 400, 300), pixels)


def test_ome_gives_its_scale_and_pyramid_and_never_its_label(tmp_path):
    path, pixels = tmp_path / "a.ome.tif", PIXELS[:512, :512]
    scale = {f"PhysicalSize{axis}": 250 for axis in "XY"}
    scale |= {f"{key}Unit": "nm" for key in scale}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(np.zeros((256, 256, 3), np.uint8), tile=(128, 128), metadata={"Name": "label"})
        tiff.write(pixels, tile=(128, 128), subifds=1, metadata=scale, resolution=(72, 72))
        tiff.write(np.full((128, 128, 3), 7, np.uint8), tile=(128, 128), subfiletype=1)
    with open_slide(path) as slide:
        assert (slide.mpp, slide.width) == (0.25, 512)
        assert (slide.read_region(0, 0, 128, 128, 4) == 7).all()
        assert np.array_equal(slide.read_region(0, 0, 256, 256, 2), samples.reduced(pixels, 2))


@pytest.mark.parametrize(
    ("size", "resample", "tolerance"),
    [(512, Image.BOX, 1), (526, Image.BICUBIC, 3), (564, Image.BICUBIC, 3), (400, Image.BOX, 4)],
)
def test_resampled_tiles_are_close_to_an_antialiased_resize(cmu, size, resample, tolerance):
    grid = TileGrid(lattice(size, 256, 2).coords + 2 * size, size, 256)
    with open_slide(cmu) as slide:
        expected = openslide_tiles(cmu, grid, side=size, resample=resample)
        assert np.abs(all_tiles(slide, grid) - expected).mean() < tolerance


@given(
    corners=st.lists(st.tuples(st.integers(-300, 1300), st.integers(-300, 1100)), max_size=6),
    size=st.integers(1, 300),
    threads=st.integers(1, 2),
)
def test_any_tiles_are_cut_from_the_right_place(lossless, corners, size, threads):
    padded = np.pad(PIXELS, ((300, 500), (300, 500), (0, 0)), constant_values=255)
    grid = TileGrid(np.array(corners, np.int64).reshape(-1, 2), size, size)
    for (x, y), tile in zip(corners, all_tiles(lossless, grid, threads), strict=True):
        assert np.array_equal(tile, padded[300 + y :, 300 + x :][:size, :size])


def test_a_region_read_in_pieces_has_no_seams(lossless, monkeypatch):
    monkeypatch.setattr("hemil.slide.reader.PIECE_PX", 250)
    region = lossless.read_region(10, 20, 290, 240, 4)
    assert np.array_equal(region, samples.reduced(PIXELS[20:980, 10:1170], 4))


def test_tiles_too_large_to_hold_are_read_in_pieces(lossless, monkeypatch):
    monkeypatch.setattr("hemil.slide.tiles.PIECE_PX", 100)
    tiles = all_tiles(lossless, TileGrid(np.array([[512, 0]]), 512, 64))
    assert np.array_equal(tiles[0], samples.reduced(PIXELS[:512, 512:1024], 8))


def test_each_stored_tile_is_decoded_once(lossless, monkeypatch):
    calls, decode = Counter(), TiffLevel.decode

    def counting(level, index, shrink):
        calls[index] += 1
        return decode(level, index, shrink)

    monkeypatch.setattr(TiffLevel, "decode", counting)
    all_tiles(lossless, lattice(32, 32, 30))
    assert list(calls.values()) == [1] * 16


@pytest.mark.slow
def test_a_slide_with_no_pyramid_is_never_held_whole(tmp_path):
    stored = [np.full((240, 240, 3), samples.GLASS, np.uint8), PIXELS[:240, :240]]
    path = samples.write_repeating(
        tmp_path / "a.tif", 40_000, stored, lambda x, y: 16 <= x < 160 and 32 <= y < 48
    )
    tracemalloc.start()
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
        n_read = sum(len(rows) for rows, _ in read_tiles(slide, grid))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert n_read == 135 * 15  # 144 by 16 stored tiles, in tiles of 256.
    assert peak < 500e6


def test_an_icc_profile_changes_no_level(tmp_path, cmu_pixels):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    pixels = cmu_pixels[1024:2048, 768:1792]
    path = samples.write_svs(tmp_path / "a.svs", pixels, factors=(1, 4, 16), iccprofile=swapped)
    with OpenSlide(path) as slide:
        assert slide.color_profile is not None
    with open_slide(path) as slide:
        for downsample in (1, 4, 16):
            region = slide.read_region(0, 0, 1024 // downsample, 1024 // downsample, downsample)
            assert region.mean((0, 1)) == pytest.approx(pixels.mean((0, 1)), abs=3)
    assert COLOUR_RULE == "as-stored"
