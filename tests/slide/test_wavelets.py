"""JPEG 2000 at 40x, read without its finest wavelet level, against OpenSlide's whole decode."""

import io
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
import tifffile
from openslide import OpenSlide
from PIL import Image
from pydicom import uid

from hemil.errors import UnusableSlide
from hemil.slide import TileGrid, open_slide, read_tiles

PIXELS = cv2.GaussianBlur(samples.tissue(384, 384), (0, 0), 1)
LOSSY = {"reversible": False, "level": 45}
# Drawn tissue in 4:2:2, as Aperio stores YCbCr. Only OpenJPEG's `opj_compress` writes that.
YCBCR_422 = (Path(__file__).parent / "ycbcr_422.j2k").read_bytes()


def by_pillow(tile, **options):
    options = {"irreversible": True, "no_jp2": True, "mct": 1, **options}
    Image.fromarray(tile).save(file := io.BytesIO(), "JPEG2000", **options)
    return file.getvalue()


def write(folder, encode, kind=33005):
    streams = [bytes(encode(tile)) for tile in stored.cut(PIXELS)]
    if kind == "dicom":
        path = folder / "a.dcm"
        return stored.write_dicom(path, PIXELS.shape, streams, uid.JPEG2000, "YBR_ICT", mpp=0.25)
    options = {"compression": kind, **samples.aperio(0.25)}
    return stored.write_streams(folder / "a.svs", PIXELS.shape, streams, "RGB", **options)


def read(path, corner, size, size_px=128, **options):
    with open_slide(path, 0.25) as slide:
        grid = TileGrid(np.array([corner]), size, size_px)
        return next(read_tiles(slide, grid, **options))[1][0].astype(float)


def by_openslide(path, corner, size, size_px=128):
    with OpenSlide(path) as slide:
        whole = np.asarray(slide.read_region(corner, 0, (size, size)))[..., :3]
    return cv2.resize(whole, (size_px, size_px), interpolation=cv2.INTER_AREA).astype(float)


def shift_px(pixels, expected):
    """The shift each way that best explains the difference."""
    slopes = np.stack([each.ravel() for each in np.gradient(expected, axis=(0, 1))], axis=1)
    return np.abs(np.linalg.lstsq(slopes, (pixels - expected).ravel())[0]).max()


@pytest.fixture
def decoded_sides(monkeypatch):
    sides, decode = [], imagecodecs.jpeg2k_decode
    monkeypatch.setattr(
        imagecodecs, "jpeg2k_decode", lambda s: sides.append(len(out := decode(s))) or out
    )
    return sides


@pytest.mark.parametrize(("corner", "size"), [((64, 2), 256), ((33, 70), 253), ((6, 10), 282)])
@pytest.mark.parametrize(
    ("kind", "encode"),
    [
        (33005, lambda tile: stored.jpeg2000(tile, **LOSSY)),
        (33005, by_pillow),
        (33005, lambda tile: by_pillow(tile, progression="RLCP", quality_layers=[20, 5])),
        (33003, lambda tile: stored.jpeg2000(stored.ycbcr(tile), mct=False, **LOSSY)),
        (33003, lambda tile: YCBCR_422),
        ("dicom", lambda tile: stored.jpeg2000(tile, **LOSSY)),
    ],
)
def test_the_coarser_levels_give_the_same_picture(
    tmp_path, decoded_sides, kind, encode, corner, size
):
    path = write(tmp_path, encode, kind)
    pixels, expected = read(path, corner, size), by_openslide(path, corner, size)
    assert decoded_sides[-1] == stored.SIDE // 2
    assert np.abs(pixels - expected).mean() < 1
    assert shift_px(pixels, expected) < 0.03  # Left as decoded, they lie 0.25 off.
    assert np.array_equal(read(path, corner, size, wavelets="all"), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"irreversible": False},
        {"num_resolutions": 1},
        {"progression": "LRCP", "quality_layers": [20, 5]},
        {"progression": "CPRL"},
        {"tile_size": (64, 64)},
    ],
)
def test_other_streams_are_decoded_whole(tmp_path, options):
    path = write(tmp_path, lambda tile: by_pillow(tile, **options))
    assert np.abs(read(path, (33, 70), 253) - by_openslide(path, (33, 70), 253)).max() <= 1


def test_one_lossless_tile_among_lossy_ones_is_halved_too(tmp_path):
    is_lossy = iter([True] * 4 + [False] + [True] * 4)
    path = write(tmp_path, lambda tile: by_pillow(tile, irreversible=next(is_lossy)))
    assert np.abs(read(path, (64, 64), 256) - by_openslide(path, (64, 64), 256)).mean() < 1


def test_damage_counts_only_in_the_tiles_that_are_read(tmp_path):
    path = write(tmp_path, by_pillow)
    samples.damage(path, 4, 0.5)
    with pytest.raises(UnusableSlide, match=r"x=128, y=128.*damaged"):
        read(path, (0, 0), 256)
    samples.damage(path := write(tmp_path, by_pillow), 0)
    assert np.abs(read(path, (128, 128), 256) - samples.reduced(PIXELS[128:, 128:], 2)).mean() < 1


def test_a_real_aperio_stream(shared, tmp_path, decoded_sides):
    """The tissue is at about 10x, so its finest level holds far more than at 40x."""
    with tifffile.TiffFile(shared / "data/slides/TCGA-CR-7395-01A-01-TS1.svs") as tiff:
        page = tiff.pages[0]
        streams = [
            s for s, _ in tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts)
        ]
    path = stored.write_streams(
        tmp_path / "a.svs", page.shape, streams, "RGB", 256, 33005, **samples.aperio(0.25)
    )
    place = (1521, 1521), 507, 256
    pixels, expected = read(path, *place), by_openslide(path, *place)
    assert decoded_sides[-1] == 128
    assert np.abs(pixels - expected).mean() < 4
    assert shift_px(pixels, expected) < 0.05
