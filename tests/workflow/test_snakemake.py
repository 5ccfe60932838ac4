"""The workflow as a Snakemake user tries it: files as targets, rules of their own, and flags."""

import re
import shutil

import numpy as np
import pytest
from study_factory import BIN, CHECKOUT, TINY, edit_sheet, files, make_study, run, snakemake
from study_factory import write_config as configure

from hemil.demo import draw_slide, write_slide
from hemil.stages.registry import STAGES

pytestmark = pytest.mark.slow
UNUSED = {"build_encoder", "import_features", "fill_cache", "write_paper", "compare_targets"}
OWN_RULES = f"""
include: "{CHECKOUT}/workflow/Snakefile"

rule count:
    input: "results/tiles/{{slide_id}}.tsv"
    output: "counts/{{slide_id}}.txt"
    shell: "wc -l < {{input}} > {{output}}"

rule total:
    input: each_slide("counts/{{slide_id}}.txt", after="tiles")
    output: "total.txt"
    shell: "cat {{input}} > {{output}}"

rule keep:
    input: "results/metrics.tsv"
    output: "kept.tsv"
    shell: "cp {{input}} {{output}}"
"""


def planned(study, *arguments):
    """Return the rules of a dry run's jobs."""
    stats = snakemake(study, *arguments, "--dry-run").partition("Job stats:")[2].split("total")[0]
    return set(re.findall(r"^(\w+) +\d+$", stats, re.M)) & set(STAGES)


def own(study, *targets):
    (study / "Snakefile").write_text(OWN_RULES)
    return run([BIN / "snakemake", *targets, "--cores", "2"], cwd=study)


def test_one_slides_file_costs_that_slides_work_alone(tmp_path):
    printed = snakemake(make_study(tmp_path), "results/stains/demo-03.json")
    made = {name for name in files(tmp_path / "results") if "demo" in name and name[0] != "."}
    ends = {"masks": "png", "overviews": "jpg", "tiles": "tsv", "records": "json", "stains": "json"}
    assert made == {f"{folder}/demo-03.{end}" for folder, end in ends.items()}
    assert "Warning" not in printed


def test_every_result_file_is_a_target_and_none_other(study):
    found = {name for name in files(study / "results") if name[0] != "." and "demo-0" not in name}
    found = {re.sub(r"(\.zarr|/encoder(?=/)).*", r"\1", name) for name in found}
    targets = [f"results/{name}" for name in found if not name.endswith("/encoder")]
    assert "Nothing to be done" in snakemake(study, *targets, "--dry-run")
    shutil.rmtree(study / "results")
    assert "write_report" in planned(study, *targets)
    assert "no such file" in snakemake(study, "results/masks/nobody.png", "-n", fails=True)


def test_a_users_rule_over_all_slides_follows_changes_and_skips_the_excluded(tmp_path):
    study = make_study(tmp_path)
    write_slide(study / "cohort/demo-00.tiff", np.full((512, 512, 3), 243, np.uint8))
    own(study, "total.txt")
    assert len((study / "total.txt").read_text().split()) == 15
    assert not (study / "results/embeddings").exists()

    pixels = draw_slide(np.random.default_rng(5), False)[0]
    write_slide(study / "cohort/demo-05.tiff", np.tile(pixels, (2, 1, 1)))
    printed = own(study, "total.txt")
    assert printed.count("Finished jobid") < 10
    lines = (study / "results/tiles/demo-05.tsv").read_text().count("\n")
    assert int((study / "total.txt").read_text().split()[4]) == lines
    assert "Nothing to be done" in own(study, "total.txt")


def test_a_users_rule_runs_again_when_the_metrics_change(study):
    shutil.copy(study / "results/metrics.tsv", study / "kept.tsv")
    before = (study / "kept.tsv").read_text()
    edit_sheet(study, lambda rows: rows[-1].update(label="normal"))
    own(study, "kept.tsv")
    assert before != (study / "kept.tsv").read_text() == (study / "results/metrics.tsv").read_text()


def test_forcing_and_cutting_the_pipeline(study):
    late = {"collect_predictions", "evaluate_models", "write_report", "draw_heatmaps"}
    models = {"train_fold", "save_model", "fit_screen", "predict_slides"}
    after_bags = {"embed_slides", "list_slides", "check_bags", *models, *late}
    assert planned(study, "--forcerun", "embed_slides") == after_bags
    early = {"tile_slides", "fit_stains", "fetch_encoder", "pretrain_encoder"}
    assert planned(study, "--forceall", "--until", "pretrain_encoder") == early
    configure(study, TINY | {"aggregators": "abmil"})
    assert planned(study, "--omit-from", "embed_slides") == set()
    assert "--touch cannot" in snakemake(study, "--touch", fails=True)


def test_a_forced_file_alone_is_made_again(study):
    def times():
        return {path.stem: path.stat().st_mtime_ns for path in study.glob("results/tiles/*")}

    before = times()
    snakemake(study, "--force", "results/masks/demo-03.png")
    assert [name for name, time in times().items() if time != before[name]] == ["demo-03"]
    assert (study / "results/report.html").exists()


def test_the_graph_of_a_finished_study_shows_every_stage_as_done(study):
    nodes = re.findall(r'label = "(\w+).*style="([\w,]+)"', snakemake(study, "--dag"))
    assert {rule for rule, _ in nodes} >= set(STAGES) - UNUSED
    assert {style for _, style in nodes} == {"rounded,dashed"}
