"""The slide files under a folder, and the names by which a table may mean each of them."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from hemil.cohort.rows import TCGA_PATIENT
from hemil.spelling import name_key
from hemil.store.ledger import Ledger

FEATURE_SUFFIXES = (".h5", ".pt", ".zarr")


def find_files(
    root: Path, suffixes: Sequence[str], parts_of: Callable[[Path], list[Path]]
) -> list[Path]:
    """Return one file for each slide under `root`; `parts_of` gives all the files of one."""
    found, taken = [], set[Path]()
    for path in _walk(root, suffixes):
        if path not in taken and not _is_result(root, path):
            found.append(path)
            taken.update(parts_of(path))
    return found


def _is_result(root: Path, path: Path) -> bool:
    """Whether hemil made the file, in a results folder that lies among the slides."""
    ledger = Ledger.over(path)
    return bool(ledger and ledger.root.is_relative_to(root) and ledger.has_written(path))


def _walk(root: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        if (real := here.resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        stores = [name for name in subfolders if name.lower().endswith(".zarr")]
        # Names with a dot in front are a system's own, such as the `._a.svs` that macOS leaves.
        subfolders[:] = sorted(s for s in subfolders if s not in stores and not s.startswith("."))
        for name in sorted(names + stores):
            if not name.startswith(".") and name.lower().endswith(tuple(suffixes)):
                yield here / name


class SlideIndex:
    """Finds the files that a cell of a table names."""

    def __init__(self, root: Path, files: Iterable[Path], suffixes: Sequence[str]) -> None:
        self.root, self.files = root, list(files)
        self._suffixes = (".ome.tif", ".ome.tiff", *suffixes)
        self._named: dict[str, list[Path]] = defaultdict(list)
        n_in_folder = Counter(path.parent for path in self.files)
        self._folders = {name_key(folder.name) for folder in n_in_folder}
        # The files of a DICOM slide have no telling names; their folder does.
        self._stems = {
            path: path.parent.name
            if path.suffix.lower() == ".dcm"
            and n_in_folder[path.parent] == 1
            and path.parent != root
            else path.stem
            for path in self.files
        }
        for path, stem in self._stems.items():
            names = {stem, self._bare(path.name)}
            if TCGA_PATIENT.match(stem):
                names.add(stem.partition(".")[0])  # Tables often leave out the GDC's UUID.
            for key in {name_key(name) for name in names}:
                self._named[key].append(path)
        self._n_with_stem = Counter(map(name_key, self._stems.values()))

    def _bare(self, name: str) -> str:
        suffix = next((s for s in self._suffixes if name.lower().endswith(s)), "")
        return name[: len(name) - len(suffix)]

    def find(self, text: str) -> list[Path]:
        """Return the files that fit best: in name, then in extension, case and folders."""
        *folders, name = text.replace("\\", "/").rstrip("/").split("/")
        bare = self._bare(name)
        found = self._named.get(name_key(bare), [])
        if folders and (folder := name_key(folders[-1])) in self._folders:
            # `B/2.svs` is not `A/2.svs`, where there is a folder B.
            found = [path for path in found if folder in map(name_key, path.parent.parts)]
        if len(found) < 2:
            return found

        def fit(path: Path) -> tuple[int, bool, bool]:
            pairs = zip(reversed(path.parent.parts), reversed(folders), strict=False)
            n_shared = sum(name_key(ours) == name_key(theirs) for ours, theirs in pairs)
            return n_shared, name_key(path.name) == name_key(name), self._bare(path.name) == bare

        best = max(map(fit, found))
        return [path for path in found if fit(path) == best]

    def slide_id(self, path: Path) -> str:
        """Return the file's name less its extension, or a longer id where two files share it."""
        stem = self._stems[path]
        if self._n_with_stem[name_key(stem)] == 1:
            return stem
        return "_".join(path.relative_to(self.root).parts)
