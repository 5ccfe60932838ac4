"""No command replaces or deletes what hemil did not write, or drops a trained model."""

import shutil
from contextlib import chdir

import pytest
from PIL import Image
from study_factory import TINY, due, files, write_config

from hemil import HemilError
from hemil.cli import main
from hemil.config import load_config
from hemil.jobs.demo import write_cohort
from hemil.jobs.ownership import open_ledger
from hemil.jobs.planner import make_plan
from hemil.jobs.start import start_run
from hemil.store import Results, atomic, remove, write_text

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


@pytest.mark.parametrize("change", [{"seed": 1}, {"folds": 3}])
def test_models_for_another_question_are_kept_with_their_tables(any_study, change, caplog):
    results = any_study / "results"
    before = files(results)
    names = ["figures/mine.svg", "previous/metrics.tsv", ".partial-notes", "models/a/b/model.json"]
    mine = [put(results / name) for name in names]
    write_config(any_study, TINY | {"evaluation": TINY["evaluation"] | change})
    start(any_study)
    start(any_study)
    (kept,) = results.glob("earlier/*")
    assert str(kept.relative_to(any_study)) in caplog.text
    assert files(kept).items() < before.items()
    wanted = ["models/simsiam/gat/fold-1.safetensors", "metrics.tsv", "splits.tsv", "report.html"]
    assert set(files(kept)) > {*wanted, "figures/training.svg"}
    assert [file.read_text() for file in mine] == ["mine"] * len(mine)
    assert list(files(results / "figures")) == ["mine.svg"]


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
