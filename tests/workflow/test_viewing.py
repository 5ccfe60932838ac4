"""What the viewer makes of a real run, and of edits since."""

from contextlib import chdir

import numpy as np
import pytest
from study_factory import TINY, edit_sheet, write_config

from hemil.commands.view import read_study
from hemil.report.viewer.snapshot import Snapshot
from hemil.store import Results, read_prediction

pytestmark = pytest.mark.slow


def warnings(study):
    with chdir(study):
        return Snapshot(read_study()).target(0).describe()["warnings"]


def test_only_an_edit_that_changes_the_results_makes_them_out_of_date(study):
    edit_sheet(study, lambda rows: rows[0].update(remark="seen"))
    assert warnings(study) == []
    write_config(study, TINY | {"evaluation": TINY["evaluation"] | {"seed": 1}})
    assert "out of date" in warnings(study)[0]
    write_config(study, TINY)
    edit_sheet(study, lambda rows: rows[0].update(mpp="0.9"))
    assert "out of date" in warnings(study)[0]


def test_every_slide_has_the_heatmap_of_the_prediction_beside_it(finished):
    with chdir(finished):
        snapshot = Snapshot(read_study())
        target = snapshot.target(0)
        shown = target.predictions(0)["slides"]
    results = Results(finished / "results")
    drawn = [
        read_prediction(results.scores(*target.models[0], slide.slide_id)).values["p_tumor"]
        for slide in snapshot.slides
    ]
    assert any(slide.is_training for slide in snapshot.slides)
    assert all(each["hasHeatmap"] for each in shown)
    np.testing.assert_allclose([each["score"] for each in shown], drawn, atol=1e-4)
