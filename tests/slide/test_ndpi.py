"""Hamamatsu files, decoded by us, against OpenSlide."""

import numpy as np
import pytest
import slide_samples as samples
import stored_samples as stored
import tifffile
from openslide import OpenSlide

from hemil.errors import UnusableSlide
from hemil.slide import open_slide
from hemil.slide.ndpi_level import NdpiLevel

PIXELS = samples.tissue(352, 512)
LEVELS = [PIXELS, samples.reduced(PIXELS, 4)]


def assert_alike(path, n_levels, is_ours=True):
    with OpenSlide(path) as theirs, open_slide(path) as ours:
        for number, downsample in enumerate(theirs.level_downsamples[:n_levels]):
            assert isinstance(ours.source(downsample)[0], NdpiLevel) == is_ours
            size = [round(side / downsample) for side in (300, 250)]
            # Between a level's pixels, each interpolates and rounds in its own way.
            for corner, tolerance in [((0, 0), 0), ((120, 72), 0), ((121, 75), 3 * (number > 0))]:
                expected = np.asarray(theirs.read_region(corner, number, size))[..., :3]
                region = ours.read_region(*corner, *size, downsample).astype(int)
                assert np.abs(region - expected).max() <= tolerance


@pytest.mark.parametrize("subsampling", [0, 1])
@pytest.mark.parametrize("interval_px", [64, 512])
def test_stored_and_derived_levels_equal_openslides(tmp_path, subsampling, interval_px):
    assert_alike(stored.write_ndpi(tmp_path / "a.ndpi", LEVELS, 0.25, interval_px, subsampling), 4)


def test_a_real_file(shared):
    assert_alike(shared / "data/slides/test3-DAPI-2-(387).ndpi", 4)


def test_the_focal_plane_is_openslides(tmp_path):
    levels = [255 - PIXELS, PIXELS, PIXELS // 2]
    assert_alike(stored.write_ndpi(tmp_path / "a.ndpi", levels, planes=[-1200, 0, 1200]), 2)


def test_a_table_that_has_overflowed_is_left_to_openslide(tmp_path):
    path = stored.write_ndpi(tmp_path / "a.ndpi", LEVELS[:1])
    with tifffile.TiffFile(path) as tiff:
        tag = tiff.pages[0].tags[65426]
        starts = tag.value.astype("<u4")
    content = path.read_bytes()
    path.write_bytes(content.replace(starts.tobytes(), (starts % starts[-5]).tobytes()))
    assert_alike(path, 1, is_ours=False)


def test_damage_is_noticed(tmp_path):
    samples.damage(path := stored.write_ndpi(tmp_path / "a.ndpi", LEVELS), 41)
    with pytest.raises(UnusableSlide, match=r"x=128, y=64.*damaged"):
        stored.read_whole(path)
