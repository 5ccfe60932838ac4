"""Targets of every kind: their settings, their cells, and the one split that they share."""

from collections import Counter

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.stats import kruskal
from sheet_factory import places, study_of

from hemil.cohort import Study
from hemil.cohort.external import external_study
from hemil.cohort.summary import describe_study
from hemil.config import parse_config
from hemil.errors import HemilError
from hemil.outcomes import Classes, Regression, Survival
from hemil.outcomes.numbers import read_numbers
from hemil.outcomes.reading import reader_for
from hemil.outcomes.survival.events import read_event

OS = {"name": "os", "kind": "survival", "time": "os_days", "event": "os_event"}
HRD = {"name": "hrd", "kind": "regression"}
GRADE = {"name": "grade", "kind": "ordinal"}


def cohort(n=120, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "slide_id": f"s{i:03d}",
            "patient_id": f"p{i:03d}",
            "TP53": ["wt", "mut"][int(rng.random() < 0.3)],
            "grade": f"G{rng.choice([2, 3, 10])}",
            "hrd": f"{rng.gamma(2, 10):.2f}",
            "os_days": int(rng.integers(1, 3000)),
            "os_event": int(rng.random() < 0.3),
            "age": int(rng.integers(30, 90)),
        }
        for i in range(n)
    ]


def study_with(folder, rows, *targets, covariates=(), **evaluation):
    config = {"targets": list(targets), "covariates": list(covariates)}
    return study_of(folder, rows, config=config, **evaluation)


def outcomes(study, name):
    return [slide.outcome for slide in study.for_target(name).slides]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"label": "a", "targets": ["b"]}, "`label` and `targets` are both given"),
        ({"targets": ["a", "A"]}, "2 entries are named 'a'"),
        ({"targets": [{"name": "a", "kind": "regresion"}]}, "Did you mean 'regression'"),
        ({"targets": [{"name": "a", "time": "t"}]}, "`time` needs `kind: survival`"),
        ({"targets": [OS | {"event": "censorship"}]}, "Write `censored: censorship`"),
        ({"targets": [OS | {"event": "OS_Censored"}]}, "named as censorship"),
        ({"targets": [OS | {"event": None}]}, "give `event`"),
        ({"targets": [OS], "covariates": ["OS days"]}, "would give target 'os' away"),
        ({"targets": ["a"], "evaluation": {"positive": "x"}}, "Give it in its target"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(config, message):
    with pytest.raises(HemilError, match=message):
        parse_config(config)


@pytest.mark.parametrize(
    "column",
    [
        {"0,25": 0.25, "1,234": 1.234, "-3": -3, "1.234,5": 1234.5},
        {"0.25": 0.25, "1.234": 1.234, "1,234.5": 1234.5, "\u22121e-2": -0.01},
        {"1.234": 1.234, "7": 7, "1 200": 1200},
        {"25%": 25, "7,5 %": 7.5},
    ],
)
def test_numbers_are_read_as_people_type_them(column):
    assert read_numbers(column) == column


@pytest.mark.parametrize(
    "column", [["1,234", "7"], ["1.234", "214"], [">89", "7"], ["inf"], ["1e999"], ["5%", "0.1"]]
)
def test_a_number_is_never_guessed(column):
    assert isinstance(read_numbers(column)[column[0]], str)


def test_events_are_read_in_their_ordinary_spellings():
    events = ["1", "1.0", "TRUE", "Yes", "Dead", "1:DECEASED", "1:Recurred/Progressed"]
    others = ["0", "false", "Alive", "0:LIVING", "0:DiseaseFree", "censored"]

    assert [read_event(text) for text in [*events, *others, "2", "x"]] == (
        [True] * len(events) + [False] * len(others) + [None] * 2
    )
    assert [read_event(text, is_censorship=True) for text in ("1", "0", "Dead")] == [
        *(False, True, True)
    ]


def test_every_kind_is_read_and_survives_json(tmp_path):
    rows = cohort()
    rows[0] |= {"hrd": "[Not Available]", "os_event": "1:DECEASED", "os_days": "12,5", "age": "NA"}
    subtype = {"name": "two", "column": "grade", "classes": ["g3", "G2"], "sensitivity": 0.9}

    study = study_with(tmp_path, rows, "TP53", GRADE, HRD, OS, subtype, covariates=["age"])

    assert outcomes(study, "hrd") == [None, *(float(row["hrd"]) for row in rows[1:])]
    assert outcomes(study, "os")[:2] == [(12.5, True), (rows[1]["os_days"], rows[1]["os_event"])]
    assert outcomes(study, "two") == [{"G2": "G2", "G3": "g3"}.get(row["grade"]) for row in rows]
    assert study.for_target("grade").classes == ["G2", "G3", "G10"]
    assert study.for_target("TP53").positive == "mut"
    assert study.for_target("os").task.horizons == [365, 1095, 1825]
    assert study.for_target("hrd").slides[0].split == "unlabelled"
    assert [slide.covariates for slide in study.slides[:2]] == [{}, {"age": rows[1]["age"]}]
    assert "G2 < G3 < G10" in describe_study(study)
    adapter = TypeAdapter(Study)
    assert adapter.validate_json(adapter.dump_json(study)) == study


def test_a_column_of_censorship_gives_the_same_outcomes_as_its_events(tmp_path):
    rows = [row | {"censorship": 1 - row["os_event"]} for row in cohort(40)]
    other = OS | {"name": "other", "event": None, "censored": "censorship"}

    study = study_with(tmp_path, rows, OS, other)

    assert outcomes(study, "other") == outcomes(study, "os")
    assert reader_for(study.for_target("other").task).settings.censored == "censorship"


def test_yamls_true_is_the_sheets_yes_and_a_saved_class_keeps_its_name(tmp_path):
    rows = [row | {"flag": ["no", "Yes"][row["os_event"]]} for row in cohort(40)]

    study = study_with(tmp_path, rows, {"name": "flag", "classes": [False, True], "positive": True})

    assert (study.classes, study.positive) == (["no", "Yes"], "Yes")
    saved = Classes(name="flag", classes=["False", "True"], positive="True")
    external = external_study(saved, [], [tmp_path / "cohort0.tsv"], [])
    assert [s.outcome for s in external.slides] == [str(bool(row["os_event"])) for row in rows]


@pytest.mark.parametrize(("target", "column", "ratio"), [(OS, "os_days", 30), (HRD, "hrd", 0.01)])
def test_a_cohort_in_another_unit_is_warned_of_in_red(tmp_path, target, column, ratio):
    def warned(study):
        return [w.serious for w in study.warnings if "another unit" in w.title]

    study = study_with(tmp_path, cohort(), target).for_target(target["name"])
    assert not warned(study)

    for divisor, expected in ((1, []), (ratio, [True])):
        rows = [row | {column: float(row[column]) / divisor} for row in cohort(30, seed=1)]
        (folder := tmp_path / str(divisor)).mkdir()
        split = [row | {"split": "train"} for row in cohort()[30:]]
        both = study_with(folder, [*split, *(row | {"split": "test"} for row in rows)], target)
        assert warned(both.for_target(target["name"])) == expected
        study_with(folder, rows, target, folds=2)
        assert warned(external_study(study.task, [], [folder / "cohort0.tsv"], [])) == expected


def test_follow_up_that_only_the_dead_have_is_warned_of_in_red(tmp_path):
    rows = [row if row["os_event"] else row | {"os_days": ""} for row in cohort(60)]

    warnings = study_with(tmp_path, rows, OS).all_warnings

    assert [each.title for each in warnings if each.serious] == ["Incomplete follow-up"]


def test_all_bad_rows_are_named_at_once(tmp_path):
    rows = cohort(40)
    rows[0]["os_days"], rows[1]["os_event"], rows[2]["hrd"], rows[3]["age"] = -4, 2, "high", ">89"
    rows[5]["patient_id"] = rows[4]["patient_id"]

    with pytest.raises(HemilError) as error:
        study_with(tmp_path, rows, OS, HRD, covariates=["age"])

    for text in (
        *("5 problems", "line 2: os_days '-4' is negative", "line 3: os_event '2'"),
        *("line 4: hrd 'high' is not a number", "line 5: age '>89'", "Patient 'p004' has diff"),
    ):
        assert text in str(error.value)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"label": "hrd"}, "name: hrd, kind: regression"),
        ({"targets": ["hrd"]}, "name: hrd, kind: regression"),
        ({"label": "os_event"}, "kind: survival, time: os_days, event: os_event"),
        ({"targets": ["os_days"]}, "kind: survival, time: os_days, event: os_event"),
        ({"targets": ["TP35"]}, "no column 'TP35'"),
        ({"targets": [{"name": "TP53", "kind": "ordinal"}]}, "List its `classes`"),
        ({"targets": [{"name": "grade", "sensitivity": 0.9}]}, "needs two classes"),
        ({"targets": ["TP53"], "subgroups": ["site"]}, "no column 'site'"),
        ({"targets": ["TP53"], "covariates": ["slide_id"]}, "another text for most patients"),
    ],
)
def test_a_column_of_the_wrong_kind_is_refused_with_the_right_one(tmp_path, config, message):
    with pytest.raises(HemilError, match=message):
        study_of(tmp_path, cohort(40), config=config)


def test_events_are_classes_where_the_config_says_so(tmp_path):
    assert study_with(tmp_path, cohort(40), {"name": "os_event", "kind": "classes"}).classes


def test_too_few_events_are_refused_by_name(tmp_path):
    rows = [row | {"os_event": int(number < 3)} for number, row in enumerate(cohort(40))]

    (obstacle,) = study_with(tmp_path, rows, "TP53", OS).obstacles

    assert obstacle.startswith("Target 'os': Too few events for 4 folds")


@pytest.mark.parametrize("seed", range(3))
def test_one_split_is_balanced_over_all_targets(tmp_path, seed):
    rows = cohort(400, seed)
    high = np.median([float(row["hrd"]) for row in rows])

    found = places(study_with(tmp_path, rows, "TP53", GRADE, HRD, OS, seed=seed))

    for is_in in (
        *(lambda row: row["os_event"], lambda row: row["TP53"] == "mut"),
        *(lambda row: row["grade"] == "G2", lambda row: float(row["hrd"]) > high),
    ):
        counts = Counter(found[row["slide_id"]] for row in rows if is_in(row))
        # Five parts of a fifth each. By chance alone they would be off by about 4.5.
        assert len(counts) == 5
        assert all(abs(n - counts.total() / 5) < 3 for n in counts.values())


def test_a_test_patients_outcome_moves_no_fold_and_no_horizon(tmp_path):
    rows = [row | {"split": "test" if n < 30 else "train"} for n, row in enumerate(cohort())]
    changed = [row | {"hrd": 999, "os_days": 5, "os_event": 1} for row in rows[:30]] + rows[30:]
    targets = HRD, OS | {"unit": "visits"}

    first, second = (study_with(tmp_path / str(id(r)), r, *targets) for r in (rows, changed))

    assert places(first) == places(second)
    assert first.for_target("os").task == second.for_target("os").task


def test_a_later_target_finds_the_split_as_it_was_even_if_it_labels_more(tmp_path):
    rows = [row | {"TP53": ""} if n % 5 == 0 else row for n, row in enumerate(cohort())]
    first = study_with(tmp_path, rows, "TP53")

    second = study_with(tmp_path, rows, OS, "TP53")

    assert places(second) == places(first)
    assert second.for_target("TP53").slides == first.for_target("TP53").slides
    assert "unlabelled" not in {slide.split for slide in second.for_target("os").slides}
    grown = study_with(tmp_path, [*rows, {"slide_id": "to-predict"}], OS, "TP53")
    assert places(grown) == places(first) | {"to-predict": ("unlabelled", None)}


def test_a_later_target_that_the_folds_cannot_serve_is_refused_with_a_way_out(tmp_path):
    rows = cohort(60)
    first = places(study_with(tmp_path, rows, "TP53"))
    for row in rows:
        row["rare"] = "yes" if first[row["slide_id"]][1] == 0 else "no"

    study = study_with(tmp_path, rows, "TP53", "rare")

    assert places(study) == first
    assert all(text.startswith("Target 'rare'") for text in study.obstacles)
    assert "`evaluation.seed`" in study.obstacles[0]
    assert not study_with(tmp_path, rows, "TP53", "rare", seed=1).obstacles


def test_the_sheets_folds_are_kept_and_the_rest_are_drawn(tmp_path):
    rows = [row | {"fold": n % 5 + 1 if n < 100 else ""} for n, row in enumerate(cohort())]

    study = study_with(tmp_path, rows, OS, folds=3, test_fraction=0)

    assert (study.n_folds, study.obstacles) == (5, [])
    assert [slide.fold for slide in study.slides[:100]] == [n % 5 for n in range(100)]
    assert {(slide.split, slide.fold is None) for slide in study.slides} == {("train", False)}


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"patient_id": "p001"}, r"'p001' is in fold 0 \(.*line 2\) and fold 1 \(.*line 3\)"),
        ({"patient_id": "p001", "split": "test"}, "are in test and fold 1"),
        ({"fold": "-1"}, "line 2: fold '-1' is not a number"),
        ({"split": "val"}, "line 2: `val` rows make one validation set"),
    ],
)
def test_folds_that_would_leak_or_cannot_be_read_are_refused(tmp_path, first, message):
    rows = [row | {"fold": n % 3} for n, row in enumerate(cohort(30))]
    rows[0] |= first

    with pytest.raises(HemilError, match=message):
        study_with(tmp_path, rows, "TP53")


def test_the_site_test_of_values_is_kruskal_and_wallis():
    rng = np.random.default_rng(0)
    sites = rng.integers(6, size=150)
    values = np.round(rng.normal(size=150) + sites / 7)

    found = reader_for(Regression(name="x")).association(list(map(str, sites)), list(values))

    assert found.p == pytest.approx(
        kruskal(*(values[sites == s] for s in range(6))).pvalue, abs=2e-3
    )


def test_a_sites_risk_raises_the_alarm_and_its_longer_follow_up_does_not():
    rng, reader = np.random.default_rng(0), reader_for(Survival(name="os", horizons=[1]))

    def alarms(hazard_ratio):
        sites = rng.integers(8, size=300)
        time = rng.exponential(np.where(sites % 2, 1 / hazard_ratio, 1))
        seen = rng.uniform(0, np.where(sites < 4, 0.5, 4))
        known = list(zip(np.minimum(time, seen), time <= seen, strict=True))
        return reader.association(list(map(str, sites)), known).p < 0.01

    assert sum(alarms(1) for _ in range(200)) <= 6
    assert all(alarms(3) for _ in range(10))


def test_only_the_target_that_sites_predict_gets_site_folds(tmp_path):
    rows = [row | {"site": n % 8, "hrd": n % 8 + n / 1000} for n, row in enumerate(cohort())]
    rows[0]["hrd"] = 0.5

    study = study_with(tmp_path, rows, HRD, OS)

    assert [study.for_target(name).n_site_folds for name in study.targets] == [4, 0]
    held = {(s.site, s.site_fold) for s in study.for_target("hrd").slides if s.is_training}
    assert len(held) == 8


def test_a_covariate_given_on_one_of_a_patients_rows_holds_for_all(tmp_path):
    rows = cohort(40)
    age = rows[2]["age"]
    rows += [rows[2] | {"slide_id": "second"}]
    rows[2]["age"] = ""

    study = study_with(tmp_path, rows, OS, covariates=["age"])

    own = [slide for slide in study.slides if slide.patient_id == rows[2]["patient_id"]]
    assert [slide.covariates for slide in own] == [{"age": age}] * 2
