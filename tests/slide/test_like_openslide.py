"""Files of every layout that both readers know give the same pixels, at every level."""

import imagecodecs
import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
from hypothesis import given, settings
from hypothesis import strategies as st
from openslide import OpenSlide
from PIL import Image
from pydicom import uid

from hemil.slide import open_slide

PIXELS = samples.tissue(520, 520)
SIZES = st.tuples(st.integers(260, 520), st.integers(260, 520))
CORNERS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 400)), max_size=2)
RGB_JPEG = {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}
ALPHA = np.random.default_rng(0).choice([0, 90, 255], (520, 520, 1)).astype(np.uint8)
PALETTE = (np.arange(256) * [[200], [257], [120]]).astype(np.uint16)
LAYOUTS = {
    "420": (PIXELS, {"subsampling": (2, 2)}),
    "422": (PIXELS, {"subsampling": (2, 1)}),
    "444": (PIXELS, {"subsampling": (1, 1)}),
    "rgb jpeg": (PIXELS, RGB_JPEG),
    "lzw": (PIXELS, {"compression": "lzw", "predictor": True}),
    "packbits": (PIXELS, {"compression": "packbits"}),
    "raw": (PIXELS, {"compression": None}),
    "planar": (PIXELS, {"compression": "zlib", "planarconfig": "separate"}),
    "16 bits": (PIXELS.astype(np.uint16) * 257, {"compression": "zlib", "predictor": True}),
    "alpha": (np.dstack([PIXELS, ALPHA]), {"compression": None, "extrasamples": ["unassalpha"]}),
    "premultiplied": (
        np.dstack([(PIXELS * (ALPHA / 255)).astype(np.uint8), ALPHA]),
        {"compression": None, "extrasamples": ["assocalpha"]},
    ),
    "palette": (
        PIXELS[..., 1],
        {"compression": "lzw", "photometric": "palette", "colormap": PALETTE},
    ),
    "ycbcr": (stored.ycbcr(PIXELS), {"compression": "lzw", "photometric": "ycbcr"}),
    "cmyk": (
        np.dstack([255 - PIXELS, ALPHA // 4]),
        {"compression": None, "photometric": "separated"},
    ),
}


def assert_alike(path, corners, tolerance=0):
    with OpenSlide(path) as theirs, open_slide(path) as ours:
        assert (ours.width, ours.height) == theirs.dimensions
        assert ours.mpp == float(theirs.properties["openslide.mpp-x"])
        for number, downsample in enumerate(theirs.level_downsamples):
            assert ours.source(downsample)[0].downsample == downsample
            # Each interpolates between a level's pixels, and rounds in its own way.
            slack = 3 * (number > 0)
            for x, y in [(0, 0), *corners]:
                width, height = (
                    int((n - at) / downsample) - 2
                    for n, at in zip(theirs.dimensions, (x, y), strict=True)
                )
                if min(width, height) > 0:
                    image = theirs.read_region((x, y), number, (width, height))
                    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
                    region = ours.read_region(x, y, width, height, downsample).astype(int)
                    assert np.abs(region - np.asarray(image)[..., :3]).max() <= tolerance + slack


@pytest.mark.slow
@settings(max_examples=100)
@given(
    layout=st.sampled_from(list(LAYOUTS)),
    header=st.sampled_from([samples.aperio(0.5), samples.per_cm(0.5)]),
    size=SIZES,
    tile=st.sampled_from([(64, 64), (240, 240), (64, 128)]),
    factors=st.sampled_from([(1,), (1, 2), (1, 3), (1, 2, 4)]),
    container=st.sampled_from([{}, {"bigtiff": True}, {"bigtiff": True, "byteorder": ">"}]),
    gaps=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=2),
    corners=CORNERS,
)
def test_tiffs(tmp_path_factory, layout, header, size, tile, factors, container, gaps, corners):
    pixels, options = LAYOUTS[layout]
    if layout == "16 bits":  # No scanner of Aperio's writes these, so its rules do not hold.
        header = samples.per_cm(0.5)
    path = tmp_path_factory.getbasetemp() / "layout.tif"
    pixels = pixels[: size[0], : size[1]]
    samples.write_pyramid(path, pixels, factors, container, tile=tile, **header, **options)
    # libtiff takes a gap in raw tiles for a wrong table of lengths, and one plane's gap for damage.
    has_gaps = options.get("compression", "jpeg") and layout != "planar"
    for index, page in gaps if has_gaps else []:
        samples.leave_out(path, index, page % len(factors))
    assert_alike(
        path, corners, tolerance=int(layout in ("16 bits", "alpha", "premultiplied", "ycbcr"))
    )


@settings(max_examples=12)
@given(
    kind=st.sampled_from([33003, 33005, "philips"]),
    size=SIZES,
    gap=st.none() | st.tuples(st.integers(0, 3), st.integers(0, 1)),
    corners=CORNERS,
)
def test_aperios_jpeg_2000_and_philips(tmp_path_factory, kind, size, gap, corners):
    path, pixels = tmp_path_factory.getbasetemp() / "vendor.tif", PIXELS[: size[0], : size[1]]
    if kind == "philips":
        samples.write_philips(path, pixels)
    else:
        options = {"compression": kind, "compressionargs": {"mct": kind == 33005, "level": 35}}
        planes = stored.ycbcr(pixels) if kind == 33003 else pixels
        samples.write_svs(path, planes, factors=(1, 2), tile=(128, 128), **options)
    if gap:
        samples.leave_out(path, *gap)
    assert_alike(path, corners)


FRAMES = [
    (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    (uid.JPEGBaseline8Bit, "YBR_FULL_422", imagecodecs.jpeg8_encode),
    (uid.JPEGBaseline8Bit, "RGB", lambda tile: stored.jpeg(tile, jfif=False, names=b"\0\1\2")),
    (uid.JPEG2000Lossless, "YBR_RCT", stored.jpeg2000),
    (uid.JPEG2000Lossless, "RGB", lambda tile: stored.jpeg2000(tile, mct=False)),
]


@settings(max_examples=20)
@given(
    frames=st.sampled_from(FRAMES),
    size=SIZES,
    table=st.sampled_from(["basic", "extended", "none"]),
    sparse_seed=st.none() | st.integers(0, 9),
    corners=CORNERS,
)
@pytest.mark.slow
def test_dicom_series(tmp_path_factory, frames, size, table, sparse_seed, corners):
    syntax, photometric, encode = frames
    folder = tmp_path_factory.mktemp("series")
    for factor in (1, 2):
        pixels = samples.reduced(PIXELS[: size[0], : size[1]], factor)
        tiles, options = stored.cut(pixels), {"mpp": factor / 2, "table": table}
        if sparse_seed is not None:
            rows, columns = (range(0, n, stored.SIDE) for n in pixels.shape[:2])
            places = [(x, y) for y in rows for x in columns]
            kept = np.random.default_rng(sparse_seed).permutation(len(tiles))[1:]
            tiles, options["places"] = [tiles[n] for n in kept], [places[n] for n in kept]
        path, streams = folder / f"{factor}.dcm", [bytes(encode(tile)) for tile in tiles]
        stored.write_dicom(path, pixels.shape, streams, syntax, photometric, **options)
    assert_alike(path, corners)


def test_a_real_dicom(shared):
    path = shared / "data/slides/dicom/multi_frame_jpeg_camelyon_challenge_image.dcm"
    with OpenSlide(path) as slide:
        expected = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    assert np.array_equal(stored.read_whole(path, 0.5), expected)


def test_the_garbled_tiles_over_a_gap_in_an_aperio_slide_are_redrawn(tmp_path):
    path = samples.write_svs(
        tmp_path / "a.svs", PIXELS[:512, :512], factors=(1, 2, 4), tile=(64, 64)
    )
    samples.leave_out(path, 9)
    assert_alike(path, [(60, 60)])
    with open_slide(path) as slide:
        assert (slide.read_region(72, 72, 10, 10, 4) == 255).all()
