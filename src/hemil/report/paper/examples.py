"""Example tiles of each tissue class: from outlines, from slide labels, or from a folder."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.evaluate.lesions import LESION_COVER, NO_COVER
from hemil.evaluate.localisation import read_lesions
from hemil.slide import tile_cover
from hemil.store import Bag, Results, read_bag

TILES_PER_CLASS = 40
TILES_PER_SLIDE = 4
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
OUTSIDE = "other tissue"


@dataclass(frozen=True)
class Example:
    slide: SlideRow
    features: np.ndarray
    corner: tuple[int, int] | None
    size: float | None


class SlideExamples:
    """Draws tiles from the slides' stored bags, with the same luck for each encoder."""

    def __init__(self, study: Study, config: Config, results: Results) -> None:
        self._study, self._results, self._seed = study, results, config.evaluation.seed
        slides = [slide for slide in study.slides if slide.outcome is not None]
        order = np.random.default_rng(self._seed).permutation(len(slides))
        # Test slides come first, as no encoder has seen them.
        self._slides = sorted((slides[i] for i in order), key=lambda slide: slide.is_training)
        self._lesions = partial(
            read_lesions, study, results=results, classes=config.evaluation.lesion_classes
        )
        self.outlined = any(
            not isinstance(truth := self._lesions(slide), str) and truth[0]
            for slide in self._slides
            if slide.annotation
        )

    def draw(self, encoder: str) -> dict[str, list[Example]]:
        """Return up to `TILES_PER_CLASS` tiles a class, a few from each slide."""
        found: dict[str, list[Example]] = defaultdict(list)
        for number, slide in enumerate(self._slides):
            path = self._results.bag(encoder, slide.slide_id)
            wanted = [name for name in self._classes(slide) if len(found[name]) < TILES_PER_CLASS]
            if not wanted or not path.exists():
                continue
            bag = read_bag(path)
            rng = np.random.default_rng([self._seed, number])
            for name, rows in self._sort_tiles(slide, bag).items():
                room = min(TILES_PER_SLIDE, TILES_PER_CLASS - len(found[name]))
                for row in rng.permutation(rows)[:room]:
                    corner = None if bag.coords is None else tuple(bag.coords[row].tolist())
                    found[name].append(Example(slide, bag.features[row].copy(), corner, bag.step))
        return {name: found[name] for name in sorted(found) if found[name]}

    def _classes(self, slide: SlideRow) -> list[str]:
        """Return the classes that a slide may hold; a lesion's comes first."""
        if not self.outlined:
            return [f"{slide.outcome} slides"]
        has_lesions = slide.annotation and self._study.positive in (None, slide.outcome)
        return [f"{slide.outcome} lesions", OUTSIDE] if has_lesions else [OUTSIDE]

    def _sort_tiles(self, slide: SlideRow, bag: Bag) -> dict[str, np.ndarray]:
        name = self._classes(slide)[0]
        if not self.outlined:
            return {name: np.arange(len(bag.features))}
        truth = self._lesions(slide)
        if isinstance(truth, str) or bag.coords is None or bag.step is None:
            return {}
        cover = tile_cover(truth[0], bag.coords, bag.step)
        tiles = {OUTSIDE: np.flatnonzero(cover <= NO_COVER)}
        return {name: np.flatnonzero(cover >= LESION_COVER)} | tiles


def read_example_folder(folder: Path, size_px: int, seed: int) -> dict[str, np.ndarray]:
    """Return up to `TILES_PER_CLASS` images of each subfolder, resized to a tile."""
    tiles = {}
    for subfolder in sorted(folder.glob("[!.]*/")):
        paths = sorted(p for p in subfolder.glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
        chosen = np.random.default_rng(seed).permutation(len(paths))[:TILES_PER_CLASS]
        if paths:
            tiles[subfolder.name] = np.stack([_read_tile(paths[i], size_px) for i in chosen])
    if len(tiles) < 2:
        raise HemilError(
            f"`paper.example_tiles` is {folder}, which has {len(tiles)} subfolder(s) of images. "
            f"Give a folder with one for each of two or more classes ({', '.join(IMAGE_SUFFIXES)})."
        )
    return tiles


def _read_tile(path: Path, size_px: int) -> np.ndarray:
    try:
        with Image.open(path) as image:
            on_white = Image.new("RGBA", image.size, "white")
            on_white.alpha_composite(image.convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise HemilError(f"The example tile {path} cannot be read ({error}). Remove it.") from None
    return np.asarray(on_white.convert("RGB").resize((size_px, size_px), Image.Resampling.BILINEAR))


def embed_examples(tiles: dict[str, np.ndarray], encoder: Path) -> dict[str, np.ndarray]:
    from hemil.encode import load_encoder

    loaded = load_encoder(encoder, threads=int(os.environ.get("OMP_NUM_THREADS") or 1))
    return {name: loaded.embed(pixels) for name, pixels in tiles.items()}
