"""Fig. 2: tiles beside their haematoxylin, eosin and grey views."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hemil.report.figures.style import short
from hemil.report.paper.examples import Example
from hemil.slide import open_slide, read_stains
from hemil.slide.stains import densities, fit_stains, optical_density
from hemil.store import Results

TITLES = ("(a) Original", "(b) Haematoxylin", "(c) Eosin", "(d) Grey")
N_CANDIDATES = 4


def stain_views(pixels: np.ndarray, stains: np.ndarray) -> list[np.ndarray]:
    """Return a tile's H and E images (Eq. 8) and its grey one, each one channel of 0 to 255."""
    amounts = densities(optical_density(pixels).reshape(-1, 3), stains)
    h, e = 255 * np.exp(-amounts.T).reshape(2, *pixels.shape[:2])
    return [h, e, np.asarray(Image.fromarray(pixels).convert("L"))]


def read_example(
    examples: list[Example], size_px: int, results: Results
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the best-filled of a class's first few tiles, with its slide's stain matrix."""
    tiles: list[tuple[np.ndarray, str]] = []
    for example in examples:
        slide = example.slide
        if len(tiles) < N_CANDIDATES and slide.path and example.corner and example.size:
            if not results.tiles(slide.slide_id).exists():
                continue  # Imported features can outlive a slide that is unusable.
            with open_slide(slide.path, slide.mpp) as opened:
                tile = opened.read_region(*example.corner, size_px, size_px, example.size / size_px)
            tiles.append((tile, slide.slide_id))
    if not tiles:
        return None
    pixels, slide_id = min(tiles, key=lambda tile: np.percentile(tile[0], 75))
    # A study with no SimSiam may have fitted no matrices.
    path = results.stains(slide_id)
    return pixels, read_stains(path) if path.exists() else fit_stains(pixels).stains


def draw_separation(tiles: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9, 2.2 * len(tiles) + 0.3), layout="compressed")
    grid = figure.subplots(len(tiles), 4, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, (name, (pixels, stains)) in zip(grid, tiles.items(), strict=True):
        row[0].set_ylabel(short(name, 26))
        for axes, view in zip(row, [pixels, *stain_views(pixels, stains)], strict=True):
            axes.imshow(view, cmap="gray", vmin=0, vmax=255)
            axes.spines[:].set_visible(True)
    for axes, title in zip(grid[0], TITLES, strict=True):
        axes.set_title(title)
    return figure
