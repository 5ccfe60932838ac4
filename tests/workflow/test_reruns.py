"""Each change to a finished study, and the exact jobs that it causes."""

import os
import shutil
from contextlib import chdir
from importlib import invalidate_caches

import numpy as np
import pytest
from study_factory import (
    CHECKOUT,
    N_TEST,
    N_TRAIN,
    TINY,
    command,
    due,
    edit_sheet,
    files,
    run,
    run_here,
    snakemake,
    write_config,
)

from hemil.config import load_config
from hemil.demo import draw_slide, write_slide
from hemil.stages.planner import make_plan
from hemil.store import read_table, write_table

ALL = {f"demo-{n:02d}" for n in range(N_TRAIN + N_TEST)}
TABLES = {rule: {""} for rule in ("collect_predictions", "evaluate_models", "write_report")}
PRETRAIN = {"pretrain_encoder": {"simsiam"}}


def embedded(slides):
    return dict.fromkeys(("tile_slides", "fit_stains", "embed_slides"), slides)


def predicted(slides):
    return {"predict_slides": slides, "draw_heatmaps": slides} | TABLES


def trained(model="simsiam/gat"):
    folds = {f"{model}/fold-0", f"{model}/fold-1"}
    return {"train_fold": folds, "save_model": {model}} | predicted(ALL)


def new_rows(study, count, split):
    rows = []
    for n in range(count):
        pixels, _ = draw_slide(np.random.default_rng(100 + n), n % 2 == 1)
        write_slide(study / f"cohort/new-{n}.tiff", pixels)
        label = ("normal", "tumor")[n % 2] if split else ""
        rows.append({"path": f"new-{n}.tiff", "label": label, "split": split})
    return rows


def test_a_moved_study_redoes_nothing(study):
    assert due(study) == {}


def test_a_moved_study_and_a_reinstalled_workflow_redo_nothing(study, tmp_path):
    for name in ("workflow", "profiles", "envs"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, copy_function=shutil.copy)
    shutil.copy(CHECKOUT / "Snakefile", tmp_path)
    assert "Nothing to be done" in run([*command(study), "--snakefile", tmp_path / "Snakefile"])


def test_a_reordered_annotated_sheet_and_moved_slides_redo_nothing(study):
    (study / "cohort/scans").mkdir()

    def change(rows):
        rows.reverse()
        for row in rows:
            shutil.move(study / "cohort" / row["path"], study / "cohort/scans")
            row.update(path=f"scans/{row['path']}", notes="seen")

    edit_sheet(study, change)
    assert due(study) == {}


@pytest.mark.parametrize("split", ["test", ""])
def test_a_new_cohort_costs_only_its_own_slides(study, split):
    rows = new_rows(study, 2, split)
    write_table(study / "cohort/external.tsv", list(rows[0]), rows)
    write_config(study, TINY | {"samples": ["cohort/samples.tsv", "cohort/external.tsv"]})
    assert due(study) == embedded({"new-0", "new-1"}) | predicted({"new-0", "new-1"})


def test_new_training_slides_keep_the_encoder_and_old_bags(study):
    edit_sheet(study, lambda rows: rows.extend(new_rows(study, 2, "train")))
    assert due(study) == embedded({"new-0", "new-1"}) | trained() | predicted(
        ALL | {"new-0", "new-1"}
    )

    before = files(study / "results/embeddings")
    old_splits = read_table(study / "results/splits.tsv")
    run_here(study)
    assert before.items() < files(study / "results/embeddings").items()
    assert read_table(study / "results/splits.tsv")[: len(ALL)] == old_splits
    assert len(read_table(study / "results/predictions.tsv")) == len(ALL) + 2
    assert due(study) == {}


def test_a_training_set_more_than_doubled_is_pretrained_on_again(study):
    edit_sheet(study, lambda rows: rows.extend(new_rows(study, N_TRAIN + 1, "train")))
    assert "pretrain_encoder" in due(study)


def test_a_corrected_label_redoes_the_aggregators(study):
    edit_sheet(study, lambda rows: rows[0].update(label="tumor"))
    assert due(study) == trained()


def test_a_corrected_test_label_redoes_only_the_tables(study):
    edit_sheet(study, lambda rows: rows[-1].update(label="normal"))
    assert due(study) == TABLES


def test_another_label_column_redoes_the_aggregators(study):
    def grade(rows):
        for number, row in enumerate(rows):
            row["grade"] = ("low", "high")[number // 2 % 2]

    edit_sheet(study, grade)
    write_config(study, TINY | {"label": "grade"})
    assert due(study) == trained()


@pytest.mark.parametrize("change", [{"split": "test"}, {"label": "", "split": ""}])
def test_an_encoder_that_saw_a_patient_now_held_out_is_trained_again(study, change):
    edit_sheet(study, lambda rows: rows[0].update(change))
    expected = PRETRAIN | {"embed_slides": ALL} | trained()
    assert due(study) == expected


def test_new_content_is_noticed_behind_the_same_size_and_time(study):
    assert due(study) == {}
    slide = study / "cohort/demo-15.tiff"
    status, content = slide.stat(), bytearray(slide.read_bytes())
    content[len(content) // 2] ^= 1
    slide.write_bytes(content)
    os.utime(slide, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert due(study) == embedded({"demo-15"}) | predicted({"demo-15"})


def test_a_training_slides_mpp_redoes_that_slide_and_the_aggregators(study):
    edit_sheet(study, lambda rows: rows[0].update(mpp="0.9"))
    assert due(study) == embedded({"demo-00"}) | trained()


def test_a_new_aggregator_is_the_only_one_trained(study):
    write_config(study, TINY | {"aggregators": [*TINY["aggregators"], "abmil"]})
    assert due(study) == trained("simsiam/abmil")


def test_a_new_encoder_is_the_only_one_run(study):
    write_config(study, TINY | {"encoders": [*TINY["encoders"], "imagenet"]})
    expected = {"fetch_encoder": {"imagenet"}, "embed_slides": ALL} | trained("imagenet/gat")
    assert due(study) == expected


@pytest.mark.parametrize(
    "change", [{"tiles": {"size_px": 48, "mpp": 4.0}}, {"mask": {"method": "otsu"}}]
)
def test_tile_and_mask_settings_redo_everything(study, change):
    write_config(study, TINY | change)
    assert due(study) == embedded(ALL) | PRETRAIN | trained()


def test_stain_settings_keep_the_tiles(study):
    write_config(study, TINY | {"stains": {"method": "macenko"}})
    assert due(study) == {"fit_stains": ALL, "embed_slides": ALL} | PRETRAIN | trained()


def test_a_removed_slide_leaves_every_table_and_keeps_its_files(study):
    edit_sheet(study, lambda rows: rows.pop())
    assert due(study) == TABLES
    run_here(study)
    for table in [*study.glob("results/*.tsv"), study / "results/report.html"]:
        assert "demo-15" not in table.read_text(), table
    assert (study / "results/embeddings/simsiam/demo-15.zarr").exists()


def test_a_lost_chunk_redoes_that_bag_alone(study):
    shutil.rmtree(study / "results/embeddings/simsiam/demo-03.zarr/features/c")
    assert due(study) == {"embed_slides": {"demo-03"}} | TABLES


def test_a_deleted_encoder_takes_its_bags_and_models_with_it(study):
    shutil.rmtree(study / "results/encoders/simsiam")
    assert due(study) == PRETRAIN | {"embed_slides": ALL} | trained()


def test_a_table_asked_for_by_name_is_redone_without_snakemakes_records(study):
    shutil.rmtree(study / ".snakemake")
    edit_sheet(study, lambda rows: rows[-1].update(label="normal"))
    assert "evaluate_models" in snakemake(study, "results/metrics.tsv", "--dry-run")


def test_editing_ones_own_aggregator_trains_it_again(study, monkeypatch):
    write_config(study, TINY | {"aggregators": ["mine:Mine"]})
    monkeypatch.syspath_prepend(study)
    keys = []
    for source in ("width = 1", "width = 2"):
        (study / "mine.py").write_text(source)
        invalidate_caches()
        with chdir(study):
            keys.append(make_plan(load_config()).keys["fold/simsiam/Mine/fold-0"])
    assert keys[0] != keys[1]
