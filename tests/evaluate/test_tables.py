import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
from scored_study import make_slides, write_scored_study
from sklearn.metrics import roc_auc_score

from hemil.config import parse_config
from hemil.errors import HemilError
from hemil.evaluate import evaluate_study
from hemil.slide.records import SlideRecord, write_record
from hemil.store import Prediction, read_table, write_prediction, write_table

CONFIG = parse_config({"evaluation": {"bootstrap": 100}})
CLASSES = ["normal", "tumor"]


def evaluate(root, slides, classes=CLASSES, **options):
    study, results = write_scored_study(root, slides, classes, **options)
    evaluate_study(study, CONFIG, results)


def rows(root, table="metrics", **wanted):
    return [row for row in read_table(root / f"{table}.tsv") if wanted.items() <= row.items()]


def auc(rows):
    return roc_auc_score([row["label"] for row in rows], [float(row["p_tumor"]) for row in rows])


@pytest.mark.parametrize("split", ["val", "test"])
def test_tables_agree_with_the_predictions(tmp_path, split):
    evaluate(tmp_path, make_slides(CLASSES))
    gat = {"aggregator": "gat", "split": split}
    slides = rows(tmp_path, "predictions", **gat)

    [line] = rows(tmp_path, level="slide", metric="auc", **gat)
    folds = [auc(rows(tmp_path, "fold_predictions", fold=fold, **gat)) for fold in "012"]
    expected = [auc(slides), len(slides), np.mean(folds), np.std(folds, ddof=1)]
    assert [float(line[key]) for key in ("value", "n", "fold_mean", "fold_sd")] == pytest.approx(
        expected
    )

    patients = []
    for patient in {row["patient_id"] for row in slides}:
        own = [row for row in slides if row["patient_id"] == patient]
        patients.append(own[0] | {"p_tumor": np.mean([float(row["p_tumor"]) for row in own])})
    [line] = rows(tmp_path, level="patient", metric="auc", **gat)
    assert (float(line["value"]), line["n"]) == (pytest.approx(auc(patients)), "24")

    [line] = rows(tmp_path, "comparisons", split=split, level="slide")
    rival = rows(tmp_path, "predictions", aggregator="mean", split=split)
    assert (line["aggregator_a"], line["aggregator_b"]) == ("gat", "mean")
    assert float(line["difference"]) == pytest.approx(auc(slides) - auc(rival))


def test_p_values_are_corrected_within_their_family(tmp_path):
    evaluate(tmp_path, make_slides(CLASSES, 200), models=[("net", name) for name in "abcd"])
    family = rows(tmp_path, "comparisons", split="test", level="slide")
    least = min(family, key=lambda row: float(row["p"]))
    assert float(least["p_adjusted"]) == pytest.approx(6 * float(least["p"]))


def test_a_site_of_one_class_has_an_accuracy_and_no_auc(tmp_path):
    evaluate(tmp_path, make_slides(CLASSES))
    place = {"site": "site0", "aggregator": "gat", "split": "test", "level": "slide"}
    found = {row["metric"]: row for row in rows(tmp_path, "site_metrics", **place)}
    assert found["accuracy"]["value"]
    assert (found["auc"]["value"], found["auc"]["note"]) == ("", "no 'tumor' cases")


def test_cohorts_of_one_class_are_also_pooled(tmp_path):
    evaluate(tmp_path, [replace(slide, cohort=slide.outcome) for slide in make_slides(CLASSES)])
    found = rows(tmp_path, aggregator="gat", split="test", level="slide", metric="auc")
    assert {row["cohort"]: bool(row["value"]) for row in found} == {
        "(all)": True,
        "normal": False,
        "tumor": False,
    }


def test_several_cohorts_are_pooled_out_of_fold_only(tmp_path):
    evaluate(tmp_path, make_slides(CLASSES) + make_slides(CLASSES, cohort="another"))
    pooled = rows(tmp_path, cohort="(all)", level="patient", metric="auc")
    assert {(row["split"], row["n"]) for row in pooled} == {("val", "48")}
    assert rows(tmp_path, "comparisons", cohort="(all)")


def test_a_new_cohort_changes_no_other_cohorts_rows(tmp_path):
    slides, one = make_slides(CLASSES), [("net", "gat")]
    evaluate(tmp_path / "a", slides, models=one)
    evaluate(tmp_path / "b", slides + make_slides(CLASSES, cohort="another"), models=one)
    assert rows(tmp_path / "a") == rows(tmp_path / "b", cohort="main")
    assert rows(tmp_path / "a", "comparisons") == []


@pytest.mark.parametrize(
    ("classes", "n", "note"),
    [(CLASSES, "24", "if any slide is"), (list("abc"), "23", "1 left out")],
)
def test_a_patient_with_two_labels_is_noted(tmp_path, classes, n, note):
    slides = make_slides(classes)
    slides[0] = replace(slides[0], outcome=classes[1])
    evaluate(tmp_path, slides, classes)
    [line] = rows(tmp_path, aggregator="gat", split="val", level="patient", metric="auc")
    assert line["n"] == n
    assert note in line["note"]


def test_a_cohort_in_which_every_patient_has_two_labels_has_no_patient_metrics(tmp_path):
    slides = [replace(slide, patient_id=slide.split) for slide in make_slides(list("abc"))]
    evaluate(tmp_path, slides, list("abc"))
    assert {(row["value"], row["n"]) for row in rows(tmp_path, level="patient")} == {("", "0")}


def test_three_classes_are_compared_by_their_macro_auc(tmp_path):
    evaluate(tmp_path, make_slides(list("abc")), list("abc"))
    place = {"split": "test", "level": "slide"}
    found = {
        row["metric"]: float(row["value"] or "nan")
        for row in rows(tmp_path, aggregator="gat", **place)
    }
    [line] = rows(tmp_path, "comparisons", **place)
    macro = np.mean([found[f"auc_{name}"] for name in "abc"])
    assert (found["auc"], float(line["auc_a"])) == pytest.approx((macro, macro))


def test_a_missing_probability_names_its_slide_and_writes_nothing(tmp_path):
    study, results = write_scored_study(tmp_path, make_slides(CLASSES), CLASSES)
    table = rows(tmp_path, "predictions")
    table[0]["p_tumor"] = float("nan")
    write_table(tmp_path / "predictions.tsv", list(table[0]), table)
    with pytest.raises(HemilError, match="main000-0"):
        evaluate_study(study, CONFIG, results)
    assert not (tmp_path / "metrics.tsv").exists()


def test_outlines_score_the_slides_whose_lesions_are_known(tmp_path):
    outline = tmp_path / "lesion.geojson"
    outline.write_text(json.dumps(shapely.box(0, 0, 100, 100).__geo_interface__))
    base = replace(make_slides(CLASSES)[0], split="test", path=tmp_path / "any.svs")
    cases = {
        "outlined": ("tumor", outline, [0.8, 0.1, 0.2]),
        "negative": ("normal", None, [0.9, 0.1, 0.0]),
        "not outlined": ("tumor", None, [1.0, 1.0, 1.0]),
        "contradicts": ("normal", outline, [0.0, 1.0, 1.0]),
    }
    slides = [
        replace(base, slide_id=name, patient_id=name, outcome=label, annotation=annotation)
        for name, (label, annotation, _) in cases.items()
    ]
    study, results = write_scored_study(tmp_path, slides, CLASSES, [("net", "gat")])
    # QuPath's outlines start at the scanned area, as do these tiles.
    coords = np.array([[5000, 300], [5100, 300], [5200, 300]])
    record = SlideRecord("ok", mpp=1.0, bounds=(5000, 300, 300, 100))
    for name, (*_, scores) in cases.items():
        evidence, even = np.stack([1 - np.array(scores), scores], axis=1), np.full(2, 0.5)
        verdict = Prediction(
            CLASSES, "tumor", even, even[None], np.ones(3) / 3, evidence, coords, 100, []
        )
        write_prediction(results.scores("net", "gat", name), verdict)
        write_record(results.record(name), record)

    evaluate_study(study, CONFIG, results)

    [tile], [lesion] = rows(tmp_path, level="tile", metric="auc"), rows(tmp_path, level="lesion")
    assert (float(tile["value"]), tile["n"]) == (pytest.approx(4 / 5), "6")
    # One false alarm on two slides outranks the lesion, so it is found at five rates of six.
    assert (float(lesion["value"]), lesion["n"]) == (pytest.approx(5 / 6), "1")
    assert "1 left out: 'tumor' slides with no outlines" in tile["note"]
    assert "1 left out: 'normal' slides with outlines" in tile["note"]


@pytest.mark.slow
def test_evaluation_starts_without_heavy_libraries():
    code = "import sys, hemil.evaluate; print({'torch', 'scipy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
