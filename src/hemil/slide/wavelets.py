"""Halving a JPEG 2000 tile without decoding its finest wavelet level.

The decoder has no option for that, so it is given a header that describes the coarser levels alone.
"""

import struct
from collections.abc import Iterator

import cv2
import numpy as np

from hemil.slide.levels import Pixels

_SIZ, _COD, _COC, _POC, _SOT, _SOD = 0x51, 0x52, 0x53, 0x5F, 0x90, 0x93
_LRCP, _RLCP, _RPCL = 0, 1, 2
_LOSSY_9_7 = 0

# The coarser levels' picture is centred on the even pixels. These taps move it a quarter of its
# pixel, to where an average lies. They are fitted on scans at 20x and 40x to give it the average's
# contrast in fine detail too, since models notice blur.
_HALVING = np.array([0.0206, -0.114, 0.8701, 0.2771, -0.0616, 0.0078], np.float32)
# The 9/7 synthesis filter, for a subsampled plane whose values the decoder has each repeated.
_DOUBLING = np.array([-0.0912718, 0.0337283, 0.5575435, 0.5575435, 0.0337283, -0.0912718], "f4")


def without_finest_level(stream: bytes) -> bytes | None:
    """Return a codestream of half the size, or `None` unless its finest level is stored last.

    Lossless streams give `None` too: without their finest level they are too far from an average.
    """
    header, end, in_tile = [stream[:2]], 2, False
    for marker, segment in _segments(stream):
        in_tile |= marker == _SOT
        if marker == _POC or (in_tile and marker in (_COD, _COC)):
            return None
        if not in_tile:
            end += 4 + len(segment)
            if (halved := _halve_segment(marker, segment)) is None:
                return None
            header += [struct.pack(">BBH", 0xFF, marker, 2 + len(halved)), halved]
    return b"".join([*header, stream[end:]])


def _segments(stream: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and content of each segment of the main header and the first tile's."""
    at = 2
    while (marker := stream[at + 1]) != _SOD:
        end = at + 2 + int.from_bytes(stream[at + 2 : at + 4])
        yield marker, stream[at + 4 : end]
        at = end


def _halve_segment(marker: int, segment: bytes) -> bytes | None:
    if marker == _SIZ:
        width, height, left, top, tile_width, tile_height = struct.unpack_from(">6I", segment, 2)
        is_8_bit_colour = segment[36::3] == b"\7\7\7"
        if left or top or tile_width < width or tile_height < height or not is_8_bit_colour:
            return None
        size = -(-width // 2), -(-height // 2)
        return segment[:2] + struct.pack(">8I", *size, 0, 0, *size, 0, 0) + segment[34:]
    if marker == _COD:
        order, n_layers = struct.unpack_from(">BH", segment, 1)
        if order not in (_RLCP, _RPCL) and (order, n_layers) != (_LRCP, 1):
            return None
    elif marker != _COC:
        return segment
    style, at = (segment[0], 5) if marker == _COD else (segment[1], 2)
    if not (n_levels := segment[at]) or segment[at + 4] != _LOSSY_9_7:
        return None
    has_precincts = style & 1  # Then the segment ends in one size a level.
    return segment[:at] + bytes([n_levels - 1]) + segment[at + 1 : len(segment) - has_precincts]


def as_averaged(coarse: Pixels, chroma_steps: tuple[int, int]) -> Pixels:
    """Make the RGB of the coarser levels into that of a whole decode, averaged two by two."""

    def filtered(planes: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
        return cv2.sepFilter2D(
            planes, -1, across, down, anchor=(2, 2), borderType=cv2.BORDER_REFLECT
        )

    if chroma_steps == (1, 1):
        return filtered(coarse, _HALVING, _HALVING)
    luma, *chroma = cv2.split(cv2.cvtColor(coarse, cv2.COLOR_RGB2YCrCb))
    taps = [_HALVING if step == 1 else _DOUBLING for step in chroma_steps]
    planes = [filtered(luma, _HALVING, _HALVING), *(filtered(each, *taps) for each in chroma)]
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2RGB)
