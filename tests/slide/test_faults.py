"""A slide's own faults exclude it; the machine's never do."""

import errno
import os

import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
from openslide import OpenSlide, OpenSlideError

from hemil.errors import HemilError, UnusableSlide
from hemil.slide import TileGrid, open_slide, read_tiles

PIXELS = samples.tissue(600, 600)


@pytest.fixture
def svs(tmp_path):
    return samples.write_svs(tmp_path / "a.svs", PIXELS)


@pytest.fixture
def leica(tmp_path):
    return samples.write_leica(tmp_path / "a.scn", PIXELS, (256, 256), (1024, 1024))


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_zeroed_tile_excludes_the_slide_and_removes_its_older_files(
    tmp_path, cmu, prepare, results
):
    path = tmp_path / "a.svs"
    path.write_bytes(cmu.read_bytes())
    assert prepare(path).status == "ok"
    samples.damage(path, 54)

    record = prepare(path)

    assert record.status == "excluded"
    assert "x=960, y=1200" in record.reason
    assert [file for file in results.root.rglob("*") if file.is_file()] == [results.record("a")]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("compression", "part", "size_px"),
    [
        *[("jpeg", part, px) for part in [(0, 1), (0.5, 1), (0.4, 0.6)] for px in (256, 128)],
        *[(compression, (0, 1), 256) for compression in (33005, "lzw", "zlib", "webp")],
        (33005, (0.3, 1), 256),
    ],
)
def test_damage_is_noticed_while_tiles_are_read(tmp_path, compression, part, size_px, threads):
    header = samples.aperio(0.5) if compression in ("jpeg", 33005) else samples.per_cm(0.5)
    pixels = PIXELS[:300, :300]
    path = samples.write_pyramid(tmp_path / "a.tif", pixels, compression=compression, **header)
    samples.damage(path, 0, *part)
    grid = TileGrid(np.array([[0, 0]]), 256, size_px)
    with open_slide(path) as slide, pytest.raises(UnusableSlide, match="damaged"):
        list(read_tiles(slide, grid, threads=threads))


def test_damage_is_noticed_through_openslide(leica, prepare):
    samples.damage(leica, 4)
    assert "damaged" in prepare(leica).reason


@pytest.mark.parametrize("share", [0, 0.0001, 0.001, 0.5, 0.99])
def test_a_file_cut_short_is_excluded(svs, prepare, share):
    svs.write_bytes(svs.read_bytes()[: int(share * svs.stat().st_size)])
    assert "again from its source" in prepare(svs).reason


@pytest.mark.parametrize("header", [samples.aperio(0.5), samples.per_cm(0.5)])
def test_no_damage_to_a_header_gives_a_traceback(tmp_path, prepare, header):
    path = samples.write_pyramid(tmp_path / "a.tif", PIXELS[:300, :300], **header)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    statuses = set()
    for place in rng.choice(400, 40, replace=False):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        statuses.add(prepare(path).status)
    assert statuses == {"ok", "excluded"}


def test_mirax_without_its_folder_is_refused_by_name(tmp_path, prepare):
    (tmp_path / "a.mrxs").write_bytes(b"\xff\xd8")
    with pytest.raises(HemilError, match=f"folder {tmp_path / 'a'},"):
        prepare(tmp_path / "a.mrxs")


def test_a_lost_file_fails_the_job(tmp_path, prepare):
    with pytest.raises(FileNotFoundError):
        prepare(tmp_path / "lost.svs")


@pytest.mark.parametrize(
    ("target", "error", "raised"),
    [
        ("os.pread", OSError(errno.EIO, os.strerror(errno.EIO)), OSError),
        ("simplejpeg.decode_jpeg", MemoryError(), MemoryError),
        ("simplejpeg.decode_jpeg", ValueError("Insufficient memory (case 4)"), OSError),
        ("openslide.OpenSlide.__init__", OpenSlideError("Too many open files"), OSError),
    ],
)
def test_a_machine_fault_fails_the_job(svs, prepare, results, monkeypatch, target, error, raised):
    monkeypatch.setattr(target, failing(error))
    with pytest.raises(raised):
        prepare(svs)
    assert not results.record("a").exists()


def test_a_lost_mount_that_openslide_hides_is_no_exclusion(leica, monkeypatch):
    with open_slide(leica) as slide:
        leica.unlink()
        monkeypatch.setattr(OpenSlide, "read_region", failing(OpenSlideError("Cannot read tile")))
        with pytest.raises(FileNotFoundError):
            slide.read_region(256, 256, 10, 10)


def test_a_passing_fault_under_openslide_is_survived(leica, prepare, monkeypatch):
    def once(*_):
        monkeypatch.undo()
        raise OpenSlideError("Cannot read tile")

    monkeypatch.setattr(OpenSlide, "read_region", once)
    assert prepare(leica).n_tiles >= 4


@pytest.mark.parametrize("padding", [bytes(9), bytes(700), b"\x55" * 40, bytes(40) + b"\xff\xff"])
def test_a_jpeg_padded_before_its_end_marker_is_sound(tmp_path, padding):
    tiles = [stored.jpeg(stored.ycbcr(tile), jfif=True) for tile in stored.cut(PIXELS)]
    padded = [tile[:-2] + padding + tile[-2:] for tile in tiles]
    whole = [
        stored.read_whole(stored.write_streams(tmp_path / "a.tif", PIXELS.shape, each, "YCBCR"), 1)
        for each in (tiles, padded)
    ]
    assert np.array_equal(*whole)
    (tmp_path / "a.jpg").write_bytes(padded[0])
    assert np.array_equal(stored.read_whole(tmp_path / "a.jpg", 1), whole[0][:128, :128])


@pytest.mark.parametrize("lost", [slice(-2000, -2), slice(-200, -2), slice(1000, 3000)])
def test_zeros_in_place_of_a_jpegs_data_are_no_padding(tmp_path, lost):
    stream = bytearray(stored.jpeg(stored.ycbcr(PIXELS[:128, :128]), jfif=True))
    stream[lost] = bytes(len(stream[lost]))
    (tmp_path / "a.jpg").write_bytes(stream[:-2] + bytes(3000) + stream[-2:])
    with pytest.raises(UnusableSlide, match="damaged"):
        stored.read_whole(tmp_path / "a.jpg", 1)
