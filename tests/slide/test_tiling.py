import json

import numpy as np
import pytest
import shapely
import slide_samples as samples
from hypothesis import given
from hypothesis import strategies as st

from hemil.config import TileSettings
from hemil.errors import UnusableSlide
from hemil.slide import read_grid
from hemil.slide.lattice import choose_tiles


@given(
    seed=st.integers(0, 999),
    step=st.sampled_from([1, 4, 16]),
    size=st.integers(3, 40),
    width=st.integers(40, 130),
    height=st.integers(40, 130),
    min_tissue=st.sampled_from([0.1, 0.25, 0.5, 1]),
)
def test_tiles_are_the_whole_cells_with_enough_tissue(seed, step, size, width, height, min_tissue):
    mask = np.random.default_rng(seed).random((-(-height // step), -(-width // step))) < 0.4
    mask[: 40 // step + 1, : 40 // step + 1] = True
    full_size = mask.repeat(step, axis=0).repeat(step, axis=1)
    expected = [
        [x, y]
        for y in range(0, height - size + 1, size)
        for x in range(0, width - size + 1, size)
        if full_size[y : y + size, x : x + size].mean() >= min_tissue
    ]
    assert choose_tiles(mask, step, width, height, size, min_tissue).tolist() == expected


def test_more_than_a_million_tiles_are_refused_by_name():
    with pytest.raises(UnusableSlide, match="1,000,000"):
        choose_tiles(np.ones((100, 100), bool), 400, 40_000, 40_000, 32, 0.25)


def test_a_slide_smaller_than_a_tile_is_excluded(tmp_path, prepare):
    path = samples.write_svs(tmp_path / "a.svs", samples.tissue(200, 600))
    assert "one tile needs 256" in prepare(path).reason


def test_a_patchwork_gives_exactly_its_cells(tmp_path, prepare, results):
    cells = np.random.default_rng(0).random((12, 12)) < 0.6
    filled = cells.repeat(96, axis=0).repeat(96, axis=1)[..., None]
    pixels = np.where(filled, samples.tissue(1152, 1152), np.uint8(samples.GLASS))
    path = samples.write_svs(tmp_path / "a.svs", pixels, 0.972, (1, 4, 16))
    prepare(path, tiles=TileSettings(size_px=96, mpp=0.972))
    assert read_grid(results, "a").coords.tolist() == (np.argwhere(cells)[:, ::-1] * 96).tolist()


@pytest.fixture
def prepare_inside(tmp_path, prepare):
    path = samples.write_svs(tmp_path / "a.svs", samples.on_glass(samples.tissue(1280, 1280), 256))

    def run(content):
        (tmp_path / "a.geojson").write_text(content)
        return prepare(path, region=tmp_path / "a.geojson")

    return run


def test_a_users_region_narrows_the_tissue(prepare_inside, results):
    ring = shapely.box(0, 0, 1536, 1536) - shapely.box(512, 512, 1280, 1280)
    region = ring - shapely.box(1280, 0, 1536, 512) | shapely.box(768, 768, 1024, 1024)
    prepare_inside(shapely.to_geojson(region))
    cells = {(x, y) for x in range(1, 6) for y in range(1, 6) if {x, y} & {1, 5}}
    assert {*map(tuple, read_grid(results, "a").coords // 256)} == cells - {(5, 1)} | {(3, 3)}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (shapely.to_geojson(shapely.box(5000, 5000, 6000, 6000)), "No tissue lies inside"),
        (json.dumps([]), "No tissue lies inside"),
        ("{", "cannot be read as GeoJSON"),
    ],
)
def test_a_useless_region_excludes_the_slide(prepare_inside, content, words):
    assert words in prepare_inside(content).reason
