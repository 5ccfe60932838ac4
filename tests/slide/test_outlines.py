import json
from contextlib import suppress

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from outline_samples import WHOLE, asap, features, geojson, ring

from hemil.errors import HemilError
from hemil.slide import read_outlines, tile_cover

boxes = st.tuples(*[st.integers(0, 30)] * 2, *[st.integers(1, 20)] * 2)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlines")

    def run(text, bounds=WHOLE, encoding="utf-8", **options):
        path = folder / ("a.xml" if text.startswith("<") else "a.geojson")
        path.write_text(text, encoding)
        return read_outlines(path, bounds, **options)

    return run


@given(
    drawn=st.lists(
        st.tuples(st.sampled_from(["_0", "Tumör", "_2", "Exclusion"]), boxes), max_size=6
    ),
    write=st.sampled_from([asap, geojson, lambda outlines: json.dumps(features(outlines))]),
    size=st.integers(3, 17),
)
def test_cover_equals_a_count_of_pixels(read, drawn, write, size):
    inside, excluded = np.zeros((2, 80, 80), bool)
    for group, (x, y, width, height) in drawn:
        (excluded if group in ("_2", "Exclusion") else inside)[y : y + height, x : x + width] = True
    coords = np.array(list(np.ndindex(4, 4))) * size

    region = read(write([(group, ring(*box)) for group, box in drawn]))

    expected = [(inside & ~excluded)[y : y + size, x : x + size].mean() for x, y in coords]
    assert tile_cover(region, coords, size) == pytest.approx(expected)


@given(write=st.sampled_from([asap, geojson]), start=st.integers(1, 250), text=st.text(max_size=3))
@pytest.mark.slow
def test_damaged_files_give_a_region_or_a_plain_error(read, write, start, text):
    content = write([("Tumor", ring(1, 2, 30, 40))])
    with suppress(HemilError):
        assert read(content[:start] + text + content[start + 2 :]).is_valid


@pytest.mark.parametrize("write", [asap, geojson])
def test_an_outline_that_crosses_itself_keeps_both_lobes(read, write):
    assert read(write([("Tumor", [[0, 0], [10, 10], [10, 0], [0, 10]])])).area == 50


def test_qupath_counts_from_the_bounds_and_asap_does_not(read):
    outlines, bounds = [("Tumor", ring(1, 2, 3, 4))], (100, 200, 50, 50)
    assert read(geojson(outlines), bounds).bounds == (101, 202, 104, 206)
    assert read(asap(outlines), bounds).bounds == (1, 2, 4, 6)


@pytest.mark.parametrize(
    ("group", "lesions", "area"),
    [("normal", True, 96), ("normal", False, 105), ("None", True, 105)],
)
def test_normal_and_ungrouped_outlines_are_holes_inside_others(read, group, lesions, area):
    drawn = [
        ("metastases", ring(0, 0, 10, 10)),
        (group, ring(2, 2, 2, 2)),
        (group, ring(20, 0, 3, 3)),
    ]
    assert read(asap(drawn), lesions=lesions).area == area


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write", [asap, geojson])
def test_files_saved_on_windows_are_read(read, write, encoding):
    assert read(write([("Tumor", ring(0, 0, 2, 3))]), encoding=encoding).area == 6


def test_asaps_decimal_commas_are_read(read):
    assert read(asap([("Tumor", ring(0, 0, 2.5, 4))]).replace("2.5", "2,5")).area == 10


@pytest.mark.parametrize(
    "content",
    [
        "",
        "{}",
        "7",
        "<Annotations><Annotation/></Annotations>",
        '<!DOCTYPE a [<!ENTITY b "c">]><ASAP_Annotations>&b;</ASAP_Annotations>',
        shapely.to_geojson(shapely.Point(1, 2)),
        asap([("Tumor", [[0, 0], ["inf", 1], [1, 1]])]),
    ],
)
def test_what_holds_no_outlines_is_refused_by_name(read, content):
    with pytest.raises(HemilError, match=r"a\.(xml|geojson)"):
        read(content)


def test_real_asap_outlines_are_read(shared):
    region = read_outlines(shared / "data/annotations/camelyon17_patient_004_node_4.xml", WHOLE)
    assert len(region.geoms) == 3
    assert region.contains(shapely.Point(12760, 88980))


def test_old_qupath_files_give_their_annotations_but_not_their_cells(shared, read):
    path = shared / "data/annotations/qupath_old_region_annotation_results.geojson"
    with pytest.raises(HemilError, match="no region"):
        read_outlines(path, WHOLE)
    region = read(path.read_text().replace("PathCellObject", "PathAnnotationObject"))
    assert region.contains(shapely.Point(61790, 950))
