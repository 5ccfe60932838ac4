"""What each kind's plots draw, against other libraries and hand-worked cases."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from hemil.outcomes import Classes, Ordinal, Regression, Survival
from hemil.outcomes.figures import figures_for
from hemil.outcomes.survival.plots import survival_band

TWO = Classes(name="label", classes=["normal", "tumor"], positive="tumor")
GRADE = Ordinal(name="grade", classes=["low", "mid", "high"])
OS = Survival(name="os", unit="days", horizons=[5, 12])


def drawn(task, cases, name):
    (plot,) = (plot for plot in figures_for(task).plots(cases) if plot.name == name)
    plot.draw(axes := Figure().subplots())
    return axes


@pytest.fixture
def calls():
    rng = np.random.default_rng(0)
    truth = rng.random(80) < 0.4
    p = (0.3 * truth + 0.7 * rng.random(80)).round(1)
    label, predicted = (np.where(each, "tumor", "normal") for each in (truth, p >= 0.4))
    return pd.DataFrame({"label": label, "predicted": predicted, "p_tumor": p}).assign(
        p_normal=1 - p, patient_id=range(80)
    )


@pytest.fixture
def follow_up():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=120)
    time = np.ceil(rng.exponential(8 * np.exp(-risk)))
    cases = pd.DataFrame({"time": time.clip(max=30), "risk": risk})
    return cases.assign(
        event=1.0 * ((rng.random(120) < 0.7) & (time < 30)),
        risk_group=np.where(risk > 0, "high", "low"),
        survival_5=np.exp(-5 / 8 * np.exp(risk)),
        survival_12=np.nan,
    )


def test_curves_with_ties_are_scikit_learns(calls):
    truth, p = calls["label"] == "tumor", calls["p_tumor"]
    precision, recall, _ = precision_recall_curve(truth, p)

    roc = drawn(TWO, calls, "roc").lines[1].get_data()
    trade_off = drawn(TWO, calls, "precision-recall").lines[0].get_data()

    np.testing.assert_allclose(roc, roc_curve(truth, p, drop_intermediate=False)[:2])
    np.testing.assert_allclose(trade_off, (recall, precision))


def test_the_decision_curve_weighs_false_positives_by_the_thresholds_odds():
    cases = pd.DataFrame({"label": ["tumor"] * 2 + ["normal"] * 3})
    cases = cases.assign(p_tumor=[0.9, 0.1, 0.6, 0.3, 0.1], predicted="tumor")

    model, everyone, _ = drawn(TWO, cases, "decision-curve").lines

    # At 0.2, one true and two false positives of five; treating all, two and three.
    assert np.interp(0.2, *model.get_data()) == pytest.approx((1 - 2 / 4) / 5)
    assert np.interp(0.2, *everyone.get_data()) == pytest.approx((2 - 3 / 4) / 5)


def test_grades_are_confused_in_their_order_and_the_furthest_miss_is_worst():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame(rng.dirichlet([1] * 3, 40), columns=GRADE.score_columns)
    cases["label"], cases["predicted"] = rng.choice(GRADE.classes, (2, 40))

    cells = [int(text.get_text()) for text in drawn(GRADE, cases, "confusion").texts]
    worst = figures_for(GRADE).mistakes(cases).iloc[0]

    expected = confusion_matrix(cases["label"], cases["predicted"], labels=GRADE.classes)
    assert cells == expected.ravel().tolist()
    assert {worst["label"], worst["predicted"]} == {"low", "high"}


def test_values_outside_their_interval_are_marked_and_are_the_mistakes():
    task = Regression(name="hrd")
    cases = pd.DataFrame({"label": [1.0, 9, 3, -2], "predicted": [1.5, 2, 3, 4]})
    cases = cases.assign(low=cases["predicted"] - 1, high=cases["predicted"] + 1)

    _, inside, outside = drawn(task, cases, "measured").lines

    assert inside.get_xydata().tolist() == [[1.5, 1], [3, 3]]
    assert outside.get_xydata().tolist() == [[2, 9], [4, -2]]
    assert figures_for(task).mistakes(cases)["label"].tolist() == [9, -2]


def test_kaplan_meier_its_band_and_the_numbers_at_risk_are_lifelines(follow_up):
    lifelines = pytest.importorskip("lifelines")
    axes = drawn(OS, follow_up, "kaplan-meier")

    curves = [line for line in axes.lines if line.get_label().endswith("risk")]
    counts = [text for text in axes.texts if text.get_text().isdigit()]
    for number, group in enumerate(["low", "high"]):
        own = follow_up[follow_up["risk_group"] == group]
        fit = lifelines.KaplanMeierFitter().fit(own["time"], own["event"])
        expected = fit.survival_function_.reset_index().to_numpy()
        np.testing.assert_allclose(curves[number].get_xydata(), expected, atol=1e-9)
        band = survival_band(own[["time", "event"]].to_numpy(), fit.timeline)[1:].T
        np.testing.assert_allclose(band, fit.confidence_interval_, atol=1e-4)
        for text in np.array_split(counts, 2)[number]:
            left = fit.event_table["at_risk"].loc[text.xy[0] :]
            assert int(text.get_text()) == (left.iloc[0] if len(left) else 0)
    assert len(counts) >= 8


def test_survival_is_calibrated_at_each_horizon_that_the_model_predicts(follow_up):
    lifelines = pytest.importorskip("lifelines")
    worst = follow_up.nsmallest(30, "survival_5")

    first = drawn(OS, follow_up, "calibration-5").lines[1].get_xydata()[0]

    seen = lifelines.KaplanMeierFitter().fit(worst["time"], worst["event"]).predict(5)
    assert first == pytest.approx([worst["survival_5"].mean(), seen])
    assert "calibration-12" not in [plot.name for plot in figures_for(OS).plots(follow_up)]
