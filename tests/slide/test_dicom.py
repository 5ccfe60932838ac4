"""DICOM that OpenSlide does not read, against what was written."""

import shutil

import cv2
import imagecodecs
import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
from pydicom import uid
from pydicom.pixels.encoders import RLELosslessEncoder

from hemil.errors import UnusableSlide
from hemil.slide import open_slide
from hemil.slide.dicom_frames import DicomFile

PIXELS = samples.tissue(300, 380)
TILES = stored.cut(PIXELS)


def rle(tile):
    layout = {"rows": 128, "columns": 128, "samples_per_pixel": 3, "planar_configuration": 0}
    depth = {"bits_allocated": 8, "bits_stored": 8, "pixel_representation": 0}
    return RLELosslessEncoder.encode(
        tile, number_of_frames=1, photometric_interpretation="RGB", **layout, **depth
    )


def jpeg_ls_by_planes(tile):
    """One scan a colour, as some converters write."""
    scans = []
    for number in range(3):
        stream = imagecodecs.jpegls_encode(tile[..., number].copy())
        scan = stream[stream.index(b"\xff\xda\x00\x08") : stream.rindex(b"\xff\xd9")]
        scans.append(scan[:5] + bytes([number + 1]) + scan[6:])
    frame = b"\xff\xf7\0\x11\x08\0\x80\0\x80\3\1\x11\0\2\x11\0\3\x11\0"
    return b"".join([b"\xff\xd8", frame, *scans, b"\xff\xd9"])


def write(
    path, tiles=TILES, syntax=uid.JPEGLSLossless, encode=imagecodecs.jpegls_encode, **options
):
    frames = [bytes(encode(tile)) for tile in tiles]
    return stored.write_dicom(path, PIXELS.shape, frames, syntax, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"table": table} for table in ("basic", "extended", "none", "split", "basic split")),
        {"encode": jpeg_ls_by_planes},
        {"syntax": uid.RLELossless, "encode": rle},
        {
            "syntax": uid.HTJ2KLossless,
            "encode": lambda tile: imagecodecs.htj2k_encode(tile, reversible=True),
        },
        {
            "syntax": uid.JPEGLosslessSV1,
            "encode": lambda tile: imagecodecs.jpeg8_encode(tile, lossless=True),
        },
        {
            "syntax": uid.ImplicitVRLittleEndian,
            "encode": lambda tile: tile.transpose(2, 0, 1).tobytes(),
            "PlanarConfiguration": 1,
            "places": [(128 * x, 128 * y) for y, x in np.ndindex(3, 3)],
        },
        {
            "encode": lambda tile: imagecodecs.jpegls_encode(tile.astype(np.uint16) * 257),
            "BitsAllocated": 16,
        },
    ],
)
def test_lossless_frames_give_what_was_written(tmp_path, options):
    assert np.array_equal(stored.read_whole(write(tmp_path / "a.dcm", **options)), PIXELS)


def test_a_level_in_several_files_is_read_only_whole(tmp_path):
    for number, tiles in enumerate([TILES[:2], TILES[2:5], TILES[5:]], 1):
        part = {"ConcatenationUID": "1.2", "InConcatenationNumber": number}
        path = write(tmp_path / f"{9 - number}.dcm", tiles, **part)
    shutil.copy(path, tmp_path / "twin.dcm")
    label = write(tmp_path / "label.dcm", ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"])
    assert np.array_equal(stored.read_whole(label), PIXELS)
    (tmp_path / "7.dcm").unlink()
    with pytest.raises(UnusableSlide, match="some are missing"):
        open_slide(path)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_the_sharpest_focal_plane_is_used(tmp_path, in_one_file):
    blurred = stored.cut(cv2.GaussianBlur(PIXELS, (0, 0), 4))
    if in_one_file:
        write(tmp_path / "a.dcm", blurred + TILES + blurred, TotalPixelMatrixFocalPlanes=3)
    else:
        write(tmp_path / "a.dcm", blurred)
        write(tmp_path / "b.dcm")
    assert np.array_equal(stored.read_whole(tmp_path / "a.dcm"), PIXELS)


def test_a_level_without_a_table_is_searched_only_once_it_is_read(tmp_path, monkeypatch):
    walked, walk = [], DicomFile._starts_by_walking
    monkeypatch.setattr(DicomFile, "_starts_by_walking", lambda f: walked.append(f.name) or walk(f))
    level = samples.reduced(PIXELS, 2)
    frames = [imagecodecs.jpegls_encode(tile) for tile in stored.cut(level)]
    stored.write_dicom(tmp_path / "b.dcm", (150, 190), frames, uid.JPEGLSLossless, mpp=1, table="")
    with open_slide(write(tmp_path / "a.dcm", table="none")) as slide:
        assert np.array_equal(slide.read_region(0, 0, 190, 150, 2), level)
    assert walked == ["b.dcm"]


def test_two_regions_in_a_series_are_refused_with_a_way_to_choose(tmp_path):
    frames = [imagecodecs.jpegls_encode(tile) for tile in TILES[:3]]
    stored.write_dicom(tmp_path / "b.dcm", (100, 380), frames, uid.JPEGLSLossless)
    with pytest.raises(UnusableSlide, match="Choose one"):
        open_slide(write(tmp_path / "a.dcm"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"syntax": uid.MPEG2MPML}, "MPEG2.* is unsupported"),
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image.* is unsupported"),
        ({"photometric": "MONOCHROME2", "SamplesPerPixel": 1}, "greyscale"),
        ({"places": [(100 * x, 100 * y) for y, x in np.ndindex(3, 3)]}, "grid is unsupported"),
        ({"mpp": (0.25, 0.5)}, "0.5 by 0.25"),
        ({"Rows": 60_000, "Columns": 60_000}, "over the limit"),
        ({"TotalPixelMatrixRows": 2**31, "TotalPixelMatrixColumns": 2**31}, "over the limit"),
    ],
)
def test_what_cannot_be_read_is_named_and_not_called_damaged(tmp_path, options, words):
    with pytest.raises(UnusableSlide, match=words) as raised:
        open_slide(write(tmp_path / "a.dcm", **options))
    assert "damaged" not in str(raised.value)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize("table", ["basic", "none"])
def test_a_file_cut_short_anywhere_is_excluded(tmp_path, prepare, table):
    path = write(tmp_path / "a.dcm", table=table)
    content = path.read_bytes()
    for length in [*range(133, 1100, 23), len(content) // 2, len(content) - 20]:
        path.write_bytes(content[:length])
        assert "again from its source" in prepare(path).reason
