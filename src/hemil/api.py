"""The Python API: the workflow's steps for one slide at a time, in memory."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hemil import encode, slide
from hemil.config import EncoderSettings, MaskSettings, TileSettings
from hemil.errors import HemilError, UnusableSlide
from hemil.store import Bag, Prediction

if TYPE_CHECKING:
    from hemil.mil import Model


def usable_threads(threads: int | None) -> int:
    """Return `threads`, or else the number of cores that this process may use."""
    if threads is not None:
        return max(1, threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_colour_rule(model: "Model") -> None:
    if model.encoder_folder and model.colour_rule != slide.COLOUR_RULE:
        raise HemilError(
            f"The model was trained with the colour rule '{model.colour_rule}', but this hemil "
            f"reads slides by '{slide.COLOUR_RULE}'. Use the hemil that trained it."
        )


def scale_for(path: Path | None, mpp: float | None) -> float | None:
    """Return `mpp` for a slide that states no plausible scale. Any other keeps its own."""
    from hemil.slide.reader import lacks_scale

    return mpp if path and mpp is not None and lacks_scale(path) else None


def tile_slide(opened: "slide.Slide", *, mask: str = "tissue", **tiles: float) -> "slide.TileGrid":
    """Find a slide's tissue and tiles. `size_px` and `mpp` are as in the config's `tiles`."""
    settings = TileSettings.model_validate(tiles), MaskSettings.model_validate({"method": mask})
    return slide.tile_slide(opened, *settings)


def load_encoder(
    source: str | Path | dict[str, Any] = "imagenet", *, threads: int | None = None
) -> encode.Encoder:
    """Load an encoder's folder, or fetch one that needs no training from its config entry."""
    threads = usable_threads(threads)
    if isinstance(source, Path) or (isinstance(source, str) and Path(source).is_dir()):
        return encode.load_encoder(Path(source), threads=threads)
    settings = EncoderSettings.model_validate(source)
    if settings.kind == "simsiam":
        raise HemilError("SimSiam is trained by a run. Load its folder, results/encoders/simsiam.")
    with tempfile.TemporaryDirectory() as scratch:
        encode.fetch_encoder(settings, Path(scratch, "encoder"))
        return encode.load_encoder(Path(scratch, "encoder"), threads=threads)


def embed_slide(encoder: encode.Encoder, opened: "slide.Slide", grid: "slide.TileGrid") -> Bag:
    """Return the features and positions of a slide's tiles."""
    (bag,) = encoder.embed_slides([encode.SlideTiles(opened.path, opened.mpp, grid)])
    if isinstance(bag, UnusableSlide):
        raise bag
    return bag


def load_bag(path: str | Path) -> Bag:
    """Read one of hemil's bags, or a feature file of CLAM, Trident or STAMP."""
    from hemil.encode.feature_files import import_features

    return import_features(Path(path))


def predict(
    model: "Model", *paths: str | Path, mpp: float | None = None, threads: int | None = None
) -> list[Prediction]:
    """Tile, embed and predict slides as the model's training run did. `mpp` fills a gap only."""
    if model.encoder_folder is None:
        raise HemilError("This model learnt from imported features: call `model.predict(bag)`.")
    check_colour_rule(model)
    encoder = load_encoder(model.encoder_folder, threads=threads)
    predictions = []
    for path in paths:
        with slide.open_slide(Path(path), scale_for(Path(path), mpp)) as opened:
            grid = slide.tile_slide(opened, model.tiles, model.mask)
            predictions.append(model.predict(embed_slide(encoder, opened, grid)))
    return predictions
