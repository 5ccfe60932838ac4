"""Fig. 2: tiles beside their haematoxylin, eosin and grey views."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hemil.report.paper.examples import Example
from hemil.slide import open_slide, read_stains
from hemil.slide.stains import densities, fit_stains, optical_density
from hemil.store import Results
from hemil.wording import shortened

TITLES = ("(a) Original", "(b) Haematoxylin", "(c) Eosin", "(d) Grey")
N_CANDIDATES = 12


def stain_views(pixels: np.ndarray, stains: np.ndarray) -> list[np.ndarray]:
    """Return a tile's H and E images (Eq. 8) and its grey one, each one channel of 0 to 255."""
    amounts = densities(optical_density(pixels).reshape(-1, 3), stains)
    h, e = 255 * np.exp(-amounts.T).reshape(2, *pixels.shape[:2])
    return [h, e, np.asarray(Image.fromarray(pixels).convert("L"))]


def read_example(
    examples: list[Example], size_px: int, results: Results
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a tile and its slide's stain matrix: of the first few, the richest in both stains."""
    tiles: list[tuple[np.ndarray, np.ndarray]] = []
    for example in examples:
        slide, corner, size = example.slide, example.corner, example.size
        # Imported features may come with no slide, or with one that is unusable.
        if not (slide.path and corner and size and results.tiles(slide.slide_id).exists()):
            continue
        with open_slide(slide.path, slide.mpp) as opened:
            pixels = opened.read_region(*corner, size_px, size_px, size / size_px)
        path = results.stains(slide.slide_id)
        tiles.append((pixels, read_stains(path) if path.exists() else fit_stains(pixels).stains))
        if len(tiles) == N_CANDIDATES:
            break
    return min(tiles, key=lambda t: max(v.mean() for v in stain_views(*t)[:2]), default=None)


def draw_separation(tiles: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9, 2.2 * len(tiles) + 0.3), layout="compressed")
    grid = figure.subplots(len(tiles), 4, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, (name, (pixels, stains)) in zip(grid, tiles.items(), strict=True):
        row[0].set_ylabel(shortened(name, 26))
        for axes, view in zip(row, [pixels, *stain_views(pixels, stains)], strict=True):
            axes.imshow(view, cmap="gray", vmin=0, vmax=255)
            axes.spines[:].set_visible(True)
    for axes, title in zip(grid[0], TITLES, strict=True):
        axes.set_title(title)
    return figure
