"""Tinted glass, blood, pigment and dry marker, drawn on real slides."""

import cv2
import numpy as np
import pytest
import slide_samples as samples
from mark_samples import with_marker, with_pool
from PIL import Image

from hemil.config import MaskSettings, TileSettings
from hemil.slide import open_slide, tile_slide
from hemil.slide.tissue import find_tissue

CMU_GLASS = np.array([246, 243, 243])
BLOOD, MELANIN, HAEMOSIDERIN, SOOT = (200, 60, 80), (120, 75, 45), (165, 120, 60), (45, 35, 35)
RED, CRIMSON, BLUE, GREEN = (200, 30, 40), (230, 40, 90), (30, 50, 180), (30, 150, 90)


@pytest.fixture(scope="module")
def pictures(shared, cmu_pixels):
    """Slides as the mask sees them, each with its microns a pixel."""

    def overview(name):
        return np.asarray(Image.open(shared / "data/overviews" / name).convert("RGB"))

    with open_slide(shared / "data/slides/TCGA-CR-7395-01A-01-TS1.svs", 0.5) as slide:
        frozen = slide.read_region(0, 0, slide.width // 8, slide.height // 8, 8)
    return {
        "skin": (samples.reduced(cmu_pixels, 8), 4),
        "frozen": (samples.on_glass(frozen, 70), 4),
        "dense": (samples.on_glass(overview("tupac_498-rgb.png"), 40), 32),
        "faint": (overview("tupac_21-rgb.png"), 32),
    }


def tinted(pixels, tint):
    return (pixels * (np.array(tint) / CMU_GLASS).astype(np.float32)).clip(0, 255).astype(np.uint8)


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


def test_tinted_glass_gives_the_tiles_of_clear_glass(tmp_path, cmu, cmu_pixels):
    def corners(path, version):
        with open_slide(path) as slide:
            grid = tile_slide(slide, TileSettings(), MaskSettings(version=version))
        return {*map(tuple, grid.coords.tolist())}

    pixels = np.where(
        cmu_pixels.min(axis=2, keepdims=True) > 232, np.uint8([244, 226, 236]), cmu_pixels
    )
    path = samples.write_svs(tmp_path / "a.svs", pixels, 0.499)
    clear = corners(cmu, 2)
    assert len(corners(path, 2) ^ clear) <= 2
    assert len(corners(path, 1)) > 1.8 * len(clear)


@pytest.mark.parametrize(
    "tint", [(236, 200, 222), (222, 220, 244), (244, 236, 205), (218, 238, 226), (205, 185, 200)]
)
@pytest.mark.parametrize("where", ["all", "glass", "left", "fading"])
def test_glass_of_any_tint_is_not_tissue(pictures, tint, where):
    picture, mpp = pictures["skin"]
    across = np.linspace(0, 1, picture.shape[1])[:, None]
    amount = {
        "all": 1,
        "glass": picture.min(axis=2, keepdims=True) > 225,
        "left": across < 0.5,
        "fading": across,
    }[where]
    changed = tinted(picture, CMU_GLASS + amount * (tint - CMU_GLASS))
    assert overlap(find_tissue(changed, mpp).tissue, find_tissue(picture, mpp).tissue) > 0.88


def test_a_lake_of_pale_colloid_is_not_taken_for_tinted_glass(pictures):
    picture, mpp = pictures["frozen"]
    picture = cv2.circle(picture.copy(), (350, 310), 90, (238, 205, 228), -1)
    assert find_tissue(picture, mpp).tissue[260:360, 300:400].all()


@pytest.mark.parametrize("colour", [BLOOD, (190, 30, 50), MELANIN, HAEMOSIDERIN, SOOT])
@pytest.mark.parametrize("name", ["frozen", "dense", "faint"])
def test_blood_and_pigment_are_tissue(pictures, name, colour):
    picture, mpp = pictures[name]
    centre = picture.shape[1] // 2, picture.shape[0] // 2 + 10
    picture, pool = with_pool(picture, colour, centre, 1000 / mpp, 12 / mpp)
    assert find_tissue(picture, mpp).tissue[pool].mean() > 0.95


@pytest.mark.parametrize("colour", [RED, CRIMSON, BLUE, GREEN, (30, 30, 30)])
@pytest.mark.parametrize(("name", "width_um"), [("skin", 300), ("frozen", 400), ("dense", 1000)])
def test_dry_marker_is_dropped_on_glass_and_over_tissue(pictures, name, width_um, colour):
    clean, mpp = pictures[name]
    width = width_um / mpp
    picture, stroke = with_marker(clean, colour, 0.6 * len(clean), width, width / 16, (0.1, 1))
    beside = cv2.dilate(stroke.view(np.uint8), np.ones((int(300 / mpp),) * 2)) == 0

    tissue = find_tissue(picture, mpp).tissue

    assert tissue[stroke].mean() < 0.1
    assert tissue[beside & (clean[..., 1] < 200)].mean() > 0.95


@pytest.mark.parametrize("colour", [RED, (30, 30, 30), (60, 55, 60)])
@pytest.mark.parametrize("name", ["frozen", "dense"])
def test_a_dot_of_pen_on_tissue_is_no_pigment(pictures, name, colour):
    picture, mpp = pictures[name]
    centre = picture.shape[1] // 2, picture.shape[0] // 2 + 10
    dot = with_pool(picture, colour, centre, 900 / mpp, 12 / mpp)[1]
    picture = np.where(dot[..., None], picture * (np.array(colour) / 255), picture)
    assert find_tissue(picture.astype(np.uint8), mpp).tissue[dot].mean() < 0.1


@pytest.mark.parametrize("mpp", [32, 48])
def test_small_rings_of_real_black_pen_are_no_pigment(shared, mpp):
    path = shared / "data/overviews/histolab_diagnostic-slide-thumb-rgb.png"
    picture = np.asarray(Image.open(path).convert("RGB"))
    rings = np.s_[145:245, 180:245]
    assert find_tissue(picture, mpp).tissue[rings][picture[rings].max(axis=2) < 100].mean() < 0.05


def test_an_edge_of_tissue_at_the_border_of_the_scan_is_no_streak(shared):
    with open_slide(shared / "data/slides/TCGA-CR-7395-01A-01-TS1.svs", 0.5) as slide:
        first, second = (tile_slide(slide, TileSettings(), MaskSettings(version=v)) for v in (1, 2))
    np.testing.assert_array_equal(first.coords, second.coords)


@pytest.mark.parametrize("name", ["skin", "frozen", "dense", "faint"])
def test_the_later_rules_take_nothing_from_a_clean_slide(pictures, name):
    first, second = (find_tissue(*pictures[name], version).tissue for version in (1, 2))
    assert overlap(first, second) > 0.999
