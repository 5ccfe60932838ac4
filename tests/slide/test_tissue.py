import cv2
import numpy as np
import pytest
import slide_samples as samples
from PIL import Image

from hemil.config import MaskSettings, TileSettings
from hemil.slide import open_slide, read_grid, tile_slide
from hemil.slide.colours import is_dark_field
from hemil.slide.tissue import find_tissue, otsu


def corners(path):
    with open_slide(path) as slide:
        return {*map(tuple, tile_slide(slide, TileSettings(), MaskSettings()).coords.tolist())}


def scaled_density(pixels, factor):
    return (255 * (np.arange(256) / 255) ** factor).round().astype(np.uint8)[pixels]


def plainly_stained(pixels):
    red, green, blue = cv2.split(cv2.blur(pixels, (5, 5)).astype(np.int16))
    return (red > green + 25) & (blue > green + 10)


@pytest.fixture
def overview(shared):
    return lambda name: np.asarray(Image.open(shared / "data/overviews" / name).convert("RGB"))


@pytest.fixture(scope="module")
def cmu_corners(cmu):
    return corners(cmu)


def test_real_tiles_are_on_tissue_and_miss_none(cmu_pixels, cmu_corners):
    dark = cmu_pixels[..., 1] < 210
    for x, y in np.ndindex(8, 11):
        share = dark[y * 256 :, x * 256 :][:256, :256].mean()
        assert share > 0.02 if (x * 256, y * 256) in cmu_corners else share < 0.3


def test_pale_tissue_is_kept(tmp_path, cmu_pixels, cmu_corners):
    pale = samples.write_svs(tmp_path / "a.svs", scaled_density(cmu_pixels, 0.35), 0.499)
    assert len(corners(pale) & cmu_corners) >= 0.9 * len(cmu_corners)


@pytest.mark.parametrize("unscanned", ["transparent", "transparent svs", "black"])
def test_no_tile_lies_wholly_on_an_unscanned_area(tmp_path, cmu_pixels, cmu_corners, unscanned):
    glass = cv2.blur(cmu_pixels[..., 1], (31, 31)) > 232
    pixels, options = np.where(glass[..., None], 0, cmu_pixels), samples.per_cm(0.499)
    if unscanned != "black":
        pixels = np.dstack([pixels, ~glass * np.uint8(255)])
        options |= {"compression": None, "extrasamples": ["unassalpha"]}
        options |= samples.aperio(0.499) if "svs" in unscanned else {}
    path = samples.write_pyramid(tmp_path / "a.tif", pixels, **options)

    found = corners(path)

    assert not any(glass[y : y + 256, x : x + 256].all() for x, y in found)
    assert len(found & cmu_corners) >= 0.85 * len(cmu_corners)
    with open_slide(path) as slide:
        assert (slide.read_region(100, 1800, 64, 64) == (0 if unscanned == "black" else 255)).all()


@pytest.mark.parametrize("size_px", [256, 2048])
@pytest.mark.slow
def test_a_tiny_fragment_gets_tiles(tmp_path, cmu_pixels, prepare, results, size_px):
    block = np.full((720, 720, 3), samples.GLASS, np.uint8)
    block[:600, :600] = cmu_pixels[1900:2500, 900:1500]
    stored = [block[y * 240 :, x * 240 :][:240, :240] for y, x in np.ndindex(3, 3)]
    path = samples.write_repeating(
        tmp_path / "a.tif",
        20_000,
        [*stored, np.full_like(stored[0], samples.GLASS)],
        lambda x, y: (y - 50) * 3 + x - 30 if 30 <= x < 33 and 50 <= y < 53 else 9,
    )
    prepare(path, tiles=TileSettings(size_px=size_px))
    inside = read_grid(results, "a").coords - (7200, 12000)
    assert len(inside) >= 1
    assert ((inside > -size_px) & (inside < 600)).all()


@pytest.mark.parametrize("method", ["tissue", "otsu"])
@pytest.mark.parametrize("mpp", [0.5, 4])
def test_blank_glass_is_excluded(tmp_path, prepare, method, mpp):
    noise = np.random.default_rng(0).integers(240, 247, (1024, 1024, 3), np.uint8)
    path = samples.write_svs(tmp_path / "a.svs", noise, mpp, compression=None)
    record = prepare(path, mask=MaskSettings(method=method), tiles=TileSettings(mpp=mpp))
    assert "No tissue" in record.reason


@pytest.mark.parametrize("mpp", [4, 16, 32])
def test_marked_pen_is_dropped_and_dense_tissue_kept(overview, mpp):
    picture = overview("histoqc_pen_green.png")
    pen = overview("histoqc_pen_green_artefact.png")[..., 0] > 0
    tissue, _ = find_tissue(picture, mpp)
    assert tissue[pen].mean() < 0.05
    assert tissue[plainly_stained(picture) & ~pen].mean() > 0.95


@pytest.mark.parametrize(
    "colour",
    [
        *[(20, 20, 20), (110, 110, 110), (30, 50, 180), (140, 170, 235), (30, 150, 90)],
        *[(200, 30, 40), (240, 130, 30), (230, 220, 40), (120, 40, 160), (240, 90, 170)],
    ],
)
def test_pen_of_any_colour_on_glass_is_dropped(overview, colour):
    clean = np.pad(overview("tupac_498-rgb.png"), ((0, 0), (0, 150), (0, 0)), constant_values=243)
    path = np.array([[600, 60], [540, 300], [610, 540], [420, 540]], np.int32)
    stroke = cv2.polylines(np.zeros(clean.shape[:2], np.uint8), [path], False, 255, 18)
    opacity = cv2.GaussianBlur(stroke, (0, 0), 1)[..., None] / 255
    tissue, _ = find_tissue((clean * (np.array(colour) / 255) ** opacity).astype(np.uint8), 32)
    assert tissue[(stroke > 0) & (clean.min(axis=2) > 230)].mean() < 0.05
    assert tissue[(stroke == 0) & plainly_stained(clean)].mean() > 0.98


@pytest.mark.parametrize("name", ["histolab_diagnostic-slide-thumb-rgb.png", "tupac_slide-pen.png"])
def test_real_red_and_black_pen_on_tissue_is_dropped(overview, name):
    picture = overview(name)
    tissue, _ = find_tissue(picture, 40)
    pen = picture[..., 1] < 40
    red, green, blue = cv2.split(picture.astype(np.int16))
    pale_pen = (red > blue + 60) & (green < 110)
    clear_of_pen = cv2.dilate((pale_pen | (green < 70)).view(np.uint8), np.ones((11, 11))) == 0
    assert tissue[pen].mean() < 0.05
    assert tissue[plainly_stained(picture) & clear_of_pen].mean() > 0.95


@pytest.mark.parametrize("density", [1, 1.5])
def test_dark_lymph_nodes_beside_black_are_not_taken_for_pen(overview, density):
    picture = samples.reduced(overview("camelyon16_normal_144.jpg"), 4)
    tissue, _ = find_tissue(scaled_density(picture, density), 31)
    assert tissue[plainly_stained(picture)].mean() > 0.99
    assert tissue[picture.max(axis=2) < 10].mean() < 0.001
    assert not is_dark_field(picture)


@pytest.mark.parametrize("colour", [(200, 30, 40), (25, 20, 25), (30, 50, 180)])
def test_a_needle_core_is_not_taken_for_the_mark_that_touches_it(shared, colour):
    with open_slide(shared / "data/slides/TCGA-CR-7395-01A-01-TS1.svs", 0.5) as slide:
        core = slide.read_region(900, 1200, 180, 50, 16)
    picture = cv2.circle(samples.on_glass(core, 60), (55, 85), 20, colour, -1)
    tissue, _ = find_tissue(picture, 16)
    assert not tissue[75:95, 45:65].any()
    assert tissue[60:110, 100:240].mean() > 0.95


def test_grey_glass_edges_and_black_blocks_are_dropped(overview):
    picture = samples.reduced(overview("camelyon16_normal_134.jpg"), 2)
    tissue, _ = find_tissue(picture, 29)
    assert tissue[plainly_stained(picture)].mean() > 0.99
    assert tissue[650:].mean() < 0.001
    assert tissue[:, 900:].mean() < 0.001


@pytest.mark.parametrize("name", ["tupac_498-rgb.png", "tupac_21-rgb.png"])
def test_a_frame_with_no_glass_is_kept(overview, name):
    assert find_tissue(overview(name)[280:380, 150:300], 32)[0].mean() > 0.98


def test_tissue_with_haematoxylin_alone_is_not_taken_for_blue_pen():
    amounts = np.random.default_rng(0).uniform(0.5, 1.5, (100, 100, 1))
    nuclei = (samples.GLASS * np.exp(-amounts * samples.HAEMATOXYLIN)).astype(np.uint8)
    assert find_tissue(samples.on_glass(nuclei, 50), 16)[0][50:150, 50:150].all()


@pytest.mark.parametrize(
    ("name", "n_pixels"),
    [("histolab_diagnostic-slide-thumb-rgb.png", 81_556), ("histoqc_pen_green.png", 225_082)],
)
def test_the_first_rules_still_give_the_masks_that_they_were_released_with(
    overview, name, n_pixels
):
    assert find_tissue(overview(name), 32, version=1).tissue.sum() == pytest.approx(
        n_pixels, abs=20
    )


def test_plain_otsu_maximises_the_variance_between_classes():
    picture = samples.on_glass(samples.tissue(60, 60), 20)
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)

    def between(level):
        dark = grey <= level
        return dark.mean() * (~dark).mean() * (grey[dark].mean() - grey[~dark].mean()) ** 2

    assert np.array_equal(otsu(picture), grey <= max(np.unique(grey)[:-1], key=between))
