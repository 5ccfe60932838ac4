"""CLAM's `splits_*.csv`: a column each of train, val and test slides, or of their patients."""

import re
from collections import Counter
from pathlib import Path

from hemil.cohort.columns import split_of
from hemil.cohort.header import find_table
from hemil.cohort.spreadsheet import read_pages
from hemil.errors import HemilError, refuse
from hemil.spelling import is_empty
from hemil.wording import counted, quoted


def _read(path: Path) -> dict[str, str]:
    """Return the split of each name. `splits_0_bool.csv` has a row of flags for each."""
    table = find_table(path, read_pages(path), lambda keys: "train" in map(split_of, keys))
    if table is None:
        raise HemilError(
            f"{path} has no column `train`. --splits takes CLAM's files, with a column each of "
            "train, val and test slides. For one column that says which, use --split-column."
        )
    columns = {i: split for i, name in enumerate(table.columns) if (split := split_of(name))}
    are_flags = all(text.lower() in ("true", "false") for i in columns for text in table.values(i))
    splits: dict[str, str] = {}
    problems = []
    for line in table.lines:
        problems += table.faults(line, columns)
        for index, split in columns.items():
            name = table.cell(line, index)
            if are_flags:
                name = table.cell(line, 0) * (name.lower() == "true")
            if not is_empty(name) and splits.setdefault(name, split) != split:
                problems.append(
                    f"{table.place(line)}: '{name}' is in {splits[name]} and {split}. Keep one."
                )
    refuse(problems, "the splits")
    return splits


def read_splits(paths: list[Path]) -> tuple[dict[str, dict[str, str]], str]:
    """Return each name's `split` and `fold` cells, and a note on how the files were taken."""
    # A pattern such as `splits_*.csv` also finds CLAM's counts, and its second copy of each split.
    plain = {
        path.with_stem(path.stem.removesuffix("_bool")): path
        for path in sorted(paths, reverse=True)
        if not path.stem.endswith("_descriptor")
    }
    order = sorted(plain, key=lambda path: [*map(int, re.findall(r"[0-9]+", path.stem))])
    files = [_read(plain[path]) for path in order]
    if len(files) == 1:
        return {name: {"split": split} for name, split in files[0].items()}, ""

    tests = [{name for name, split in file.items() if split == "test"} for file in files]
    held_out = "val" if all(test == tests[0] for test in tests) else "test"
    folds = [[name for name, split in file.items() if split == held_out] for file in files]
    repeats = [name for name, n in Counter(name for f in folds for name in f).items() if n > 1]
    if repeats or not files or not all(folds):
        raise HemilError(
            f"These {counted(len(files), 'file')} are not the folds of one cross-validation: each "
            f"needs `{held_out}` slides of its own"
            + f", and several have {quoted(repeats, 3)}" * bool(repeats)
            + ". Give --splits one file, and make a study for each."
        )
    cells = {name: {"split": "train"} for file in files for name in file}
    if held_out == "val":
        cells |= {name: {"split": "test"} for name in tests[0]}
    for fold, names in enumerate(folds):
        cells |= {name: {"split": "train", "fold": str(fold)} for name in names}
    return cells, f"The `{held_out}` slides of each of the {len(files)} split files are a fold."
