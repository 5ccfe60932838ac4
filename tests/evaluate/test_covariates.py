import numpy as np
import pytest
from predicted_cases import TASKS, simulate

from hemil.cohort.cases import cases_of
from hemil.cohort.study import SlideRow
from hemil.evaluate.covariates import Term, design_matrix, fit_terms
from hemil.evaluate.subgroups import heterogeneity, subgroup_names


def slides(values, split="train"):
    known = [{} if value is None else {"x": value} for value in values]
    names = [f"{split}{number}" for number in range(len(values))]
    return [
        SlideRow(n, n, "main", split=split, covariates=x) for n, x in zip(names, known, strict=True)
    ]


def encode(training, new):
    terms = fit_terms(["x"], cases_of(slides(training)))
    return [term.category or term.form for term in terms], design_matrix(terms, slides(new, "test"))


def test_numbers_are_scaled_on_training_patients_and_an_empty_cell_is_their_mean():
    names, x = encode([40.0, 60.0, 40.0, 60.0, None, None, None, None], [70.0, None, 999.0, "old"])
    assert names == ["empty", "number"]
    assert x.tolist() == [[-0.5, 2], [0.5, 0], [-0.5, 4], [-0.5, 0]]


def test_stages_share_a_trend_and_a_rare_category_is_not_named():
    training = ["Stage I"] * 3 + ["Stage IIB"] * 3 + ["Stage IV"] * 3 + ["Stage X"]
    names, x = encode(training, ["STAGE IIB", "Stage IIIA", "Stage X"])
    assert names == ["grade", "stage i", "stage iib", "stage iv"]
    grades = np.array([1, 2, 4])
    assert x[:, 0] == pytest.approx([*(np.array([2, 3]) - grades.mean()) / grades.std(), 0])
    assert x[:, 2] == pytest.approx([0.7, -0.3, -0.3])


@pytest.mark.parametrize("values", [[None] * 5, [1.0] * 5, ["F"] * 5])
def test_a_column_that_never_varies_gives_no_term(values):
    assert encode(values, [2.0])[0] == []


def test_many_numbers_are_cut_at_the_median_of_training_patients():
    rows = slides(np.arange(9.0).tolist()) + slides([50.0] * 20 + [None], "test")
    assert set(subgroup_names(rows, "x").values()) == {"up to 4", "above 4"}
    assert subgroup_names(slides([0.0, 1.0, None]), "x") == {"train0": "0", "train1": "1"}


@pytest.mark.parametrize("kind", TASKS)
def test_a_gap_between_groups_is_found_only_where_there_is_one(kind):
    rng = np.random.default_rng(0)

    def p(*groups):
        cases = (simulate(kind, rng, n, strength=strength)[0] for n, strength in groups)
        return heterogeneity([TASKS[kind].metrics(own).influence() for own in cases])

    assert np.mean([p((100, 1), (30, 1)) < 0.05 for _ in range(150)]) <= 0.06
    assert p((200, 1), (200, 0)) < 0.01


@pytest.mark.parametrize(
    ("term", "known", "unknown"),
    [
        (Term("x", "category", "male"), "Male", "M"),
        (Term("x", "number", centre=60, scale=10), 85.0, 21900.0),
        (Term("x", "number", centre=60, scale=10), 30.0, "old"),
        (Term("x", "grade", centre=2, scale=1), "Stage IIIB", "late"),
    ],
)
def test_a_value_in_other_words_or_another_unit_is_not_known(term, known, unknown):
    assert term.knows(SlideRow("a", "a", "", covariates={"x": known}))
    assert not term.knows(SlideRow("a", "a", "", covariates={"x": unknown}))
