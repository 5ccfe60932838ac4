"""Finding the strokes that are faint or broken, as a dry marker leaves them."""

from collections.abc import Iterator

import cv2
import numpy as np

from hemil.slide.colours import Colours, Plane, has_stain_hue, slopes
from hemil.slide.levels import Pixels
from hemil.slide.shapes import Mask, Pieces, box_round, closed, grown, opened, rim, under

STREAK_UM = 120
"""Streaks and their gaps are averaged over this width."""
MIN_BAND_UM = 150
MIN_DYE = 0.3
"""A stroke ends where it has less than this share of the dye in its plain parts."""
MAX_CROSS_GRAIN = 0.2
"""Slope along a streak against that across it. Muscle and collagen have more."""
MIN_STREAK = 4
"""Slope across a streak, in grey levels a pixel."""
N_SAMPLED = 5000


def find_dry_ink(colours: Colours, plain: Mask, picture: Pixels, mpp: float) -> tuple[Mask, Mask]:
    """Return the marks that are pen by their colour, and those that are by their streaks.

    `plain` is the ink found so far. `picture` may be finer than `colours`.
    """
    side, band = max(3, round(STREAK_UM / mpp) | 1), max(3, MIN_BAND_UM / mpp)
    box = box_round(opened(colours.chroma > 0.1, 3) | plain, 4 * side)
    search = _Search(colours[box], plain[box], side, band)
    coloured, streaky = np.zeros_like(plain), np.zeros_like(plain)
    coloured[box] = search.coloured()
    streaky[box] = search.streaky(under(picture, box, plain.shape))
    return coloured, streaky


class _Search:
    """Finds places that H&E does not explain, and follows the dye of each over the tissue."""

    def __init__(self, sharp: Colours, plain: Mask, side: int, band: float) -> None:
        self.sharp, self.plain, self.side, self.band = sharp, plain, side, band
        self.axes = [cv2.blur(axis, (side, side)) for axis in sharp.axes()]
        self.soft = Colours.from_axes(*self.axes)
        self.has_hue = has_stain_hue(self.soft)
        self.tissue = self.has_hue & (self.soft.chroma > 0.1) & ~plain

    def coloured(self) -> Mask:
        found = self._follow(self._red())
        for seeds in self._foreign():
            found = found | self._follow(seeds)
        # What is left of the plain ink is pink or violet, and known only where it lies on glass.
        rest = opened(self.plain & self.has_hue & ~grown(found, self.side), self.band)
        return found | self._follow(rest, like_stain=True)

    def streaky(self, picture: Pixels) -> Mask:
        """Find pen of any colour: along its streaks it is far calmer than tissue."""
        seeds = self.soft.chroma > 0.1
        if not seeds.any():
            return seeds
        box = box_round(seeds, 3)
        grey = cv2.cvtColor(under(picture, box, seeds.shape), cv2.COLOR_RGB2GRAY)
        zoom, window = (2, 3) if len(picture) > 2.5 * len(seeds) else (1, 5)
        height, width = seeds[box].shape
        grey = cv2.resize(grey, (zoom * width, zoom * height), interpolation=cv2.INTER_AREA)
        along, across = slopes(grey, (width, height), window)
        seeds[box] &= (along < MAX_CROSS_GRAIN * across) & (across > MIN_STREAK)
        # The edge of anything is calm along itself, for the width of a window. Without a margin,
        # half of that width would do at the picture's border.
        seeds = opened(np.pad(closed(seeds, 3), 1), max(self.band, 2 * window + 1))[1:-1, 1:-1]
        return grown(self._follow(seeds, like_stain=True), 1)

    def _red(self) -> Mask:
        darkness, chroma, hue = self.soft.darkness, self.soft.chroma, self.soft.hue
        red = (hue > -75) & (hue < -34) & (chroma > 0.8 * darkness) & (chroma > 0.12)
        if not (red := opened(red, self.band)).any():
            return red
        deep = (chroma > 1) | (chroma > 0.7) & (hue < -42)
        # Faded eosin is as red as faint ink, but haematoxylin makes its hue vary.
        wander = cv2.blur(np.abs(self.sharp.hue - hue) * self.sharp.chroma, (5, 5))
        return opened(red & (deep | (hue < -48) & (wander < 2 * chroma)), self.band)

    def _foreign(self) -> Iterator[Mask]:
        """Yield the grey marks, then those from yellow to orange, the blue and the green."""
        darkness, chroma, hue = self.soft.darkness, self.soft.chroma, self.soft.hue
        foreign = opened(~self.has_hue & ((chroma > 0.1) | (darkness > 0.25)), self.band)
        if foreign.any():
            grey = chroma < 0.3 * darkness
            yield opened(foreign & grey & (darkness < 2.5), self.band)
            for low, high in ((-180, -65), (-65, 100), (100, 181)):
                yield opened(foreign & ~grey & (hue >= low) & (hue < high), self.band)

    def _follow(self, seeds: Mask, *, like_stain: bool = False) -> Mask:
        if not seeds.any():
            return seeds
        amount, least = self._amount_of_dye(seeds, like_stain)
        # A stroke keeps its width, which like colours in the tissue beside it do not have.
        width = 2 * seeds.sum() / max(1, rim(seeds).sum())
        band = opened(closed(amount > least, self.side), max(self.band, 0.6 * width))
        pieces = Pieces(band | seeds)
        chosen = pieces.count(seeds) > 0.02 * pieces.area
        if like_stain:
            chosen &= pieces.extent**2 > 2.5 * pieces.area
        return pieces.select(chosen)

    def _amount_of_dye(self, seeds: Mask, like_stain: bool) -> tuple[Plane, float]:
        """Return the amount of the seeds' dye (1 in them), and the least that is not tissue.

        A matched filter: the mix of channels that sees most of the dye and least of the tissue.
        """
        dye = np.median(self._sample(seeds), axis=0)
        others = self._sample(self.tissue & ~grown(seeds, self.side))
        weights, usual = dye / (dye @ dye), np.zeros((1, 3))
        for _ in range(3 if len(others) else 0):
            # The stroke may run on over the tissue, so the part most like it is left out.
            likeness = others @ weights
            usual = others[likeness <= np.percentile(likeness, 65)]
            # A dye like the stains shows only as more of them than is usual.
            spread = usual - usual.mean(axis=0) if like_stain else usual
            weights = np.linalg.solve(spread.T @ spread / len(usual) + 1e-4 * np.eye(3), dye)
            weights /= weights @ dye
        mean, deviation = (usual @ weights).mean(), (usual @ weights).std()
        amount = cv2.transform(cv2.merge(self.axes), weights[None])
        return amount, float(max(MIN_DYE + like_stain * mean, mean + 4 * deviation))

    def _sample(self, where: Mask) -> np.ndarray:
        places = np.flatnonzero(where)
        places = places[:: 1 + len(places) // N_SAMPLED]
        return np.stack([axis.take(places) for axis in self.axes], axis=1, dtype=np.float64)
