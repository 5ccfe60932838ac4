"""Obstacles, warnings, site confounding and the positive class."""

import random
from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from sheet_factory import patients, study_of

from hemil.cohort.sites import MAX_P, MIN_STRENGTH
from hemil.errors import HemilError
from hemil.outcomes.association import cramers_v
from hemil.outcomes.classes.positive import choose_positive

ENOUGH = {"a": 60, "b": 60}


def test_two_positives_cannot_fill_five_folds(tmp_path):
    (obstacle,) = study_of(tmp_path, patients({"neg": 18, "pos": 2}, n_slides=3), folds=5).obstacles

    assert "5 folds" in obstacle
    assert "Patients per class: 'neg' 18, 'pos' 2" in obstacle
    assert "line 56" in obstacle


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (patients({"a": 9}), "Every label is 'a'"),
        (patients({"a": 9, "b": 9}, split="test"), "No labelled slide is left to train on"),
        (
            patients({"a": 9, "b": 9}, split="train") + patients({"c": 9}, split="test"),
            "in training: 'a' 9, 'b' 9, 'c' 0",
        ),
        (
            patients({"a": 9, "b": 9}, split="train") + patients({"a": 2}, "v", split="val"),
            "`val` has no patient of class 'b'",
        ),
    ],
)
def test_a_study_that_cannot_be_learnt_says_why(tmp_path, rows, message):
    assert message in study_of(tmp_path, rows).obstacles[0]


def test_a_sound_study_has_nothing_to_say(tmp_path):
    study = study_of(tmp_path, patients(ENOUGH, site="x") + patients(ENOUGH, "y", site="y"))

    assert (study.warnings, study.obstacles, study.n_site_folds) == ([], [], 0)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (patients({"NA": 6}), "'NA' as a label counts as empty"),
        (patients({"tumor": 6, "tumour": 6, "tumors": 6}), "'tumor' and 'tumors' are two classes"),
        ([{"slide_id": "x", "label": "a"}], "1 of 121 slides have no `patient_id`"),
        ([{"slide_id": "x", "patient_id": "a0", "label": "b"}], "differ in label for 1 patient"),
        ([{"slide_id": name, "patient_id": "NA"} for name in "xy"], "count as one patient"),
        ([{"slide_id": "x", "patient_id": "a-007"}], "'a-007 / a7'"),
        ([{"slide_id": "x", "Hospital": "Leeds"}], "'Hospital' gives the sites"),
        ([{"slide_id": "x", "group": "test"}], "name it `split`"),
        (patients({"a": 3}, "x", cohort="ext", split="test"), "no AUC"),
    ],
)
def test_what_could_mislead_is_pointed_out(tmp_path, extra, message):
    assert message in "\n".join(map(str, study_of(tmp_path, patients(ENOUGH) + extra).warnings))


@pytest.mark.parametrize(
    "names",
    [
        ("Stage I", "Stage IV", "Stage IIIA", "Stage IIIB"),
        ("Luminal A", "Luminal B", "x"),
        ("Stage_I", "Stage_IV", "StageII", "StageIII"),
    ],
)
def test_numbered_classes_are_not_taken_for_misspellings(tmp_path, names):
    assert study_of(tmp_path, patients(dict.fromkeys(names, 50))).warnings == []


def test_a_word_for_no_value_is_a_class_only_as_one_side_of_the_question(tmp_path):
    assert study_of(tmp_path, patients({"a": 9, "b": 9, "NA": 9, "nan": 1})).classes == ["a", "b"]
    assert study_of(tmp_path, patients({"a": 9, "NA": 9})).classes == ["NA", "a"]


def test_a_class_is_one_however_it_is_hyphenated_or_spelt(tmp_path):
    names = ["non-tumor", "Non_tumour", "nontumor", "ER-PR+", "ERPR+", "I-II", "III"]
    rows = [{"slide_id": n, "label": name} for n, name in enumerate([*names, "non-tumor"])]

    assert study_of(tmp_path, rows).classes == ["ER-PR+", "ERPR+", "I-II", "III", "non-tumor"]


def test_slides_of_an_unknown_patient_are_not_one_patient_with_two_labels(tmp_path):
    rows = [{"slide_id": name, "patient_id": "NA", "label": name} for name in "ab"]

    study = study_of(tmp_path, patients(ENOUGH) + rows)

    assert len({slide.patient_id for slide in study.slides}) == 122
    assert [(each.text[:36], each.serious) for each in study.warnings] == [
        ("2 of 122 slides have no `patient_id`", True)
    ]


def one_class_sites(n_sites):
    return [
        row
        for site in range(n_sites)
        for row in patients({"ab"[site % 2]: 9 + site}, f"{site}-", site=f"s{site}")
    ]


@pytest.mark.parametrize(("n_sites", "n_folds"), [(12, 4), (6, 3), (2, 0)])
def test_sites_that_give_the_label_away_are_held_out_where_they_can_be(tmp_path, n_sites, n_folds):
    study = study_of(tmp_path, one_class_sites(n_sites))

    assert f"{n_sites} of {n_sites} sites have one class only" in study.warnings[0].text
    assert study.n_site_folds == n_folds
    folds, classes = defaultdict(set), defaultdict(set)
    for slide in study.slides:
        assert (slide.site_fold is not None) == (slide.is_training and n_folds > 0)
        if slide.site_fold is not None:
            folds[slide.site].add(slide.site_fold)
            classes[slide.site_fold].add(slide.outcome)
    assert all(len(found) == 1 for found in folds.values())
    assert classes == {fold: {"a", "b"} for fold in range(n_folds)}


def test_a_study_grouped_by_site_needs_no_second_set_of_folds(tmp_path):
    study = study_of(tmp_path, one_class_sites(12), group_by="site")

    assert (study.n_site_folds, study.obstacles) == (0, [])
    assert "already hold whole sites out" in study.warnings[0].text


def test_cohorts_of_one_class_each_are_confounded_too(tmp_path):
    study = study_of(tmp_path, patients({"a": 20}), patients({"b": 20}))

    assert "confounded with cohort" in study.warnings[0].text


@pytest.mark.parametrize("shape", [(2, 2), (5, 2), (12, 3)])
@pytest.mark.parametrize("seed", range(5))
def test_the_p_value_is_scipys(shape, seed):
    table = np.random.default_rng(seed).poisson(20, shape)
    pairs = [(str(i), str(j)) for (i, j), n in np.ndenumerate(table) for _ in range(n)]

    expected = chi2_contingency(table, correction=False).pvalue

    assert cramers_v(*zip(*pairs, strict=True)).p == pytest.approx(
        expected, abs=0.05 if expected > 0.1 else 0.005
    )


@pytest.mark.parametrize(("n_patients", "n_sites"), [(40, 2), (100, 5), (200, 60)])
def test_sites_unrelated_to_the_label_seldom_raise_the_alarm(n_patients, n_sites):
    rng, alarms = random.Random(0), 0
    for _ in range(500):
        pairs = [(str(rng.randrange(n_sites)), rng.choice("aab")) for _ in range(n_patients)]
        v, p, _ = cramers_v(*zip(*pairs, strict=True))
        alarms += v >= MIN_STRENGTH and p <= MAX_P

    assert alarms <= 10


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("normal", "Tumor"),
        ("normal_tissue", "cancer_tissue"),
        ("0", "1"),
        ("no", "Yes"),
        ("wild type", "mutant"),
        ("WT", "KRAS"),
        ("MSS", "MSI-H"),
        ("nonMSIH", "MSIH"),
        ("no tumor", "metastasis"),
        ("non-responder", "Responder"),
        ("HER2-", "HER2+"),
        ("-ve", "+ve"),
        ("low grade", "high grade"),
        ("unmethylated", "methylated"),
        ("pMMR", "dMMR"),
        ("LUAD", "LUSC"),
    ],
)
def test_the_positive_class_is_told_from_its_name(negative, positive):
    assert choose_positive(sorted([negative, positive]), None) == positive


def test_the_config_overrides_the_positive_class():
    assert choose_positive(["normal", "tumor"], "Normal") == "normal"
    assert choose_positive(["a", "b", "c"], None) is None
    with pytest.raises(HemilError, match="'cancer', but the classes are 'normal', 'tumor'"):
        choose_positive(["normal", "tumor"], "cancer")
