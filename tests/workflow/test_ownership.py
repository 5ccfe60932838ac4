"""No command replaces or deletes what hemil did not write, or drops a trained model."""

import shutil
from contextlib import chdir

import numpy as np
import pytest
from PIL import Image
from study_factory import TINY, due, edit_sheet, files, write_config

from hemil import HemilError
from hemil.cli import main
from hemil.config import load_config
from hemil.demo import draw_slide, write_cohort, write_slide
from hemil.stages.common.ownership import open_ledger
from hemil.stages.planner import make_plan
from hemil.stages.start_run import start_run
from hemil.store import Results, atomic, read_table, remove, write_text
from hemil.store.results import SUMMARY_FILES

MODEL = "results/models/simsiam/gat"


def start(study):
    """Do a run's first job, which sets aside what the others will replace."""
    with chdir(study):
        plan = make_plan(load_config())
        start_run(plan, study / "logs")


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(params=["with a ledger", "from before ledgers"])
def any_study(request, study):
    if request.param == "from before ledgers":
        shutil.rmtree(study / "results/.state/written")
    return study


def test_a_folder_is_replaced_and_removed_around_the_users_files(tmp_path):
    open_ledger(Results(tmp_path))
    for name in ("old.svg", "new.svg"):
        with atomic(tmp_path / "figures") as folder:
            put(folder / name, "<svg/>")
        if name == "old.svg":
            put(tmp_path / "figures/drafts/mine.svg")
    assert files(tmp_path / "figures") == {"new.svg": b"<svg/>", "drafts/mine.svg": b"mine"}
    remove(tmp_path / "figures")
    assert files(tmp_path / "figures") == {"drafts/mine.svg": b"mine"}


@pytest.mark.parametrize(
    ("content", "is_replaced"),
    [("a\tb\n1\t2\n", True), ("a\tb\n1", True), ("", True), ("a\tb\n1\t3\n", False), ("x", False)],
)
def test_a_result_is_replaced_if_cut_short_but_not_if_edited(tmp_path, content, is_replaced):
    open_ledger(Results(tmp_path))
    table = tmp_path / "metrics.tsv"
    write_text(table, "a\tb\n1\t2\n")
    table.unlink()
    table.write_text(content)
    if is_replaced:
        write_text(table, "new\n")
    else:
        with pytest.raises(HemilError, match="edited"):
            write_text(table, "new\n")
    assert table.read_text() == ("new\n" if is_replaced else content)


@pytest.mark.parametrize(
    "name",
    ["slides.tsv", "predictions.tsv", "masks/demo-15.png", "heatmaps/simsiam/gat/demo-15.geojson"],
)
def test_predict_refuses_to_replace_a_users_file(finished, tmp_path, capsys, name):
    mine = put(tmp_path / name, f"path\n{finished}/cohort/demo-15.tiff\n")
    before, slides = mine.read_text(), finished / "cohort/demo-15.tiff"
    source = mine if name == "slides.tsv" else slides
    assert main(["predict", str(finished / MODEL), str(source), "--out", str(tmp_path)]) == 1
    assert f"{mine} was not written by hemil" in capsys.readouterr().err
    assert mine.read_text() == before
    assert not (tmp_path / "tiles").exists()


def test_predict_refuses_a_study_that_has_lost_its_state(study):
    results = study / "results"
    shutil.rmtree(results / ".state")
    before = files(results)
    arguments = [study / MODEL, study / "cohort/demo-15.tiff", "--out", results]
    assert main(["predict", *map(str, arguments)]) == 1
    assert files(results) == before
    assert "tile_slides" in due(study), "The study itself still knows them for its own."


@pytest.mark.parametrize(
    ("source", "out", "there"),
    [
        (MODEL, ["lung.zip"], "lung.zip"),
        ("results/embeddings/simsiam", [".", "--format", "clam"], "pt_files/demo-09.pt"),
        ("results/embeddings/simsiam", [".", "--format", "trident"], "patches/demo-09_patches.h5"),
    ],
)
def test_export_replaces_files_only_when_asked(finished, tmp_path, source, out, there):
    put(tmp_path / there)
    arguments = ["export", str(finished / source), "--out", *out]
    with chdir(tmp_path):
        assert main(arguments) == 1
        assert files(tmp_path) == {there: b"mine"}
        assert main([*arguments, "--overwrite"]) == 0
    assert files(tmp_path)[there] != b"mine"


def test_the_demo_replaces_no_folder(tmp_path):
    put(tmp_path / "notes.txt")
    with pytest.raises(HemilError, match="Move or delete"):
        write_cohort(tmp_path)


def test_models_for_another_question_are_kept_with_their_tables(any_study, caplog):
    results = any_study / "results"
    before = files(results)
    names = ["figures/mine.svg", "previous/metrics.tsv", ".partial-notes", "models/a/b/model.json"]
    mine = [put(results / name) for name in names]
    write_config(any_study, TINY | {"evaluation": TINY["evaluation"] | {"seed": 1}})
    start(any_study)
    start(any_study)
    (kept,) = results.glob("earlier/*")
    assert str(kept.relative_to(any_study)) in caplog.text
    assert files(kept).items() < before.items()
    wanted = ["models/simsiam/gat/fold-1.safetensors", "metrics.tsv", "splits.tsv", "report.html"]
    assert set(files(kept)) > {*wanted, "figures/training.svg"}
    assert [file.read_text() for file in mine] == ["mine"] * len(mine)
    assert list(files(results / "figures")) == ["mine.svg"]


def test_another_label_keeps_the_models(study):
    def add_column(rows):
        for number, row in enumerate(rows):
            row["other"] = ("normal", "tumor")[number // 2 % 2]

    edit_sheet(study, add_column)
    write_config(study, TINY | {"label": "other"})
    write_slide(study / "cohort/demo-15.tiff", draw_slide(np.random.default_rng(99), True)[0])
    model, metrics = files(study / MODEL), (study / "results/metrics.tsv").read_bytes()
    start(study)
    (kept,) = study.glob("results/earlier/*")
    assert files(kept / "models/simsiam/gat") == model
    assert (kept / "metrics.tsv").read_bytes() == metrics


def test_a_pretrained_encoder_is_kept_though_no_model_holds_it(study):
    shutil.rmtree(study / "results/models")
    encoder = files(study / "results/encoders/simsiam")
    write_config(study, TINY | {"evaluation": TINY["evaluation"] | {"seed": 1}})
    start(study)
    assert [files(kept) for kept in study.glob("results/earlier/*/encoders/simsiam")] == [encoder]


@pytest.mark.parametrize("is_ours", [True, False])
def test_previous_from_before_ledgers_is_told_from_the_users_copy(study, is_ours):
    results = study / "results"
    shutil.rmtree(results / ".state/written")
    shutil.copytree(results / "figures", results / "previous/figures")
    for name in SUMMARY_FILES if is_ours else (*SUMMARY_FILES, "splits.tsv"):
        shutil.copy(results / name, results / "previous")
    edit_sheet(study, lambda rows: rows.pop())
    start(study)
    assert (results / "previous-2").exists() != is_ours
    assert (results / "previous/metrics.tsv").exists()


def test_a_sheet_put_back_over_an_earlier_hemils_table_is_the_users(study):
    shutil.rmtree(study / "results/.state/written")
    put(study / "results/slides.tsv", "slide_id\tpath\n")
    with pytest.raises(HemilError, match=r"slides\.tsv was not written by hemil"):
        due(study)


def test_predicting_into_the_folder_of_slides_twice_loses_and_adds_nothing(finished, tmp_path):
    def predict(source):
        assert main(["predict", str(finished / MODEL), source, "--out", "."]) == 0
        return [row["slide_id"] for row in read_table(tmp_path / "slides.tsv")]

    shutil.copy(finished / "cohort/demo-15.tiff", tmp_path)
    with chdir(tmp_path):
        assert predict(".") == ["demo-15"]
        table = (tmp_path / "predictions.tsv").read_bytes()
        (tmp_path / "demo-15.tiff").unlink()
        shutil.copy(finished / "cohort/demo-14.tiff", tmp_path)
        assert predict(".") == ["demo-14"]
    assert [kept.read_bytes() for kept in tmp_path.glob("earlier/*/predictions.tsv")] == [table]


def test_an_edited_mask_stops_the_run_and_a_cut_one_is_redone(any_study):
    mask = any_study / "results/masks/demo-15.png"
    content = mask.read_bytes()
    with Image.open(mask) as picture:
        picture.paste(0, (0, 0, picture.width // 2, picture.height))
        picture.save(mask)
    with pytest.raises(HemilError, match=r"(?s)demo-15\.png has been edited.*`mask` column"):
        due(any_study)
    mask.write_bytes(content[:100])
    assert due(any_study)["tile_slides"] == {"demo-15"}


@pytest.mark.parametrize(
    ("name", "old", "new"), [("splits.tsv", "train", "test"), ("tiles/demo-01.tsv", "8", "9")]
)
def test_edits_that_would_not_be_followed_stop_the_run(study, name, old, new):
    table = study / "results" / name
    table.write_text(table.read_text().replace(old, new, 1))
    with pytest.raises(HemilError, match="has been edited"):
        due(study)
