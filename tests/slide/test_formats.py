"""Ordinary files are read whole, and the others are refused by name."""

import json
import struct
import tracemalloc
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
import tifffile
from PIL import Image

from hemil.cohort import SlideRow, Study
from hemil.config import MaskSettings, TileSettings
from hemil.errors import UnusableSlide
from hemil.evaluate.localisation import read_lesions
from hemil.outcomes import Classes
from hemil.slide import open_slide, read_tiles, tile_slide
from hemil.slide.tiff_level import TiffLevel

PIXELS, OTHER = samples.tissue(512, 512), samples.tissue(512, 512, seed=1)
STRIPS_OF_JPEG = {"compression": "jpeg", "tile": None}


def ome(mpp=0.5, **more):
    return {"metadata": {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp, **more}}


def write_images(path, *images):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, options in images:
            tiff.write(pixels, **{"tile": (128, 128), "photometric": "rgb"} | options)
    return path


@pytest.mark.parametrize("second", [OTHER, OTHER[:256, :256], OTHER[:, :256]])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ome.tif", ome()),
        ("a.tif", samples.per_cm(0.5)),
        ("a.tif", samples.per_cm(0.5) | {"metadata": None}),
    ],
)
def test_all_scenes_are_tiled(tmp_path, name, options, second):
    path = write_images(tmp_path / name, (PIXELS, options), (second, options))
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())
        tiles = {tile.tobytes() for _, block in read_tiles(slide, grid) for tile in block}
        assert "2 scenes" in slide.notes[0]
    assert tiles == {
        tile.tobytes()
        for each in (PIXELS, second)
        for tile in stored.cut(each[: len(each) // 256 * 256, : each.shape[1] // 256 * 256], 256)
    }


@pytest.mark.parametrize("options", [{}, {"metadata": None}, ome()])
@pytest.mark.parametrize("shape", [(128, 128), (128, 200), (1024, 1024)])
def test_a_small_or_mostly_empty_scene_is_neither_a_level_nor_a_label(tmp_path, options, shape):
    first, second = (np.full((*each, 3), samples.GLASS, np.uint8) for each in ((2048, 2048), shape))
    first[:128, :128], second[-128:, -128:] = PIXELS[:128, :128], OTHER[:128, :128]
    name = "a.tif" if "metadata" in options and not options["metadata"] else "a.ome.tif"
    options = options | {"compression": "zstd" if options else None}
    path = write_images(tmp_path / name, (first, options), (second, options))
    with open_slide(path, 0.5) as slide:
        assert np.array_equal(slide.read_region(3072, 0, *shape[::-1]), second)


def test_levels_stored_as_images_are_no_scenes(tmp_path, cmu_pixels):
    scenes = cmu_pixels[900:1924, 700:1724], cmu_pixels[1900:2668, 900:1924]
    options = ome() | {"compression": "jpeg"}
    images = [(samples.reduced(each, n), options) for each in scenes for n in (1, 2, 8, 64)]
    with open_slide(write_images(tmp_path / "a.ome.tif", *images)) as slide:
        assert (slide.n_scenes, slide.width, len(slide.notes)) == (2, 3072, 1)


def test_an_image_that_is_left_out_on_a_guess_is_noted(tmp_path):
    path = write_images(tmp_path / "a.ome.tif", (PIXELS, ome()), (OTHER[:100, :120], {}))
    with open_slide(path) as slide:
        assert "120 by 100 pixels" in slide.notes[0]


def test_outlines_are_never_laid_on_a_scene_by_guess(tmp_path, prepare, results):
    path = write_images(tmp_path / "a.ome.tif", (PIXELS, ome()), (OTHER, ome()))
    square = {"type": "Polygon", "coordinates": [[[0, 0], [300, 0], [300, 300], [0, 300], [0, 0]]]}
    (outline := tmp_path / "a.geojson").write_text(json.dumps(square))
    assert "which it was drawn on" in prepare(path, region=outline).reason
    assert prepare(path).status == "ok"
    row = SlideRow(path.stem, "p", "c", outcome="yes", path=path, annotation=outline)
    assert "several scenes" in read_lesions(
        Study([row], Classes(name="label", classes=["no", "yes"], positive="yes"), 2), row, results
    )


def test_a_scene_without_a_level_is_resampled(tmp_path):
    level = samples.reduced(PIXELS, 4), {"subfiletype": 1}
    path = write_images(
        tmp_path / "a.ome.tif", (PIXELS, ome() | {"subifds": 1}), level, (OTHER, ome())
    )
    with open_slide(path) as slide:
        picture = slide.read_region(0, 0, 640, 128, 4)
    expected = [level[0], np.full((128, 384, 3), 255), samples.reduced(OTHER, 4)]
    assert np.array_equal(picture, np.hstack(expected))


@pytest.mark.parametrize(
    "other",
    [
        (np.tile(OTHER, (2, 2, 1)), ome(Name="a.vsi - macro image")),
        (OTHER[:300], ome(5.0)),
        (OTHER[:100, :120], {}),
        (samples.reduced(PIXELS, 2), ome()),
        (samples.reduced(PIXELS, 2), ome(1.0)),
        (OTHER[..., 0], ome() | {"photometric": "minisblack"}),
    ],
)
def test_previews_and_copies_are_no_scenes(tmp_path, other):
    path = write_images(tmp_path / "a.ome.tif", (PIXELS, ome()), other)
    assert np.array_equal(stored.read_whole(path), PIXELS)


@pytest.mark.parametrize("other", [(OTHER[:300], ome(0.25)), (OTHER[:256, :256], ome(1.0))])
def test_scenes_at_two_scales_are_refused_with_a_way_to_choose(tmp_path, other):
    path = write_images(tmp_path / "a.ome.tif", other, (PIXELS, ome()))
    with pytest.raises(UnusableSlide, match=r"-series 1 .*`-series 0"):
        open_slide(path)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.svs"])
def test_the_sharpest_focal_plane_is_used(tmp_path, name):
    blurred = cv2.GaussianBlur(PIXELS, (0, 0), 4)
    stack = np.stack([blurred, PIXELS, blurred])
    if name == "a.svs":
        images = [(plane, samples.aperio(0.5) | {"metadata": None}) for plane in stack]
    else:
        images = [(stack, ome(axes="ZYXS") if "ome" in name else samples.per_cm(0.5))]
    assert np.array_equal(stored.read_whole(write_images(tmp_path / name, *images)), PIXELS)


def test_every_level_of_an_aperio_stack_is_of_the_sharpest_plane(tmp_path):
    blurred, options = cv2.GaussianBlur(PIXELS, (0, 0), 4), samples.aperio(0.5) | {"metadata": None}
    images = [(samples.reduced(p, n), options) for n in (1, 2) for p in (blurred, PIXELS, blurred)]
    with open_slide(write_images(tmp_path / "a.svs", *images)) as slide:
        assert np.array_equal(slide.read_region(0, 0, 256, 256, 2), samples.reduced(PIXELS, 2))
        assert slide.notes == ["Of 3 focal planes, number 2 is used."]


def test_a_level_that_is_padded_to_whole_tiles_keeps_its_scale(tmp_path):
    pixels = samples.tissue(640, 640)
    level = samples.reduced(pixels, 2)
    padded = np.pad(level, ((0, 64), (0, 64), (0, 0)))
    options = {"metadata": None}
    path = write_images(
        tmp_path / "a.tif", (pixels, options), (padded, options | {"subfiletype": 1})
    )
    with open_slide(path, 0.5) as slide:
        assert slide.source(2)[0].downsample == 2
        assert np.array_equal(slide.read_region(0, 0, 320, 320, 2), level)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.JPG", "RGB")],
        *[("a.jpeg", "CMYK"), ("a.bmp", "RGB"), ("a.bmp", "P"), ("a.webp", "RGB")],
        ("a.jp2", "RGB"),
    ],
)
def test_a_picture_is_a_slide_once_it_has_a_scale(tmp_path, prepare, name, mode):
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / name, dpi=(50_800, 50_800))
    assert "`mpp`" in prepare(path).reason
    with Image.open(path) as image:
        assert stored.error(stored.read_whole(path, 0.5), np.asarray(image.convert("RGB"))) <= 1


@pytest.mark.slow
def test_a_real_slide_saved_as_a_16_bit_png_is_tiled_alike(tmp_path, prepare, cmu, cmu_pixels):
    content = imagecodecs.png_encode(cmu_pixels.astype(np.uint16) * 257, level=0)
    (path := tmp_path / "a.png").write_bytes(content)
    assert prepare(path, mpp=0.499).n_tiles == pytest.approx(prepare(cmu).n_tiles, abs=1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.webp", "a.jp2"])
@pytest.mark.parametrize("share", [0.005, 0.5])
def test_a_picture_cut_short_is_excluded(tmp_path, prepare, name, share):
    Image.fromarray(PIXELS).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "again from its source" in prepare(path, mpp=0.5).reason


@pytest.mark.parametrize(("compression", "most_bytes"), [(None, 50e6), ("zstd", 500e6)])
def test_70_megapixels_in_one_strip(tmp_path, monkeypatch, compression, most_bytes):
    pixels = np.zeros((8400, 8400, 3), np.uint8)
    pixels[-512:, -512:] = PIXELS
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, rowsperstrip=8400, compression=compression)
    del pixels
    loaded, load = [], TiffLevel._load
    monkeypatch.setattr(TiffLevel, "_load", lambda level, n: loaded.append(n) or load(level, n))
    tracemalloc.start()
    with open_slide(path, 0.5) as slide:
        assert np.array_equal(slide.read_region(7888, 7888, 512, 512), PIXELS)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    path.unlink()
    assert peak < most_bytes
    assert loaded.count(0) <= 1


def test_pieces_too_large_to_hold_are_refused_by_their_header(tmp_path):
    Image.fromarray(PIXELS).save(png := tmp_path / "a.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0)
    content = png.read_bytes()
    png.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    layout = {"shape": (50_000, 50_000, 3), "dtype": np.uint8, "rowsperstrip": 50_000}
    tifffile.imwrite(
        tiff := tmp_path / "a.tif", iter([b"0"]), compression="zlib", bigtiff=True, **layout
    )
    for path in (png, tiff):
        with pytest.raises(UnusableSlide, match="over the limit of 268,435,456"):
            open_slide(path, 0.5)


def retagged(path, name, value, **options):
    samples.write_pyramid(path, PIXELS, **{"compression": None} | options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags[name].overwrite(value)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.vsi", lambda path: tifffile.imwrite(path, PIXELS), "Olympus VSI"),
        ("a.isyntax", lambda path: path.write_text("<DataObject>"), "Philips iSyntax"),
        ("a.gif", lambda path: Image.fromarray(PIXELS).save(path), "format"),
        ("a.png", lambda path: Image.fromarray(PIXELS[..., 0]).save(path), "not RGB"),
        ("a.tif", lambda path: tifffile.imwrite(path, PIXELS[..., 0]), "not RGB"),
        ("a.tif", lambda path: retagged(path, "Compression", 32910), "compression 32910"),
        ("a.svs", lambda path: retagged(path, "Compression", 32910, **samples.aperio(1)), "32910"),
        ("a.tif", lambda path: retagged(path, "PhotometricInterpretation", 8, tile=None), "CIELAB"),
        ("a.tif", lambda path: retagged(path, "Compression", 6, **STRIPS_OF_JPEG), "old-style"),
    ],
)
def test_a_sound_file_is_unsupported_and_not_damaged(tmp_path, prepare, name, write, words):
    write(tmp_path / name)
    reason = prepare(tmp_path / name, mpp=0.5).reason
    assert words in reason
    assert "unsupported" in reason
    assert "damaged" not in reason


def test_the_preview_of_a_mirax_slide_is_never_the_slide(tmp_path, prepare):
    Image.fromarray(PIXELS).save(tmp_path / "a.mrxs", "JPEG")
    (tmp_path / "a").mkdir()
    assert "Slidedat.ini" in prepare(tmp_path / "a.mrxs", mpp=0.5).reason
