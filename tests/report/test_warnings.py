import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from made_up_study import make_study, rows_of, section, with_outcomes

from hemil.cohort import load_study
from hemil.evaluate import evaluate_study
from hemil.report import write_report
from hemil.report.checks import find_warnings
from hemil.report.evaluation import Evaluation
from hemil.report.gallery import gallery
from hemil.slide import read_record
from hemil.slide.records import write_record
from hemil.slide.stains import StainFit, fit_stains, write_stains
from hemil.store import read_table, remove, write_json, write_table


def warnings_of(made):
    return {warning.title: warning for warning in find_warnings(Evaluation(*made))}


def placed(made):
    """Take away the made-up bag that has no coordinates."""
    remove(made.results.root / "embeddings")
    return made


def test_a_sound_study_has_no_warning(tmp_path):
    assert warnings_of(placed(make_study(tmp_path, rows_of(150)))) == {}


def test_site_confounding_is_serious_and_gives_the_auc_with_sites_held_out(tmp_path):
    rows = [row | {"site": f"site {number % 8}"} for number, row in enumerate(rows_of(150))]
    made = make_study(tmp_path, rows, skill=lambda _, split: 1 if split == "val-sites" else 3)

    (warning,) = warnings_of(placed(made)).values()

    (auc,) = (
        float(row["value"])
        for row in read_table(made.results.root / "metrics.tsv")
        if (row["split"], row["level"], row["metric"]) == ("val-sites", "slide", "auc")
    )
    assert warning.serious
    assert f"With whole sites held out the AUC is {auc:.3f}" in warning.text
    assert "Cramér" in warning.text


def test_a_scanner_that_tells_the_label_is_measured_as_a_site_is(tmp_path, monkeypatch):
    def look(rows):
        return [replace(row, scanner=f"make {number % 4}") for number, row in enumerate(rows)]

    monkeypatch.setattr("made_up_study.load_study", partial(load_study, look=look))
    made = make_study(tmp_path, rows_of(150))

    (warning,) = warnings_of(placed(made)).values()

    assert not warning.serious
    assert warning.text.startswith("With whole scanners held out the AUC is")
    assert "costs next to nothing" in warning.text
    lines = read_table(made.results.root / "site_metrics.tsv")
    assert {line["site"] for line in lines} == {f"make {number}" for number in range(4)}
    assert {line["positive"] for line in lines} == {"tumor"}


@pytest.mark.slow
def test_the_site_warning_points_to_an_external_test_that_is_worse(tmp_path):
    rows = [row | {"site": f"site {number % 8}"} for number, row in enumerate(rows_of(180))]
    rows[120:] = [row | {"site": "far", "cohort": "far"} for row in rows[120:]]
    weak = [row["slide_id"] for row in rows[120:]]
    made = make_study(tmp_path, rows, skill=lambda *_: 4, weak=weak)

    (warning,) = (each for each in warnings_of(made).values() if each.topic == "confounding")
    write_report(*made)

    assert warning.serious
    assert "An external test is worse, so go by it: Test: far" in warning.text
    assert re.search(r"From a new place, expect 0.[3-6]\d+ \(Test: far", section(made, "answer"))
    assert "The calibration does not carry over" in warnings_of(made)


def test_a_subgroup_that_the_model_fails_is_named(tmp_path):
    rows = list(with_outcomes(rows_of(150)))
    weak = [row["slide_id"] for row in rows if row["sex"] == "male"]

    warnings = warnings_of(make_study(tmp_path, rows, weak=weak, subgroups=["sex"]))

    text = warnings["The model works less well for a subgroup"].text
    assert "lower for male than for female" in text


def test_confounding_is_serious_where_sites_cannot_be_held_out(tmp_path):
    rows = [row | {"site": row["label"]} for row in rows_of(150)]

    (warning,) = warnings_of(placed(make_study(tmp_path, rows))).values()

    assert warning.serious
    assert "Too few sites" in warning.text


@pytest.mark.parametrize(
    ("rows", "test_skill", "titles"),
    [
        (rows_of(150), 0, {"Not shown to be better than chance"}),
        (rows_of(150), -3, {"Worse on test slides than in training"}),
        (rows_of(150), -3, {"Most slides of a class are called wrongly"}),
    ],
)
def test_a_model_that_fails_on_test_is_called_out(tmp_path, rows, test_skill, titles):
    made = make_study(tmp_path, rows, skill=lambda _, split: test_skill if split == "test" else 3)

    assert titles <= {title for title, warning in warnings_of(made).items() if warning.serious}


@pytest.mark.parametrize(
    ("rows", "title"),
    [
        (rows_of(60, n_test=0), "There is no test split"),
        (rows_of(60, n_test=1), "The test slides give no AUC"),
        (rows_of(60, n_test=16), "Few patients"),
        ([row | {"patient_id": ""} for row in rows_of(150)], "Patients are not given"),
    ],
)
def test_a_weak_design_is_said_once(tmp_path, rows, title):
    made = make_study(tmp_path, rows, skill=lambda *_: 9)

    assert [warning.title for warning in find_warnings(Evaluation(*placed(made)))] == [title]


def serious_titles(made):
    return [title for title, warning in warnings_of(made).items() if warning.serious]


def test_a_lucky_test_does_not_hide_folds_at_chance(tmp_path):
    made = make_study(tmp_path, rows_of(150), skill=lambda _, split: 3 * (split == "test"))

    assert serious_titles(made) == ["No better than chance on its own folds"]


def test_missing_patients_and_exclusions_from_one_class_are_serious(tmp_path):
    rows = [row | {"patient_id": ""} for row in rows_of(150)]
    lopsided = make_study(tmp_path / "a", rows, excluded=["s001", "s003", "s005", "s007", "s002"])
    even = make_study(tmp_path / "b", rows_of(150), excluded=[f"s00{n}" for n in range(7)])

    assert serious_titles(lopsided) == [
        "Patients are not given",
        "5 slides excluded, above all from tumor",
    ]
    assert serious_titles(even) == []


def test_patients_who_may_be_one_narrow_no_interval(tmp_path):
    def width(spell):
        rows = [r | {"patient_id": spell(n)} for n, r in enumerate(rows_of(120, n_test=60))]
        evaluation = Evaluation(*make_study(tmp_path / spell(0), rows, skill=lambda *_: 1))
        return (auc := evaluation.score(evaluation.headline)).high - auc.low

    assert width(lambda n: f"p{n // 12}{'-' * (n % 12)}") == width(lambda n: f"p{n // 12}x")


def test_patients_are_counted_and_not_their_slides(tmp_path):
    rows = rows_of(160, n_test=80)
    rows = [row | {"patient_id": f"{number // 8}{row['label']}"} for number, row in enumerate(rows)]

    text = warnings_of(make_study(tmp_path, rows))["Few patients"].text

    assert "Test has 10 labelled normal and 10 labelled tumor" in text


def test_exclusions_flags_and_bags_with_no_coordinates_are_counted(tmp_path):
    made = make_study(tmp_path, rows_of(150), excluded=["s001", "s003"], flagged=["s140"])

    warnings = warnings_of(made)

    assert "2 of 75 tumor" in warnings["2 slides excluded"].text
    assert warnings["1 prediction flagged"].slides == {"s140": "folds disagree"}
    assert "1 of 148 in imported" in warnings["Features without tile positions"].text


def test_stain_fallbacks_and_notes_from_tiling_name_their_slides(tmp_path):
    made = make_study(tmp_path, rows_of(10, n_test=0), slides=True)
    path = made.results.record("s004")
    write_record(path, replace(read_record(path), notes=["Much pen."]))
    glass = fit_stains(np.full((5000, 3), 243, np.uint8))
    write_stains(made.results.stains("s005"), glass, "vahadane")
    write_stains(made.results.stains("s006"), StainFit(glass.stains), "vahadane")

    warnings = warnings_of(made)

    assert warnings["1 slide with a note from tiling"].slides == {"s004": "Much pen."}
    assert warnings["The stain fit failed on 1 slide"].slides == {"s005": glass.fallback}


def test_the_most_blurred_and_inked_slides_are_pointed_out(tmp_path):
    made = make_study(tmp_path, rows_of(10, n_test=0), slides=True)
    path = made.results.root / "slides.tsv"
    flaws = {"s002": (0.12, 0), "s003": (0.05, 0.09), "s007": (0.3, 0.6)}
    rows = [
        row | dict(zip(("blurred", "inked"), flaws.get(row["slide_id"], ("", "")), strict=True))
        for row in read_table(path)
    ]
    write_table(path, list(rows[0]), rows)

    warning = warnings_of(made)["2 slides with many blurred or inked tiles"]

    assert [*warning.slides.items()] == [
        ("s007", "30% blurred, 60% inked"),
        ("s002", "12% blurred"),
    ]
    assert [each.slide_id for each in gallery(Evaluation(*made).quality, 9)[:2]] == ["s007", "s002"]


@pytest.mark.slow
def test_heatmaps_that_miss_the_outlines_are_a_warning(tmp_path):
    rows = rows_of(16, n_test=8)
    rows = [row | {"annotation": "lesion.geojson" * (row["label"] == "tumor")} for row in rows]
    made = make_study(tmp_path, rows, slides=True)
    title = "Heatmap peaks miss most outlined lesions"
    assert title not in warnings_of(made)

    corner = {"type": "Polygon", "coordinates": [[[0, 0], [60, 0], [60, 60], [0, 0]]]}
    write_json(tmp_path / "lesion.geojson", [{"type": "Feature", "geometry": corner}])
    evaluate_study(*made)

    assert "lesion FROC 0.000" in warnings_of(made)[title].text
