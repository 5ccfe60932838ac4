"""Records of what has been made, and from what.

A product (one slide's tiles, one bag, one fold's model) is up to date if its stamp carries the key
that its settings and inputs hash to now, and its files still have the sizes they were made with.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hemil.engine.fingerprints import files_under
from hemil.store import Results, remove, write_json
from hemil.store.ledger import Ledger, entries


def _own_entries(path: Path) -> list[Path]:
    """A note that the user keeps in a product's folder is no part of it."""
    if not path.exists():
        return []
    ledger = Ledger.over(path)
    return ledger.own_files(path) if ledger else entries(path)


@dataclass(frozen=True)
class Stamp:
    key: str
    run: str
    """The run that made the product."""
    sizes: dict[str, int]
    facts: dict[str, Any] = field(default_factory=dict)
    """What later steps need to know without opening the product."""

    @property
    def excluded(self) -> str | None:
        """Why the slide has no such product."""
        return self.facts.get("excluded")


@dataclass(frozen=True)
class Stamps:
    """The stamps of one results folder."""

    results: Results

    @cached_property
    def folder(self) -> Path:
        return self.results.state / "stamps"

    def _path(self, product: str) -> Path:
        return self.folder / f"{product}.json"

    def read(self, product: str) -> Stamp | None:
        try:
            return Stamp(**json.loads(self._path(product).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return None

    def all(self) -> dict[str, Stamp]:
        folder = self.folder
        names = (str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.json"))
        return {name: stamp for name in names if (stamp := self.read(name))}

    def find(self, product: str, key: str) -> Stamp | None:
        """Return the product's stamp, if the product is whole and was made under `key`."""
        root, stamp = self.results.root, self.read(product)
        if stamp is None or stamp.key != key:
            return None
        try:
            whole = all(
                os.stat(f"{root}/{name}").st_size == size  # noqa: PTH116 (Path is 5x slower)
                for name, size in stamp.sizes.items()
            )
        except (FileNotFoundError, NotADirectoryError):
            return None
        return stamp if whole else None

    def forget(self, product: str) -> None:
        """Call this before a product's files change, so that a crash leaves no false stamp."""
        remove(self._path(product))

    def record(self, product: str, key: str, run: str, paths: Iterable[Path], **facts: Any) -> None:
        sizes = {
            str(file.relative_to(self.results.root)): file.stat().st_size
            for path in paths
            for entry in _own_entries(path)
            for file in files_under(entry)
        }
        write_json(self._path(product), vars(Stamp(key, run, sizes, facts)))
