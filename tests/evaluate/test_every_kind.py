"""A study with a target of each kind, covariates and subgroups, from its sheet to its tables."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from predicted_cases import draw_outcomes
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from study_factory import edit_sheet, files, run_here, write_config

from hemil.outcomes.survival.metrics import c_index
from hemil.stages.registry import STAGES
from hemil.store import write_table

pytestmark = pytest.mark.slow

N_PATIENTS, N_TEST = 140, 40
TARGETS = [
    {"name": "mutated", "sensitivity": 0.9},
    {"name": "grade", "kind": "ordinal", "classes": ["G0", "G1", "G2", "G3"]},
    {"name": "score", "kind": "regression"},
    {"name": "os", "kind": "survival", "time": "years", "event": "died", "horizons": [2, 5]},
    {"name": "noise", "kind": "regression"},
]
COLUMNS = {
    "mutated": ["label", "predicted", "p_0", "p_1", "set", "threshold"],
    "grade": ["label", "predicted", "p_G0", "p_G1", "p_G2", "p_G3", "set"],
    "score": ["label", "predicted", "low", "high"],
    "os": ["time", "event", "risk", "risk_group", "survival_2", "survival_5"],
}
ORACLES = {
    "mutated": ("auc", lambda t: roc_auc_score(t["label"], t["p_1"])),
    "grade": (
        "kappa",
        lambda t: cohen_kappa_score(t["label"], t["predicted"], weights="quadratic"),
    ),
    "score": ("spearman", lambda t: spearmanr(t["label"], t["predicted"]).statistic),
    "os": ("c_index", lambda t: c_index(t[["time", "event"]].to_numpy(), t["risk"].to_numpy())),
}
RULES = [rule for rule in STAGES if not rule.startswith(("write_", "draw_"))]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Outcomes follow both the image and age. Every fifth patient has two slides."""
    root, rng = tmp_path_factory.mktemp("kinds"), np.random.default_rng(0)
    seen, age = rng.normal(size=(2, N_PATIENTS))
    kinds = ("classes", "ordinal", "regression", "survival")
    mutated, grade, score, survival = (draw_outcomes(k, rng, 1.2 * seen + age) for k in kinds)
    (root / "cohort").mkdir()
    rows = []
    for n in range(N_PATIENTS):
        row = {"patient_id": f"p{n}", "split": "test" if n < N_TEST else "train"}
        row |= {"fold": None if n < N_TEST else n % 3, "sex": "FM"[n % 2]}
        row |= {"age": round(60 + 10 * age[n]) if n % 20 else None, "noise": rng.normal()}
        row |= {"mutated": mutated[n], "grade": f"G{grade[n]}", "score": score[n]}
        row |= {"years": survival[n, 0], "died": int(survival[n, 1])}
        for name in [f"s{n}", f"s{n}b"][: 1 + (n % 5 == 0)]:
            with h5py.File(root / f"cohort/{name}.h5", "w") as file:
                file["features"] = rng.normal(size=(5, 6)) + seen[n] * np.eye(6)[0]
            rows.append(row | {"slide_id": name, "features": f"{name}.h5"})
    write_table(root / "cohort/samples.tsv", list(rows[0]), rows)
    config = {"samples": "cohort/samples.tsv", "targets": TARGETS, "aggregators": ["linear"]}
    config |= {"encoders": [{"name": "net", "kind": "imported"}], "evaluation": {"bootstrap": 100}}
    write_config(root, config | {"covariates": ["age", "sex"], "subgroups": ["sex", "age"]})
    run_here(root, *RULES)
    return root


def table(study, target, name, **wanted):
    rows = pd.read_csv(study / f"results/targets/{target}/{name}.tsv", sep="\t")
    return rows[(rows[list(wanted)] == pd.Series(wanted)).all(axis=1)]


@pytest.mark.parametrize("target", COLUMNS)
def test_patients_have_the_columns_of_slides_and_a_row_each(study, target):
    slides, patients = (
        table(study, target, name) for name in ("predictions", "patient_predictions")
    )
    assert list(slides)[6:-2] == COLUMNS[target]
    assert list(patients) == [column for column in slides if column != "slide_id"]
    assert set(patients["aggregator"]) == {"linear", "linear+clinical", "clinical"}
    assert len(patients) == 3 * N_PATIENTS
    assert patients[COLUMNS[target]].notna().all(axis=None)


@pytest.mark.parametrize("target", ORACLES)
@pytest.mark.parametrize(
    ("level", "name"), [("slide", "predictions"), ("patient", "patient_predictions")]
)
def test_metrics_and_comparisons_follow_from_the_predictions(study, target, level, name):
    metric, oracle = ORACLES[target]
    for split in ("val", "test"):
        place = {"split": split, "level": level, "metric": metric}
        models = table(study, target, name, split=split).groupby("aggregator")
        expected = {model: oracle(rows) for model, rows in models}
        found = table(study, target, "metrics", **place).set_index("aggregator")["value"]
        assert found.to_dict() == pytest.approx(expected, abs=1e-6)
        pairs = table(study, target, "comparisons", **place)
        differences = pairs["aggregator_a"].map(expected) - pairs["aggregator_b"].map(expected)
        assert (len(pairs), list(pairs["difference"])) == (3, pytest.approx(list(differences)))


@pytest.mark.parametrize("target", ORACLES)
def test_image_and_covariates_together_beat_either(study, target):
    place = {"split": "val", "level": "patient", "metric": ORACLES[target][0]}
    values = table(study, target, "metrics", **place).set_index("aggregator")["value"]
    assert values.idxmax() == "linear+clinical"


def test_only_the_image_has_an_adjusted_hazard_ratio(study):
    rows = table(study, "os", "metrics", metric="adjusted_hazard_ratio", split="val")
    assert set(rows["aggregator"]) == {"linear"}
    assert (rows["low"] > 1).all()


def test_subgroups_are_scored_apart(study):
    place = {"aggregator": "linear", "split": "val"}
    rows = table(study, "score", "subgroup_metrics", level="patient", metric="spearman", **place)
    found = rows.set_index("group")["value"]
    sheet = pd.read_csv(study / "cohort/samples.tsv", sep="\t").drop_duplicates("patient_id")
    patients = table(study, "score", "patient_predictions", **place).merge(sheet, on="patient_id")
    cut = patients["age"].quantile(0.5, "lower")
    assert list(found.index) == ["F", "M", f"above {cut:g}", f"up to {cut:g}"]
    for name, own in (("F", patients["sex"] == "F"), (found.index[2], patients["age"] > cut)):
        assert found[name] == pytest.approx(ORACLES["score"][1](patients[own]))


def test_targets_are_ranked_and_noise_is_no_better_than_chance(study):
    rows = pd.read_csv(study / "results/targets.tsv", sep="\t")
    assert list(rows["above_chance"]) == ["yes"] * 4 + ["no"]
    assert (rows["target"].iloc[-1], set(rows["aggregator"])) == ("noise", {"linear"})
    assert rows["p_adjusted"].min() == pytest.approx(5 * rows["p"].min())


def test_a_test_patients_outcomes_change_no_weight_cut_off_or_calibration(study, tmp_path):
    def change(rows):
        for row in rows:
            if row["split"] == "test":
                row |= {"mutated": str(1 - int(row["mutated"])), "score": f"-{row['score']}"}
                row |= {"grade": f"G{3 - int(row['grade'][1])}", "died": str(1 - int(row["died"]))}
                row["years"] = str(3 * float(row["years"]))

    shutil.copytree(study, tmp_path / "other", ignore=shutil.ignore_patterns("results"))
    edit_sheet(tmp_path / "other", change)
    run_here(tmp_path / "other", *RULES)
    for target, columns in COLUMNS.items():
        models = [
            files(root / f"results/targets/{target}/models") for root in (study, tmp_path / "other")
        ]
        assert "net/linear/clinical.json" in models[0]
        assert models[0] == models[1]
        before, after = (table(root, target, "predictions") for root in (study, tmp_path / "other"))
        assert list(before.compare(after).columns.unique(0)) == columns[: 1 + (target == "os")]
