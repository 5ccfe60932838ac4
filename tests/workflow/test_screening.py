"""`hemil predict --screen`, from a study to the table."""

import numpy as np
import pytest
from study_factory import due, run_here

from hemil.cli import main
from hemil.screen import read_check, selection
from hemil.screen.record import ScreenCheck, write_screen
from hemil.stages import fit_screen
from hemil.stages.for_model import UNTESTED
from hemil.store import read_prediction, read_table, remove

MODEL = "results/models/simsiam/gat"


@pytest.mark.slow
def test_a_study_checks_its_screen_and_predict_heeds_the_result(study, monkeypatch, capsys):
    monkeypatch.setattr(fit_screen, "LEAST_TRAINING_TILES", 1)
    monkeypatch.setattr(fit_screen, "LEAST_TILES", 8)
    monkeypatch.setattr(selection, "LEAST_TILES", 8)
    monkeypatch.setattr(selection, "N_RANDOM", 4)
    monkeypatch.setattr(selection, "SHARES", (0.03, 0.05))
    model, out = study / MODEL, study.parent / "out"
    predict = ["predict", str(model), str(study / "cohort/demo-15.tiff"), "--out", str(out)]
    remove(model / "screen")
    assert set(due(study)) <= {"write_report"}

    run_here(study, "fit_screen")

    assert read_check(model).n_slides == 4
    light = study / "light"
    light.write_bytes((model / "screen/light.safetensors").read_bytes())
    write_screen(model, ScreenCheck(n_slides=4, n_changed=1, metric="auc"), light)
    assert main([*predict, "--screen"]) == 1
    assert "changed the call on 1 of 4" in capsys.readouterr().err

    write_screen(model, ScreenCheck(), light)
    for screens in (True, False):
        assert main(predict + ["--screen"] * screens) == 0
        screened = read_prediction(out / "scores/simsiam/gat/demo-15.npz").screened
        assert bool(np.any(screened)) == screens
        assert (UNTESTED in read_table(out / "predictions.tsv")[0]["flags"]) == screens
