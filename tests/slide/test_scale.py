import pytest
import slide_samples as samples
from hypothesis import given
from hypothesis import strategies as st

from hemil.config import TileSettings
from hemil.errors import UnusableSlide
from hemil.slide import open_slide, read_grid
from hemil.slide.reader import lacks_scale
from hemil.slide.tiling import tile_size

PIXELS = samples.tissue(512, 512)


@pytest.mark.parametrize(
    "header",
    [
        samples.per_cm(0.4),
        {"resolution": (63500, 63500), "resolutionunit": "inch"},
        {"description": "Aperio Image Library v12\n|AppMag = 40|MPP = 0.4"},
        {"container": {"byteorder": ">"}, **samples.aperio(0.4)},
        {"description": "ImageJ=1.11a\nunit=um\n", "resolution": (2.5, 2.5), "resolutionunit": 2},
        {"description": "Aperio Image Library v12\n|AppMag = 40", **samples.per_cm(0.4)},
        {
            "description": "ImageJ=1.11a\nunit=micron\n",
            "resolution": (2.5, 2.5),
            "resolutionunit": 1,
        },
    ],
)
def test_the_scale_is_the_files_own_and_never_the_objectives(tmp_path, header):
    with open_slide(samples.write_pyramid(tmp_path / "a.tif", PIXELS, **header)) as slide:
        assert slide.mpp == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({}, "does not state its scale"),
        ({"description": "Aperio Image Library v12\n|AppMag = 20"}, "does not state its scale"),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, "352.8"),
        ({"resolution": (96, 96), "resolutionunit": "inch"}, "264.6"),
        (samples.aperio(0.005), "0.005"),
        ({"resolution": (2e4, 4e4), "resolutionunit": "centimeter"}, "0.5 by 0.25"),
    ],
)
def test_a_missing_or_absurd_scale_asks_for_mpp(tmp_path, prepare, header, words):
    path = samples.write_pyramid(tmp_path / "a.tif", PIXELS, **header)
    reason = prepare(path).reason
    assert words in reason
    assert "`mpp`" in reason
    assert prepare(path, mpp=0.5).n_tiles == 4


@pytest.mark.parametrize("mpp", [0, 0.01, 25, float("nan")])
def test_a_given_scale_has_limits_too(tmp_path, mpp):
    with pytest.raises(UnusableSlide, match=r"0\.05 to 20"):
        open_slide(samples.write_svs(tmp_path / "a.svs", PIXELS), mpp)


def test_a_slide_is_enlarged_only_a_little(tmp_path, prepare):
    path = samples.write_svs(tmp_path / "a.svs", PIXELS)
    assert "enlarged" in prepare(path, mpp=0.55).notes[0]
    assert "too coarse" in prepare(path, mpp=1).reason


@pytest.fixture(scope="module")
def pyramid(tmp_path_factory):
    return samples.write_svs(tmp_path_factory.mktemp("scale") / "a.svs", PIXELS, factors=(1, 4, 16))


@given(downsample=st.floats(0.98, 40), size_px=st.integers(64, 2048))
def test_tiles_span_their_microns_unless_a_level_is_within_3_percent(pyramid, downsample, size_px):
    with open_slide(pyramid, 0.25) as slide:
        size = tile_size(slide, TileSettings(size_px=size_px, mpp=0.25 * downsample))
    near = [factor for factor in (1, 4, 16) if 0.97 <= factor / downsample <= 1.03]
    if near:
        assert size == size_px * near[0]
    else:
        assert size == pytest.approx(size_px * downsample, rel=0.01)


def test_a_40x_slide_with_no_20x_level_is_read_from_level_0(tmp_path, cmu_pixels, prepare, results):
    enlarged = cmu_pixels[1024:2048, 768:1792].repeat(2, axis=0).repeat(2, axis=1)
    path = samples.write_svs(tmp_path / "a.svs", enlarged, 0.2495, (1, 4, 16))
    prepare(path)
    grid = read_grid(results, "a")
    assert grid.size * 0.2495 == pytest.approx(128, rel=0.01)
    with open_slide(path) as slide:
        assert slide.source(grid.size / grid.size_px)[0].downsample == 1


@pytest.mark.parametrize(
    ("header", "lacks"),
    [({}, True), (samples.per_cm(350), True), (samples.aperio(0.25), False)],
)
def test_only_a_missing_or_absurd_scale_is_lacking(tmp_path, header, lacks):
    assert lacks_scale(samples.write_pyramid(tmp_path / "a.tif", PIXELS, **header)) == lacks
