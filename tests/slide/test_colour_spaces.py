"""Whatever headers and markers say, the colours are those that were scanned."""

import imagecodecs
import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
import tifffile
from PIL import Image
from pydicom import uid

from hemil.slide.colour_spaces import looks_ycbcr

DENSE = samples.tissue(256, 256)
SCENES = {"dense": DENSE, "dark": DENSE // 3 * 2, "glass": np.full_like(DENSE, samples.GLASS)}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("holds_ycbcr", [False, True])
@pytest.mark.parametrize("container", ["generic", "aperio", "dicom"])
@pytest.mark.parametrize("liar", ["header", "stream"])
def test_jpeg_whose_header_and_stream_disagree(tmp_path, scene, holds_ycbcr, container, liar):
    pixels, path = SCENES[scene], tmp_path / "a"
    header_says_ycbcr = holds_ycbcr != (liar == "header")
    tiles = stored.cut(stored.ycbcr(pixels) if holds_ycbcr else pixels)
    marks = {"jfif": False, "names": b"\0\1\2"} if header_says_ycbcr else {"jfif": True}
    streams = [stored.jpeg(tile, **marks) for tile in tiles]
    if container == "dicom":
        photometric = "YBR_FULL_422" if header_says_ycbcr else "RGB"
        stored.write_dicom(path, pixels.shape, streams, uid.JPEGBaseline8Bit, photometric)
    else:
        header = samples.aperio(0.5) if container == "aperio" else samples.per_cm(0.5)
        photometric = "YCBCR" if header_says_ycbcr else "RGB"
        stored.write_streams(path, pixels.shape, streams, photometric, **header)
    assert stored.error(stored.read_whole(path), pixels) < 2


@pytest.mark.parametrize("holds_ycbcr", [False, True])
@pytest.mark.parametrize("names", [b"\0\1\2", b"\1\2\3"])
def test_unmarked_jpeg_under_a_wrong_dicom_header(tmp_path, holds_ycbcr, names):
    tiles = stored.cut(stored.ycbcr(DENSE) if holds_ycbcr else DENSE)
    frames = [stored.jpeg(tile, jfif=False, names=names) for tile in tiles]
    photometric = "RGB" if holds_ycbcr else "YBR_FULL_422"
    path = stored.write_dicom(
        tmp_path / "a", DENSE.shape, frames, uid.JPEGBaseline8Bit, photometric
    )
    assert stored.error(stored.read_whole(path), DENSE) < 2


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DENSE, {"compression": 33003}),
        (DENSE, {"compression": "webp"}),
        (DENSE.astype(np.uint16) * 16, {"compression": "zlib"}),
        (DENSE.astype(np.uint16) * 16, {"bitspersample": 12, "subsampling": (1, 1)}),
    ],
)
def test_what_converters_write_under_aperios_description(tmp_path, pixels, options):
    path = samples.write_svs(tmp_path / "a.svs", pixels, **options)
    assert stored.error(stored.read_whole(path), DENSE) < 2


def test_an_unnamed_alpha_leaves_unscanned_areas_white(tmp_path):
    pixels, expected = np.dstack([DENSE, np.full((256, 256), 255, np.uint8)]), DENSE.copy()
    pixels[:50], expected[:50] = 0, 255
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert np.array_equal(stored.read_whole(tmp_path / "a.tif", 0.5), expected)


def test_real_rgb_tiles_with_a_jfif_marker(tmp_path, cmu, cmu_pixels):
    with tifffile.TiffFile(cmu) as tiff:
        page = tiff.pages[0]
        head = b"\xff\xd8" + stored.JFIF + page.jpegtables[2:-2]
        segments = tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts, sort=False)
        streams = [head + segment[2:] for segment, _ in segments]
    path = stored.write_streams(tmp_path / "a.tif", cmu_pixels.shape, streams, "RGB", 240)
    assert np.array_equal(stored.read_whole(path, 0.5), cmu_pixels)


def test_a_blank_tile_that_a_converter_added_keeps_its_own_colour_space(tmp_path):
    streams = [stored.jpeg(tile, jfif=False, names=b"\0\1\2") for tile in stored.cut(DENSE)]
    streams[0] = imagecodecs.jpeg8_encode(np.full((128, 128, 3), 255, np.uint8))
    expected = DENSE.copy()
    expected[:128, :128] = 255
    path = stored.write_streams(tmp_path / "a.tif", DENSE.shape, streams, "RGB")
    assert stored.error(stored.read_whole(path, 0.5), expected) < 2


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("holds_ycbcr", [False, True])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.ExplicitVRLittleEndian, np.ndarray.tobytes),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000, lambda tile: stored.jpeg2000(tile, mct=False)),
    ],
)
def test_dicom_frames_that_say_nothing(tmp_path, syntax, encode, holds_ycbcr, photometric):
    frames = [
        bytes(encode(tile)) for tile in stored.cut(stored.ycbcr(DENSE) if holds_ycbcr else DENSE)
    ]
    path = stored.write_dicom(tmp_path / "a.dcm", DENSE.shape, frames, syntax, photometric)
    assert stored.error(stored.read_whole(path), DENSE) <= 1.5 * holds_ycbcr


def test_no_real_tile_is_taken_for_the_other_colour_space(cmu_pixels):
    for planes, truth in ((cmu_pixels, False), (stored.ycbcr(cmu_pixels), True)):
        assert {looks_ycbcr([tile]) for tile in stored.cut(planes, 240)} == {truth}


def test_no_tile_of_pen_or_glass_is_taken_for_the_other_colour_space(shared):
    for name in ("histoqc_pen_green.png", "histolab_diagnostic-slide-thumb-rgb.png"):
        with Image.open(shared / "data/overviews" / name) as image:
            pixels = np.asarray(image.convert("RGB"))
        for planes, truth in ((pixels, False), (stored.ycbcr(pixels), True)):
            assert {looks_ycbcr([tile]) for tile in stored.cut(planes)} - {None} == {truth}


@pytest.mark.parametrize(
    "options", [{"tile": (128, 128), "byteorder": ">"}, {"compression": "lzw"}]
)
@pytest.mark.parametrize(
    "deep",
    [
        *(DENSE.astype(np.uint16) * factor for factor in (1, 4, 16, 64, 256, 257)),
        *(DENSE.astype(np.float32) / white for white in (1, 255)),
        DENSE.astype(np.int16) * 128,
    ],
)
def test_deeper_samples_give_the_same_8_bits(tmp_path, deep, options):
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb", **options)
    assert np.array_equal(stored.read_whole(tmp_path / "a.tif", 0.5), DENSE)


CHANNELS = {"photometric": "minisblack", "ome": True}
PLANES = DENSE.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (np.dstack([DENSE, 0 * DENSE[..., :1]]), {"extrasamples": ["unspecified"]}),
        (255 - DENSE, {"photometric": "miniswhite", "planarconfig": "contig"}),
        (DENSE, {"extratags": [(274, "H", 1, 3)]}),  # Viewers of slides ignore the orientation.
        (PLANES[::-1], CHANNELS | {"metadata": {"axes": "CYX", "Channel": {"Name": list("BGR")}}}),
        (
            DENSE,
            {
                "compression": "jpeg",
                "compressionargs": {"lossless": True, "outcolorspace": "rgb"},
                "subsampling": (1, 1),
            },
        ),
        (DENSE, {"compression": "jpegxl", "compressionargs": {"lossless": True}}),
    ],
)
def test_other_layouts_of_colour(tmp_path, content, options):
    tifffile.imwrite(tmp_path / "a.tif", content, **{"photometric": "rgb"} | options)
    assert np.array_equal(stored.read_whole(tmp_path / "a.tif", 0.5), DENSE)
