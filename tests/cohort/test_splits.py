"""Splits and folds: who stays together, how even they are, and what survives a change."""

import random
from collections import Counter, defaultdict

import pytest
from sheet_factory import patients, places, study_of

from hemil.cohort.splits import REDRAWN
from hemil.errors import HemilError
from hemil.store import write_json


def random_rows(rng, prefix="", n_sites=14):
    """Patients with one to three slides; a few have two labels, or were seen at two sites."""
    classes, rows = "abc"[: rng.randint(2, 3)], []
    for number in range(rng.randint(50, 80)):
        label, site = rng.choice(classes), rng.randrange(n_sites)
        rows += [
            {
                "slide_id": f"{prefix}{number}-{slide}",
                "patient_id": f"{prefix}{number}",
                "label": rng.choice([*classes, ""]) if rng.random() < 0.1 else label,
                "site": f"{prefix}{rng.randrange(n_sites) if rng.random() < 0.02 else site}",
                "cohort": rng.choice("xy"),
            }
            for slide in range(rng.randint(1, 3))
        ]
    return rows


def places_of(study, column):
    found = defaultdict(set)
    for slide in study.slides:
        if slide.outcome:
            found[getattr(slide, column)].add((slide.split, slide.fold))
    return found


def count(study, **wanted):
    return len({s.patient_id for s in study.slides if wanted.items() <= vars(s).items()})


@pytest.mark.parametrize("group_by", ["patient", "site"])
@pytest.mark.parametrize("seed", range(10))
def test_nothing_straddles_in_any_order_of_rows(tmp_path, seed, group_by):
    rng = random.Random(seed)
    rows = random_rows(rng)

    study = study_of(tmp_path / "a", rows, group_by=group_by, seed=seed)
    shuffled = study_of(tmp_path / "b", rng.sample(rows, len(rows)), group_by=group_by, seed=seed)

    for column in {"patient_id", "site" if group_by == "site" else "patient_id"}:
        assert {len(found) for found in places_of(study, column).values()} == {1}
    assert places(study) == places(shuffled)
    assert all((slide.split == "unlabelled") == (slide.outcome is None) for slide in study.slides)
    assert all((slide.split == "train") == (slide.fold is not None) for slide in study.slides)
    saved = [(tmp_path / name / "results/assignments.json").read_bytes() for name in "ab"]
    assert saved[0] == saved[1]


@pytest.mark.parametrize("seed", range(12))
def test_splits_stay_stratified_and_patients_stay_put_as_a_study_grows(tmp_path, seed):
    rng = random.Random(seed)
    n_folds, fraction = rng.randint(2, 6), rng.choice([0, 0.1, 0.2, 0.5])
    sheets, before = [[], []], {}
    for step in range(4):
        for index, rows in enumerate(sheets):
            counts = {label: rng.randint(1, 15) for label in "abc"}
            rows += patients(counts, f"{step}-{index}-", rng.randint(1, 2))

        study = study_of(tmp_path, *sheets, folds=n_folds, test_fraction=fraction, seed=seed)

        assert before.items() <= places(study).items()
        before = places(study)
        for label in "abc":
            sizes = [count(study, outcome=label, fold=fold) for fold in range(n_folds)]
            assert max(sizes) - min(sizes) <= 1
            for cohort in ("cohort0", "cohort1"):
                share = fraction * count(study, outcome=label, cohort=cohort)
                n_test = count(study, outcome=label, cohort=cohort, split="test")
                assert abs(n_test - share) <= 0.5 + 1e-9


@pytest.mark.parametrize("group_by", ["patient", "site"])
def test_places_survive_removed_rows_and_corrected_labels(tmp_path, group_by):
    rows = [
        {**row, "site": f"s{index % 25}", "other": "pq"[index % 2]}
        for index, row in enumerate(patients({"a": 50, "b": 50}))
    ]
    first = places(study_of(tmp_path, rows, group_by=group_by))

    fewer = [{**rows[30], "label": "b"}, *rows[31:], *patients({"a": 9}, "new", site="new")]
    second = places(study_of(tmp_path, fewer, group_by=group_by))

    assert all(second[row["slide_id"]] == first[row["slide_id"]] for row in rows[30:])
    assert places(study_of(tmp_path, rows, group_by=group_by)) == first
    assert places(study_of(tmp_path, rows, label="other", group_by=group_by)) == first


def test_each_test_draw_is_new_and_every_patient_has_the_same_chance(tmp_path):
    rows, tested = patients({"a": 5, "b": 5}), Counter()
    for number in range(100):
        study = study_of(tmp_path, rows, test_draw=number)
        tested.update(slide.slide_id for slide in study.slides if slide.split == "test")

    # Binomial(100, 0.2): 20 ± 4.
    assert len(tested) == 10
    assert all(8 <= times <= 32 for times in tested.values())
    assert REDRAWN in study_of(tmp_path, rows, test_draw=99).warnings


def held_out(study):
    return {slide.slide_id for slide in study.slides if slide.split == "test"}


def grown(folder, **evaluation):
    rows = [{**r, "site": f"s{i % 20}"} for i, r in enumerate(patients({"a": 40, "b": 40}))]
    study_of(folder, [row for row in rows if int(row["site"][1:]) % 2], **evaluation)
    return rows, held_out(study_of(folder, rows, **evaluation))


@pytest.mark.parametrize("group_by", ["patient", "site"])
@pytest.mark.parametrize("change", [{"folds": 3}, {"seed": 7}, {"group_by": "patient"}])
def test_the_test_patients_outlive_settings_that_are_not_about_them(tmp_path, group_by, change):
    rows, before = grown(tmp_path, group_by=group_by)

    for _ in range(2):
        study = study_of(tmp_path, rows, **{"group_by": group_by} | change)
        assert (held_out(study), study.obstacles) == (before, [])
    assert {slide.fold for slide in study.slides} == {None, *range(change.get("folds", 4))}


@pytest.mark.parametrize("column", ["patient_id", "site", "cohort"])
def test_the_test_slides_outlive_new_names(tmp_path, column):
    settings = {"group_by": "site" if column == "site" else "patient"}
    rows, before = grown(tmp_path, **settings)

    renamed = [{**row, column: f"new-{row.get(column)}"} for row in rows]

    assert held_out(study_of(tmp_path, renamed, **settings)) == before


def test_another_test_fraction_moves_only_as_many_as_it_must(tmp_path):
    rows, before = grown(tmp_path)

    more = held_out(study_of(tmp_path, rows, test_fraction=0.3))
    fewer = held_out(study_of(tmp_path, rows, test_fraction=0.1))

    assert (len(fewer), len(before), len(more)) == (8, 16, 24)
    assert before < more > fewer


def test_a_test_slide_that_joins_a_training_patient_is_named(tmp_path):
    rows = patients({"a": 10, "b": 10})
    slides = study_of(tmp_path, rows).slides
    test, train = (next(s for s in slides if s.split == split) for split in ("test", "train"))
    next(row for row in rows if row["slide_id"] == test.slide_id)["patient_id"] = train.patient_id

    study = study_of(tmp_path, rows)

    assert places(study)[test.slide_id] == places(study)[train.slide_id] == ("train", train.fold)
    assert any(f"sheets now give ('{test.slide_id}')" in text.text for text in study.warnings)


def test_a_record_of_the_first_format_is_followed(tmp_path):
    settings = {"folds": 4, "test_fraction": 0.2, "group_by": "patient", "seed": 0}
    is_test = {f"{label}{n}": n > 7 for label in "ab" for n in range(10)}
    record = {"format_version": 1, "settings": settings, "is_test": is_test, "folds": {"a0": 3}}
    write_json(tmp_path / "results/assignments.json", record)
    rows = patients({"a": 10, "b": 10})

    assert places(study_of(tmp_path, rows))["a0-0"] == ("train", 3)
    assert held_out(study_of(tmp_path, rows, folds=2)) == {"a8-0", "a9-0", "b8-0", "b9-0"}


def test_ids_that_may_be_one_patient_stay_together(tmp_path):
    rows = patients({"a": 20, "b": 20})
    twins = [
        {**row, "slide_id": f"{row['slide_id']}x", "patient_id": "-00".join(row["patient_id"][:2])}
        for row in rows[1:10]
    ]

    found = places(study_of(tmp_path, rows + twins))

    assert all(found[twin["slide_id"]] == found[twin["slide_id"][:-1]] for twin in twins)


@pytest.mark.parametrize("is_first_named", [False, True])
@pytest.mark.parametrize("name", ["patient_{:03}_node_{}", "C3L-{:05}-2{}", "S19-{}A{}"])
def test_slides_with_no_patient_stay_with_their_case_number(tmp_path, name, is_first_named):
    rows = [
        {"slide_id": name.format(case, n), "label": "ab"[case % 2]}
        | {"patient_id": f"p{case}" if is_first_named and n == 0 else ""}
        for case in range(20)
        for n in range(3)
    ]

    found = places(study_of(tmp_path, rows))

    assert all(len({found[name.format(case, n)] for n in range(3)}) == 1 for case in range(20))
    assert len(set(found.values())) == 5


@pytest.mark.parametrize("name", ["tumor_{1:03}", "grade{0}_{1}", "2019-{1}", "{1}f7aab2d0c"])
def test_a_shared_year_or_label_is_no_case_number(tmp_path, name):
    labels = [1] * 60 + [2] * 6
    rows = [{"slide_id": name.format(label, n), "label": label} for n, label in enumerate(labels)]

    assert {slide.group for slide in study_of(tmp_path, rows).slides} == {None}


def test_folds_that_lack_a_class_of_a_new_label_are_redrawn_but_the_test_is_not(tmp_path):
    rows = patients({"a": 20, "b": 20})
    first = places(study_of(tmp_path, rows))
    for row in rows:
        row["rare"] = "yes" if first[row["slide_id"]][1] == 0 else "no"

    study = study_of(tmp_path, rows, label="rare")

    assert not study.obstacles
    assert [count(study, outcome="yes", fold=fold) for fold in range(4)] == [2, 2, 2, 2]
    assert all(slide.split == first[slide.slide_id][0] for slide in study.slides)


def test_flipping_the_test_labels_moves_no_training_slide(tmp_path):
    training = patients({"a": 9, "b": 14}, n_slides=3, split="train")
    test = patients({"a": 2, "b": 9}, "t", 3, split="test")
    flipped = [{**row, "label": "ab"[row["label"] == "a"]} for row in test]

    studies = [
        study_of(tmp_path / str(i), training + rows) for i, rows in enumerate([test, flipped])
    ]

    assert places(studies[0]) == places(studies[1])


def test_an_external_cohort_is_all_test_and_moves_nobody(tmp_path):
    own = patients({"a": 10, "b": 10})
    before = places(study_of(tmp_path, own))

    study = study_of(tmp_path, own, patients({"a": 3, "b": 3}, "x", split="test"))

    assert before.items() <= places(study).items()
    assert {slide.split for slide in study.slides if slide.cohort == "cohort1"} == {"test"}


def test_a_patient_in_a_test_cohort_is_never_trained_on_in_another(tmp_path):
    own = patients({"a": 10, "b": 10})
    trained = next(slide for slide in study_of(tmp_path, own).slides if slide.is_training)
    again = [{"slide_id": "again", "patient_id": trained.patient_id.upper(), "split": "test"}]

    study = study_of(tmp_path, own, again)

    assert places(study)[trained.slide_id] == ("test", None)
    assert places(study)["again"] == ("unlabelled", None)
    assert any("cohorts share 1 patient" in warning.text for warning in study.warnings)
    assert any("1 slide changed between training and test" in text.text for text in study.warnings)


def test_val_rows_make_one_fold(tmp_path):
    rows = [r for s in ("train", "val", "test") for r in patients({"a": 1, "b": 1}, s, split=s)]

    study = study_of(tmp_path, rows)

    assert (study.n_folds, study.obstacles) == (1, [])
    assert set(places(study).values()) == {("train", None), ("val", 0), ("test", None)}


def test_where_only_the_test_rows_are_marked_the_rest_train(tmp_path):
    study = study_of(tmp_path, patients({"a": 9, "b": 9}) + patients({"a": 2}, "t", split="test"))

    assert (count(study, split="train"), count(study, split="test")) == (18, 2)


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_forgotten_split_is_refused(tmp_path, split):
    rows = patients({"a": 5, "b": 5}, split=split) + patients({"a": 1}, "new")

    with pytest.raises(HemilError, match="line 12: `split` is empty"):
        study_of(tmp_path, rows)


def test_test_rows_can_join_a_sheet_that_was_split_before(tmp_path):
    own = patients({"a": 5, "b": 5})
    before = places(study_of(tmp_path, own))

    study = study_of(tmp_path, own + patients({"a": 20}, "x", split="test"))

    assert before.items() <= places(study).items()


def test_with_no_labels_all_but_test_patients_may_be_pretrained_on(tmp_path):
    rows = [
        {"slide_id": "a"},
        {"slide_id": "b", "patient_id": "P", "split": "test"},
        {"slide_id": "c", "patient_id": "P"},
    ]

    study = study_of(tmp_path, rows)

    assert [slide.split for slide in study.slides] == ["train", "test", "test"]
    assert "No slide has a label" in study.obstacles[0]
    assert not (tmp_path / "results/assignments.json").exists()


def test_grouping_by_site_needs_every_site_and_each_on_one_side(tmp_path):
    rows = patients({"a": 1}, site="x", split="train") + patients({"b": 1}, site="X", split="test")

    with pytest.raises(HemilError, match=r"Site 'x' is in train \(.*line 2\) and test"):
        study_of(tmp_path, rows, group_by="site")
    with pytest.raises(HemilError, match="line 2: there is no site"):
        study_of(tmp_path, patients({"a": 1}), group_by="site")


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}', '{"format_version": 9}'])
def test_a_damaged_record_is_never_redrawn_in_silence(tmp_path, content):
    study_of(tmp_path, patients({"a": 5, "b": 5}))
    (tmp_path / "results/assignments.json").write_text(content)

    with pytest.raises(HemilError, match=r"assignments\.json"):
        study_of(tmp_path, patients({"a": 5, "b": 5}))
