"""Where the frames of one DICOM file lie: in the file, and on the slide."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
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
        self._n_frames = int(self.header.get("NumberOfFrames", 1))
        self._starts: Numbers | None = None
        self._lock = Lock()

    def find_frames(self, native_bytes: int) -> tuple[Numbers, Int64[np.ndarray, "frame 2"]]:
        """Return each frame's length, or 1 if no table gives it, and its x and y if stated."""
        n_frames, size = self._n_frames, self._size()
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
            self._starts = self._starts_in_table(first, groups)
        else:
            check_length(size, first + n_frames * native_bytes, self.name)
            self._starts = first + np.arange(n_frames + 1) * native_bytes
        places = [np.frombuffer(b"".join(axis.findall(groups)), "<i4") for axis in (_COLUMN, _ROW)]
        lengths = np.ones(n_frames, np.int64) if self._starts is None else np.diff(self._starts)
        return lengths, np.stack(places, axis=1).astype(np.int64) - 1

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _starts_in_table(self, first: int, groups: bytearray) -> Numbers | None:
        """Return where each compressed frame starts, and last where they end, if a table says."""
        self._file.seek(first)
        check_length(self._size(), first + self._n_frames * _ITEM_BYTES, self.name)
        offsets = np.array(parse_basic_offsets(self._file), np.int64)
        if found := _EXTENDED_OFFSETS.search(groups):
            offsets = np.frombuffer(groups, "<i8", self._n_frames, found.end() + 4)
        self._first_item = self._file.tell()
        starts = self._first_item + offsets
        # The basic table is optional, and overflows at 4 GB.
        if len(starts) != self._n_frames or (np.diff(starts) <= 0).any():
            return None
        return np.append(starts, self._items_from(starts[-1])[1])

    def _starts_by_walking(self) -> Numbers:
        items, end = self._items_from(self._first_item)
        if len(items) > self._n_frames:  # A frame may take several items.
            marks = (START_OF_JPEG, START_OF_JPEG2000)
            items = [at for at in items if self._read(at + _ITEM_BYTES, 4).startswith(marks)]
        if len(items) != self._n_frames:
            raise ValueError(f"{self.name} has {len(items):,} frames of {self._n_frames:,}")
        return np.array([*items, end])

    def _items_from(self, start: int) -> tuple[list[int], int]:
        """Return where each item from `start` on begins, and where the last ends."""
        check_length(self._size(), start + _ITEM_BYTES, self.name)
        self._file.seek(start)
        items = parse_fragments(self._file)[1]
        end = items[-1] + _ITEM_BYTES + int.from_bytes(self._read(items[-1] + 4, 4), "little")
        check_length(self._size(), end, self.name)
        return items, end

    def _read(self, start: int, n_bytes: int) -> bytes:
        return os.pread(self._file.fileno(), n_bytes, start)

    def frame(self, number: int) -> bytes:
        with self._lock:
            if self._starts is None:  # This reads much of the file, so it waits until needed.
                self._starts = self._starts_by_walking()
        start, end = self._starts[number : number + 2]
        content = self._read(start, end - start)
        return b"".join(generate_fragments(content)) if self.syntax.is_encapsulated else content
