"""Which column of a sheet is which. A column that is missed can let a patient leak into a test."""

import difflib
from collections.abc import Collection

from hemil.cohort.header import Table
from hemil.cohort.study import Split
from hemil.errors import HemilError
from hemil.spelling import column_key

COLUMNS = (
    *("slide_id", "patient_id", "path", "split", "fold", "cohort"),
    *("site", "mpp", "mask", "annotation", "features"),
)
# As `column_key` gives them, the most telling first.
PATIENT_NAMES = (
    *("patientid", "patient", "patientbarcode", "bcrpatientbarcode", "patientno", "patientnr"),
    *("patientnumber", "patientcode", "patid", "ptid", "pid", "mrn", "subjectid", "subject"),
    *("participantid", "participant", "donorid", "donor", "casesubmitterid", "caseid", "case"),
    *("caseno", "casenumber"),
)
SITE_NAMES = ("site", "siteid", "center", "centre", "hospital", "institution", "dataprovider")
SPLIT_NAMES = ("split", "set", "subset", "partition", "datasplit", "traintest", "dataset")
_SPLIT_WORDS: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "validate"),
    "test": ("test", "testing", "holdout", "heldout"),
}
_SPLITS = {word: split for split, words in _SPLIT_WORDS.items() for word in words}


def split_of(text: str) -> Split | None:
    """Return the split that a word such as `Training` or `test set` names."""
    return _SPLITS.get(column_key(text).removesuffix("set"))


def holds_splits(table: Table, index: int) -> bool:
    """Whether a column says train, val or test. With a split's name, once is enough."""
    found = [split_of(text) for text in set(table.values(index))]
    return any(found) and (all(found) or column_key(table.columns[index]) in SPLIT_NAMES)


def find_columns(table: Table, outcomes: Collection[str]) -> tuple[dict[str, int], list[str]]:
    """Return the index of each known column that the sheet has, and notes for its owner."""
    found = {name: index for name in COLUMNS if (index := table.find(name)) is not None}
    taken = {*found.values(), *map(table.find, outcomes)}
    others = {
        column_key(name): index
        for index, name in enumerate(table.columns)
        if name and index not in taken
    }
    notes = []

    # Keeping slides together, or testing sites, is never unsafe, so the usual other names count.
    for name, keys in (("patient_id", PATIENT_NAMES), ("site", SITE_NAMES)):
        for key in keys:
            if name not in found and key in others and (index := table.find(key)) is not None:
                found[name] = others.pop(key)
                what = f"{name.removesuffix('_id')}s"
                notes.append(f"{table.path}: column '{table.columns[index]}' gives the {what}.")
    if "split" not in found:
        for key, index in list(others.items()):
            if holds_splits(table, index):
                if key in SPLIT_NAMES and "split" not in found:
                    found["split"] = others.pop(key)
                    notes.append(f"{table.path}: column '{table.columns[index]}' gives the splits.")
                else:
                    notes.append(_ignored(table, index, "split"))
    for name in COLUMNS:
        if name in found or name == "slide_id":
            continue
        for key in difflib.get_close_matches(column_key(name), others, n=1, cutoff=0.8):
            if name in ("patient_id", "split"):
                raise HemilError(
                    f"{table.path} has no `{name}` column, but has '{table.columns[others[key]]}'. "
                    f"Name it `{name}`; or, if it is something else, add an empty `{name}` column."
                )
            notes.append(_ignored(table, others[key], name))
    return found, notes


def _ignored(table: Table, index: int, name: str) -> str:
    return f"{table.path}: column '{table.columns[index]}' is ignored. To use it, name it `{name}`."
