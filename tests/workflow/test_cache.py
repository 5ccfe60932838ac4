"""`cache`: studies share what depends only on a slide's content and the settings."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from study_factory import TINY, due, edit_sheet, files, run_here, write_config

import hemil.encode
import hemil.slide
from hemil.engine.cache import Cache
from hemil.store import read_bag

SLIDE_RULES = ("tile_slides", "fit_stains", "fetch_encoder", "build_encoder", "embed_slides")


@pytest.fixture
def cache(study, tmp_path):
    """A cache that the finished study has been given."""
    write_config(study, TINY | {"cache": str(tmp_path / "cache")})
    assert set(due(study)) == {"fill_cache"}
    run_here(study)
    return tmp_path / "cache"


@pytest.fixture
def second(study, tmp_path):
    shutil.copytree(study / "cohort", tmp_path / "second/cohort")
    return tmp_path / "second"


def forbid(monkeypatch):
    for module, name in ((hemil.slide, "prepare_slide"), (hemil.encode, "load_encoder")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("It was made again."))


def test_a_second_study_under_other_names_embeds_nothing(study, cache, second, monkeypatch):
    def rename(rows):
        for row in rows:
            row["slide_id"] = row["path"].replace("demo", "other").removesuffix(".tiff")

    edit_sheet(second, rename)
    entry = {"name": "theirs", "kind": "saved", "model": str(study / "results/encoders/simsiam")}
    write_config(second, TINY | {"cache": str(cache), "encoders": [entry]})
    forbid(monkeypatch)
    run_here(second, *SLIDE_RULES)
    shutil.rmtree(cache)

    ours = read_bag(second / "results/embeddings/theirs/other-03.zarr")
    first = read_bag(study / "results/embeddings/simsiam/demo-03.zarr")
    np.testing.assert_array_equal(ours.features, first.features)
    assert ours.encoder == "theirs"
    assert "embed_slides" not in due(second)
    assert set(due(study)) == {"fill_cache"}


def test_a_pretrained_encoder_is_shared_only_for_the_same_training_slides(
    study, cache, second, monkeypatch
):
    monkeypatch.setattr("hemil.encode.simsiam.pretrain", lambda *_, **__: pytest.fail("Trained."))
    write_config(second, TINY | {"cache": str(cache)})
    run_here(second, *SLIDE_RULES, "pretrain_encoder")
    assert files(second / "results/embeddings") == files(study / "results/embeddings")

    edit_sheet(second, lambda rows: rows[0].update(split="test"))
    with pytest.raises(pytest.fail.Exception, match="Trained"):
        run_here(second, "pretrain_encoder")


def test_other_settings_and_damaged_entries_are_not_taken(study, cache, second):
    for tiles in cache.glob("tiles/*/*/2"):
        tiles.write_text(tiles.read_text().replace("8", "9"))
    write_config(second, TINY | {"cache": str(cache), "tiles": {"size_px": 64, "mpp": 4.0}})
    run_here(second, "tile_slides")
    assert (
        files(second / "results/tiles").items().isdisjoint(files(study / "results/tiles").items())
    )
    write_config(second, TINY | {"cache": str(cache)})
    run_here(second, "tile_slides")
    assert files(second / "results/tiles") == files(study / "results/tiles")


def test_a_damaged_bag_is_not_shared(study, tmp_path):
    zarr.open_array(study / "results/embeddings/simsiam/demo-03.zarr/features")[0, 0] = 7
    write_config(study, TINY | {"cache": str(tmp_path / "cache")})
    run_here(study)
    assert len(list(tmp_path.glob("cache/bag/*/*"))) == 15


def test_a_read_only_cache_is_only_read(cache, second, monkeypatch):
    monkeypatch.setattr(Cache, "is_writable", False)  # Root may always write.
    write_config(second, TINY | {"cache": str(cache)})
    assert "fill_cache" not in due(second)


def test_writers_at_the_same_time_leave_one_whole_entry(tmp_path):
    cache, source = Cache(tmp_path / "cache"), tmp_path / "bag"
    source.write_bytes(bytes(range(256)) * 100)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: cache.store("bag/abc", [source], {"n": 1}, bool), range(32)))
    assert cache.restore("bag/abc", [tmp_path / "copy"]) == {"n": 1}
    assert (tmp_path / "copy").read_bytes() == source.read_bytes()
    assert [path.name for path in cache.folder.glob("bag/ab/*")] == ["abc"]
