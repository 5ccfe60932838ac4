"""Several targets in one study, on imported features."""

import shutil
from contextlib import chdir

import numpy as np
import pytest
from study_factory import due, edit_sheet, files, run_here, snakemake, write_config

import hemil
from hemil.errors import HemilError
from hemil.store import Bag, read_table, write_bag, write_table

pytestmark = pytest.mark.slow
TARGETS = [
    "subtype",
    {"name": "size", "kind": "regression"},
    {"name": "os", "kind": "survival", "time": "days", "event": "died"},
]
CONFIG = {
    "samples": "cohort/samples.tsv",
    "targets": TARGETS,
    "encoders": "imported",
    "aggregators": "linear",
    "evaluation": {"folds": 2, "bootstrap": 100},
}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    study, rng, rows = tmp_path_factory.mktemp("targets"), np.random.default_rng(0), []
    for n in range(60):
        truth = rng.normal(size=4)
        features = (truth + 0.2 * rng.normal(size=(3, 4))).astype(np.float32)
        write_bag(study / f"cohort/s{n}.zarr", Bag(features))
        subtype, later = ("AB"[int(value > 0)] for value in truth[[0, 3]])
        row = {"features": f"s{n}.zarr", "patient_id": n, "subtype": subtype, "later": later}
        days = round(1000 * np.exp(-truth[2])) + 1
        rows.append(row | {"size": truth[1] if n else "", "days": days, "died": int(n % 4 > 0)})
    write_table(study / "cohort/samples.tsv", list(rows[0]), rows)
    write_config(study, CONFIG)
    run_here(study)
    return study


@pytest.fixture
def study(done, tmp_path):
    return shutil.copytree(done, tmp_path / "study")


def test_each_target_is_learnt_in_its_own_folder(done):
    ranked = read_table(done / "results/targets.tsv")
    assert {row["target"] for row in ranked if float(row["value"]) > 0.8} == {
        "subtype",
        "size",
        "os",
    }
    assert hemil.load_model(done / "results/targets/os/models/imported/linear").task.time == "days"
    rows = read_table(done / "results/targets/size/predictions.tsv")
    assert [row["split"] for row in rows if row["slide_id"] == "s0"] == ["unlabelled"]
    assert due(done) == {}


def test_a_later_target_is_the_only_one_trained_and_the_others_keep_their_files(study):
    before = files(study / "results/targets")
    write_config(study, CONFIG | {"targets": [*TARGETS, "later"]})
    found = due(study)
    assert found["train_fold"] == {f"later/imported/linear/fold-{n}" for n in range(2)}
    assert found["write_report"] == {"later"}
    assert "import_features" not in found

    printed = snakemake(study)
    assert before.items() < files(study / "results/targets").items()
    assert "later: AUC" in printed
    assert str(study / "results/report.html") in printed


def test_a_changed_target_keeps_its_earlier_models_and_tables(study):
    folder, splits = study / "results/targets/size", (study / "results/splits.tsv").read_text()
    metrics = (folder / "metrics.tsv").read_text()
    edit_sheet(study, lambda rows: [row.update(size=row["days"]) for row in rows[1:]])
    run_here(study, "check_bags")
    (kept,) = study.glob("results/targets/*/earlier/*")
    assert (kept / "metrics.tsv").read_text() == metrics
    assert (kept / "splits.tsv").read_text() == splits
    assert not (folder / "metrics.tsv").exists()
    assert not (study / "results/report.html").exists()
    assert (study / "results/targets/os/report.html").exists()


def test_a_target_that_fails_holds_back_no_other(study, monkeypatch):
    def train_fold(settings, task, *arguments, **options):
        if task.name == "size":
            raise HemilError("It diverged.")
        train(settings, task, *arguments, **options)

    train = hemil.mil.train_fold
    monkeypatch.setattr(hemil.mil, "train_fold", train_fold)
    shutil.rmtree(study / "results/.state/work/fold/size")
    shutil.rmtree(study / "results/.state/work/fold/subtype")
    with chdir(study):
        (failure,) = run_here(study).describe_failures()
    assert {row["target"] for row in read_table(study / "results/targets.tsv")} == {"subtype", "os"}
    assert failure.endswith("size/imported/linear: It diverged.")
    assert due(study)["save_model"] == {"size/imported/linear"}


def test_refit_adds_a_model_that_saw_the_test_patients_and_changes_no_prediction(study):
    write_config(study, CONFIG | {"targets": TARGETS[1:2], "refit": True})
    folder = study / "results/targets/size"
    before = (folder / "predictions.tsv").read_text()
    assert due(study)["train_fold"] == {"size/imported/linear/refit-0"}
    assert "predict_slides" not in due(study)
    run_here(study)
    assert hemil.load_model(folder / "models/imported/linear/refit").is_refit
    assert (folder / "predictions.tsv").read_text() == before

    tested = {
        row["slide_id"] for row in read_table(folder / "predictions.tsv") if row["split"] == "test"
    }
    edit_sheet(study, lambda rows: [r.update(size=9) for r in rows if r["features"][:-5] in tested])
    assert due(study)["train_fold"] == {"size/imported/linear/refit-0"}
    assert "predict_slides" not in due(study)
