"""`hemil predict` on a sheet with outcomes, by someone who has only the model."""

import shutil
from contextlib import chdir

import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy.stats import spearmanr
from study_factory import run_here, write_config

import hemil
from hemil.cli import main
from hemil.commands.view import read_study
from hemil.store import Bag, read_table, write_bag, write_table

pytestmark = pytest.mark.slow
CONFIG = {
    "samples": "cohort/samples.tsv",
    "targets": [
        {"name": "size", "kind": "regression"},
        {"name": "os", "kind": "survival", "time": "days", "censored": "censorship"},
    ],
    "covariates": ["age"],
    "encoders": "imported",
    "aggregators": "linear",
    "evaluation": {"folds": 2, "bootstrap": 100, "test_fraction": 0, "coverage": 0.8},
}
RULES = ("import_features", "list_slides", "check_bags", "train_fold", "save_model")


def write_cohort(folder, n, seed):
    rng, rows = np.random.default_rng(seed), []
    for number in range(n):
        truth, name = rng.normal(size=4), f"{seed}-{number}"
        write_bag(folder / f"{name}.zarr", Bag((truth + rng.normal(size=(3, 4))).astype("f4")))
        rows.append(
            {"features": f"{name}.zarr", "patient_id": name, "size": truth[0], "age": 40 + number}
            | {"days": round(1000 * np.exp(-truth[1])) + 1, "censorship": int(number % 4 == 0)}
        )
    write_table(folder / "samples.tsv", list(rows[0]), rows)
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study = tmp_path_factory.mktemp("trained")
    write_cohort(study / "cohort", 40, seed=0)
    write_config(study, CONFIG)
    run_here(study, *RULES)
    return study


def predict(trained, folder, target, rows):
    write_table(folder / "samples.tsv", list(rows[0]), rows)
    model = trained / f"results/targets/{target}/models/imported/linear"
    assert (
        main(["predict", str(model), str(folder / "samples.tsv"), "--out", str(folder / "out")])
        == 0
    )
    return [
        row for row in read_table(folder / "out/predictions.tsv") if row["aggregator"] == "linear"
    ]


def metric(folder, name):
    wanted = {"aggregator": "linear", "level": "slide", "metric": name}
    (row,) = (r for r in read_table(folder / "out/metrics.tsv") if r.items() >= wanted.items())
    return float(row["value"])


def test_survival_is_validated_from_the_models_own_columns(trained, tmp_path):
    rows = write_cohort(tmp_path, 20, seed=1)

    risk = {row["patient_id"]: float(row["risk"]) for row in predict(trained, tmp_path, "os", rows)}

    known = [(row["days"], -risk[row["patient_id"]], 1 - row["censorship"]) for row in rows]
    expected = concordance_index(*zip(*known, strict=True))
    assert metric(tmp_path, "c_index") == pytest.approx(expected, abs=1e-4)
    assert "linear+clinical" in (tmp_path / "out/metrics.tsv").read_text()
    page = (tmp_path / "out/report.html").read_text()
    assert "External validation" in page
    assert "The covariates are age" in page
    assert "unlike that of training" not in page
    model = hemil.load_model(trained / "results/targets/os/models/imported/linear")
    values = model.predict(hemil.load_bag(tmp_path / "1-0.zarr")).values
    assert values["risk"] == pytest.approx(risk["1-0"], abs=1e-5)
    with chdir(tmp_path / "out"):
        assert read_study().targets[""].slides[0].outcome == (rows[0]["days"], False)


def test_a_model_with_no_record_is_checked_against_the_study_that_it_lies_in(trained, tmp_path):
    model = tmp_path / "results/models/imported/linear"
    shutil.copytree(trained / "results/targets/size/models/imported/linear", model)
    (model / "trained_on.json").unlink()
    for name in ("splits.tsv", "provenance.json"):
        shutil.copy(trained / "results" / name, tmp_path / "results")
    sheet, out = trained / "cohort/samples.tsv", tmp_path / "out"

    assert main(["predict", str(model), str(sheet), "--out", str(out)]) == 0

    assert {row["split"] for row in read_table(out / "predictions.tsv")} == {"unlabelled"}
    assert not (out / "metrics.tsv").exists()


def test_an_unchecked_overlap_and_a_covariate_in_another_unit_are_warned_of(trained, tmp_path):
    place = "results/targets/size/models/imported/linear"
    shutil.copytree(trained / place, tmp_path / "copy" / place)
    (tmp_path / "copy" / place / "trained_on.json").unlink()
    rows = [row | {"age": row["age"] * 365} for row in write_cohort(tmp_path, 20, seed=1)]

    predict(tmp_path / "copy", tmp_path, "size", rows)

    page = (tmp_path / "out/report.html").read_text()
    assert "The training patients are unknown" in page
    assert "A covariate is unlike that of training" in page


def test_training_patients_are_left_out_and_a_sheet_with_no_outcomes_leaves_no_metrics(
    trained, tmp_path
):
    rows = write_cohort(tmp_path, 20, seed=1)
    shutil.rmtree(tmp_path / "1-0.zarr")
    shutil.copytree(trained / "cohort/0-7.zarr", tmp_path / "1-0.zarr")
    rows[1]["patient_id"], rows[2]["patient_id"] = rows[0]["patient_id"], "0-9"

    found = predict(trained, tmp_path, "size", rows)

    assert [row["slide_id"] for row in found if row["split"] != "test"] == ["1-0", "1-1"]
    pairs = [(float(r["label"]), float(r["predicted"])) for r in found if r["split"] == "test"]
    assert metric(tmp_path, "spearman") == pytest.approx(spearmanr(pairs).statistic, abs=1e-4)
    page = (tmp_path / "out/report.html").read_text()
    assert "was trained on 1 patient of this sheet" in page
    assert "training patients include 1 id" in page
    assert "80%" in page

    predict(trained, tmp_path, "size", [{"features": row["features"]} for row in rows])
    assert not {"metrics.tsv", "report.html"} & {file.name for file in (tmp_path / "out").iterdir()}
