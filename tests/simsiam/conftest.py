import pytest
from encoder_factory import drawn_tiles, fetch, write_strip

from hemil.encode.simsiam import PoolSlide
from hemil.slide.stains import STANDARD_STAINS


@pytest.fixture(scope="session")
def make_slide():
    def make(folder, slide_id, tiles):
        strip, _ = write_strip(folder / f"{slide_id}.tiff", tiles)
        return PoolSlide(slide_id, strip.path, strip.mpp, strip.grid, STANDARD_STAINS)

    return make


@pytest.fixture(scope="session")
def slides(make_slide, tmp_path_factory):
    """65 tiles of 32 px on three slides."""
    folder = tmp_path_factory.mktemp("slides")
    counts = {"a": 5, "b": 30, "c": 30}
    return [make_slide(folder, name, drawn_tiles(n, 32, ord(name))) for name, n in counts.items()]


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """The first layer of a ResNet50 with random weights."""
    folder = tmp_path_factory.mktemp("encoders") / "start"
    return fetch(folder, kind="simsiam", init="random", layers=[1])
