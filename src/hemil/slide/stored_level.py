"""The fast path: a grid of stored tiles, decoded directly."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
from jaxtyping import Int64

from hemil.errors import UnusableSlide
from hemil.slide.colour_spaces import Samples, bits_used, looks_ycbcr, to_8_bits
from hemil.slide.encodings import Claim, Encoded, Size
from hemil.slide.faults import blame_slide
from hemil.slide.levels import WHITE, Level, Pixels, Pyramid, Window
from hemil.slide.scale import Scale

MAX_STORED_BYTES = 3 * 16384**2
KEPT_PX = 2048**2
"""A stored tile larger than this is kept after use, since reads would ask for it many times."""
N_EXAMPLES, N_CANDIDATES = 4, 64
# OpenSlide paints with Cairo, which interpolates in 128ths of a pixel.
_SUBPIXELS = 128

Span = tuple[int, int, float]
"""Along one axis: the first pixel needed, how many, and the fraction to shift by."""


def check_stored_size(size: Size, bytes_per_pixel: int) -> None:
    """Refuse an image that must be decoded in pieces too large to hold."""
    if math.prod(size) > (limit := MAX_STORED_BYTES // max(3, bytes_per_pixel)):
        raise UnusableSlide(
            f"The image is stored in pieces of {math.prod(size):,} pixels, over the limit of "
            f"{limit:,} that are read at once. Save it in tiles, for example with "
            "`vips tiffsave IN OUT.tif --tile --pyramid`."
        )


class StoredLevel(Level):
    """A level whose tiles, or strips, are numbered row by row."""

    header_says_ycbcr = False

    def __init__(
        self, path: Path, size: Size, stored: Size, n_bytes: Int64[np.ndarray, " tile"]
    ) -> None:
        self.width, self.height = size
        self.stored_width, self.stored_height = stored
        self.downsample = 1.0
        self._path, self._n_bytes, self._base = path, n_bytes, self
        self._is_stored = (n_bytes > 0).tobytes()  # Faster to index than an array.
        self._n_columns = math.ceil(self.width / self.stored_width)
        self._is_ycbcr: dict[Claim, bool] = {}
        self._kept: dict[tuple[int, int], Pixels] = {}
        self._lock = Lock()

    @property
    def size(self) -> Size:
        return self.width, self.height

    @abstractmethod
    def _load(self, index: int) -> Encoded:
        """Read a stored tile from the file."""

    def _to_rgb(self, samples: Samples) -> Pixels:
        """Resolve whatever 8-bit samples hold besides red, green and blue."""
        return samples

    def pyramid(self, others: Iterable["StoredLevel"], mpp_xy: Scale | None) -> Pyramid:
        """Return this level, with those of `others` that are its reduced copies."""
        copies = {}
        for level in others:
            stored = level.stored_width, level.stored_height
            if downsample := downsample_of(level.size, stored, self.size):
                level.downsample, level._base = downsample, self
                copies[downsample] = level
        levels: list[Level] = [self, *(copies[downsample] for downsample in sorted(copies))]
        bounds = (0, 0, self.width, self.height)
        return Pyramid(levels, self.width, self.height, bounds, mpp_xy, "", self.forget)

    def stored_tiles(self, window: Window) -> list[int]:
        return [index for index, _, _ in self._pieces(self._spans(window), window.shrink)]

    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        (_, width, part_x), (_, height, part_y) = spans = self._spans(window)
        pixels: Pixels = np.empty((height, width, 3), np.uint8)
        pixels.fill(WHITE)
        for index, source, target in self._pieces(spans, window.shrink):
            stored = decoded[index] if decoded else self.decode(index, window.shrink)
            pixels[target] = stored[source]
        if part_x or part_y:
            # The corner lies between this level's pixels. Interpolate there, as OpenSlide does.
            kernel = np.outer([1 - part_y, part_y], [1 - part_x, part_x])
            pixels = cv2.filter2D(pixels, -1, kernel, anchor=(0, 0))
        return pixels[: window.height, : window.width]

    def decode(self, index: int, shrink: int) -> Pixels:
        if self.stored_width * self.stored_height <= KEPT_PX:
            return self._decode(index, shrink)
        with self._lock:
            if (pixels := self._kept.get((index, shrink))) is not None:
                return pixels
            if len(self._n_bytes) == 1:  # Threads would each decode the whole image.
                self.forget()
                return self._kept.setdefault((index, shrink), self._decode(index, shrink))
        pixels = self._decode(index, shrink)
        self._kept = {(index, shrink): pixels}
        return pixels

    def _decode(self, index: int, shrink: int) -> Pixels:
        try:
            tile = self._load(index)
            samples = tile.decode(self._holds_ycbcr(tile), shrink)
            width, height = self._extent(index)
            if samples.shape[0] * shrink < height or samples.shape[1] * shrink < width:
                raise ValueError("it is smaller than the header says")
            return self._to_rgb(self._to_8_bits(samples))
        except Exception:
            with self._blame(index):  # Too slow to set up for every tile.
                raise

    def _to_8_bits(self, samples: Samples) -> Samples:
        return samples if samples.dtype == np.uint8 else to_8_bits(samples, self._base._bits)

    @cached_property
    def _bits(self) -> int:
        return bits_used(list(self._examples()))

    def holds_rgb_planes(self) -> bool:
        """Whether the planes of a JPEG 2000 level are RGB as they are stored."""
        for index in np.flatnonzero(self._n_bytes)[:1]:
            with self._blame(index):
                tile = self._load(index)
                return not (tile.is_subsampled or self._holds_ycbcr(tile))
        return False

    def without_finest_wavelets(self) -> Level | None:
        if self.stored_width % 2 == self.stored_height % 2 == 0:
            for index in np.flatnonzero(self._n_bytes)[:1]:
                # Damage counts only in a tile that is needed.
                with suppress(UnusableSlide), self._blame(index):
                    return self if self._load(index).can_skip_wavelets else None
        return None

    def _holds_ycbcr(self, tile: Encoded) -> bool:
        """Converters write wrong headers and wrong markers. Where they differ, the pixels tell."""
        claim = tile.claim
        if claim.ycbcr == self.header_says_ycbcr:
            return self.header_says_ycbcr
        if claim not in self._is_ycbcr:
            said = bool(claim.ycbcr) if claim.firm else self.header_says_ycbcr
            examples, seen = [], None
            for example in self._examples(claim):
                examples.append(self._to_8_bits(example)[..., :3])
                # One tile is enough to bear out what is said, but not to overrule it.
                if (seen := looks_ycbcr(examples)) == said:
                    break
            if not examples:
                seen = looks_ycbcr([self._to_8_bits(tile.decode())[..., :3]])
            self._is_ycbcr[claim] = said if seen is None else seen
        return self._is_ycbcr[claim]

    def _detailed_tiles(self) -> list[int]:
        """Number some stored tiles, first those that compress worst and so show most."""
        order = np.random.default_rng(0).permutation(np.flatnonzero(self._n_bytes))
        return order[np.argsort(-self._n_bytes[order], kind="stable")][:N_CANDIDATES].tolist()

    def detailed_windows(self, n_windows: int, most_px: int) -> list[Window]:
        """Return windows on the middles of such tiles, for the finest level."""
        windows, indices = [], self._detailed_tiles()
        if len(indices) > n_windows and len(set(self._n_bytes[indices[:n_windows]])) == 1:
            # Lengths that are all alike say nothing.
            indices.sort(key=lambda index: -self._decode(index, 1)[::4, ::4, 1].std())
        for index in indices[:n_windows]:
            (x, y), (width, height) = self._corner(index), self._extent(index)
            # A strip may be one row high.
            w, h = min(width, most_px), min(max(height, 128), most_px, self.height - y)
            windows.append(Window(x + (width - w) // 2, y + max(0, height - h) // 2, w, h))
        return windows

    def forget(self) -> None:
        """Free the large tile that is kept."""
        self._kept = {}

    def _examples(self, claim: Claim | None = None) -> Iterator[Samples]:
        """Yield small copies of a few tiles as they are stored, and none that is only black."""

        def examples() -> Iterator[Samples]:
            for index in self._detailed_tiles():
                with self._blame(index):
                    tile = self._load(index)
                    if claim in (None, tile.claim):
                        width, height = self._extent(index)
                        step = math.ceil(math.sqrt(width * height / KEPT_PX))
                        yield np.ascontiguousarray(tile.decode()[:height:step, :width:step])

        return islice(filter(np.any, examples()), N_EXAMPLES)

    def _corner(self, index: int) -> tuple[int, int]:
        row, column = divmod(index, self._n_columns)
        return column * self.stored_width, row * self.stored_height

    def _extent(self, index: int) -> Size:
        x, y = self._corner(index)
        return min(self.stored_width, self.width - x), min(self.stored_height, self.height - y)

    def _blame(self, index: int) -> AbstractContextManager[None]:
        x, y = (round(place * self.downsample) for place in self._corner(index))
        return blame_slide(self._path, f"decode the stored tile at x={x}, y={y}")

    def _spans(self, window: Window) -> tuple[Span, Span]:
        x, y, width, height, shrink = window
        return _span(x, width, self.downsample, shrink), _span(y, height, self.downsample, shrink)

    def _pieces(
        self, spans: tuple[Span, Span], shrink: int
    ) -> list[tuple[int, tuple[slice, slice], tuple[slice, slice]]]:
        """Return each stored tile under a window, with the part used and where that goes."""
        (x, width, _), (y, height, _) = spans
        columns = _cuts(x, width, self.stored_width, self.width, shrink)
        rows = _cuts(y, height, self.stored_height, self.height, shrink)
        return [
            (index, (source_y, source_x), (target_y, target_x))
            for row, source_y, target_y in rows
            for column, source_x, target_x in columns
            # Scanners leave out the tiles that they did not scan.
            if self._is_stored[index := row * self._n_columns + column]
        ]


# Tiles lie on a lattice, so the same few spans come again and again.
@lru_cache(maxsize=4096)
def _span(corner: int, length: int, downsample: float, shrink: int) -> Span:
    position = corner / (downsample * shrink)
    if shrink > 1:  # Interpolating would blur more than it does at full size.
        position = round(position)
    start, part = divmod(math.floor(position * _SUBPIXELS), _SUBPIXELS)
    return start, length + (part > 0), part / _SUBPIXELS


@lru_cache(maxsize=4096)
def _cuts(
    start: int, length: int, step: int, limit: int, shrink: int
) -> list[tuple[int, slice, slice]]:
    """Cut a span at the stored tiles' edges: (tile, its part, the place of that in the span)."""
    step //= shrink
    position, end = max(start, 0), min(start + length, math.ceil(limit / shrink))
    cuts = []
    while position < end:
        tile, inside = divmod(position, step)
        count = min(step - inside, end - position)
        place = position - start
        cuts.append((tile, slice(inside, inside + count), slice(place, place + count)))
        position += count
    return cuts


def downsample_of(size: Size, stored: Size, base: Size) -> float | None:
    """Return an image's downsample, if it has the shape of a reduced copy of `base`."""
    x, y = base[0] / size[0], base[1] / size[1]
    if x <= 1 and y <= 1:
        return None
    slope = base[1] / base[0]
    has_shape = abs(size[0] * slope - size[1]) <= 1 + slope
    if not (has_shape and abs(base[0] / max(1, round(x)) - size[0]) < 1):
        # Some writers pad each level to whole tiles, so that its size overstates its scale.
        factors = [
            factor
            for factor in (2**power for power in range(1, 20))
            if size
            == tuple(math.ceil(b / factor / n) * n for b, n in zip(base, stored, strict=True))
        ]
        if factors:  # A level of one tile could be at many.
            return factors[0] if len(factors) == 1 else None
    return (x + y) / 2 if has_shape else None
