"""Using a model away from its study."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from study_factory import BIN, run

import hemil
from hemil.cli import main
from hemil.demo import write_slide
from hemil.store import read_bag, read_json, read_table, write_json

MODEL = "results/models/simsiam/gat"


def probabilities(table):
    return {row["slide_id"]: float(row["p_tumor"]) for row in read_table(table)}


def offline():
    """Return a prefix that runs a command with no network, where the system allows it."""
    can = shutil.which("unshare") and not subprocess.run(["unshare", "-n", "true"]).returncode
    return ["unshare", "-n"] if can else []


def test_an_exported_model_gives_the_workflows_probability_offline(study, tmp_path):
    expected = probabilities(study / "results/predictions.tsv")["demo-15"]
    assert main(["export", str(study / MODEL), "--out", str(tmp_path / "lung.zip")]) == 0
    slide = shutil.move(study / "cohort/demo-15.tiff", tmp_path)
    shutil.rmtree(study)
    shutil.unpack_archive(tmp_path / "lung.zip", tmp_path)

    no_cache = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    arguments = [*offline(), BIN / "hemil", "predict", "lung", slide, "--out", "out"]
    run(arguments, cwd=tmp_path, env=no_cache)
    found = probabilities(tmp_path / "out/predictions.tsv")
    assert found == {"demo-15": pytest.approx(expected, abs=1e-3)}
    assert (tmp_path / "out/heatmaps/simsiam/gat/demo-15.jpg").exists()
    (prediction,) = hemil.predict(hemil.load_model(tmp_path / "lung"), slide)
    assert prediction.probabilities[1] == pytest.approx(expected, abs=1e-3)


def test_a_folder_is_resumed_with_bad_slides_listed_and_odd_ones_flagged(finished, tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    slides.mkdir()
    shutil.copy(finished / "cohort/demo-14.tiff", slides)
    (slides / "broken.svs").write_text("no slide")
    arguments = ["predict", str(finished / MODEL), str(slides), "--out", str(out)]
    assert main(arguments) == 0
    bag = out / "embeddings/simsiam/demo-14.zarr"
    made = bag.stat().st_ctime_ns

    stripes = np.full((704, 960, 3), (200, 120, 180), np.uint8)
    stripes[np.arange(704) // 16 % 2 == 0] = (110, 50, 140)
    write_slide(slides / "stripes.tiff", stripes)
    assert main(arguments) == 0
    assert bag.stat().st_ctime_ns == made
    statuses = {row["slide_id"]: row["status"] for row in read_table(out / "slides.tsv")}
    assert statuses == {"broken": "excluded", "demo-14": "ok", "stripes": "ok"}
    rows = read_table(out / "predictions.tsv")
    assert ["unlike" in row["flags"] for row in rows] == [False, True]


def test_a_studys_results_are_never_overwritten(study, capsys):
    sheet, results = study / "cohort/samples.tsv", study / "results"
    assert main(["predict", str(study / MODEL), str(sheet), "--out", str(results)]) == 1
    assert "another --out" in capsys.readouterr().err


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp"])
def test_exported_embeddings_read_back(finished, tmp_path, layout):
    bags = finished / "results/embeddings/simsiam"
    assert main(["export", str(bags), "--format", layout, "--out", str(tmp_path)]) == 0
    exported = hemil.load_bag(min(tmp_path.rglob("demo-03.h5")))
    np.testing.assert_array_equal(exported.features, read_bag(bags / "demo-03.zarr").features)
    assert exported.fingerprint == hemil.load_model(finished / MODEL).fingerprint


def test_an_export_leaves_out_the_bags_of_slides_no_longer_in_the_study(study, tmp_path):
    bags = study / "results/embeddings/simsiam"
    shutil.copytree(bags / "demo-03.zarr", bags / "removed.zarr")
    assert main(["export", str(bags), "--format", "stamp", "--out", str(tmp_path / "out")]) == 0
    assert {file.stem[:4] for file in tmp_path.glob("out/*.h5")} == {"demo"}


def test_exports_of_merged_tokens_name_another_encoder(study, tmp_path):
    spec, names = study / "results/encoders/simsiam/encoder.json", []
    for merge_after in (None, 6):
        write_json(spec, read_json(spec) | {"merge_after": merge_after})
        bag, out = study / "results/embeddings/simsiam/demo-03.zarr", tmp_path / str(merge_after)
        assert main(["export", str(bag), "--format", "trident", "--out", str(out)]) == 0
        names.append(hemil.load_bag(out / "features_simsiam/demo-03.h5").encoder)
    assert names == ["simsiam", "simsiam+merged"]


def test_a_model_refuses_the_features_of_an_encoder_that_only_has_its_name(study, tmp_path):
    model, folder = hemil.load_model(study / MODEL), study / "results/encoders/simsiam"
    other = shutil.copytree(folder, tmp_path / "simsiam")
    weights = load_file(other / "model.safetensors")
    weights[max(weights, key=lambda name: weights[name].size)] *= 1.01
    save_file(weights, other / "model.safetensors")

    with hemil.open_slide(study / "cohort/demo-15.tiff") as slide:
        grid = hemil.tile_slide(slide, size_px=model.tiles.size_px, mpp=model.tiles.mpp)
        own, foreign = (
            hemil.embed_slide(hemil.load_encoder(at), slide, grid) for at in (folder, other)
        )
    expected = probabilities(study / "results/predictions.tsv")["demo-15"]
    assert model.predict(own).probabilities[1] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(hemil.HemilError, match="other weights or settings"):
        model.predict(foreign)


def test_bags_and_models_that_were_stored_without_a_fingerprint_get_their_encoders(
    study, tmp_path, monkeypatch
):
    bags, model = study / "results/embeddings/simsiam", study / MODEL / "model.json"
    expected = read_bag(bags / "demo-03.zarr").fingerprint
    monkeypatch.setattr("hemil.store.read_bag", lambda at: replace(read_bag(at), fingerprint=""))
    write_json(model, read_json(model) | {"fingerprint": None})

    assert main(["export", str(bags), "--format", "stamp", "--out", str(tmp_path / "out")]) == 0
    assert hemil.load_bag(tmp_path / "out/demo-03.h5").fingerprint == expected != ""
    assert hemil.load_model(study / MODEL).fingerprint == expected
