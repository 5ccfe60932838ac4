"""DICOM whole-slide images: a series of files, each a level or a part of one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import Dataset, uid

from hemil.errors import UnusableSlide
from hemil.slide.colour_spaces import Samples
from hemil.slide.dicom_frames import DicomFile, Numbers
from hemil.slide.discovery import slide_files
from hemil.slide.encodings import Encoded, Jpeg, Jpeg2000, Plain, Size
from hemil.slide.faults import not_colour, unsupported
from hemil.slide.focus import sharpest
from hemil.slide.levels import Pyramid
from hemil.slide.scale import MAX_SKEW, Scale
from hemil.slide.stored_level import StoredLevel, check_stored_size, downsample_of

MAX_FRAMES = 1 << 24
_NATIVE = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
_SYNTAXES = (*_NATIVE, *_JPEG, *_JPEG_LS, *_JPEG2000, uid.RLELossless)
_COLOUR_SPACES = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")

Image = Sequence[DicomFile]
"""One file, or the parts of a concatenation in their order."""


class DicomLevel(StoredLevel):
    """One focal plane of an image. `frames` has each stored tile's frame, or -1.

    Its decoder never shrinks, so that tiles equal OpenSlide's at every scale.
    """

    def __init__(self, path: Path, image: Image, frames: Numbers, lengths: list[Numbers]) -> None:
        self._image, self._frames = image, frames
        self._firsts = np.cumsum([0, *map(len, lengths)])
        header, self._syntax = image[0].header, image[0].syntax
        stored = header.Columns, header.Rows
        n_bytes = np.where(frames < 0, 0, np.concatenate(lengths)[frames])
        super().__init__(path, _size(header), stored, n_bytes)
        self.header_says_ycbcr = header.PhotometricInterpretation != "RGB"
        self._dtype = np.dtype(f"<u{header.BitsAllocated // 8}")
        self._is_planar = header.get("PlanarConfiguration") == 1

    def _load(self, index: int) -> Encoded:
        part = int(self._firsts.searchsorted(self._frames[index], "right")) - 1
        frame = self._image[part].frame(self._frames[index] - self._firsts[part])
        stored = self.stored_width, self.stored_height
        if self._syntax in _JPEG:
            return Jpeg(frame, stored)
        if self._syntax in _JPEG2000:
            return Jpeg2000(frame, stored)
        return Plain(partial(self._unpack, frame))

    def _unpack(self, frame: bytes) -> Samples:
        shape = self.stored_height, self.stored_width
        is_planar = self._is_planar
        if self._syntax in _JPEG_LS:
            return imagecodecs.jpegls_decode(frame)
        if self._syntax == uid.RLELossless:
            frame, is_planar = bytes(imagecodecs.dicomrle_decode(frame, self._dtype)), True
        samples = np.frombuffer(frame, self._dtype)
        if is_planar:
            return np.dstack(tuple(samples.reshape(3, *shape)))
        return samples.reshape(*shape, 3)


def open_dicom(path: Path) -> Pyramid:
    """Open the series that a file belongs to."""
    with ExitStack() as stack:
        images = _images([DicomFile(file, stack) for file in slide_files(path)])
        header = images[0][0].header
        finest = [image for image in images if _size(image[0].header) == _size(header)]
        if any(_is_another_scene(image[0].header, header) for image in images):
            raise UnusableSlide(
                "The DICOM series holds several scanned regions. Choose one: move the files of "
                "each into a folder of its own, and give each a row with the same `patient_id`."
            )
        planes = [plane for image in finest for plane in _planes(path, image)]
        number, notes = sharpest(planes)
        coarser: dict[Size, list[DicomLevel]] = defaultdict(list)
        for image in images[len(finest) :]:
            coarser[_size(image[0].header)] += _planes(path, image)
        levels = [each[number if len(each) == len(planes) else 0] for each in coarser.values()]
        return replace(
            planes[number].pyramid(levels, _scale(header)),
            scanner=f"dicom {header.get('ManufacturerModelName') or ''}".strip(),
            notes=notes,
            close=stack.pop_all().close,
        )


def _images(files: list[DicomFile]) -> list[Image]:
    """Return the images of tissue, the largest first."""
    kind = files[0].header.file_meta.MediaStorageSOPClassUID
    if kind != uid.VLWholeSlideMicroscopyImageStorage:
        raise unsupported(f"DICOM that is no whole-slide image ({kind.name})")
    parts: dict[tuple[str, Size], dict[int, DicomFile]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: file.name):
        header = file.header
        if "VOLUME" in header.get("ImageType", ()):
            # A file that was copied twice takes the place of its twin.
            key = header.get("ConcatenationUID") or header.SOPInstanceUID, _size(header)
            parts[key][header.get("InConcatenationNumber", 1)] = file
    if not parts:
        raise ValueError("its series has a label or an overview, but no file of the scan")
    for found in parts.values():
        header = next(iter(found.values())).header
        least = 2 if header.get("ConcatenationUID") else 1
        if len(found) < max(least, *found, header.get("InConcatenationTotalNumber", 1)):
            raise ValueError("a level is stored in several files, and some are missing")
    images = [[found[number] for number in sorted(found)] for found in parts.values()]
    return sorted(images, key=lambda image: -math.prod(_size(image[0].header)))


def _size(header: Dataset) -> Size:
    return header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows


def _scale(header: Dataset) -> Scale | None:
    for groups in header.get("SharedFunctionalGroupsSequence", ()):
        for measures in groups.get("PixelMeasuresSequence", ()):
            if spacing := measures.get("PixelSpacing"):
                between_rows_mm, between_columns_mm = map(float, spacing)
                return 1000 * between_columns_mm, 1000 * between_rows_mm
    return None


def _is_another_scene(header: Dataset, base: Dataset) -> bool:
    def origin_mm(header: Dataset) -> list[float]:
        (origin, *_) = header.get("TotalPixelMatrixOriginSequence") or [Dataset()]
        return [float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY"]

    ours, theirs = _scale(header), _scale(base)
    if ours and theirs and ours[0] > theirs[0] * (1 + MAX_SKEW):
        return False
    is_elsewhere = math.dist(origin_mm(header), origin_mm(base)) > 0.1
    stored = header.Columns, header.Rows
    is_copy = _size(header) == _size(base) or downsample_of(_size(header), stored, _size(base))
    return is_elsewhere or not is_copy


def _planes(path: Path, image: Image) -> list[DicomLevel]:
    """Open each focal plane of an image."""
    header = image[0].header
    _check_layout(header, image[0].syntax)
    stored = np.array([header.Columns, header.Rows])
    grid = -(-np.array(_size(header)) // stored)
    if (n_tiles := math.prod(grid.tolist())) > MAX_FRAMES:
        raise unsupported(f"A DICOM level of {n_tiles:,} frames, over the limit of {MAX_FRAMES:,},")
    native_bytes = int(stored.prod()) * 3 * header.BitsAllocated // 8
    found = [file.find_frames(native_bytes) for file in image]
    lengths, places = [each[0] for each in found], np.concatenate([each[1] for each in found])
    n_frames = sum(map(len, lengths))
    if header.get("DimensionOrganizationType") == "TILED_FULL" or not len(places):
        if n_frames < n_tiles:
            raise ValueError(f"{image[0].name} has {n_frames:,} frames of {n_tiles:,}")
        tiles = np.arange(n_frames) % n_tiles
    elif len(places) != n_frames or (places % stored).any():
        raise unsupported("DICOM whose frames do not lie on a grid")
    else:
        tiles = np.ravel_multi_index(tuple((places // stored).T[::-1]), tuple(grid[::-1]))
    # The frames at one place belong to one focal plane after another.
    order = np.argsort(tiles, kind="stable")
    taken, firsts, depths = np.unique(tiles[order], return_index=True, return_counts=True)
    planes = []
    for depth in range(depths.min()):
        frames = np.full(n_tiles, -1)
        frames[taken] = order[firsts + depth]
        planes.append(DicomLevel(path, image, frames, lengths))
    return planes


def _check_layout(header: Dataset, syntax: uid.UID) -> None:
    if syntax not in _SYNTAXES:
        raise unsupported(f"The DICOM transfer syntax {syntax.name}")
    colours = header.PhotometricInterpretation
    if colours.startswith("MONOCHROME"):
        raise not_colour(header.SamplesPerPixel)
    if colours not in _COLOUR_SPACES or (colours == "YBR_FULL_422" and syntax in _NATIVE):
        raise unsupported(f"The DICOM colour space {colours} in {syntax.name}")
    if header.BitsAllocated not in (8, 16) or header.get("PixelRepresentation"):
        raise unsupported("DICOM with samples other than unsigned ones of 8 or 16 bits")
    check_stored_size((header.Columns, header.Rows), 3 * header.BitsAllocated // 8)
