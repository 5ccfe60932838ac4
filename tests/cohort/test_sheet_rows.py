"""What the rows of a sheet mean, and which are refused."""

import subprocess
import sys
from collections import Counter
from itertools import permutations

import pytest
from sheet_factory import patients, rows_of, study_of, touch, write_sheet

from hemil.cohort import sheets
from hemil.errors import HemilError
from hemil.store import read_table


def read(folder, rows):
    return rows_of([write_sheet(folder / "lung.tsv", rows)])


def test_ids_and_labels_that_look_like_numbers_stay_text(tmp_path):
    rows = [{"slide_id": i, "label": c} for i, c in [("007", "0"), ("07", "1"), ("7", "1")]]

    study = study_of(tmp_path, rows)

    assert Counter(slide.outcome for slide in study.slides) == {"0": 1, "1": 2}
    saved = read_table(tmp_path / "results" / "splits.tsv")
    assert [(row["slide_id"], row["patient_id"]) for row in saved] == [
        (name, name) for name in ("007", "07", "7")
    ]


def test_names_are_cut_at_their_last_dot_only(tmp_path):
    rows = read(tmp_path, [{"path": name} for name in ("a.1.svs", "a.2.svs", "b (2).svs")])

    assert [(row.slide_id, row.cohort) for row in rows] == [
        (name, "lung") for name in ("a.1", "a.2", "b (2)")
    ]
    assert rows[0].path == tmp_path / "a.1.svs"


@pytest.mark.parametrize("other", ["s1.tiff", "old/S1.svs", "s1.svs"])
def test_one_id_on_two_rows_is_refused_naming_both(tmp_path, other):
    with pytest.raises(HemilError, match=r"line 2 and .*line 3: each has the slide_id 's1'"):
        read(tmp_path, [{"path": "s1.svs"}, {"path": other}])


@pytest.mark.parametrize("other", ["link.svs", "linked/a.svs", "slides/../slides/a.svs"])
def test_one_file_on_two_rows_is_refused_by_any_route(tmp_path, other):
    touch(tmp_path, "slides/a.svs")
    (tmp_path / "link.svs").symlink_to("slides/a.svs")
    (tmp_path / "linked").symlink_to("slides")

    with pytest.raises(HemilError, match=r"line 2 and .*line 3: .*the same file"):
        read(
            tmp_path, [{"slide_id": "x", "path": "slides/a.svs"}, {"slide_id": "y", "path": other}]
        )


def test_all_problems_of_all_sheets_are_listed_at_once(tmp_path):
    rows = [
        {"slide_id": "gone"},
        {"path": "a.mrxs"},
        {"slide_id": "../up", "path": "b.svs"},
        {"slide_id": "c", "split": "external"},
        {"slide_id": "d", "mask": "d.geojson"},
        {"slide_id": "e", "patient_id": "P1", "split": "train"},
        {"slide_id": "f", "patient_id": "p1 ", "split": "test"},
    ]
    path = write_sheet(tmp_path / "a.tsv", rows)
    (tmp_path / "gone.svs").unlink()

    with pytest.raises(HemilError) as error:
        rows_of([path, tmp_path / "absent.tsv"])

    for part in (
        "Fix 7 problems",
        "line 2: path 'gone.svs' does not exist",
        f"line 3: path 'a.mrxs' lacks its folder {tmp_path / 'a'}/",
        "line 4: slide_id '../up'",
        "line 5: split 'external'",
        "line 6: mask 'd.geojson' does not exist",
        f"train ({path}, line 7) and test ({path}, line 8)",
        "absent.tsv cannot be read",
    ):
        assert part in str(error.value)


def test_a_class_has_one_spelling_in_any_order_of_rows(tmp_path):
    labels = ["Tumor", "tumor ", "1.0", "1"]
    for order in permutations(range(4)):
        rows = read(tmp_path, [{"slide_id": str(i), "label": labels[i]} for i in order])

        assert [row.outcome for row in rows] == ["tumor", "tumor", "1", "1"]


def test_a_patient_number_written_as_a_float_is_the_same_patient(tmp_path):
    rows = read(tmp_path, [{"slide_id": f"s{n}", "patient_id": n} for n in ("12", "12.0", "12.1")])

    assert [row.patient_id for row in rows] == ["12", "12", "12.1"]


def test_a_test_cohort_does_not_respell_the_classes(tmp_path):
    external = patients({"TUMOR": 9, "NORMAL": 9}, "x", split="test")

    study = study_of(tmp_path, external, patients({"Tumor": 5, "Normal": 5}))

    assert study.classes == ["Normal", "Tumor"]


@pytest.mark.parametrize("column", ["split", "Set", "partition"])
def test_split_words_are_understood(tmp_path, column):
    words = ["Training", "validation", "TEST", "test set", "NA"]

    rows = read(tmp_path, [{"slide_id": str(i), column: word} for i, word in enumerate(words)])

    assert [row.split for row in rows] == ["train", "val", "test", "test", None]


def test_a_tcga_barcode_gives_patient_and_site(tmp_path):
    rows = read(
        tmp_path,
        [
            {"path": "TCGA-05-4244-01Z-00-DX1.d4ff.svs"},
            {"path": "a.svs", "patient_id": "TCGA-05-4244-01A"},
            {"path": "TCGA-J2-8192-01Z.svs", "slide_id": "b", "site": "Leeds"},
        ],
    )

    assert [(row.patient_id, row.site) for row in rows] == [
        ("TCGA-05-4244", "05"),
        ("TCGA-05-4244", "05"),
        ("TCGA-J2-8192", "Leeds"),
    ]


def test_sheets_of_one_name_are_two_cohorts(tmp_path):
    paths = [write_sheet(tmp_path / name / "samples.tsv", [{"slide_id": name}]) for name in "ab"]

    assert [row.cohort for row in rows_of(paths)] == ["a-samples", "b-samples"]


def test_too_many_rows_are_refused_with_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)

    with pytest.raises(HemilError, match="4 rows; the limit is 3"):
        read(tmp_path, patients({"a": 4}))


def test_the_package_loads_no_heavy_library():
    heavy = "{'torch', 'scipy', 'sklearn', 'openpyxl', 'openslide', 'zarr', 'cv2'}"
    imports = "import sys, hemil.cohort, hemil.commands.check, hemil.commands.init"
    code = f"{imports}; print(*{heavy} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
