from dataclasses import replace

import numpy as np
import pytest
from encoder_factory import drawn_tiles
from hypothesis import given, strategies

from hemil.encode.simsiam.pool import build_pool, even_shares
from hemil.encode.spec import resnet_spec
from hemil.errors import HemilError

SPEC = resnet_spec("random", [1])


def build(slides, n_tiles, folder, threads=1):
    return build_pool(slides, n_tiles, SPEC, folder, seed=0, threads=threads)


def everything(pool):
    return pool.read(np.arange(len(pool)))[0]


@given(strategies.lists(strategies.integers(0, 40), max_size=12), strategies.integers(0, 300))
def test_shares_are_those_of_dealing_one_tile_at_a_time(available, total):
    turns = sorted((turn, slide) for slide, n in enumerate(available) for turn in range(n))
    dealt = np.bincount([slide for _, slide in turns[:total]], minlength=len(available))

    shares = even_shares(np.array(available, int), total, np.random.default_rng(0))

    assert (shares <= available).all()
    assert sorted(shares) == sorted(dealt)


def test_the_pool_holds_distinct_tiles_of_each_slide_with_its_stains(slides, tmp_path):
    slides = [replace(slide, stains=slide.stains * k) for k, slide in enumerate(slides)]
    source = {
        tile.tobytes(): k
        for k, slide in enumerate(slides)
        for tile in drawn_tiles(len(slide.grid.coords), 32, ord(slide.slide_id))
    }

    tiles, stains = build(slides, 25, tmp_path, threads=2).read(np.arange(25)[::-1])

    owners = [source.pop(tile.tobytes()) for tile in tiles]
    assert np.bincount(owners).tolist() == [5, 10, 10]
    np.testing.assert_allclose(stains, [slides[k].stains for k in owners], atol=1e-6)


def test_large_tiles_are_cut_to_their_centre(make_slide, tmp_path):
    tiles = drawn_tiles(2, 320)

    pool = build([make_slide(tmp_path, "large", tiles)], 2, tmp_path / "pool")

    np.testing.assert_array_equal(everything(pool), tiles[:, 32:288, 32:288])


def test_a_second_build_reads_only_the_slides_whose_files_are_damaged(slides, tmp_path):
    first = build(slides, 25, tmp_path)
    expected = everything(first)
    first.files[1].write_bytes(bytes(first.files[1].stat().st_size))
    first.files[2].write_bytes(first.files[2].read_bytes()[:5000])
    moved = replace(slides[0], path=tmp_path / "gone.tiff")

    second = build([moved, *slides[1:]], 25, tmp_path)

    np.testing.assert_array_equal(everything(second), expected)


def test_an_unreadable_slide_is_named_and_left_out(slides, tmp_path, caplog):
    broken = replace(slides[0], slide_id="broken", path=tmp_path / "broken.tiff")
    broken.path.write_bytes(b"no slide")

    pool = build([broken, slides[1]], 100, tmp_path / "pool")

    assert (pool.slide_ids, len(pool)) == (["b"], 30)
    assert "without slide 'broken'" in caplog.text
    with pytest.raises(HemilError, match="at least 2 tiles"):
        build([broken], 100, tmp_path / "other")
