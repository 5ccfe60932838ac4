"""One vector a slide, as Trident and STAMP write it, through every job up to the report."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from study_factory import do

import hemil
from hemil.config import Config
from hemil.errors import HemilError
from hemil.stages.common.mixtures import feature_fingerprint, feature_source
from hemil.stages.planner import make_plan
from hemil.stages.start_run import start_run
from hemil.store import read_table, write_table


def trident(file, vector):
    file["features"], file["coords"] = np.float32(vector), np.arange(10).reshape(5, 2) * 512
    file["features"].attrs["savetodir"] = "20x_512px_0px_overlap/slide_features_titan"
    file["coords"].attrs["patch_size_level0"] = 512


def stamp(file, vector):
    file["feats"] = np.float16(vector)
    file.attrs.update(encoder="titan", feat_type="slide")


def clam_tiles(file, vector):
    file["features"], file["coords"] = np.stack([vector, -vector]), [[0, 0], [256, 0]]


def started(folder, writers):
    rng, rows = np.random.default_rng(0), []
    for n, write in enumerate(writers):
        with h5py.File(folder / f"s{n}.h5", "w") as file:
            write(file, rng.normal(size=24) + (n % 2) * 3 * (np.arange(24) < 2))
        rows.append({"features": f"s{n}.h5", "label": ("normal", "tumor")[n % 2]})
    write_table(folder / "sheet.tsv", list(rows[0]), rows)
    own = {"encoders": ["imported"], "aggregators": ["linear"], "results": folder / "results"}
    evaluation = {"folds": 2, "bootstrap": 100}
    plan = make_plan(Config(samples=[folder / "sheet.tsv"], evaluation=evaluation, **own))
    start_run(plan, folder / "logs")
    return plan


@pytest.mark.slow
def test_they_train_with_linear_and_the_report_says_what_they_are(tmp_path):
    plan = started(tmp_path, [trident, trident, stamp, stamp] * 12)

    do(plan)

    test = [
        row for row in read_table(tmp_path / "results/predictions.tsv") if row["split"] == "test"
    ]
    truth, scores = [row["label"] == "tumor" for row in test], [row["p_tumor"] for row in test]
    assert roc_auc_score(truth, np.float64(scores)) > 0.9
    report = (tmp_path / "results/report.html").read_text("utf-8")
    assert "imported as a bag of one tile" in report
    assert "without tile positions" not in report


def test_they_are_not_mixed_with_tiles_of_the_same_width(tmp_path):
    plan = started(tmp_path, [trident, clam_tiles])
    do(plan, "import_features")

    with pytest.raises(HemilError, match=r"one vector for slide 's0', but a row .* 's1'"):
        feature_source(plan, "imported", plan.slides)


def exported_by(fingerprint):
    def write(file, vector):
        clam_tiles(file, vector)
        file["features"].attrs.update(encoder="simsiam", hemil_fingerprint=fingerprint)

    return write


def test_the_exports_of_two_studies_encoders_are_not_pooled(tmp_path):
    plan = started(tmp_path, [exported_by("one"), clam_tiles, exported_by("another")])
    do(plan, "import_features")

    with pytest.raises(HemilError, match=r"'s0' and 's2' are of encoders with one name"):
        feature_fingerprint(plan, "imported", plan.slides)


@pytest.mark.slow
def test_a_model_of_exported_features_refuses_those_of_another_studys_encoder(tmp_path):
    do(started(tmp_path, [exported_by("one")] * 24))
    model = hemil.load_model(tmp_path / "results/models/imported/linear")
    bag = hemil.load_bag(tmp_path / "s0.h5")

    assert model.predict(bag).predicted == model.predict(replace(bag, fingerprint="")).predicted
    with pytest.raises(HemilError, match="other weights or settings"):
        model.predict(replace(bag, fingerprint="another"))
