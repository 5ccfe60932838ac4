"""Tiles at full resolution: glass, ink and blur, and tissue that only an outline finds."""

import cv2
import numpy as np
import pytest
import slide_samples as samples
from mark_samples import with_marker
from outline_samples import geojson, imagescope, pen, ring

from hemil.config import MaskSettings, TileSettings
from hemil.slide import judge_tiles, read_grid

GLASS = (245, 242, 242)


@pytest.fixture(scope="module")
def skin(cmu_pixels):
    return np.stack([cmu_pixels[y:, 1024:1280][:256] for y in range(1024, 2560, 256)])


def corners(results, name="a"):
    return {*map(tuple, read_grid(results, name).coords.tolist())}


def faded(pixels, factor):
    return (GLASS * (pixels.clip(1) / np.float32(GLASS)) ** factor).round().astype(np.uint8)


def test_glass_is_told_from_the_faintest_tissue(cmu_pixels, skin):
    real = cmu_pixels[1792:2048, :256]
    noisy = (real + np.random.default_rng(0).normal(0, 3, real.shape)).clip(0, 255)
    shaded = real * np.linspace(0.94, 1, 256)[:, None]
    dusty = cv2.circle(real.copy(), (90, 90), 12, (120, 120, 120), -1)
    glass = np.stack([real, noisy, shaded, dusty]).astype(np.uint8)
    fat = cv2.line(real.copy(), (0, 60), (255, 200), (225, 170, 205), 3)
    colloid = np.full_like(real, (238, 205, 228))
    tissue = np.stack([fat, colloid, *skin, *faded(skin, 0.04)])

    assert judge_tiles(glass, 0.5, GLASS).is_glass.all()
    assert not judge_tiles(tissue, 0.5, GLASS).is_useless.any()


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize(("sigma_um", "expected"), [(0.25, False), (2, True), (5, True)])
def test_blur_is_judged_in_microns(skin, factor, sigma_um, expected):
    soft = (cv2.GaussianBlur(tile, (0, 0), sigma_um / 0.5) for tile in skin)
    tiles = np.stack([samples.reduced(tile, factor) for tile in soft])
    assert (judge_tiles(tiles, 0.5 * factor, GLASS).is_blurred == expected).all()


@pytest.mark.parametrize(
    ("colour", "share"),
    [((30, 150, 90), 0.25), ((20, 90, 200), 0.25), ((200, 60, 80), 0), ((120, 75, 45), 0)],
)
def test_green_and_blue_are_ink_but_blood_and_pigment_are_not(skin, colour, share):
    tiles = skin.copy()
    tiles[:, :64] = colour
    assert judge_tiles(tiles, 0.5, GLASS).ink == pytest.approx(share, abs=0.04)


def test_what_is_black_is_ink_only_if_it_is_flat(skin):
    tiles = np.stack([np.full_like(skin[0], (40, 28, 36)), skin[0] // 5])
    assert judge_tiles(tiles, 0.5, GLASS).is_useless.tolist() == [True, False]


@pytest.mark.parametrize(("version", "n_tiles"), [(1, 81), (2, 80)])
def test_a_gap_that_the_mask_closes_gives_no_tile_of_glass(tmp_path, prepare, version, n_tiles):
    pixels = samples.tissue(576, 576)
    pixels[256:320, 256:320] = samples.GLASS
    path = samples.write_svs(tmp_path / "a.svs", samples.on_glass(pixels, 128), 0.972)
    tiles, mask = TileSettings(size_px=64, mpp=0.972), MaskSettings(version=version)
    assert prepare(path, tiles=tiles, mask=mask).n_tiles == n_tiles


def test_the_tiles_that_pen_costs_are_counted(tmp_path, prepare):
    clean = samples.on_glass(samples.tissue(640, 640), 128)
    marked, _ = with_marker(clean, (30, 150, 90), 448, 100, 8, (0.8, 1))
    tiles = TileSettings(size_px=32, mpp=4)
    before, after = (
        prepare(samples.write_svs(tmp_path / "a.svs", each, 4), tiles=tiles)
        for each in (clean, marked)
    )
    assert before.n_under_pen == 0
    assert after.n_under_pen == pytest.approx(640 * 100 / 32**2, rel=0.5)


@pytest.fixture
def outlined(tmp_path, prepare, results):
    def run(path, text):
        region = tmp_path / ("a.xml" if text.startswith("<") else "a.geojson")
        region.write_text(text)
        record = prepare(path, region=region)
        return corners(results, path.stem) if record.status == "ok" else record.reason

    return run


def test_an_outline_adds_tissue_too_pale_to_be_detected(tmp_path, cmu_pixels, prepare, outlined):
    path = samples.write_svs(tmp_path / "a.svs", faded(cmu_pixels, 0.03), 0.499)
    assert "No tissue was found" in prepare(path).reason

    close = outlined(path, geojson([("", ring(1024, 1024, 256, 1536))]))
    loose = outlined(path, geojson([("", ring(0, 0, 2220, 2967))]))

    assert close == {(1024, y) for y in range(1024, 2560, 256)}
    dark = cmu_pixels[..., 1] < 210
    for x, y in np.ndindex(8, 11):
        share = dark[y * 256 :, x * 256 :][:256, :256].mean()
        assert share > 0.02 if (x * 256, y * 256) in loose else share < 0.35


def test_an_outline_adds_no_glass(cmu, prepare, results, outlined):
    prepare(cmu)
    plain = corners(results, cmu.stem)
    assert outlined(cmu, geojson([("", ring(0, 0, 2220, 2967))])) == plain
    assert "No tissue lies inside" in outlined(cmu, geojson([("", ring(0, 1536, 512, 768))]))


@pytest.mark.parametrize(
    "text",
    [
        geojson([("Ignore*", ring(0, 0, 2220, 1536))]),
        imagescope([("", [pen(0, 0, 2220, 1536, negative=1)])]),
        imagescope([("", [pen(0, 0, 2220, 2967), pen(0, 0, 2220, 1536, negative=1)])]),
    ],
)
def test_exclusions_leave_the_tissue_outside_them(cmu, prepare, results, outlined, text):
    prepare(cmu)
    expected = {(x, y) for x, y in corners(results, cmu.stem) if y >= 1536}
    assert outlined(cmu, text) == expected
