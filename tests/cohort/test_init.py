"""`hemil init` on the tables that people have."""

import csv
from collections import Counter

import pytest
import yaml
from sheet_factory import rows_of, touch

from hemil.cli import main
from hemil.commands.init import init_study
from hemil.config import load_config, parse_config
from hemil.errors import HemilError
from hemil.store import read_table

MANIFESTS = [f"gdc_manifest.2023-10-03-TCGA-{name}.txt" for name in ("LUAD", "LUSC")]


def init(folder, files, *tables, **options):
    """Run on empty files and on tables, given as paths or as text; return the rows by id."""
    paths = []
    for number, table in enumerate(tables):
        paths.append(folder / f"table{number}.csv" if isinstance(table, str) else table)
        if isinstance(table, str):
            paths[-1].write_text(table)
    init_study(touch(folder / "slides", *files), paths, folder / "study", **options)
    return {row.slide_id: row for row in rows_of([folder / "study/config/samples.tsv"])}


def labels(rows):
    return {slide_id: row.outcome for slide_id, row in rows.items()}


def records(path, delimiter=","):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter=delimiter))


@pytest.fixture
def sheets(shared):
    return shared / "data/sheets"


@pytest.mark.parametrize("name", ["camelyon16_reference.csv", "clam_camelyon16.csv"])
def test_camelyon16_gets_its_labels_and_official_split(tmp_path, sheets, name):
    truth = records(sheets / "camelyon16_reference.csv")

    rows = init(tmp_path, [row["image"] for row in truth], sheets / name)

    assert {row.path.name: row.outcome.removesuffix("_tissue") for row in rows.values()} == {
        row["image"]: row["type"] for row in truth
    }
    assert Counter(row.split for row in rows.values()) == {"train": 270, "test": 129}


def test_a_table_with_no_header_keeps_its_first_row(tmp_path, sheets, capsys):
    truth = [r for r in records(sheets / "camelyon16_reference.csv") if "test" in r["image"]]

    rows = init(tmp_path, [row["image"] for row in truth], sheets / "camelyon16_GT.csv")

    assert {row.path.name: row.outcome.lower() for row in rows.values()} == {
        row["image"]: row["type"] for row in truth
    }
    assert "1 row with no slide, left out: 'Test_049'" in capsys.readouterr().out


def test_stamps_two_tables_are_joined_by_patient(tmp_path, sheets):
    files = [f"Slide_{number}.svs" for number in range(1, 5)]

    rows = init(tmp_path, files, sheets / "data_CLINI.xlsx", sheets / "data_SLIDE.csv")

    assert [(row.patient_id, row.outcome) for row in rows.values()] == [
        ("Patient_1", "a"),
        ("Patient_1", "a"),
        ("Patient_2", None),
        ("Patient_3", "b"),
    ]


def test_gdc_manifests_are_labelled_by_name(tmp_path, sheets):
    truth = {
        f"{row['id']}/{row['filename']}": (name[-8:-4], row["filename"][:12])
        for name in MANIFESTS
        for row in records(sheets / name, "\t")
    }

    rows = init(tmp_path, truth, *(sheets / name for name in MANIFESTS))

    found = {"/".join(row.path.parts[-2:]): (row.outcome, row.patient_id) for row in rows.values()}
    assert found == truth


def test_slideflows_table_gives_patient_site_and_label(tmp_path, sheets):
    truth = records(sheets / "slideflow_lung_labels.csv")

    rows = init(
        tmp_path, [f"{r['slide']}.svs" for r in truth], sheets / "slideflow_lung_labels.csv"
    )

    assert {(r.patient_id, r.outcome, r.site, r.slide_id) for r in rows.values()} == {
        tuple(row.values()) for row in truth
    }


def test_a_patients_label_does_not_go_to_their_normal_tcga_slide(tmp_path):
    files = ["TCGA-05-4244-01Z.x.svs", "TCGA-05-4244-11A.y.svs", "TCGA-06-0001-01Z.z.svs"]

    rows = init(tmp_path, files, "barcode,TP53\nTCGA-05-4244,mut\nTCGA-06-0001,wt\n")

    assert list(labels(rows).values()) == ["mut", None, "wt"]


@pytest.mark.parametrize("column", ["histologic_diagnosis", "histological_type"])
@pytest.mark.parametrize("slides", [[], ["patient,filename\nTCGA-05-4244,a\nTCGA-06-0001,b\n"]])
def test_a_tcga_biotab_table_has_three_header_lines(tmp_path, column, slides):
    biotab = (
        "bcr_patient_uuid\tbcr_patient_barcode\thistologic_diagnosis\tpatient_id\n"
        "bcr_patient_uuid\tbcr_patient_barcode\thistological_type\tpatient_id\n"
        "CDE_ID:\tCDE_ID:2003301\tCDE_ID:3081934\tCDE_ID:\n"
        "34040B83\tTCGA-05-4244\tAcinar\t4244\n"
        "03D09C05\tTCGA-06-0001\t[Discrepancy]\t0001\n"
    )
    files = ["a.svs", "b.svs"] if slides else ["TCGA-05-4244-01Z.x.svs", "TCGA-06-0001-01Z.z.svs"]

    rows = init(tmp_path, files, biotab, *slides, label_column=column).values()

    assert {r.patient_id: r.outcome for r in rows} == {
        "TCGA-05-4244": "Acinar",
        "TCGA-06-0001": None,
    }
    assert len(read_table(tmp_path / "study/config/unmatched.tsv")) == 1


def test_what_does_not_match_is_listed_on_either_side(tmp_path):
    files = ["a.1.svs", "sub/B.ome.tif", "7.svs", "._a.1.svs", "notes.txt"]

    rows = init(
        tmp_path, files, "slide,grade\na.1,+ve\nC:\\scans\\b.svs,[Not Available]\n007,-ve\n"
    )

    assert labels(rows) == {"a.1": "+ve", "B.ome": None}
    assert [tuple(r.values())[:2] for r in read_table(tmp_path / "study/config/unmatched.tsv")] == [
        ("row with no slide", "007"),
        ("slide in no table", "7.svs"),
        ("slide with no label", "B.ome.tif"),
    ]


def test_patient_numbers_are_not_taken_for_slide_numbers(tmp_path):
    tables = "patient,grade\n1,low\n2,high\n", "patient,filename\n2,1\n1,2\n"

    assert labels(init(tmp_path, ["1.svs", "2.svs"], *tables)) == {"1": "high", "2": "low"}


def test_files_of_one_name_are_told_apart_by_folder_and_extension(tmp_path):
    files = ["x/s.svs", "y/s.svs", "y/s.tiff"]

    rows = init(tmp_path, files, "file,label\nx/s,a\ny/s.svs,b\ns.tiff,c\n")

    assert labels(rows) == {"x_s.svs": "a", "y_s.svs": "b", "y_s.tiff": "c"}


@pytest.mark.parametrize(
    ("table", "message", "options"),
    [
        ("slide,sex,grade\n1,f,x\n2,m,y\n", "--label-column", {"label_column": "Grade"}),
        ("1,f,x\n2,m,y\n", "--label-column", {"label_column": "3"}),
        ("row,scan,label\n2,1,x\n1,2,y\n", "--slide-column", {"slide_column": "scan"}),
    ],
)
def test_where_it_cannot_be_sure_it_asks_and_writes_nothing(tmp_path, table, message, options):
    with pytest.raises(HemilError, match=message):
        init(tmp_path, ["1.svs", "2.svs"], table)
    assert not (tmp_path / "study").exists()

    assert labels(init(tmp_path, ["1.svs", "2.svs"], table, **options)) == {"1": "x", "2": "y"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("slide,label\na,x\nA.svs,y\n", r"label 'x' \(.*line 2\) and 'y' \(.*line 3\)"),
        ("slide,label\nb,x\n", "line 2: 'b' could be .*b.svs, .*b.tiff"),
        ("slide,label\nq,x\n", "No column .* names the files"),
        ("slide,label,Label\na,x,y\n", "columns 2 and 3"),
    ],
)
def test_contradictions_are_refused(tmp_path, table, message):
    with pytest.raises(HemilError, match=message):
        init(tmp_path, ["a.svs", "b.svs", "b.tiff"], table)


def test_a_study_is_never_overwritten(tmp_path):
    init(tmp_path, ["a.svs"], "slide,label\na,x\n")

    with pytest.raises(HemilError, match="already holds a study"):
        init(tmp_path, ["a.svs"], "slide,label\na,y\n")
    assert rows_of([tmp_path / "study/config/samples.tsv"])[0].outcome == "x"


def test_the_config_shows_the_true_defaults(tmp_path):
    init(tmp_path, ["a.svs"], "slide,label\na,x\n")
    path = tmp_path / "study/config/config.yaml"

    active, shown = path.read_text().split("# The defaults:")
    uncommented = parse_config(yaml.safe_load(active + shown.replace("\n# ", "\n")))

    assert uncommented.model_dump() == load_config(path).model_dump()


def test_feature_files_inside_a_study_move_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path / "old", "bags/a.h5", "bags/b.zarr/zarr.json"))
    (tmp_path / "t.csv").write_text("slide,label\na.svs,x\nb.svs,y\n")

    assert main(["init", "--slides", "bags", "--labels", "../t.csv"]) == 0

    study = (tmp_path / "old").rename(tmp_path / "new")
    assert load_config(study / "config/config.yaml").encoders[0].kind == "imported"
    rows = rows_of([study / "config/samples.tsv"])
    assert [row.features for row in rows] == [study / "bags/a.h5", study / "bags/b.zarr"]


def test_every_column_is_kept_and_outlines_are_found_from_the_table(tmp_path):
    touch(tmp_path, "masks/a.geojson", "lesions/b.xml")
    slides = "slide,case_id,mask,annotation,note\na,p,masks/a.geojson,,=x\nb,q,,lesions/b.xml,\n"
    clinical = "case_id,grade,age,drug\np,low,50,x\np,low,50,y\nq,high,61,x\n"

    rows = init(tmp_path, ["a.svs", "b.svs"], slides, clinical, label_column="grade")

    assert (rows["a"].mask, rows["b"].annotation) == (
        tmp_path / "masks/a.geojson",
        tmp_path / "lesions/b.xml",
    )
    sheet = read_table(tmp_path / "study/config/samples.tsv")
    assert [[row[name] for name in ("note", "grade", "age", "drug")] for row in sheet] == [
        ["=x", "low", "50", ""],
        ["", "high", "61", "x"],
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"label_column": "hrd"}, {"hrd": ("regression", ["hrd"])}),
        ({"label_column": "os_event"}, {"os": ("survival", ["os_days", "os_event"])}),
        (
            {"targets": ["ER status", "grade:ordinal"], "survival": [["os_days", "censorship"]]},
            {
                "ER_status": ("classes", ["ER status"]),
                "grade": ("ordinal", ["grade"]),
                "survival": ("survival", ["os_days", "censorship"]),
            },
        ),
    ],
)
def test_targets_are_set_up_by_what_their_columns_hold(tmp_path, options, expected):
    table = "slide,ER status,grade,hrd,os_days,os_event,censorship\n" + "".join(
        f"s{n},{'+-'[n % 2]},G{n % 3},{n / 7:.2f},{90 * n},{n % 2},{1 - n % 2}\n" for n in range(30)
    )

    init(tmp_path, [f"s{n}.svs" for n in range(30)], table, **options)

    targets = load_config(tmp_path / "study/config/config.yaml").targets
    assert {target.name: (target.kind, target.columns) for target in targets} == expected
    assert all(getattr(target, "event", None) != "censorship" for target in targets)


def init_with_splits(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)
    table = "slide_id,case_id,label\na,1,x\nb,2,y\nc,3,x\nd,4,y\ne,4,y\n"
    paths = [folder / f"{name}.csv" for name in files]
    rows = init(folder, [f"{name}.svs" for name in "abcde"], table, splits=paths)
    return {slide_id: (row.split, row.fold) for slide_id, row in rows.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"splits_0": ",train,val,test\n0,a,b,d\n1,,,e\n", "splits_0_descriptor": ",train\nx,1\n"},
        {"splits_0": ",train,val,test\n0,1.0,2.0,4.0\n"},
        {"splits_0_bool": ",train,val,test\na,True,False,False\nb,False,True,\nd,,False,True"},
    ],
)
def test_clams_split_names_slides_or_patients(tmp_path, files):
    found = init_with_splits(tmp_path, **files)

    assert {name: split for name, (split, _) in found.items()} == {
        "a": "train",
        "b": "val",
        "d": "test",
        "e": "test",
    }
    assert [row["name"] for row in read_table(tmp_path / "study/config/unmatched.tsv")] == ["c.svs"]


def test_a_patient_on_both_sides_of_clams_split_keeps_only_the_test_slide(tmp_path, capsys):
    found = init_with_splits(tmp_path, splits_0=",train,val,test\n0,a,b,e\n1,d,,c\n")

    assert "d" not in found
    assert found["e"] == ("test", None)
    assert "1 patient in more than one split or fold ('4')" in capsys.readouterr().out


def test_several_of_clams_files_are_folds_only_if_they_hold_out_different_slides(tmp_path):
    first, second = ",train,val\n0,1,3\n1,2,4\n", ",train,val\n0,3,1\n1,4,2\n"
    with pytest.raises(HemilError, match="not the folds of one cross-validation"):
        init_with_splits(tmp_path, splits_0=first, splits_1=second, splits_2=first)

    found = init_with_splits(tmp_path, splits_10=second, splits_9=first)

    assert [fold for _, fold in found.values()] == [1, 1, 0, 0, 0]


def test_patients_are_never_matched_across_two_kinds_of_id(tmp_path):
    files, slides = ["a.svs", "b.svs", "c.svs"], "slide,case_id\na,1\nb,2\nc,3\n"
    clinical = "patient_id,case_id,label\n1,3,C\n2,1,A\n3,2,B\n"

    with pytest.raises(HemilError, match="--patient-column case_id"):
        init(tmp_path, files, slides, clinical)

    rows = init(tmp_path, files, slides, clinical, patient_column="case_id", label_column="label")
    assert labels(rows) == {"a": "A", "b": "B", "c": "C"}


def test_a_missing_slides_row_is_not_given_to_its_namesake_in_another_folder(tmp_path):
    table = "path,label\nB/1.svs,x\nB/2.svs,y\nelsewhere/3.svs,z\n"

    rows = init(tmp_path, ["A/1.svs", "A/2.svs", "A/3.svs", "B/1.svs"], table)

    assert labels(rows) == {"B_1.svs": "x", "3": "z"}


def follow_up(folder, header, target):
    """Run on 30 patients, whose times and events stand in every column named as such."""
    cell = {True: lambda n: 100 + 37 * n, False: lambda n: n % 2}
    kinds = [any(word in name for word in ("time", "days", "months")) for name in header]
    lines = [",".join(map(str, [f"s{n}", *(cell[k](n) for k in kinds)])) for n in range(30)]
    table = "\n".join([",".join(["slide", *header]), *lines])
    init(folder, [f"s{n}.svs" for n in range(30)], table, targets=[target])
    return yaml.safe_load((folder / "study/config/config.yaml").read_text())["targets"][0]


@pytest.mark.parametrize(
    ("header", "time", "event"),
    [
        (["vital_status", "OS", "OS.time"], "OS.time", "OS"),
        (["os_days", "os_months", "os_event"], "os_months", "os_event"),
    ],
)
def test_censored_times_are_never_a_regression(tmp_path, header, time, event):
    entry = follow_up(tmp_path, header, time)
    assert (entry["kind"], entry["time"], entry["event"]) == ("survival", time, event)


@pytest.mark.parametrize("target", ["vital_status", "days_to_death"])
def test_times_of_deaths_and_of_last_visits_in_two_columns_are_refused(tmp_path, target):
    with pytest.raises(HemilError, match="One column must hold the times of both"):
        follow_up(tmp_path, ["vital_status", "days_to_last_follow_up", "days_to_death"], target)


def test_one_tables_decimal_mark_does_not_decide_anothers(tmp_path):
    tables = "slide;v\na;1,125\n", "slide,v\nc,16.25\n"
    with pytest.raises(HemilError, match=r"table0.csv has '1,125'.* read as 1125"):
        init(tmp_path, ["a.svs", "c.svs"], *tables, targets=["v:regression"])


def test_a_column_named_patient_is_kept_beside_the_ids(tmp_path):
    init(tmp_path, ["a.svs", "b.svs"], "slide,patient_id,patient,label\na,1,Ann,x\nb,2,,y\n")
    rows = read_table(tmp_path / "study/config/samples.tsv")
    assert [(row["patient_id"], row["patient"]) for row in rows] == [("1", "Ann"), ("2", "")]
