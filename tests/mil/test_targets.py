"""Grades, values and survival: their losses against other libraries, and models that learn them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from lifelines import NelsonAalenFitter
from lifelines.utils import concordance_index
from planted_bags import LESION, labels_of, planted_bag, save, settings_of, train
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from hemil import mil
from hemil.config.aggregators import KINDS
from hemil.errors import HemilError
from hemil.mil import ridge
from hemil.mil.weights import read_tensors
from hemil.outcomes import Ordinal, Regression, Survival
from hemil.store import read_json, read_prediction, write_bag, write_prediction

GRADE = Ordinal(name="grade", classes=["low", "middle", "high"])
VALUE = Regression(name="hrd")
SURVIVAL = Survival(name="os", horizons=[1.0])
QUICK = {
    "epochs": 2,
    "min_draws": 96,
    "bags_per_step": 3,
    "optimizer": "adam",
    "weight_decay": 0.01,
}
RATES = {"mean": 0.05, "max": 0.05, "mil-rnn": 0.01, "transmil": 0.005}


def outcome_of(task, severity, rng):
    if task is SURVIVAL:
        time, end = rng.exponential(np.exp(3 - 6 * severity)), rng.exponential(10)
        return min(time, end), bool(time <= end)
    return GRADE.classes[int(3 * severity)] if task is GRADE else 1000 + 100 * severity**2


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The more severe a slide, the more its first tiles are shifted."""
    folder, rng = tmp_path_factory.mktemp("bags"), np.random.default_rng(0)
    severities = rng.random(72)
    for number, severity in enumerate(severities):
        write_bag(folder / f"{number}.zarr", planted_bag(rng, 1, shift=10 * severity))

    def slides(task):
        rng = np.random.default_rng(1)
        return [
            mil.TrainingSlide(
                f"s{n}", f"s{n}", outcome_of(task, x, rng), None, folder / f"{n}.zarr"
            )
            for n, x in enumerate(severities)
        ]

    return slides


@pytest.fixture(scope="module")
def cache():
    return mil.BagCache()


def as_logits(scores):
    return np.stack([0 * scores, scores], axis=-1)


@pytest.mark.parametrize(
    ("kind", "task"),
    [(kind, [VALUE, GRADE, SURVIVAL][number % 3]) for number, kind in enumerate(KINDS)]
    + [("gat", GRADE), ("gat", SURVIVAL), ("linear", GRADE), ("linear", VALUE)],
    ids=lambda part: getattr(part, "kind", part),
)
@pytest.mark.slow
def test_each_aggregator_learns_the_order_and_marks_what_raises_it(
    kind, task, cohort, cache, tmp_path
):
    entry = {"kind": kind, **QUICK, "learning_rate": RATES.get(kind, 0.03)}
    entry["options"] = {} if kind in ("linear", "mean", "max") else {"width": 16}
    fold = train(tmp_path, entry, cohort(task), task, n_folds=3, bags=cache)
    model, rng = (
        mil.load_model(save(tmp_path / "model", entry, [fold], task)),
        np.random.default_rng(2),
    )

    severities = np.linspace(0, 1, 20)
    predictions = [model.predict(planted_bag(rng, 1, shift=10 * x)) for x in severities]

    assert model.task == task
    assert spearmanr(severities, [p.scores[-1] for p in predictions]).statistic > 0.7
    assert predictions[-1].evidence_names == ["lowers", "raises"]
    lowers, raises = np.mean([p.evidence for p in predictions[-5:]], axis=0).T
    assert raises[LESION].mean() > 2 * max(raises[LESION.stop :].mean(), lowers[LESION].mean())


def test_a_value_is_predicted_in_its_own_unit_and_stored_whole(cohort, cache, tmp_path):
    fold = train(tmp_path, "linear", cohort(VALUE), VALUE, bags=cache)
    model = mil.load_model(save(tmp_path / "model", "linear", [fold], VALUE))
    bag = planted_bag(np.random.default_rng(0), 1, n_tiles=12, shift=7)

    write_prediction(tmp_path / "scores.npz", prediction := model.predict(bag))

    stored = read_prediction(tmp_path / "scores.npz")
    assert stored.values["low"] < 1049 < stored.values["high"] < stored.values["low"] + 80
    assert (stored.predicted, stored.values) == (prediction.predicted, prediction.values)
    assert mil.out_of_fold([fold], VALUE).outputs.mean() == pytest.approx(1035, abs=15)


def test_one_extreme_value_changes_no_label():
    y = np.arange(20.0)

    plain, extreme = (labels_of(own, task=VALUE)[0] for own in (y, np.r_[y[:-1], 1e9]))

    np.testing.assert_array_equal(plain.values, extreme.values)


def test_a_grade_further_off_costs_more():
    labels, loss = labels_of(np.arange(30) % 3, task=GRADE)

    costs = loss.losses(as_logits(labels.values[:3]), labels.values[0])

    assert costs[0] == 0 < costs[1] < costs[2] / 2
    outputs = loss.outputs(GRADE, loss.readout, as_logits(labels.values[:3]))
    assert outputs.argmax(1).tolist() == [0, 1, 2]


def test_survival_labels_and_ranking_equal_lifelines_and_count_a_patient_once():
    rng = np.random.default_rng(0)
    y, risk = np.c_[rng.integers(1, 20, 60), rng.random(60) < 0.6], rng.integers(9, size=60)
    fitted = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(*y.T)
    rows = np.r_[np.arange(60), [3] * 9]

    labels, loss = labels_of(y[rows], rows, SURVIVAL)

    hazards = fitted.cumulative_hazard_at_times(y[rows, 0])
    np.testing.assert_allclose(labels.values[:, 0], hazards, rtol=1e-5)
    expected = concordance_index(y[:, 0], -risk, y[:, 1])
    assert loss.ranking(as_logits(risk), labels[np.arange(60)]) == pytest.approx(expected)
    level = torch.zeros(2, requires_grad=True)
    loss.losses(level, torch.tensor(labels.values[:60])).mean().backward()
    assert level.grad.abs().max() < 1e-6  # The average patient's score is 0.
    assert loss.losses(torch.tensor([0.0, 500]), torch.tensor(labels.values)).isfinite().all()


@pytest.mark.parametrize("n_features", [5, 80])
def test_the_ridge_equals_scikit_learns_and_counts_a_patient_once(n_features, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", np.array([2.0]))
    monkeypatch.setattr(ridge, "LOG_PRIOR", 0)
    monkeypatch.setattr(ridge, "LOG_SLOPES", np.zeros(1))
    x, rows = np.random.default_rng(0).normal(3, 1, (40, n_features)), np.r_[:40, [7] * 20]
    labels, loss = labels_of(x[rows, :3].sum(1), rows, VALUE)

    weights, bias = ridge.fit_ridge(x[rows], labels, loss)

    oracle = Ridge(alpha=2 * x.var(0).sum()).fit(x, labels.values[:40] - labels.values[:40].mean())
    np.testing.assert_allclose((x @ weights + bias) @ [-1, 1], oracle.predict(x), atol=1e-5)


def test_the_ridge_does_not_memorise_noise():
    rng = np.random.default_rng(0)
    x, (labels, loss) = rng.normal(size=(60, 100)), labels_of(rng.normal(size=60), task=VALUE)

    assert (x @ ridge.fit_ridge(x, labels, loss)[0] @ [-1, 1]).std() < 0.4


def test_validation_outcomes_shape_neither_the_baseline_nor_the_steps(cohort, cache, tmp_path):
    slides, entry = cohort(SURVIVAL), {"kind": "gat", "epochs": 1, "min_draws": 0}
    changed = [replace(slide, outcome=(0.001, True)) for slide in slides[:5]] + slides[5:]

    first, second = (
        train(tmp_path / name, entry, own, SURVIVAL, bags=cache) / "weights.safetensors"
        for name, own in (("a", slides), ("b", changed))
    )

    torch.testing.assert_close(
        *(read_tensors(p)["network"] for p in (first, second)), rtol=0, atol=0
    )


def test_a_refit_trains_as_long_as_the_folds_and_says_that_it_has_no_test(cohort, cache, tmp_path):
    slides, entry = cohort(VALUE), {"kind": "mean", **QUICK, "epochs": 9, "learning_rate": 0.1}
    fold, refit = train(tmp_path, entry, slides, VALUE, bags=cache), tmp_path / "all"
    keywords = {"seed": 0, "out": refit, "checkpoint": tmp_path / "state", "bags": cache}

    mil.train_fold(settings_of(**entry), VALUE, slides, [], like=[fold], **keywords)

    folder = save(tmp_path / "model", entry, [fold], VALUE, refit=refit)
    chosen = next(row for row in read_json(fold / "fold.json")["history"] if row["chosen"])
    assert len(read_json(refit / "fold.json")["history"]) == chosen["epoch"]
    model, refitted = mil.load_model(folder), mil.load_model(folder / "refit")
    assert (model.is_refit, refitted.is_refit) == (False, True)
    assert "no test figure" in mil.describe_model(refitted.folder)
    assert "no test figure" not in mil.describe_model(folder)
    bag = planted_bag(np.random.default_rng(0), 1, shift=9)
    assert refitted.predict(bag).predicted == pytest.approx(model.predict(bag).predicted, abs=20)


def test_a_users_loss_for_classes_is_refused_for_survival(cohort, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(settings_of(kind="dsmil").network(), "any_target", False)

    with pytest.raises(HemilError, match=r"'dsmil' has a `loss` of its own.*'os' is a survival"):
        train(tmp_path, "dsmil", cohort(SURVIVAL), SURVIVAL, bags=cache)
