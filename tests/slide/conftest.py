import numpy as np
import pytest
from openslide import OpenSlide

from hemil.config import MaskSettings, TileSettings
from hemil.slide import prepare_slide
from hemil.store import Results


@pytest.fixture(scope="session")
def cmu(shared):
    return shared / "data/slides/CMU-1-Small-Region.svs"


@pytest.fixture(scope="session")
def cmu_pixels(cmu):
    with OpenSlide(cmu) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results")


@pytest.fixture
def prepare(results):
    """Prepare a slide at the defaults, under its file's name."""
    defaults = {"tiles": TileSettings(), "mask": MaskSettings()}
    return lambda path, **options: prepare_slide(path, path.stem, results, **defaults | options)
