import gzip
import json
import math
import re
import zipfile

import pytest
from outline_samples import WHOLE, asap, features, geojson, imagescope, pen, ring

from hemil.errors import HemilError
from hemil.slide import annotation_problems, read_outlines

TUMOUR = ("Tumor", ring(10, 10, 20, 20))


@pytest.fixture
def save(tmp_path):
    def run(text, stem="a"):
        path = tmp_path / (stem + (".xml" if text.startswith("<") else ".geojson"))
        path.write_text(text)
        return path

    return run


@pytest.fixture
def area(save):
    return lambda text, **options: read_outlines(save(text), WHOLE, **options).area


@pytest.mark.parametrize("write", [asap, geojson])
@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (("Stroma", ring(50, 50, 10, 10)), 400),
        (("Stroma", ring(12, 12, 5, 5)), 375),
        (("Stroma", ring(25, 10, 20, 20)), 400),
        (("Stroma", ring(0, 0, 90, 90)), 400),
        (("Normal", ring(0, 0, 90, 90)), 400),
        (("Non-tumor", ring(50, 50, 10, 10)), 400),
        (("Immune cells", ring(50, 50, 10, 10)), 400),
        (("Region*", ring(12, 12, 5, 5)), 400),
        (("Artefact", ring(12, 12, 5, 5)), 375),
        (("Tumor: Positive", ring(50, 50, 10, 10)), 500),
    ],
)
def test_only_what_is_lesion_counts(area, write, other, expected):
    assert area(write([("Region*", ring(0, 0, 99, 99)), TUMOUR, other])) == expected


@pytest.mark.parametrize(
    "name", ["Necrosis", "Other", "Tumor bed", "Tumor: Stroma", "DCIS", "Tumor*", ""]
)
def test_an_ambiguous_class_is_refused_by_name_until_the_lesions_are_listed(save, area, name):
    text, name = geojson([TUMOUR, (name, ring(50, 50, 10, 10))]), name or "Unclassified"
    with pytest.raises(HemilError, match=rf"'{re.escape(name)}' \(.*a.geojson\).*lesion_classes"):
        area(text)
    assert f"'{name}'" in annotation_problems([save(text)], [], [])[0]

    assert annotation_problems([save(text)], ["tumor"], []) == []
    assert area(text, lesion_classes=["tumor"]) == 400
    assert area(text, lesion_classes=["Tumor", name]) == 500


def test_a_class_with_no_rival_in_the_study_is_the_lesion(save, area):
    texts = {name: geojson([(name, ring(0, 0, 2, 2))]) for name in ("IDC", "ILC", "Tumor", "")}
    idc, ilc, tumour, unnamed = (save(text, f"_{name}") for name, text in texts.items())
    assert area(texts["IDC"]) == 4
    assert annotation_problems([idc, unnamed], [], []) == []
    assert annotation_problems([idc, ilc], [], ["IDC", "ILC"]) == []
    (problem,) = annotation_problems([idc, tumour], [], ["normal", "tumor"])
    assert "'IDC'" in problem


def test_unreadable_files_and_misspelt_lesion_classes_are_problems(save):
    paths = [save(geojson([TUMOUR])), save("{", "cut")]
    unreadable, misspelt = annotation_problems(paths, ["Tumour"], [])
    assert "cut.geojson" in unreadable
    assert "names 'Tumour'" in misspelt


def test_qupaths_hierarchy_gives_its_annotations_but_not_its_cores(area):
    root, core, tumour, cell = features(
        [("", ring(0, 0, 99, 99)), ("", ring(0, 0, 50, 50)), TUMOUR, ("Tumor", ring(0, 0, 3, 3))]
    )
    cell["properties"]["objectType"] = "cell"
    core["properties"] = {"objectType": "tmaCore", "childObjects": [tumour, cell]}
    root["properties"] = {"objectType": "root", "childObjects": [core]}
    assert area(json.dumps(root)) == 400
    assert area(json.dumps(root), lesions=False) == 2500


def test_a_class_typed_as_the_objects_name_counts(area):
    drawn = features([TUMOUR, ("Stroma", ring(50, 50, 10, 10))])
    for feature in drawn:
        feature["properties"] = feature["properties"]["classification"]
    assert area(json.dumps(drawn)) == 400


def test_qupaths_compressed_exports_are_read(tmp_path):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(geojson([TUMOUR]).encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", geojson([TUMOUR]))
    assert [read_outlines(path, WHOLE).area for path in tmp_path.iterdir()] == [400, 400]


@pytest.mark.parametrize("lesions", [True, False])
def test_imagescope_gives_the_same_outline_as_qupath(save, lesions):
    regions = [pen(10, 10, 40, 40), pen(15, 15, 20, 20, negative=1), pen(20, 20, 5, 5)]
    holed, island = features([("Tumor", ring(10, 10, 40, 40)), ("Tumor", ring(20, 20, 5, 5))])
    holed["geometry"]["coordinates"].append([*ring(15, 15, 20, 20), [15, 15]])
    theirs, ours = (
        read_outlines(save(text), WHOLE, lesions=lesions)
        for text in (json.dumps([holed, island]), imagescope([("", regions)]))
    )
    assert ours.equals(theirs)
    assert ours.area == 1600 - 400 + 25


def test_imagescopes_shapes(area):
    ellipse, ruler = ([[0, 0], [20, 10]], 'Type="2"'), ([[0, 0], [90, 90]], 'Type="4"')
    rectangle = ring(30, 30, 5, 6), 'Type="1"'
    found = area(imagescope([("", [ellipse, ruler, rectangle])]))
    assert found == pytest.approx(math.pi * 10 * 5 + 30, rel=1e-3)


def test_imagescopes_layers_are_classes(area):
    first, second = [pen(0, 0, 10, 10)], [pen(0, 0, 50, 50), pen(0, 0, 10, 10, negative=1)]
    assert area(imagescope([("Tumor", first), ("Stroma", second)])) == 100
    assert (
        area(imagescope([("", [pen(0, 0, 3, 3, text="tumour"), pen(5, 5, 4, 4, text="normal")])]))
        == 9
    )
    assert area(imagescope([("", first), ("", [pen(0, 0, 5, 5, negative=1)])])) == 75
    unnamed = imagescope([("", first), ("", second)])
    with pytest.raises(HemilError, match=r"'Layer 1'.*'Layer 2'"):
        area(unnamed)
    assert area(unnamed, lesion_classes=["Layer 2"]) == 2400


@pytest.mark.parametrize(
    "text",
    [
        geojson([("Ignore*", ring(0, 0, 10, 10))]),
        asap([("Exclusion", ring(0, 0, 10, 10))]),
        imagescope([("", [pen(0, 0, 10, 10, negative=1)])]),
    ],
)
def test_exclusions_alone_leave_all_else_to_a_mask_and_no_lesion(area, text):
    assert area(text, lesions=False) == 9900
    assert area(text) == 0


@pytest.mark.parametrize(
    "name", ["Pen marking", "Tissue folds", "Out-of-focus", "air_bubble", "To exclude", "Blurry 2"]
)
def test_a_flaw_by_any_usual_name_is_not_the_region_to_keep(area, name):
    assert area(geojson([(name, ring(0, 0, 10, 10))]), lesions=False) == 9900


@pytest.mark.parametrize("name", ["Tissue region", "No artefact", "Artefact-free", "Inside pen"])
def test_a_region_free_of_flaws_is_kept(area, name):
    assert area(geojson([(name, ring(0, 0, 10, 10))]), lesions=False) == 100
