"""`kind: saved`: another study's encoder, unless it saw a test patient."""

import json
import shutil
from contextlib import chdir

import pytest
from encoder_factory import drawn_tiles
from study_factory import TINY, do, write_config

from hemil.cli import main
from hemil.config import load_config
from hemil.demo import write_slide
from hemil.errors import HemilError
from hemil.stages.planner import make_plan
from hemil.store import read_table, write_table

ORIGINAL, IN_MODEL = "results/encoders/simsiam", "results/models/simsiam/gat/encoder"


def forget(folder, *keys):
    described = json.loads((folder / "encoder.json").read_text())
    for key in keys:
        del described["pretraining"][key]
    (folder / "encoder.json").write_text(json.dumps(described))


@pytest.fixture(params=["new", "copied", "older"])
def encoder(request, study, tmp_path):
    """An older hemil kept patients and contents in the study's stamps alone."""
    if request.param == "older":
        forget(study / ORIGINAL, "patients", "contents")
    if request.param == "copied":
        return shutil.copytree(study / ORIGINAL, tmp_path / "sent")
    return study / ORIGINAL


@pytest.fixture
def trained_on(study):
    row = next(r for r in read_table(study / "results/splits.tsv") if r["split"] != "test")
    return row | {"path": next((study / "cohort").rglob(f"{row['slide_id']}.tif*"))}


def plan_with(folder, encoder, **row):
    """Plan a study of new slides. `row` changes one that is a test slide."""
    rows = []
    for n in range(6):
        path = folder / f"new-{n}.tiff"
        folder.mkdir(exist_ok=True)
        write_slide(path, drawn_tiles(1, 256, seed=n)[0], mpp=0.5)
        names = {"slide_id": path.stem, "patient_id": f"N{n}", "path": path}
        rows.append(names | {"label": n % 2, "split": "train" if n < 4 else "test"})
    rows[-1] |= row
    write_table(folder / "s.tsv", list(rows[0]), rows)
    entry = {"name": "earlier", "kind": "saved", "model": str(encoder)}
    write_config(folder, TINY | {"samples": ["s.tsv"], "encoders": [entry]})
    with chdir(folder):
        return make_plan(load_config())


def test_a_test_patient_is_found_by_any_id_or_by_content(tmp_path, encoder, trained_on):
    copy = shutil.copy(trained_on["path"], tmp_path / "renamed.tiff")
    patient, slide = trained_on["patient_id"].swapcase(), trained_on["slide_id"]

    for row in ({"patient_id": patient}, {"slide_id": slide}, {"path": copy}):
        with pytest.raises(HemilError, match="trained on 1 of this study's test patients"):
            plan_with(tmp_path / "b", encoder, **row)
    plan_with(tmp_path / "b", encoder, path=copy, patient_id=patient, split="train")


def test_check_names_the_leak_too(tmp_path, study, trained_on, capsys):
    with pytest.raises(HemilError):
        plan_with(tmp_path / "b", study / ORIGINAL, path=trained_on["path"])

    assert main(["check", str(tmp_path / "b")]) == 1
    assert "trained on 1 of this study's test patients (N5)" in capsys.readouterr().out


def test_a_copy_is_whole_and_passes_its_record_on(tmp_path, encoder, trained_on):
    plan = plan_with(tmp_path / "b", encoder)
    with chdir(tmp_path / "b"):
        assert not plan.due("fetch_encoder", "pretrain_encoder")
        do(plan, "build_encoder")
    copy, weights = tmp_path / "b/results/encoders/earlier", "model.safetensors"

    assert (copy / weights).read_bytes() == (encoder / weights).read_bytes()
    assert not any("Encoder" in warning.text for warning in plan.study.warnings)
    with pytest.raises(HemilError, match="test patients"):
        plan_with(tmp_path / "c", copy, patient_id=trained_on["patient_id"])


def test_a_models_copy_names_nobody_and_is_checked_by_content(tmp_path, study, trained_on):
    folder = study / IN_MODEL

    assert trained_on["patient_id"] not in (folder / "encoder.json").read_text()
    assert "may still have seen" in plan_with(tmp_path / "b", folder).study.warnings[-1].text
    with pytest.raises(HemilError, match="test patients"):
        plan_with(tmp_path / "b", folder, path=trained_on["path"])
    forget(folder, "contents")
    with pytest.raises(HemilError, match="does not say which"):
        plan_with(tmp_path / "b", folder)
