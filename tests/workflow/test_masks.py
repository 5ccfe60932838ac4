"""What a run makes of flawed slides and unclear outlines."""

from contextlib import chdir

import cv2
import numpy as np
import pytest
import tifffile
from outline_samples import geojson, ring
from study_factory import do, due, make_study

from hemil.config import MaskSettings, TileSettings, load_config
from hemil.demo import TILES, draw_slide, write_slide
from hemil.errors import HemilError
from hemil.slide import judge_tiles, open_slide, read_tiles, tile_slide
from hemil.stages.planner import make_plan
from hemil.store import read_bag, read_table


def test_slides_tsv_gives_the_shares_of_blurred_and_inked_tiles(study):
    def change(name, edit):
        path = study / f"cohort/{name}.tiff"
        write_slide(path, edit(tifffile.imread(path)))

    change("demo-14", lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 20))
    change("demo-15", lambda p: cv2.line(p, (0, 0), p.shape[1::-1], (30, 150, 90), len(p) // 6))
    with chdir(study):
        plan = do(make_plan(load_config()), "tile_slides", "embed_slides", "list_slides")
        rows = {row["slide_id"]: row for row in read_table(plan.results.root / "slides.tsv")}
        n_tiles = len(read_bag(plan.results.bag("simsiam", "demo-15")).features)

    assert [name for name, row in rows.items() if float(row["blurred"]) >= 0.1] == ["demo-14"]
    assert [name for name, row in rows.items() if float(row["inked"]) >= 0.1] == ["demo-15"]
    assert int(rows["demo-15"]["tiles"]) == n_tiles


def test_the_demos_slides_are_in_focus(tmp_path):
    write_slide(tmp_path / "a.tiff", draw_slide(np.random.default_rng(0), True)[0])
    with open_slide(tmp_path / "a.tiff") as slide:
        grid = tile_slide(slide, TileSettings(**TILES), MaskSettings())
        ((_, tiles),) = read_tiles(slide, grid)
    assert judge_tiles(tiles, TILES["mpp"], grid.glass).is_blurred.mean() < 0.05


def test_an_ambiguous_class_stops_a_run_before_it_starts(tmp_path):
    outlines = geojson([("Tumor", ring(0, 0, 9, 9)), ("DCIS", ring(20, 0, 9, 9))])
    (make_study(tmp_path) / "cohort/demo-15.geojson").write_text(outlines)
    with pytest.raises(HemilError, match=r"'DCIS' \(.*demo-15.geojson\).*lesion_classes"):
        due(tmp_path)
