import errno
import os
import pickle

import h5py
import numcodecs
import numpy as np
import pytest
import torch
import zarr

from hemil.encode.feature_files import LAYOUTS, export_features, import_features
from hemil.errors import HemilError, UnusableSlide
from hemil.mil.graph import link_tiles
from hemil.store import Bag, write_bag

CELLS = np.argwhere(np.random.default_rng(0).random((9, 12)) < 0.6) + np.array([40, 700])
FEATURES = np.random.default_rng(1).normal(size=(len(CELLS), 6)).astype(np.float32)
EXPORTED = {"clam": "h5_files/a.1.h5", "trident": "features_net/a.1.h5", "stamp": "a.1.h5"}


def write_h5(path, on_file=(), on_coords=(), **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(on_file)
        if on_coords:
            file["coords"].attrs.update(on_coords)
    return path


def links(bag):
    return [set(row[row >= 0]) for row in link_tiles(bag, "grid")]


def king_moves(cells):
    return [set(np.flatnonzero(np.abs(cells - cell).max(axis=1) <= 1)) for cell in cells]


TRIDENT = {"patch_size": 256, "patch_size_level0": 512}


@pytest.mark.parametrize("coords", [CELLS * 512, CELLS[0] * 512, CELLS[:6] * 512])
def test_tridents_vector_for_a_slide_is_a_bag_of_one_row(tmp_path, coords):
    path = write_h5(tmp_path / "a.h5", on_coords=TRIDENT, features=FEATURES[0], coords=coords)
    with h5py.File(path, "a") as file:
        file["features"].attrs["savetodir"] = "out/20x_512px_0px_overlap/slide_features_titan"

    bag = import_features(path)

    np.testing.assert_array_equal(bag.features, FEATURES[:1])
    assert (bag.coords, bag.step, bag.encoder) == (None, None, "titan")


@pytest.mark.parametrize("level", ["slide", "patient"])
def test_stamps_vector_for_a_slide_is_a_bag_of_one_row(tmp_path, level):
    described = {"encoder": "prism", "feat_type": level, "precision": "torch.float16"}

    bag = import_features(write_h5(tmp_path / "a.h5", described, feats=np.float16(FEATURES[0])))

    np.testing.assert_array_equal(bag.features, np.float16(FEATURES[:1]))
    assert (bag.coords, bag.encoder) == (None, "prism")


@pytest.mark.parametrize(
    ("name", "pitch", "on_file", "on_coords", "step", "mpp"),
    [
        ("features", 512, {}, {}, 512, None),
        ("features", 224, {}, {}, 224, None),
        ("features", 1024, {}, {"patch_size": 256, "downsample": (4.0001, 4.0002)}, 1024, None),
        ("features", 128, {}, {"patch_size": 256, "downsample": (1.0, 1.0)}, 128, None),
        ("features", 512, {}, TRIDENT | {"overlap": 0}, 512, None),
        ("features", 496, {}, TRIDENT | {"overlap": 8}, 496, None),
        ("feats", 256.4, {"unit": "um", "tile_size_um": 256.0}, {}, 256, 1),
        ("feats", 112, {"unit": "um", "tile_size": 112}, {}, 112, 1),
        ("feats", 224, {}, {}, 256, 1),
    ],
)
def test_each_tools_file_gives_the_step_and_the_graph(
    tmp_path, name, pitch, on_file, on_coords, step, mpp
):
    arrays = {name: FEATURES.astype(np.float16), "coords": CELLS * pitch}

    bag = import_features(write_h5(tmp_path / "a.h5", on_file, on_coords, **arrays))

    assert bag.features.dtype == np.float32
    np.testing.assert_array_equal(bag.features, arrays[name])
    assert (bag.step, bag.mpp) == (step, mpp)
    assert links(bag) == king_moves(CELLS)


@pytest.mark.parametrize("share", [0.01, 0.03, 0.1, 0.5])
def test_step_is_found_in_a_thin_sample_of_the_tiles(tmp_path, share):
    cells = np.argwhere(np.random.default_rng(0).random((200, 200)) < share)
    path = write_h5(tmp_path / "a.h5", features=np.ones((len(cells), 2)), coords=cells * 256)
    assert import_features(path).step == 256


def test_real_clam_file_with_two_grids(shared):
    bag = import_features(shared / "data/clam/C3L-03262-22.h5")
    assert (bag.features.shape, bag.step) == ((195, 1024), 256)


def test_real_clam_file_of_positions_says_which_file_to_give(shared):
    with pytest.raises(UnusableSlide, match=r"no features.*h5_files"):
        import_features(next((shared / "data/clam").glob("TCGA*")))


@pytest.mark.parametrize("n_tiles", [1, 5])
def test_positions_that_give_no_step_are_dropped(tmp_path, n_tiles):
    path = write_h5(tmp_path / "a.h5", features=FEATURES[:n_tiles], coords=np.zeros((n_tiles, 2)))
    bag = import_features(path)
    assert (len(bag.features), bag.coords, bag.step) == (n_tiles, None, None)


@pytest.mark.parametrize(
    "saved",
    [
        torch.tensor(FEATURES),
        torch.tensor(FEATURES, requires_grad=True),
        torch.tensor(FEATURES).bfloat16(),
        torch.tensor(FEATURES)[None],
        FEATURES,
        FEATURES.astype(np.float16),
        {"features": torch.tensor(FEATURES), "coords": CELLS * 256},
    ],
)
def test_torch_files(tmp_path, saved):
    torch.save(saved, tmp_path / "a.pt")
    bag = import_features(tmp_path / "a.pt")
    np.testing.assert_allclose(bag.features, FEATURES, rtol=2**-8)
    assert bag.step == (256 if isinstance(saved, dict) else None)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: np.array([x], object)])
def test_pickled_code_in_a_torch_file_is_not_run(tmp_path, wrap):
    torch.save(wrap(MakesFolder(tmp_path / "ran")), tmp_path / "a.pt")
    with pytest.raises(UnusableSlide, match="Python objects"):
        import_features(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_pickled_code_in_a_zarr_chunk_is_not_run(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=FEATURES, zarr_format=2, compressors=numcodecs.Pickle())
    (path / "0.0").write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    with pytest.raises(UnusableSlide, match="pickle"):
        import_features(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_and_a_lost_chunk_is_not_taken_for_zeros(tmp_path, version):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version)
    group.create_array("features", data=FEATURES, chunks=(16, 6))
    group.create_array("coords", data=CELLS * 300)
    bag = import_features(tmp_path / "a.zarr")
    np.testing.assert_array_equal(bag.features, FEATURES)
    assert bag.step == 300

    (tmp_path / "a.zarr/features" / ("1.0" if version == 2 else "c/1/0")).unlink()
    with pytest.raises(UnusableSlide, match="lacks chunks"):
        import_features(tmp_path / "a.zarr")


def test_our_own_bag_keeps_its_description(tmp_path):
    write_bag(tmp_path / "a.zarr", Bag(FEATURES, CELLS * 527, 527, 0.243, 256, "net"))
    bag = import_features(tmp_path / "a.zarr")
    assert (bag.step, bag.mpp, bag.size_px, bag.encoder) == (527, 0.243, 256, "net")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.empty((0, 6)), "coords": np.empty((0, 2))}, "is empty"),
        ({"features": np.empty(0), "coords": np.empty((0, 2))}, "is empty"),
        ({"features": np.ones((4, 3, 2))}, "one row per tile"),
        ({"features": np.array([[b"a"]])}, "not an array of numbers"),
        ({"features/inner": FEATURES}, "not an array of numbers"),
        ({"features": np.ones((1_000_001, 1), np.int8)}, "limit is 1,000,000"),
        ({"features": FEATURES, "coords": CELLS[1:]}, "one x and one y"),
        ({"features": FEATURES, "coords": CELLS * np.nan}, "NaN"),
        ({"features": FEATURES, "coords": CELLS / 1000}, "level-0 pixels"),
        ({"embeddings": FEATURES}, "it holds embeddings"),
    ],
)
def test_a_file_that_is_no_bag_is_unusable(tmp_path, arrays, message):
    with pytest.raises(UnusableSlide, match=rf"a\.h5.*{message}"):
        import_features(write_h5(tmp_path / "a.h5", **arrays))


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
@pytest.mark.parametrize("name", ["h5_files/a.h5", "pt_files/a.pt"])
def test_a_truncated_file_is_unusable(tmp_path, name, kept):
    export_features(Bag(np.tile(FEATURES, 50)), tmp_path, "clam", "a")
    os.truncate(tmp_path / name, int((tmp_path / name).stat().st_size * kept))
    with pytest.raises(UnusableSlide, match=r"cannot be read|damaged"):
        import_features(tmp_path / name)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_one_bad_number_stops_the_run(tmp_path, value):
    features = FEATURES.astype(np.float64)
    features[7, 2] = value
    with pytest.raises(HemilError, match=r"a\.h5.*row 7") as caught:
        import_features(write_h5(tmp_path / "a.h5", features=features))
    assert not isinstance(caught.value, UnusableSlide)


def test_a_fault_of_the_machine_is_not_blamed_on_the_slide(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError(errno.EIO, "Input/output error")

    path = write_h5(tmp_path / "a.h5", features=FEATURES)
    monkeypatch.setattr(h5py, "File", fail)
    with pytest.raises(OSError, match="Input/output"):
        import_features(path)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cells", [CELLS, CELLS[:1], np.array([[0, 0], [3, 0], [6, 3]])])
@pytest.mark.parametrize(("step", "mpp"), [(527, 0.243), (224, 1.0)])
def test_export_then_import_keeps_features_and_graph(tmp_path, layout, cells, step, mpp):
    bag = Bag(FEATURES[: len(cells)], cells * step, step, mpp, 256, "net")

    export_features(bag, tmp_path, layout, "a.1")
    back = import_features(tmp_path / EXPORTED[layout])

    np.testing.assert_array_equal(back.features, bag.features)
    np.testing.assert_array_equal(back.coords, bag.coords)
    assert (back.step, back.mpp, back.size_px, back.encoder) == (step, mpp, 256, "net")
    assert links(back) == king_moves(cells)


def test_exports_hold_what_each_tool_reads_and_repeat_to_the_byte(tmp_path):
    bag = Bag(FEATURES, CELLS * 512, 512, 0.25, 256, "net")
    first, second = tmp_path / "first", tmp_path / "second"
    for layout in LAYOUTS:
        export_features(bag, first, layout, "a")
        export_features(bag, second, layout, "a")

    assert torch.equal(torch.load(first / "pt_files/a.pt"), torch.tensor(FEATURES))
    with h5py.File(first / "a.h5") as file:
        assert (file.attrs["unit"], file.attrs["tile_size_um"]) == ("um", 128)
        np.testing.assert_array_equal(file["coords"], CELLS * 128)
    with h5py.File(first / "patches/a_patches.h5") as file:
        grid = file["coords"].attrs
        assert (grid["level0_magnification"], grid["target_magnification"]) == (40, 20)
    for path in first.rglob("*.*"):
        assert path.read_bytes() == (second / path.relative_to(first)).read_bytes()


@pytest.mark.parametrize("layout", ["trident", "stamp"])
def test_positions_are_not_made_up_for_export(tmp_path, layout):
    with pytest.raises(HemilError, match=r"tile positions.*'a'"):
        export_features(Bag(FEATURES), tmp_path, layout, "a")
