"""One stored tile, still compressed: what it says of its own colours, and its decoder."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import cv2
import imagecodecs
import simplejpeg

from hemil.slide.colour_spaces import Samples, from_ycbcr
from hemil.slide.wavelets import as_averaged, without_finest_level

Size = tuple[int, int]
"""Width and height."""

START_OF_JPEG, START_OF_JPEG2000 = b"\xff\xd8", b"\xff\x4f\xff\x51"
END_OF_IMAGE = b"\xff\xd9"
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_JFIF_MARKER, _ADOBE_MARKER, _SCAN_MARKER = 0xE0, 0xEE, 0xDA
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS_MARKER = 0xC3
_MAX_LIKE_PADDING = 8
"""So many bytes of a JPEG's own data may equal the padding after them."""


class Claim(NamedTuple):
    """Whether a stream says that its planes are YCbCr."""

    ycbcr: bool | None
    firm: bool = False
    """Whether that outweighs the file's header, where the pixels show nothing."""


class Encoded(ABC):
    claim: Claim
    is_subsampled = False

    @property
    def can_skip_wavelets(self) -> bool:
        """Whether a `shrink` of 2 leaves the finest wavelet level undecoded."""
        return False

    @abstractmethod
    def decode(self, ycbcr: bool = False, shrink: int = 1) -> Samples:
        """Return the samples, converted to RGB if they are `ycbcr`."""


class Plain(Encoded):
    """A tile whose compression knows nothing of colour spaces."""

    def __init__(self, decode: Callable[[], Samples], ycbcr: bool | None = None) -> None:
        self._decode, self.claim = decode, Claim(ycbcr)

    def decode(self, ycbcr: bool = False, shrink: int = 1) -> Samples:
        return from_ycbcr(self._decode()) if ycbcr else self._decode()


class Jpeg(Encoded):
    """A JPEG stream of three planes, whose tables may be stored apart."""

    def __init__(
        self, stream: bytes, most: Size, tables: bytes = b"", by_aperio: bool = False
    ) -> None:
        if not stream.startswith(START_OF_JPEG):
            raise ValueError("not a JPEG stream")
        scan = _segment_starts(stream)[-1]
        header = self._header = _jpeg_header(tables, stream[:scan], by_aperio)
        # Writers may round a strip up to whole blocks.
        _check_size(header.size, (most[0] + 15, most[1] + 15))
        self.claim, self._scans = header.claim, stream[scan:]

    def decode(self, ycbcr: bool = False, shrink: int = 1) -> Samples:
        segments, (width, height), bits, is_lossy, _ = self._header
        transform = b"\1" if ycbcr and is_lossy else b"\0"
        stream = b"".join([START_OF_JPEG, _ADOBE, transform, segments, self._scans])
        height, width = math.ceil(height / shrink), math.ceil(width / shrink)
        if bits != 8 or not is_lossy:
            samples = imagecodecs.jpeg_decode(stream)
            samples = cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA)
            return from_ycbcr(samples) if ycbcr and not is_lossy else samples
        return decode_jpeg(stream, (width, height))


def decode_jpeg(stream: bytes, least: Size | None = None) -> Samples:
    """Decode lossy 8-bit JPEG, shrunk as far as `least` allows. Damage is a `ValueError`."""
    shrunk = {"min_width": least[0], "min_height": least[1]} if least else {}
    # `strict` makes errors of the warnings with which libjpeg paints over damage.
    decode = partial(
        simplejpeg.decode_jpeg, fastdct=False, fastupsample=False, strict=True, **shrunk
    )
    try:
        return decode(stream)
    except ValueError as error:
        # Some writers pad before the end marker. Damage leaves bytes over too, but then the
        # picture is not whole without the run of equal bytes at the end.
        if "extraneous bytes before marker 0xd9" in str(error):
            padded = stream[: stream.rindex(END_OF_IMAGE)].rstrip(b"\xff")
            n_bare = len(padded.rstrip(padded[-1:]))
            for length in range(n_bare, n_bare + _MAX_LIKE_PADDING):
                with suppress(ValueError):
                    return decode(padded[:length] + END_OF_IMAGE)
        raise


def jpeg_shrinks(stored: Size) -> tuple[int, ...]:
    """The factors by which the decoder can shrink JPEG tiles of this size."""
    return tuple(shrink for shrink in (1, 2, 4, 8) if math.gcd(*stored) % shrink == 0)


class _JpegHeader(NamedTuple):
    segments: bytes
    """All but those with which libjpeg would overrule the colour space that we give it."""
    size: Size
    bits: int
    is_lossy: bool
    claim: Claim


# The tiles of a level nearly always start alike.
@lru_cache(maxsize=64)
def _jpeg_header(tables: bytes, start: bytes, by_aperio: bool) -> _JpegHeader:
    """Parse what comes before a stream's first scan."""
    whole = b"".join([START_OF_JPEG, tables[2:-2], start[2:], bytes([0xFF, _SCAN_MARKER])])
    hints, kept, frame = {}, [], b""
    for first, end in pairwise(_segment_starts(whole)):
        segment = whole[first:end]
        if segment[1] in (_JFIF_MARKER, _ADOBE_MARKER):
            hints[segment[4:8]] = segment
        else:
            kept.append(segment)
            frame = segment if segment[1] in _FRAME_MARKERS else frame
    _, kind, _, bits, height, width = struct.unpack_from(">BBHBHH", frame)
    names, is_subsampled = frame[10:19:3], len(set(frame[11:19:3])) > 1
    is_lossy = kind != _LOSSLESS_MARKER
    if names.upper() == b"RGB" or hints.get(b"Adob", b"")[15:16] == b"\x00":
        claim = Claim(False, firm=True)
    elif hints.keys() & {b"JFIF", b"Adob"} or is_subsampled:
        claim = Claim(True, firm=is_lossy)
    else:  # Aperio numbers its RGB planes from 0. From other writers, numbers say nothing.
        claim = Claim(False if by_aperio and names == b"\x00\x01\x02" else None)
    return _JpegHeader(b"".join(kept), (width, height), bits, is_lossy, claim)


def _segment_starts(stream: bytes) -> list[int]:
    """Return where each segment of a JPEG stream starts, up to the first scan."""
    starts, at = [], len(START_OF_JPEG)
    while stream[at] == 0xFF:
        if (marker := stream[at + 1]) == 0xFF:  # A fill byte.
            at += 1
            continue
        starts.append(at)
        if marker == _SCAN_MARKER:
            return starts
        at += 2 + (stream[at + 2] << 8 | stream[at + 3])
    raise ValueError("the JPEG header is broken")


class Jpeg2000(Encoded):
    """A JPEG 2000 stream of three planes, bare or in a JP2 box."""

    def __init__(self, stream: bytes, most: Size) -> None:
        if (start := stream.find(START_OF_JPEG2000)) < 0:
            raise ValueError("not a JPEG 2000 stream")
        # OpenJPEG would make a blurred tile of what is left.
        if stream.endswith(bytes(16)) and not stream.rstrip(b"\0").endswith(END_OF_IMAGE):
            raise ValueError("its end is overwritten with zeros")
        length, _, right, bottom, left, top = struct.unpack_from(">HHIIII", stream, start + 4)
        _check_size((right - left, bottom - top), most)
        self._stream, self._start = stream, start
        self._chroma_steps = stream[start + 46], stream[start + 47]
        # OpenJPEG itself turns subsampled planes, and those of its own transform, into RGB.
        self.is_subsampled = stream[start + 43 : start + 45] != stream[start + 46 : start + 48]
        has_transform = stream[stream.index(b"\xff\x52", start + 4 + length) + 8] == 1
        is_rgb = has_transform or self.is_subsampled
        self.claim = Claim(False, firm=True) if is_rgb else Claim(None)

    @property
    def can_skip_wavelets(self) -> bool:
        return self._halved() is not None

    def _halved(self) -> bytes | None:
        return without_finest_level(self._stream[self._start :])

    def decode(self, ycbcr: bool = False, shrink: int = 1) -> Samples:
        if halved := shrink == 2 and self._halved():
            samples = as_averaged(imagecodecs.jpeg2k_decode(halved), self._chroma_steps)
        else:
            samples = imagecodecs.jpeg2k_decode(self._stream)
            if shrink > 1:
                size = [math.ceil(side / shrink) for side in samples.shape[1::-1]]
                samples = cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
        return from_ycbcr(samples) if ycbcr and not self.is_subsampled else samples


def _check_size(size: Size, most: Size) -> None:
    if size[0] > most[0] or size[1] > most[1]:
        raise ValueError("it is larger than the header says")
