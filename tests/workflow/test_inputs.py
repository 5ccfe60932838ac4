"""A result counts only for the bytes and the scale that made it."""

import os
import shutil
from contextlib import chdir
from dataclasses import replace

import h5py
import numpy as np
import pytest
import tifffile
from study_factory import do, due

import hemil
import hemil.slide
from hemil.cli import main
from hemil.config import Config, load_config
from hemil.encode.feature_files import export_features
from hemil.engine import fingerprints
from hemil.engine.fingerprints import fingerprint
from hemil.stages.common.mixtures import scale_problems, tile_side
from hemil.stages.planner import make_plan
from hemil.store import read_bag, read_table, write_table

GRID = np.argwhere(np.ones((3, 3)))


def rewrite(path, content):
    """Change bytes that lie between two sampled blocks, and hide it from the file's time."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(100_000)
        file.write(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_large_file_is_read_whole_only_by_its_job_and_after_a_write(tmp_path, monkeypatch):
    reads, read = [], fingerprints.hash_content
    monkeypatch.setattr(fingerprints, "hash_content", lambda f: reads.append(f) or read(f))
    path, cache = tmp_path / "a.h5", tmp_path / "cache.json"
    path.touch()
    os.truncate(path, 40 << 20)

    def planned():
        return fingerprint([path], cache, sampled=[path])[path]

    first = planned()
    assert not reads
    assert fingerprint([path], cache)[path] == first
    path = path.rename(tmp_path / "moved.h5")
    assert planned() == first
    assert len(reads) == 1
    rewrite(path, b"new")
    assert planned() != first
    rewrite(path, bytes(3))
    path.touch()
    assert planned() == planned() == first
    assert len(reads) == 3


def test_large_files_that_differ_between_samples_are_told_apart(tmp_path):
    paths = [tmp_path / "a.svs", tmp_path / "b.svs"]
    for path in paths:
        path.touch()
        os.truncate(path, 40 << 20)
        rewrite(path, path.name.encode())
    assert len(set(fingerprint(paths, tmp_path / "cache.json", sampled=paths).values())) == 2


@pytest.mark.parametrize("moment", ["before its job", "while it is read"])
def test_a_slide_replaced_during_a_run_leaves_no_result(study, monkeypatch, moment):
    slide, prepare = study / "cohort/demo-15.tiff", hemil.slide.prepare_slide
    content = slide.read_bytes()
    (study / "results/records/demo-15.json").unlink()

    def prepare_during_a_copy(*arguments, **options):
        slide.write_bytes(content[:1000])
        record = prepare(*arguments, **options)
        slide.write_bytes(content)
        return record

    with chdir(study):
        plan = make_plan(load_config())
        if moment == "before its job":
            slide.write_bytes((study / "cohort/demo-14.tiff").read_bytes())
        else:
            monkeypatch.setattr(hemil.slide, "prepare_slide", prepare_during_a_copy)
        with pytest.raises(hemil.HemilError, match=r"demo-15\.tiff changed during this run"):
            do(plan, "tile_slides")
    slide.write_bytes(content)
    assert due(study)["tile_slides"] == {"demo-15"}


def test_predicts_mpp_fills_in_only_a_missing_scale(finished, tmp_path):
    folder, stated = finished / "results/models/simsiam/gat", finished / "cohort/demo-15.tiff"
    bare = tmp_path / "bare.tiff"
    tifffile.imwrite(bare, tifffile.imread(stated), tile=(256, 256))
    arguments = [folder, stated, bare, "--mpp", "2", "--out", tmp_path / "out"]
    assert main(["predict", *map(str, arguments)]) == 0
    scales = {row["slide_id"]: row["mpp"] for row in read_table(tmp_path / "out/slides.tsv")}
    assert scales == {"demo-15": "1", "bare": "2"}
    predictions = hemil.predict(hemil.load_model(folder), stated, bare, mpp=2)
    np.testing.assert_array_equal([each.step for each in predictions], [128, 64])


def feature_file(path, step, **attributes):
    with h5py.File(path, "w") as file:
        file["features"] = np.random.default_rng(list(path.name.encode())).normal(size=(9, 4))
        file["coords"] = GRID * step
        file["coords"].attrs.update(attributes)
    return path.name


def imported(folder, rows):
    """Import the rows' files, and return the plan."""
    write_table(folder / "sheet.tsv", list(rows[0]), rows)
    config = Config(samples=[folder / "sheet.tsv"], encoders=["imported"], results=folder / "out")
    return do(make_plan(config), "import_features")


def test_a_file_that_an_earlier_hemil_only_sampled_is_followed_too(tmp_path):
    path = tmp_path / feature_file(tmp_path / "a.h5", 256)
    os.truncate(path, 40 << 20)
    config = imported(tmp_path, [{"features": path.name}]).config
    shutil.rmtree(tmp_path / "out/.state/contents")
    path.touch()
    assert not make_plan(config).due("import_features")
    rewrite(path, b"new")
    assert make_plan(config).due("import_features")


def trident(scanned, tiled):
    side = 256 * scanned // tiled
    grid = {"patch_size": 256, "patch_size_level0": side, "level0_magnification": scanned}
    return side, "", grid | {"target_magnification": tiled}


@pytest.mark.parametrize(
    ("usual", "other", "is_mixture"),
    [
        (trident(20, 20), trident(20, 10), True),
        (trident(40, 20), trident(20, 10), True),
        (trident(20, 20), trident(40, 20), False),
        ((256, 0.5, {}), (512, 0.5, {}), True),
        ((256, 0.5, {}), (256, 0.25, {}), True),
        ((256, 0.5, {}), (512, 0.23, {}), False),
        ((128, "", {"tile_size_um": 128}), (256, "", {"tile_size_um": 256}), True),
    ],
)
def test_features_tiled_at_two_scales_are_not_pooled(tmp_path, usual, other, is_mixture):
    rows = [
        {"features": feature_file(tmp_path / f"{n}.h5", step, **stated), "mpp": mpp}
        for n, (step, mpp, stated) in enumerate([usual, usual, other])
    ]
    plan = imported(tmp_path, rows)
    assert len(scale_problems(plan.config, plan.study)) == is_mixture
    if is_mixture:
        with pytest.raises(hemil.HemilError, match="128 microns in most, but not in 1 slide: '2'"):
            tile_side(plan, "imported", plan.slides)
    else:
        assert tile_side(plan, "imported", plan.slides) == 128


def test_a_corrected_mpp_moves_microns_and_never_pixels(tmp_path):
    stated = {
        "pixels": {"level0_mpp": 1.0},
        "exported": {"level0_mpp": 0.5, "tile_size_um": 128},
        "microns": {"tile_size_um": 128},
    }
    rows = [
        {"features": feature_file(tmp_path / f"{name}.h5", 128, **stated[name]), "mpp": 0.25}
        for name in stated
    ]
    export_features(hemil.load_bag(tmp_path / "microns.h5"), tmp_path, "clam", "again")
    plan = imported(tmp_path, [*rows, {"features": "h5_files/again.h5", "mpp": 0.25}])
    for name, step in {"pixels": 128, "exported": 256, "microns": 512, "again": 512}.items():
        bag = read_bag(plan.results.bag("imported", name))
        np.testing.assert_array_equal(bag.coords, GRID * step)
        assert (bag.step, bag.mpp) == (step, 0.25)


def test_a_corrected_mpp_imports_that_file_again(tmp_path):
    rows = [{"features": feature_file(tmp_path / f"{n}.h5", 256), "mpp": 0.5} for n in "ab"]
    imported(tmp_path, rows)
    rows[1]["mpp"] = 0.25
    plan = imported(tmp_path, rows)
    assert plan.due("import_features") == ["bag/imported/b"]
    assert read_bag(plan.results.bag("imported", "b")).mpp == 0.25


def test_predict_tries_an_excluded_slide_again_once_its_record_is_deleted(
    finished, tmp_path, monkeypatch
):
    def unreadable(*_):
        raise hemil.UnusableSlide("The mount was down.")

    model, slide = finished / "results/models/simsiam/gat", finished / "cohort/demo-15.tiff"
    arguments = ["predict", str(model), str(slide), "--out", str(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr("hemil.slide.prepare.open_slide", unreadable)
        assert main(arguments) == 1
    (tmp_path / "records/demo-15.json").unlink()
    assert main(arguments) == 0


def test_a_model_refuses_a_bag_of_another_scale_or_encoder(finished):
    model = hemil.load_model(finished / "results/models/simsiam/gat")
    bag = hemil.load_bag(finished / "results/embeddings/simsiam/demo-15.zarr")
    model.predict(bag)
    with pytest.raises(hemil.HemilError, match="span 256 microns"):
        model.predict(replace(bag, step=2 * bag.step))
    with pytest.raises(hemil.HemilError, match="encoder 'other'"):
        model.predict(replace(bag, encoder="other"))
