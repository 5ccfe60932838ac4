"""The report of each kind of target, of the study that has them all, and of a saved model."""

from dataclasses import replace

import pytest
from made_up_study import TARGETS, make_study, rows_of, section, with_outcomes

from hemil.evaluate import evaluate_study, write_predictions
from hemil.report import headline, write_report
from hemil.report.evaluation import Evaluation, Scope
from hemil.report.pictures import shown_slides, top_tiles
from hemil.screen.record import ScreenCheck, write_screen
from hemil.store import read_table

pytestmark = pytest.mark.slow


def metric(made, name, split="test", aggregator="gat", level="patient"):
    (row,) = (
        row
        for row in read_table(made.results.root / "metrics.tsv")
        if (row["aggregator"], row["split"], row["level"]) == (aggregator, split, level)
        and row["metric"] == name
    )
    return f"{float(row['value']):.3f}".replace("-", "\N{MINUS SIGN}")


@pytest.mark.parametrize(
    ("target", "key", "name", "plots", "method"),
    [
        ("grade", "kappa", "Quadratic kappa", {"confusion-test"}, "by its expected grade"),
        ("hrd", "spearman", "Spearman correlation", {"measured-test"}, "conformal intervals"),
        ("os", "c_index", "C-index", {"kaplan-meier-test", "calibration-365-test"}, "Harrell"),
    ],
)
def test_each_kind_leads_with_its_own_metric(targets_study, target, key, name, plots, method):
    made = targets_study.for_target(target)

    assert f"{name} {metric(made, key)} 95% interval" in section(made, "answer")
    assert headline(*made).startswith(f"{name} {metric(made, key)} (95% interval ")
    assert plots <= {path.stem for path in (made.results.root / "figures").iterdir()}
    assert method in section(made, "methods")


def test_the_image_is_set_beside_the_clinical_model(targets_study):
    made, noise = map(targets_study.for_target, ("os", "noise"))

    text = section(made, "clinical")

    assert "The covariates are age and sex." in text
    assert "Cross-validation: yes, with" in text
    for aggregator in ("clinical", "gat", "gat+clinical"):
        assert metric(made, "c_index", aggregator=aggregator) in text
    assert metric(made, "adjusted_hazard_ratio") in text
    assert ": yes" not in section(noise, "clinical")
    assert section(made, "models") is None


def test_the_threshold_and_the_sets_show_what_they_reached(targets_study):
    made = targets_study.for_target("noise")

    threshold, sets = section(made, "threshold"), section(made, "uncertainty")

    assert "to reach a sensitivity of 90%" in threshold
    assert all(metric(made, key) in threshold for key in ("sensitivity", "ppv", "npv"))
    assert "does not cover a new scanner" in sets
    assert all(metric(made, key) in sets for key in ("single_share", "coverage"))


def test_subgroups_that_differ_by_chance_are_shown_and_not_warned_of(targets_study):
    made = targets_study.for_target("hrd")

    assert "sex: female" in section(made, "subgroups")
    assert "subgroup" not in section(made, "warnings")


def test_the_study_ranks_its_targets_and_names_the_one_at_chance(targets_study):
    text = section(targets_study, "targets")

    assert "3 of 4" in text
    assert "No better than chance: noise." in text
    assert text.rindex("noise") > max(map(text.rindex, ("grade", "hrd", " os ")))
    assert "noise . No better than chance on its own folds" in section(targets_study, "warnings")


def test_a_patient_with_several_slides_counts_once(tmp_path):
    patients = with_outcomes(rows_of(45))
    rows = [row | {"slide_id": f"{row['slide_id']}{end}"} for row in patients for end in "ab"]
    made = make_study(tmp_path, rows, targets=TARGETS[2:]).for_target("os")

    evaluation = Evaluation(*made)

    assert len(evaluation.cases(Scope("samples", "test"))) == 15
    assert evaluation.score(evaluation.headline).figure == metric(made, "c_index")
    assert metric(made, "c_index") != metric(made, "c_index", level="slide")


def test_a_risk_has_top_tiles_either_way_and_training_slides_have_heatmaps(tmp_path):
    rows = with_outcomes(rows_of(24, n_test=2))
    made = make_study(tmp_path, rows, slides=True, targets=TARGETS[2:], evaluation={"folds": 2})
    evaluation = Evaluation(*made.for_target("os"))
    training = evaluation.scored(Scope("samples", "val"))

    assert list(top_tiles(evaluation, training)) == ["lower risk", "higher risk"]
    assert [row["slide_id"] for row, _ in shown_slides(evaluation, training, 3)] == ["s000"]


def test_a_saved_models_report_has_no_training_and_a_refit_has_no_figure(tmp_path):
    study, config, results = made = make_study(tmp_path, rows_of(90))
    (results.model("imported", "gat") / "refit").mkdir()
    check = ScreenCheck(n_slides=200, n_changed=1, embedded_share=0.2, metric="auc")
    write_screen(results.model("imported", "gat"), check)
    write_report(*made)
    assert "changed the call on 1 of 200 held-out slides" in section(made, "screening")
    assert "refitted model has no test figure of its own" in section(made, "answer")

    study = replace(study, slides=[s for s in study.slides if s.split == "test"], n_folds=0)
    write_predictions(study, config, results, {("imported", "gat"): {}})
    evaluate_study(study, config, results)
    write_report(study, config, results)

    assert "External validation of the saved model" in section(made, "answer")
    assert f"AUC {metric(made, 'auc')}" in section(made, "answer")
    assert "Cross-validation" not in section(made, "answer")
    assert "nothing was fitted or chosen" in section(made, "methods")
    assert section(made, "training") is None
