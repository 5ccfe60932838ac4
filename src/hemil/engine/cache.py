"""Products that studies share, each under a hash of the content and settings that it is made of.

An entry appears whole and is never changed, so readers and writers need no lock.
"""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hemil.engine.fingerprints import files_under
from hemil.errors import HemilError
from hemil.store import atomic, read_json, write_json
from hemil.store.files import link_or_copy
from hemil.store.ledger import hash_content, partial_name

logger = logging.getLogger(__name__)
ENTRY_FILE = "entry.json"
LINKED_BYTES = 1 << 20
"""Smaller files are copied: people edit such files, and Snakemake sets their times."""


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    is_linked = file.stat().st_size > LINKED_BYTES and file.suffix not in (".png", ".jpg", ".tsv")
    (link_or_copy if is_linked else shutil.copyfile)(file, target)


def _hashes(entry: Path) -> dict[str, str]:
    files = (file for file in files_under(entry) if file != entry / ENTRY_FILE)
    return {str(file.relative_to(entry)): hash_content(file) for file in files}


@dataclass(frozen=True)
class Cache:
    folder: Path

    def _entry(self, key: str) -> Path:
        kind, name = key.split("/")
        return self.folder / kind / name[:2] / name

    def has(self, key: str) -> bool:
        return self._entry(key).exists()

    def restore(self, key: str, paths: list[Path]) -> dict[str, Any] | None:
        """Write a product's files and return its facts; `None` if there is no sound entry."""
        if not (entry := self._entry(key)).exists():
            return None
        try:
            record = read_json(entry / ENTRY_FILE)
            is_sound = record["hashes"] == _hashes(entry)
        except (OSError, HemilError, KeyError):
            is_sound = False
        if not is_sound:
            logger.warning(f"The cache's entry {entry} is damaged, so it is made again.")
            shutil.rmtree(entry, ignore_errors=True)
            return None
        with suppress(FileNotFoundError):  # The cache is being deleted.
            for number, path in enumerate(paths):
                with atomic(path) as partial:
                    for name in map(Path, record["hashes"]):
                        if name.parts[0] == str(number):
                            _copy(entry / name, partial.joinpath(*name.parts[1:]))
            return record["facts"]
        return None

    def store(
        self, key: str, paths: list[Path], facts: dict[str, Any], is_part: Callable[[Path], bool]
    ) -> None:
        """Add a product, unless another study is first."""
        entry = self._entry(key)
        partial = entry.with_name(partial_name())
        try:
            for number, path in enumerate(paths):
                for file in filter(is_part, files_under(path)):
                    _copy(file, partial / str(number) / file.relative_to(path))
            write_json(partial / ENTRY_FILE, {"facts": facts, "hashes": _hashes(partial)})
            partial.rename(entry)
        except OSError:
            if not entry.exists():
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    @property
    def is_writable(self) -> bool:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return os.access(nearest, os.W_OK)
