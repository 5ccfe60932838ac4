"""What only the files tell: copies stay together, and scanners are held out as sites are."""

import shutil

import cv2
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from sheet_factory import patients, places

from hemil.cohort import save_splits
from hemil.config import parse_config
from hemil.errors import HemilError
from hemil.stages.inspection import likeness
from hemil.stages.inspection.study import open_study
from hemil.store import Results, write_table


def write_slide(path, number, mpp=0.5, **options):
    """Slides differ in one corner only."""
    pixels = np.full((32, 32, 3), 240, np.uint8)
    pixels[0, :2] = [[number, 0, 0]]
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(path, pixels, tile=(32, 32), **scale, **options)


def write_features(path, number, dtype=np.float32, **attributes):
    """Bags differ in their last tile only."""
    features = np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32).astype(dtype)
    features[-1] = number
    if path.suffix == ".pt":
        import torch

        torch.save(torch.from_numpy(features), path)
    elif path.suffix == ".zarr":
        zarr.save_array(path, features)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("features", data=features).attrs.update(attributes)


def cohort(folder, column, prefix="", write=None, suffix=None):
    rows = patients({"a": 10, "b": 10}, prefix)
    for number, row in enumerate(rows):
        row[column] = row["slide_id"] + (suffix or {"path": ".tif", "features": ".h5"}[column])
        (write or {"path": write_slide, "features": write_features}[column])(
            folder / row[column], number
        )
    return rows


def opened(folder, *sheets, **evaluation):
    paths = [folder / f"cohort{index}.tsv" for index in range(len(sheets))]
    for path, rows in zip(paths, sheets, strict=True):
        write_table(path, sorted({name for row in rows for name in row}), rows)
    config = parse_config({"samples": paths, "evaluation": evaluation})
    study = open_study(config, Results(folder / "results"))
    save_splits(study, config, Results(folder / "results"))
    return study


@pytest.mark.parametrize("is_added_later", [False, True])
@pytest.mark.parametrize(
    ("column", "suffix", "write"),
    [
        ("path", None, None),
        ("path", None, lambda path, n: write_slide(path, n, description="x", compression="zlib")),
        ("features", None, None),
        ("features", ".pt", lambda path, n: write_features(path, n, np.float16)),
        ("features", ".zarr", None),
    ],
)
def test_copies_share_split_and_fold(tmp_path, column, suffix, write, is_added_later):
    rows = cohort(tmp_path, column)
    before = places(opened(tmp_path, rows)) if is_added_later else {}

    study = opened(tmp_path, rows, cohort(tmp_path, column, "copy", write, suffix))

    found = places(study)
    assert all(found[row["slide_id"]] == found[f"copy{row['slide_id']}"] for row in rows)
    assert before.items() <= found.items()
    assert (len(set(found.values())), study.obstacles) == (5, [])
    assert any("a0-0 = copya0-0" in warning.text for warning in study.warnings)


def write_tissue(path, number):
    """Each slide has its own texture, around one middle. A copy is compressed."""
    pixels = np.random.default_rng(number).integers(80, 230, (24, 24, 3), np.uint8)
    pixels[7:17, 7:17] = 240
    options = {"compression": "jpeg"} if "copy" in path.name else {}
    tifffile.imwrite(path, cv2.resize(pixels, (256, 256)), tile=(128, 128), **options)


def write_tiles(path, number):
    """A copy has its tiles in another order."""
    order = np.random.default_rng(int("copy" in path.name)).permutation(40)
    with h5py.File(path, "w") as file:
        file["features"] = np.random.default_rng(number).normal(size=(40, 8))[order]
        file["coords"] = np.argwhere(np.ones((5, 8)))[order]


@pytest.mark.parametrize(
    ("column", "write", "is_large"),
    [
        ("path", write_tissue, False),
        ("features", write_tiles, False),
        ("features", write_tiles, True),
    ],
)
def test_copies_that_were_compressed_or_sorted_anew_stay_together(
    tmp_path, monkeypatch, column, write, is_large
):
    if is_large:
        monkeypatch.setattr(likeness, "MAX_SORTED_VALUES", 100)

    study = opened(tmp_path, *(cohort(tmp_path, column, name, write) for name in ("", "copy")))

    assert all(slide.group == slide.patient_id.removeprefix("copy") for slide in study.slides)
    assert len(set(places(study).values())) == 5


@pytest.mark.parametrize("split", ["train", ""])
def test_a_test_cohort_with_a_copy_of_a_training_slide_is_refused(tmp_path, split):
    rows = [row | {"split": split} for row in cohort(tmp_path, "path")]
    trained = next(slide for slide in opened(tmp_path, rows).slides if slide.is_training)
    shutil.copy(trained.path, tmp_path / "other.tif")

    with pytest.raises(HemilError, match=f"both sides of a split: {trained.slide_id} = other"):
        opened(tmp_path, rows, [{"path": "other.tif", "label": "a", "split": "test"}])


def test_the_test_slides_outlive_new_names_for_everything(tmp_path, monkeypatch):
    before = places(opened(tmp_path, cohort(tmp_path, "features")))
    renamed = cohort(tmp_path, "features", "new")

    after = places(opened(tmp_path, renamed))

    assert {name.removeprefix("new"): place for name, place in after.items()} == before
    monkeypatch.setattr(likeness, "glance_at_bag", None)  # Files are looked into once.
    assert places(opened(tmp_path, renamed)) == after


@pytest.mark.parametrize("column", ["path", "features"])
@pytest.mark.parametrize(("scales", "n_folds"), [((0.25, 0.5), 0), ((0.23, 0.25, 0.46, 0.5), 2)])
def test_a_scanner_that_tells_the_label_is_held_out(tmp_path, column, scales, n_folds):
    def write(path, number):
        mpp = scales[number * len(scales) // 20]
        if column == "path":
            return write_slide(path, number, mpp)
        return write_features(path, number, level0_mpp=mpp)

    study = opened(tmp_path, cohort(tmp_path, column, write=write))

    assert "confounded with scanner" in study.warnings[0].text
    assert study.n_site_folds == n_folds
    assert len({(s.scanner, s.site_fold) for s in study.slides if s.is_training}) == len(scales)


@pytest.mark.parametrize(("steps", "is_confounded"), [((256, 512), True), ((256, 259), False)])
def test_with_no_scale_the_step_stands_for_the_scanner(tmp_path, steps, is_confounded):
    def write(path, number):
        write_features(path, number)
        with h5py.File(path, "a") as file:
            file["coords"] = np.argwhere(np.ones((5, 8))) * steps[number // 10]

    study = opened(tmp_path, cohort(tmp_path, "features", write=write))

    assert ("confounded with scanner" in study.warnings[0].text) == is_confounded
