import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from hemil.errors import HemilError
from hemil.outcomes import Classes, Survival
from hemil.report.heatmap import LEGEND_PX, write_heatmap
from hemil.slide import SlideRecord, read_outlines
from hemil.store import Prediction

WIDTH, HEIGHT, MPP, STEP = 20_011, 9_973, 0.263, 487
WHOLE = (0, 0, WIDTH, HEIGHT)
MIRAX = (6_101, 1_203, 13_700, 8_650)
TALL = (15_003, 0, 5_008, 9_973)


def prediction_of(coords, evidence, step=STEP):
    evidence = np.asarray(evidence, np.float32)
    attention = np.arange(1, len(coords) + 1, dtype=np.float32)
    return Prediction(
        ["normal", "tumor"],
        "tumor",
        np.array([0.1, 0.9]),
        np.array([[0.1, 0.9]]),
        attention / attention.sum(),
        np.stack([1 - evidence, evidence], axis=1),
        np.array(coords),
        step,
        [],
    )


def draw(
    folder,
    prediction,
    bounds=WHOLE,
    *,
    size=(WIDTH, HEIGHT),
    positive="tumor",
    marked=None,
    task=None,
):
    """Return the heatmap's pixels, its stated geometry and the GeoJSON, on white glass."""
    record = SlideRecord("ok", mpp=MPP, width=size[0], height=size[1], bounds=bounds)
    overview = Image.new("RGB", (size[0] // 5, size[1] // 5) if marked else (300, 150), "white")
    if marked:
        overview.paste("black", [round(edge / 5) for edge in marked])
    overview.save(folder / "overview.png")
    jpg, geojson = folder / "a.1.jpg", folder / "a.1.geojson"
    task = task or Classes(name="label", classes=prediction.classes, positive=positive)
    write_heatmap(prediction, record, folder / "overview.png", jpg, geojson, task=task)
    with Image.open(jpg) as picture:
        about = json.loads(picture.info["comment"])
        return np.array(picture).astype(int), about, json.loads(geojson.read_bytes())


def panel_of(pixels, about):
    return pixels[: about["panel_px"][1], : about["panel_px"][0]]


def is_red(pixels):
    return pixels[..., 0] - pixels[..., 2] > 60


def box_of(found):
    rows, columns = np.nonzero(found)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("bounds", [WHOLE, MIRAX, TALL])
def test_a_hot_tile_at_bottom_right_is_covered_within_a_pixel(tmp_path, bounds):
    x, y = 39 * STEP, 19 * STEP
    prediction = prediction_of([[x - STEP, y], [x, y]], [0, 1])

    pixels, about, geojson = draw(tmp_path, prediction, bounds)

    left, top, width, height = bounds
    tile = np.array([x - left, y - top, x - left + STEP, y - top + STEP])
    expected = tile / ([width, height] * 2) * (about["panel_px"] * 2)
    assert abs(box_of(is_red(panel_of(pixels, about))) - expected).max() <= 1
    assert about["origin"] == geojson["hemil"]["origin"] == [left, top]
    assert shapely.geometry.shape(geojson["features"][1]["geometry"]).bounds == tuple(tile)


@pytest.mark.parametrize("bounds", [WHOLE, MIRAX, TALL])
def test_the_heat_lies_where_the_tissue_under_it_is_drawn(tmp_path, bounds):
    x, y = 39 * STEP, 19 * STEP
    hot = draw(tmp_path, prediction_of([[x, y]], [1]), bounds)
    elsewhere = prediction_of([[x - 3 * STEP, y]], [0.5])
    tissue = draw(tmp_path, elsewhere, bounds, marked=(x, y, x + STEP, y + STEP))

    dark = panel_of(*tissue[:2]).max(axis=2) < 128
    assert abs(box_of(is_red(panel_of(*hot[:2]))) - box_of(dark)).max() <= 1


def test_a_negative_slide_is_cold_even_at_its_own_highest_tile(tmp_path):
    pixels, about, geojson = draw(tmp_path, prediction_of([[0, 0], [STEP, 0]], [0.001, 0.1]))

    tiles = panel_of(pixels, about)[2:30, 2:64]
    assert (tiles[..., 2] - tiles[..., 0] > 30).all()
    assert {feature["properties"]["objectType"] for feature in geojson["features"]} == {"tile"}


def test_one_hot_tile_among_many_in_a_pixel_stays_visible(tmp_path):
    coords = 32 * np.argwhere(np.ones((40, 40))) + 100_000
    evidence = np.arange(1600) == 820
    size = (400_000, 200_000)

    pixels, about, _ = draw(tmp_path, prediction_of(coords, evidence, 32), (0, 0, *size), size=size)

    assert is_red(panel_of(pixels, about)).any()


def test_the_scale_bar_is_a_round_length_of_the_slide(tmp_path):
    pixels, about, _ = draw(tmp_path, prediction_of([[0, 0]], [1]))

    bar_px = (pixels[-LEGEND_PX + 56].max(axis=1) < 70)[850:].sum()
    assert bar_px * WIDTH * MPP / about["panel_px"][0] == pytest.approx(1000, abs=4)


def test_geojson_has_each_tiles_measurements_and_merges_hot_tiles(tmp_path):
    rng = np.random.default_rng(0)
    evidence = rng.random((12, 12)) ** 0.8
    cells = np.argwhere(np.ones_like(evidence))
    prediction = prediction_of((cells + np.array([14, 3])) * STEP, evidence.ravel())

    *_, geojson = draw(tmp_path, prediction, MIRAX)

    tiles, regions = geojson["features"][:144], geojson["features"][144:]
    for key, values in {"attention": prediction.attention, "evidence_tumor": evidence}.items():
        found = [tile["properties"]["measurements"][key] for tile in tiles]
        assert found == pytest.approx(values.ravel(), rel=1e-5)
    islands, n_islands = ndimage.label(evidence >= 0.5)
    peaks = ndimage.maximum(evidence, islands, range(1, n_islands + 1))
    measured = [region["properties"]["measurements"] for region in regions]
    assert [m["peak_evidence"] for m in measured] == pytest.approx(sorted(peaks)[::-1], rel=1e-5)
    hot_mm2 = (evidence >= 0.5).sum() * (STEP * MPP / 1000) ** 2
    assert sum(m["area_mm2"] for m in measured) == pytest.approx(hot_mm2, rel=1e-5)
    for region in regions:
        assert shapely.geometry.shape(region["geometry"]).is_valid
        assert len(region["properties"]["classification"]["color"]) == 3


def test_a_hot_region_comes_back_to_its_place_as_an_outline(tmp_path):
    *_, geojson = draw(tmp_path, prediction_of([[8000, 2000]], [1]), MIRAX)
    (tmp_path / "region.geojson").write_text(json.dumps(geojson["features"][1:]))

    outline = read_outlines(tmp_path / "region.geojson", MIRAX)

    assert outline.bounds == (8000, 2000, 8000 + STEP, 2000 + STEP)


def test_beyond_two_classes_the_predicted_class_is_drawn(tmp_path):
    prediction = replace(
        prediction_of([[0, 0], [STEP, 0]], [0, 0]),
        classes=["a", "b", "c"],
        predicted="c",
        scores=np.array([0.1, 0.1, 0.8]),
        evidence=np.array([[1, 1, 0], [0, 0, 1.0]]),
    )

    pixels, _, geojson = draw(tmp_path, prediction, positive=None)

    assert is_red(pixels[15, [15, 50]]).tolist() == [False, True]
    assert geojson["features"][-1]["properties"]["classification"]["name"] == "c (model)"


@pytest.mark.parametrize("bounds", [(0, 0, 20_011, 9), (0, 0, 9, 9_973)])
def test_a_sliver_of_a_slide_gets_a_heatmap(tmp_path, bounds):
    pixels, about, _ = draw(tmp_path, prediction_of([[0, 0]], [1]), bounds)

    assert is_red(panel_of(pixels, about)).any()


def test_features_of_another_slide_are_refused(tmp_path):
    with pytest.raises(HemilError, match=r"slide 'a\.1' lie outside its 20011 x 9973"):
        draw(tmp_path, prediction_of([[0, 0], [30_000, 0]], [0, 1]))


def test_heatmaps_need_no_heavy_library():
    code = "import sys, hemil.report.heatmap; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert not {b"torch", b"matplotlib", b"scipy", b"jinja2", b"cv2", b"pandas"} & set(
        loaded.split()
    )


def test_what_raises_the_risk_is_red_and_what_lowers_it_is_blue(tmp_path):
    prediction = replace(
        prediction_of([[0, 0], [STEP, 0], [2 * STEP, 0]], [0, 0, 0]),
        classes=[],
        evidence=np.array([[0.9, 0], [0, 0], [0, 0.8]]),
        values={"risk": 0.7, "risk_group": "high", "survival_365": 0.6},
        signed=True,
    )

    pixels, _, geojson = draw(tmp_path, prediction, task=Survival(name="os", horizons=[365]))

    lowers, neither, raises = pixels[15, [15, 50, 85]]
    assert lowers[2] - lowers[0] > 60 < raises[0] - raises[2]
    assert neither.min() > 200
    tile, _, _, *regions = (feature["properties"] for feature in geojson["features"])
    assert tile["measurements"]["evidence_lowers"] == 0.9
    peaks = {r["classification"]["name"]: r["measurements"]["peak_evidence"] for r in regions}
    assert peaks == {"higher risk (model)": 0.8, "lower risk (model)": 0.9}


def test_tiles_that_were_only_screened_are_striped(tmp_path):
    prediction = prediction_of([[0, 0], [STEP, 0]], [1, 1])

    pixels, _, geojson = draw(tmp_path, replace(prediction, screened=np.array([False, True])))

    assert is_red(pixels[2:30, 2:30]).all()
    assert 0.5 < is_red(pixels[2:30, 38:64]).mean() < 0.8
    assert [f["properties"]["measurements"]["screened"] for f in geojson["features"][:2]] == [0, 1]
