"""Which files of a results folder hemil wrote. `atomic` and `remove` touch no others.

Each file has a mark under `.state/written/`. It is made before the file appears, and keeps the
version before, so that a kill never leaves hemil's own file looking like the user's.
"""

import json
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import xxhash

from hemil.errors import HemilError
from hemil.store.results import Results, is_result_name

HEAD_BYTES = 16
N_SHOWN = 10
# The formats that people edit, and how hemil ends each. Any other that differs is just damaged.
ENDINGS = {
    ".png": b"IEND\xaeB`\x82",
    ".jpg": b"\xff\xd9",
    **dict.fromkeys((".json", ".geojson"), b"}"),
    **dict.fromkeys((".html", ".svg"), b">"),
    **dict.fromkeys((".tsv", ".md", ".tex"), b"\n"),
}
_OUTLINE = (
    "To choose a slide's tissue, outline it in QuPath, export the objects as GeoJSON, and name "
    "that file in the sheet's `mask` column."
)
INSTEAD = {
    "masks": _OUTLINE,
    "tiles": _OUTLINE,
    "splits.tsv": "To choose a patient's split, fill in the sheet's `split` column.",
    "slides.tsv": "To leave a slide out or give its scale, edit the sheet.",
}
TIMESTAMP = ".snakemake_timestamp"
"""Snakemake puts this in a folder that a rule takes as input. It is nobody's result."""
_PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")


def partial_name(suffix: str = "") -> str:
    return f".partial-{uuid.uuid4().hex}{suffix}"


def is_partial(path: Path) -> bool:
    """Whether a file is still being written, or its writer was killed."""
    return bool(_PARTIAL.match(path.name))


def hash_content(path: Path) -> str:
    content = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            content.update(block)
    return content.hexdigest()


def entries(path: Path) -> list[Path]:
    """Return a file itself, or all that is in a folder. A bag counts as one file."""
    if path.suffix == ".zarr" or not path.is_dir():
        return [path] if os.path.lexists(path) else []
    children = sorted(c for c in path.iterdir() if c.name != TIMESTAMP and not is_partial(c))
    return [e for child in children for e in ([child] if child.is_symlink() else entries(child))]


class Origin(Enum):
    OWN = "is as hemil wrote it"
    CUT_SHORT = "is cut short"
    EDITED = "has been edited since hemil wrote it"
    FOREIGN = "was not written by hemil"


class Mark(NamedTuple):
    size: int
    modified_ns: int = 0
    head: str = ""
    content: str = ""

    @classmethod
    def of(cls, file: Path) -> "Mark":
        status = file.stat()
        if file.suffix not in ENDINGS:
            return cls(status.st_size)
        with file.open("rb") as opened:
            head = opened.read(HEAD_BYTES).hex()
        return cls(status.st_size, status.st_mtime_ns, head, hash_content(file))


@dataclass(frozen=True)
class Ledger:
    """The marks of one results folder."""

    root: Path

    @classmethod
    def over(cls, path: Path) -> "Ledger | None":
        """Return the ledger of the results folder in which `path` is a result, if there is one."""
        for top in (path, *path.parents):
            if top.name == ".state" or is_partial(top):
                break
            if is_result_name(top.name) and (ledger := cls(top.parent)).folder.is_dir():
                return ledger
        return None

    @property
    def folder(self) -> Path:
        return Results(self.root).state / "written"

    def _path(self, file: Path) -> Path:
        return self.folder / f"{file.relative_to(self.root)}.mark"

    def _marks(self, file: Path) -> list[Mark]:
        try:
            return [Mark(*mark) for mark in json.loads(self._path(file).read_bytes())]
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return []

    def origin(self, file: Path) -> Origin:
        """Judge a file that exists."""
        marks = self._marks(file)
        if not marks or (file.suffix != ".zarr" and not file.is_file()):
            return Origin.FOREIGN
        status = file.stat()
        if file.suffix not in ENDINGS or (status.st_size, status.st_mtime_ns) == marks[0][:2]:
            return Origin.OWN
        found = Mark.of(file)
        if any(found.content == mark.content for mark in marks):
            return Origin.OWN
        starts_alike = marks[0].head.startswith(found.head) or not marks[0].head
        if found.size < marks[0].size and starts_alike and not _is_complete(file):
            return Origin.CUT_SHORT
        return Origin.EDITED

    def owns(self, file: Path) -> bool:
        return self.origin(file) in (Origin.OWN, Origin.CUT_SHORT)

    def own_files(self, path: Path) -> list[Path]:
        return list(filter(self.owns, entries(path)))

    def has_written(self, file: Path) -> bool:
        return bool(self._marks(file))

    def in_the_way(self, files: Iterable[Path]) -> list[Path]:
        """Return those of some paths at which a user's file lies."""
        return [file for file in files if os.path.lexists(file) and not self.owns(file)]

    def protect(self, files: Iterable[Path]) -> None:
        """Refuse to go on if writing `files` would replace what is not hemil's."""
        if not (found := self.in_the_way(dict.fromkeys(files))):
            return
        lines = [f"  {file} {self.origin(file).value}." for file in found[:N_SHOWN]]
        lines += [f"  And {len(found) - N_SHOWN} more."] * (len(found) > N_SHOWN)
        edited = (file.relative_to(self.root).parts[0] for file in found if self.has_written(file))
        hints = dict.fromkeys(INSTEAD[name] for name in edited if name in INSTEAD)
        advice = "Move or delete them, or send the results to another folder."
        opening = "Results would replace files that are yours:"
        raise HemilError("\n".join([opening, *lines, advice, *hints]))

    def record(self, file: Path, mark: Mark) -> None:
        path = self._path(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        marks = [mark, *self._marks(file)[:1]]
        partial = path.with_name(partial_name())
        partial.write_text(json.dumps(marks))
        partial.replace(path)

    def forget(self, file: Path) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self._path(file).unlink()


def _is_complete(file: Path) -> bool:
    content, ending = file.read_bytes(), ENDINGS[file.suffix]
    return (content if ending.isspace() else content.rstrip()).endswith(ending)
