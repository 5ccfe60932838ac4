"""Slides to bags: order, batches, and what happens when something is broken."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from encoder_factory import cosines, drawn_tiles, fetch, write_strip
from safetensors.numpy import load_file, save_file
from slide_samples import reduced, tissue, write_svs

from hemil.encode import load_encoder, load_network
from hemil.encode.batches import Batch, SlideTiles, read_batches
from hemil.encode.runners.openvino import OpenVinoRunner
from hemil.encode.spec import read_spec
from hemil.errors import HemilError, UnusableSlide
from hemil.slide import TileGrid


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "encoder"
    return fetch(path, kind="simsiam", init="random", layers=[1])


@pytest.fixture(scope="module", params=["streams read", "a reader runs ahead"])
def encoder(folder, request):
    """Scheduled as on a CPU, and as on a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenVinoRunner, "on_gpu", request.param == "a reader runs ahead")
        return load_encoder(folder, threads=2)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    root = tmp_path_factory.mktemp("strips")
    return [
        write_strip(root / f"{n_tiles}.tiff", drawn_tiles(n_tiles, 32, seed=n_tiles))
        for n_tiles in (65, 1, 600, 64)
    ]


@pytest.mark.parametrize("glass", [None, (243, 243, 243)])
def test_tiles_of_glass_or_ink_are_counted_and_left_out(encoder, tmp_path, monkeypatch, glass):
    monkeypatch.setattr("hemil.encode.embedding.MOVED_ROWS", 64)
    tiles = np.stack([tissue(64, 64, seed)[::2, ::2] for seed in range(300)])
    tiles[[3, 290]], tiles[7], tiles[8, :8] = 243, (30, 150, 90), (30, 150, 90)
    item, in_order = write_strip(tmp_path / "a.tiff", tiles)
    grid = replace(item.grid, glass=glass, n_under_pen=2)
    blank = replace(grid, coords=np.array([[3 * 32, 0]]))

    bag, empty = encoder.embed_slides(replace(item, grid=each) for each in (grid, blank))

    kept = ~np.isin(grid.coords[:, 0] // 32, [3, 7, 290] if glass else [])
    assert bag.coords.tolist() == grid.coords[kept].tolist()
    assert cosines(bag.features, encoder.embed(in_order[kept])).min() > 0.999
    assert bag.flaws["inked"] == pytest.approx(4 / 300)
    assert isinstance(empty, UnusableSlide) == bool(glass)


def test_each_row_holds_the_features_of_its_own_tile(encoder, strips):
    bags = list(encoder.embed_slides(item for item, _ in strips))

    for bag, (item, tiles) in zip(bags, strips, strict=True):
        np.testing.assert_array_equal(bag.coords, item.grid.coords)
        np.testing.assert_allclose(bag.features, encoder.embed(tiles), rtol=1e-2, atol=1e-3)


@pytest.mark.slow
def test_a_bag_depends_neither_on_its_job_nor_on_the_threads(folder, encoder, strips):
    items = [item for item, _ in strips]
    together = encoder.embed_slides(items)
    single = load_encoder(folder, threads=1)

    for item, bag in zip(items, together, strict=True):
        (alone,) = single.embed_slides([item])
        assert alone.features.tobytes() == bag.features.tobytes()


@pytest.mark.slow
def test_65_tiles_give_the_same_rows_at_any_batch_size(imagenet):
    tiles = drawn_tiles(65, 32)
    encoder = load_encoder(imagenet, threads=1)
    whole = encoder.embed(tiles)

    in_two = np.concatenate([encoder.embed(tiles[:1]), encoder.embed(tiles[1:])])
    encoder._runner.batch_size = lambda side_px: 1

    assert whole.shape == (65, 1024)
    assert cosines(whole, in_two).min() > 0.99999
    assert cosines(whole, encoder.embed(tiles)).min() > 0.9995


@pytest.mark.parametrize("size", [1, 7, 256, 300, 1000])
def test_batches_are_full_and_cover_each_tile_once(folder, strips, size):
    item, tiles = strips[2]

    blocks = read_batches([item], read_spec(folder), lambda side_px: size, threads=2)
    *batches, end = (step for block in blocks for step in block)

    assert not isinstance(end, Batch)
    assert all(len(batch.rows) == size for batch in batches[:-1])
    assert sorted(np.concatenate([batch.rows for batch in batches])) == list(range(600))
    assert all((batch.tiles == tiles[batch.rows]).all() for batch in batches)


def test_an_unusable_slide_gives_its_reason_and_the_others_go_on(encoder, strips, tmp_path):
    good, tiles = strips[0]
    broken, _ = write_strip(tmp_path / "broken.tiff", drawn_tiles(600, 32))
    with tifffile.TiffFile(broken.path) as tiff:
        offset = tiff.pages[0].dataoffsets[550]
    with broken.path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    (tmp_path / "text.svs").write_text("no slide")
    empty = replace(good, grid=TileGrid(np.empty((0, 2), np.int64), 32, 32))

    *bad, bag = encoder.embed_slides(
        [broken, replace(good, path=tmp_path / "text.svs"), empty, good]
    )

    assert [type(each) for each in bad] == [UnusableSlide] * 3
    np.testing.assert_allclose(bag.features, encoder.embed(tiles), rtol=1e-2, atol=1e-3)


def test_a_lost_file_fails_the_job_but_spares_the_slides_before_it(encoder, strips, tmp_path):
    good = strips[0][0]
    bags = encoder.embed_slides([good, replace(good, path=tmp_path / "lost.tiff")])

    assert len(next(bags).features) == 65
    with pytest.raises(FileNotFoundError):
        next(bags)


def test_reading_stays_just_ahead_and_stops_with_the_caller(encoder, strips):
    taken = []
    bags = encoder.embed_slides(taken.append(n) or strips[0][0] for n in range(1000))

    next(bags)
    bags.close()

    assert len(taken) < 12


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("key", ["conv1.weight", "layer1.2.bn3.bias"])
def test_weights_that_are_not_finite_never_give_a_bag(folder, strips, tmp_path, value, key):
    copy = shutil.copytree(folder, tmp_path / "copy")
    weights = load_file(copy / "model.safetensors")
    weights[key].flat[0] = value
    save_file(weights, copy / "model.safetensors")

    with pytest.raises(HemilError, match="NaN or infinite") as caught:
        list(load_encoder(copy, threads=1).embed_slides([strips[1][0]]))
    assert not isinstance(caught.value, UnusableSlide)


def test_features_that_overflow_are_refused_naming_the_slide(folder, strips, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    weights = load_file(copy / "model.safetensors")
    weights["layer1.1.bn3.bias"][0] = weights["layer1.2.bn3.bias"][0] = 3e38
    save_file(weights, copy / "model.safetensors")

    with pytest.raises(HemilError, match=r"NaN or infinite features for .*1\.tiff"):
        list(load_encoder(copy, threads=1).embed_slides([strips[1][0]]))


@pytest.mark.parametrize(
    "tiles",
    [np.zeros((2, 32, 32, 3)), np.zeros((32, 32, 3), np.uint8), np.zeros((2, 3, 32, 32), np.uint8)],
)
def test_tiles_of_another_type_or_layout_are_refused(encoder, tiles):
    with pytest.raises(HemilError, match="uint8 of shape"):
        encoder.embed(tiles)


def test_no_tiles_give_no_rows(encoder):
    assert encoder.embed(np.zeros((0, 32, 32, 3), np.uint8)).shape == (0, 256)


def _edit_spec(folder, **changes):
    path = folder / "encoder.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_earlier_encoder_goes_on_decoding_every_wavelet_level(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "old") / "encoder.json"
    stored = json.loads(path.read_bytes())
    del stored["wavelets"]
    path.write_text(json.dumps(stored))
    lossy = {"compression": 33005, "compressionargs": {"level": 45}, "tile": (64, 64)}
    slide = write_svs(tmp_path / "a.svs", tissue(64, 64), **lossy)
    item = SlideTiles(slide, None, TileGrid(np.array([[0, 0]]), 64, 32))

    old, new = (
        next(read_batches([item], read_spec(each), lambda side: 1, 1))[0].tiles[0]
        for each in (path.parent, folder)
    )

    averaged = reduced(tifffile.imread(slide), 2)
    assert np.array_equal(old, averaged)
    assert 0 < np.abs(new.astype(int) - averaged).mean() < 2


def test_an_encoder_of_format_1_gives_the_same_features(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "old") / "encoder.json"
    stored = json.loads(path.read_bytes()) | {"format_version": 1}
    del stored["blocks"], stored["max_zoom"]
    path.write_text(json.dumps(stored))

    old, new = (load_encoder(f, threads=1).embed(drawn_tiles(2, 32)) for f in (path.parent, folder))

    np.testing.assert_array_equal(old, new)


@pytest.mark.parametrize("load", [load_network, lambda folder: load_encoder(folder, threads=1)])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "encoder.json").unlink(), "no encoder folder"),
        (lambda folder: (folder / "model.safetensors").unlink(), "damaged"),
        (lambda folder: (folder / "model.safetensors").write_bytes(bytes(99)), "damaged"),
        (lambda folder: _edit_spec(folder, layers=[2]), "damaged"),
        (lambda folder: _edit_spec(folder, library="os"), "bad values for library"),
        (lambda folder: _edit_spec(folder, format_version=99), "upgrade"),
    ],
)
def test_a_damaged_folder_is_refused(folder, tmp_path, load, damage, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    damage(copy)

    with pytest.raises(HemilError, match=message):
        load(copy)
