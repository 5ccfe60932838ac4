"""Where the frames of one DICOM file lie: in the file, and on the slide."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import Int64
from pydicom import Dataset
from pydicom.encaps import generate_fragments, parse_basic_offsets, parse_fragments
from pydicom.filereader import read_partial

from hemil.slide.encodings import START_OF_JPEG, START_OF_JPEG2000
from hemil.slide.faults import check_length

Numbers = Int64[np.ndarray, " frame"]

_PER_FRAME_GROUPS_TAG = 0x52009230
# pydicom would take minutes and gigabytes over the groups of some 100,000 frames. The few
# elements that we need from there on have one encoding each, with or without their type.
_PIXEL_DATA = re.compile(rb"\xe0\x7f\x10\x00(?:O[BW]\0\0)?(.{4})", re.DOTALL)
_EXTENDED_OFFSETS = re.compile(rb"\xe0\x7f\x01\x00OV\0\0")
_COLUMN, _ROW = (
    re.compile(rb"\x48\x00%b\x02(?:SL\x04\0|\x04\0\0\0)(.{4})" % element, re.DOTALL)
    for element in (b"\x1e", b"\x1f")
)
_ITEM_BYTES = 8


class DicomFile:
    """One instance of a series. It is opened with its header; `find_frames` does the rest."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name = path.name
        self._file: BinaryIO = stack.enter_context(path.open("rb"))
        self.header: Dataset = read_partial(
            self._file, lambda tag, *_: tag >= _PER_FRAME_GROUPS_TAG
        )
        self.syntax = self.header.file_meta.TransferSyntaxUID

    def find_frames(self, native_bytes: int) -> tuple[Numbers, Int64[np.ndarray, "frame 2"]]:
        """Return each frame's length, and its x and y if they are stated."""
        n_frames, size = int(self.header.get("NumberOfFrames", 1)), self._size()
        start, groups = self._file.tell(), bytearray()
        searched = 0
        while not (found := _PIXEL_DATA.search(groups, searched, len(groups))):
            searched = max(0, len(groups) - 12)
            check_length(size, start + len(groups) + 1, self.name)
            groups += self._file.read(1 << 16)
            groups += self._file.read(12 * (b"\xe0\x7f" in groups[-12:]))
        first = start + found.end()
        del groups[found.start() :]
        if self.syntax.is_encapsulated:
            self._starts = self._item_starts(first, groups, n_frames)
        else:
            check_length(size, first + n_frames * native_bytes, self.name)
            self._starts = first + np.arange(n_frames + 1) * native_bytes
        places = [np.frombuffer(b"".join(axis.findall(groups)), "<i4") for axis in (_COLUMN, _ROW)]
        return np.diff(self._starts), np.stack(places, axis=1).astype(np.int64) - 1

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _item_starts(self, first: int, groups: bytearray, n_frames: int) -> Numbers:
        """Return where each compressed frame starts, and last where they end."""
        self._file.seek(first)
        check_length(self._size(), first + n_frames * _ITEM_BYTES, self.name)
        offsets = np.array(parse_basic_offsets(self._file), np.int64)
        if found := _EXTENDED_OFFSETS.search(groups):
            offsets = np.frombuffer(groups, "<i8", n_frames, found.end() + 4)
        starts = self._file.tell() + offsets
        # The basic table is optional, and overflows at 4 GB.
        has_table = len(starts) == n_frames and (np.diff(starts) > 0).all()
        if has_table:
            check_length(self._size(), starts[-1] + _ITEM_BYTES, self.name)
            self._file.seek(starts[-1])
        items = parse_fragments(self._file)[1]
        end = items[-1] + _ITEM_BYTES + int.from_bytes(self._read(items[-1] + 4, 4), "little")
        check_length(self._size(), end, self.name)
        if not has_table:
            if len(items) > n_frames:  # A frame may take several items.
                marks = (START_OF_JPEG, START_OF_JPEG2000)
                items = [at for at in items if self._read(at + _ITEM_BYTES, 4).startswith(marks)]
            if len(items) != n_frames:
                raise ValueError(f"{self.name} has {len(items):,} frames of {n_frames:,}")
            starts = np.array(items)
        return np.append(starts, end)

    def _read(self, start: int, n_bytes: int) -> bytes:
        return os.pread(self._file.fileno(), n_bytes, start)

    def frame(self, number: int) -> bytes:
        start, end = self._starts[number : number + 2]
        content = self._read(start, end - start)
        return b"".join(generate_fragments(content)) if self.syntax.is_encapsulated else content
