"""PatchCamelyon patches for `centres.py`: their centres, and slides and bags made of them."""

import io
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hemil.encode.simsiam import PoolSlide
from hemil.slide import TileGrid
from hemil.slide.stains import fit_stains, optical_density
from hemil.store import Bag

CENTRES = ("purple", "pink")
MPP = 0.972
PATCHES_A_SLIDE = 64
TUMOUR_SHARE = 0.4


class Patches(NamedTuple):
    is_tumour: np.ndarray
    is_training: np.ndarray
    centres: np.ndarray
    """Empty for a patch that is left out."""

    def of(self, centre: str) -> np.ndarray:
        return np.isin(self.centres, CENTRES if centre == "both" else centre)

    def split(self, source: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the patches that are learnt from, and those that are scored."""
        learnt = self.of(source) & self.is_training
        return learnt, self.of("both") & ~(learnt if self.is_training.all() else self.is_training)


def read_patches(archive: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels of a zip of `normal/` and `tumor/` pictures, and which are tumour."""
    with zipfile.ZipFile(archive) as source:
        names = sorted(name for name in source.namelist() if not name.endswith("/"))
        pixels = [Image.open(io.BytesIO(source.read(name))).convert("RGB") for name in names]
    return np.stack(pixels), np.array([name.startswith("tumor") for name in names])


def hues(patch: np.ndarray) -> np.ndarray:
    """The shares of red and blue in the density of the darkest and the palest stained pixels."""
    density = optical_density(patch[::2, ::2].reshape(-1, 3)) + 1e-3
    total = density.sum(1)
    stained = density[total.argsort()[-max(50, (total > 0.45).sum()) :]]
    quarter = len(stained) // 4
    ends = np.array([stained[-quarter:].mean(0), stained[:quarter].mean(0)])
    return (ends / ends.sum(1, keepdims=True))[:, [0, 2]].ravel()


def find_centres(pixels: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Name each patch's centre by its colour, from the training patches and with no labels."""
    colours = np.array([hues(patch) for patch in pixels])
    model = make_pipeline(StandardScaler(), KMeans(2, n_init=5, random_state=0))
    groups = model.fit(colours[is_training]).predict(colours)
    # Purple absorbs less blue than pink does.
    return np.where(groups == model[-1].cluster_centers_[:, 1].argmin(), *CENTRES)


def write_slides(folder: Path, pixels: np.ndarray) -> list[PoolSlide]:
    """Write one centre's patches in strips, without loss, each with its own stain matrix."""
    folder.mkdir(parents=True, exist_ok=True)
    side, slides = pixels.shape[1], []
    for number, tiles in enumerate(np.array_split(pixels, -(-len(pixels) // PATCHES_A_SLIDE))):
        path = folder / f"{folder.name}-{number}.tiff"
        tifffile.imwrite(path, np.hstack(tiles), tile=(side, side), photometric="rgb")
        grid = TileGrid(np.arange(len(tiles))[:, None] * [side, 0], side, side)
        slides.append(PoolSlide(path.stem, path, MPP, grid, fit_stains(tiles[:, ::4, ::4]).stains))
    return slides


def draw_bags(
    features: np.ndarray, is_tumour: np.ndarray, n_bags: int, seed: int
) -> Iterator[tuple[Bag, bool]]:
    """Yield bags of 24 to 72 tiles, and whether each has a lesion, which has 2 to 16.

    A patch comes again only when all of its class are used.
    """
    random = np.random.default_rng(seed)

    def endless(rows: np.ndarray) -> Iterator[np.ndarray]:
        while True:
            yield from rows[random.permutation(len(rows))]

    def nearest_first(cells: np.ndarray, to: np.ndarray) -> np.ndarray:
        return cells[(np.hypot(*(cells - to).T) + random.random(len(cells))).argsort()]

    normal, tumour = endless(features[~is_tumour]), endless(features[is_tumour])
    for has_lesion in random.permutation(n_bags) < TUMOUR_SHARE * n_bags:
        cells = nearest_first(np.argwhere(np.ones((13, 13))), np.array([6, 6]))
        cells = cells[: random.integers(24, 73)]
        cells = nearest_first(cells, random.choice(cells))
        n_lesion = round(2 ** random.uniform(1, 4)) if has_lesion else 0
        rows = [*islice(tumour, n_lesion), *islice(normal, len(cells) - n_lesion)]
        order = np.lexsort(cells.T)
        yield Bag(np.array(rows)[order], cells[order], 1), bool(has_lesion)
