"""Whole runs of the workflow, as users start them."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
import zarr
from sklearn.metrics import roc_auc_score
from study_factory import (
    BIN,
    CHECKOUT,
    TINY,
    due,
    edit_sheet,
    files,
    make_study,
    run,
    run_here,
    snakemake,
    write_config,
)

from hemil.demo import write_slide
from hemil.errors import HemilError
from hemil.stages.start_run import lock_study
from hemil.store import Bag, Results, read_table, write_bag, write_table

pytestmark = pytest.mark.slow


def metric(root, **wanted):
    (row,) = (row for row in read_table(root / "metrics.tsv") if wanted.items() <= row.items())
    return float(row["value"])


def test_the_shipped_config_runs_the_demo_and_learns_it(tmp_path):
    shutil.copytree(CHECKOUT / "config", tmp_path / "config")
    printed = snakemake(tmp_path)
    root = tmp_path / "results/demo"
    assert "runs the demo" in printed
    assert printed.count("No GPU") == (0 if torch.cuda.is_available() else 1)
    assert str(root / "report.html") in printed
    tumor, survival = root / "targets/tumor", root / "targets/survival"
    assert metric(tumor, split="test", level="slide", metric="auc") >= 0.9
    assert metric(tumor, split="test", level="tile", metric="auc_within") >= 0.85
    assert metric(survival, split="test", level="slide", metric="c_index") >= 0.65


def test_a_small_mosaic_cohort_runs_end_to_end(shared, tmp_path):
    tool = shared / "tools/make_slides.py"
    run([sys.executable, tool, "cohort", tmp_path / "cohort", "--train", "16", "--test", "10"])
    encoders = [{"kind": "simsiam", "pool_tiles": 64, "batch_size": 32}]
    write_config(tmp_path, TINY | {"tiles": {"size_px": 96, "mpp": 0.972}, "encoders": encoders})
    run_here(tmp_path)
    root = tmp_path / "results"
    assert all(24 <= int(row["tiles"]) <= 72 for row in read_table(root / "slides.tsv"))
    rows = [row for row in read_table(root / "predictions.tsv") if row["split"] == "test"]
    auc = roc_auc_score([r["label"] == "tumor" for r in rows], [float(r["p_tumor"]) for r in rows])
    assert len(rows) == 10
    assert (
        "at 160 pixels, pooled (cls+mean) at blocks 6 and 10" in (root / "report.html").read_text()
    )
    assert np.isclose(metric(root, split="test", level="slide", metric="auc"), auc)


def test_test_labels_change_no_weight_epoch_or_threshold(study):
    def retrained():
        shutil.rmtree(study / "results/.state/work/fold")
        run_here(study)
        return files(study / "results/models"), read_table(study / "results/predictions.tsv")

    def flip(rows):
        for row in rows:
            if row["split"] == "test":
                row["label"] = {"tumor": "normal", "normal": "tumor"}[row["label"]]

    models, first = retrained()
    edit_sheet(study, flip)
    assert "pretrain_encoder" not in due(study)
    again, flipped = retrained()
    assert again == models
    assert flipped != first
    assert [row | {"label": ""} for row in flipped] == [row | {"label": ""} for row in first]


def test_three_classes_from_features_alone_with_sites_that_give_them_away(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for n in range(90):
        features = rng.normal(size=(12, 8)).astype(np.float32)
        features[:, n % 3] += 3
        torch.save(torch.from_numpy(features), tmp_path / f"{n:03d}.pt")
        rows.append({"features": f"{n:03d}.pt", "label": "ABC"[n % 3], "site": f"lab-{n % 9}"})
    write_table(tmp_path / "sheet.tsv", list(rows[0]), rows)
    aggregators = [{"kind": "mean", "epochs": 5}]
    own = {"samples": "sheet.tsv", "encoders": "imported", "aggregators": aggregators}
    write_config(tmp_path, TINY | own)
    assert any("site" in str(warning) for warning in run_here(tmp_path).study.warnings)
    root = tmp_path / "results"
    assert {"p_A", "p_B", "p_C"} < set(read_table(root / "predictions.tsv")[0])
    for split in ("val", "test", "val-sites"):
        assert metric(root, split=split, level="patient", metric="auc") > 0.9
    assert due(tmp_path) == {}


def test_features_of_two_encoders_are_not_mixed(tmp_path):
    rows = [{"features": f"{n}.zarr", "label": "ab"[n % 2]} for n in range(10)]
    rng = np.random.default_rng(0)
    for row in rows:
        bag = Bag(rng.random((3, 4), np.float32), encoder=f"model-{row['label']}")
        write_bag(tmp_path / row["features"], bag)
    write_table(tmp_path / "sheet.tsv", list(rows[0]), rows)
    write_config(tmp_path, TINY | {"samples": "sheet.tsv", "encoders": "imported"})
    with pytest.raises(HemilError, match="different encoders"):
        run_here(tmp_path, "import_features", "list_slides", "check_bags")


def test_a_saved_model_names_no_slide(finished):
    assert b"demo-00" in (finished / "results/encoders/simsiam/encoder.json").read_bytes()
    assert not any(b"demo-" in content for content in files(finished / "results/models").values())


def test_a_bad_sheet_stops_the_run_before_any_compute(tmp_path):
    def spoil(rows):
        rows[1]["path"] = "gone.svs"
        rows[4]["split"] = "maybe"

    edit_sheet(make_study(tmp_path), spoil)
    printed = snakemake(tmp_path, fails=True)
    assert "gone.svs" in printed
    assert "maybe" in printed
    assert "Traceback" not in printed
    assert not (tmp_path / "results").exists()


def test_only_the_classifier_needs_labels(tmp_path):
    edit_sheet(make_study(tmp_path), lambda rows: [row.pop("label") for row in rows])
    assert "No model can be trained" in snakemake(tmp_path, fails=True)
    assert "embed_slides" in snakemake(tmp_path, "embeddings", "--dry-run")


def test_an_unusable_slide_is_listed_and_too_many_stop_training(study):
    write_slide(study / "cohort/demo-00.tiff", np.full((512, 512, 3), 243, np.uint8))
    with pytest.raises(HemilError, match="1 of 16 slides are excluded"):
        run_here(study)
    statuses = [row["status"] for row in read_table(study / "results/slides.tsv")]
    assert statuses == ["excluded"] + ["ok"] * 15

    write_config(study, TINY | {"max_excluded": 0.1})
    run_here(study)
    assert "demo-00" not in (study / "results/predictions.tsv").read_text()
    assert due(study) == {}

    (study / "results/records/demo-00.json").unlink()
    assert {"tile_slides", "embed_slides", "train_fold"} <= set(due(study))


def test_a_nan_in_a_stored_bag_names_the_slide_and_trains_nothing(study):
    zarr.open_array(study / "results/embeddings/simsiam/demo-03.zarr/features")[0, 0] = np.nan
    write_config(study, TINY | {"aggregators": "abmil"})
    with pytest.raises(HemilError, match="'demo-03' is damaged"):
        run_here(study)
    assert not (study / "results/models/simsiam/abmil").exists()
    assert not (study / "results/metrics.tsv").exists()
    assert (study / "results/previous/metrics.tsv").exists()


def test_a_second_run_at_the_same_time_is_refused(study):
    (study / "results/report.html").unlink()
    with lock_study(Results(study / "results")):
        assert "Another run" in snakemake(study, fails=True)


def test_provenance_names_versions_settings_and_inputs(finished):
    record = json.loads((finished / "results/provenance.json").read_text())
    assert record["versions"]["numpy"] == np.__version__
    assert record["config"]["tiles"] == TINY["tiles"]
    assert len({prints["path"] for prints in record["fingerprints"].values()}) == 16


def test_snakemakes_own_report_holds_ours(study):
    snakemake(study, "--report", study / "run.zip")
    assert any(
        "data" in n and n.endswith("report.html")
        for n in zipfile.ZipFile(study / "run.zip").namelist()
    )


def test_the_workflow_is_a_module_of_another(study):
    (study / "Snakefile").write_text(
        f'''
import yaml

module hemil_study:
    snakefile: "{CHECKOUT}/workflow/Snakefile"
    config: yaml.safe_load(open("config/config.yaml"))

use rule * from hemil_study as hemil_*

rule count:
    input: rules.hemil_all.input
    output: "count.txt"
    shell: "wc -l < results/predictions.tsv > {{output}}"
'''
    )
    edit_sheet(study, lambda rows: rows.pop())
    run([BIN / "snakemake", "count", "--cores", "2"], cwd=study)
    assert int((study / "count.txt").read_text()) == 1 + 15


def test_a_model_that_fails_holds_back_no_other(tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"features": f"{n}.zarr", "label": "ab"[n % 2]} for n in range(20)]
    for row in rows:
        write_bag(tmp_path / row["features"], Bag(rng.normal(size=(5, 4)).astype(np.float32)))
    write_table(tmp_path / "sheet.tsv", list(rows[0]), rows)
    wild = {"name": "wild", "kind": "abmil", "learning_rate": 1e30, "epochs": 1}
    aggregators = [wild, {"kind": "mean", "epochs": 1}]
    own = {"samples": "sheet.tsv", "encoders": "imported", "aggregators": aggregators}
    write_config(tmp_path, TINY | own)
    printed = snakemake(tmp_path, fails=True)
    for text in (printed, (tmp_path / "results/report.html").read_text()):
        assert "No results for the model imported/wild: Training of" in text
    assert {row["aggregator"] for row in read_table(tmp_path / "results/metrics.tsv")} == {"mean"}
    assert due(tmp_path)["save_model"] == {"imported/wild"}
