"""Make a study folder from slides and tables of labels."""

import argparse
import json
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.cohort.intake.join import Joined
    from hemil.cohort.intake.slide_index import SlideIndex

SHEET_PATH = Path("config/samples.tsv")
UNMATCHED_PATH = Path("config/unmatched.tsv")
ROLES = {
    "slide": "names each slide's file",
    "label": "holds the classes",
    "patient": "names each slide's patient",
    "site": "names the hospital or scanner",
    "split": "says train, val or test",
}
CONFIG = """\
# Only what differs from the defaults needs to be here. Paths are relative to the study's folder.
samples: [{sheet}]  # one row a slide; add a sheet for each new cohort
{encoders}
# The defaults:
{defaults}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    here = "the new study's folder (default: here)"
    folder = parser.add_mutually_exclusive_group()
    folder.add_argument("study", nargs="?", type=Path, help=here)
    folder.add_argument("--out", type=Path, metavar="STUDY", help="the same, as an option")
    parser.add_argument(
        "--slides",
        type=Path,
        required=True,
        metavar="DIR",
        help="a folder of slides, or of feature files; subfolders are searched too",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        required=True,
        nargs="+",
        action="extend",
        metavar="TABLE",
        help="TSV, CSV or xlsx tables of slides or patients, or GDC manifests",
    )
    columns = parser.add_argument_group(
        "columns", "Needed only where hemil asks. In a table with no header, count from 1."
    )
    for role, meaning in ROLES.items():
        columns.add_argument(f"--{role}-column", metavar="NAME", help=f"the column that {meaning}")


def run(args: argparse.Namespace) -> int:
    columns = {f"{role}_column": getattr(args, f"{role}_column") for role in ROLES}
    init_study(args.slides, args.labels, args.study or args.out or Path(), **columns)
    return 0


def init_study(
    slides: Path,
    labels: Sequence[Path],
    out: Path,
    *,
    slide_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
    split_column: str | None = None,
) -> None:
    """Write a config and a sheet into `out`, and print what matched and what did not."""
    from hemil.cohort.intake.join import join
    from hemil.cohort.intake.roles import read_sources
    from hemil.cohort.intake.slide_index import FEATURE_SUFFIXES
    from hemil.config import CONFIG_PATH
    from hemil.store import write_text

    out = Path(out)
    for name in (CONFIG_PATH, SHEET_PATH, UNMATCHED_PATH, Path("results/splits.tsv")):
        path = out / name
        if path.exists() or path.is_symlink():
            raise HemilError(f"{out.absolute()} already holds a study ({path}). Name a new folder.")
    on_disk = _index_slides(Path(slides))
    names = (slide_column, label_column, patient_column, site_column, split_column)
    given = {role: name for role, name in zip(ROLES, names, strict=True) if name}
    sources = read_sources([Path(path) for path in labels], on_disk, given)
    joined = join(sources, on_disk)
    if not joined.slides:
        raise HemilError(
            f"No row of the tables matches a file in {slides}, such as {on_disk.files[0].name}. "
            "Check --slides and --slide-column. The columns are:"
            + "".join(source.describe() for source in sources)
        )

    has_features = on_disk.files[0].suffix.lower() in FEATURE_SUFFIXES
    _write_sheet(out, on_disk, joined, "features" if has_features else "path")
    write_text(out / CONFIG_PATH, _config_text(has_features))
    for source in sources:
        roles = (f"{role} from '{source.table.columns[i]}'" for role, i in source.roles.items())
        print(f"{source.table.path.name}: {', '.join(roles)}.")
    for note in joined.notes:
        print(note)
    _report_unmatched(out, on_disk, joined)
    _report_sheet(out, joined)


def _index_slides(folder: Path) -> "SlideIndex":
    from hemil.cohort.intake.slide_index import FEATURE_SUFFIXES, SlideIndex, find_files
    from hemil.slide.discovery import (
        IMAGE_SUFFIXES,
        PICTURE_SUFFIXES,
        slide_files,
        without_previews,
    )

    if not folder.is_dir():
        raise HemilError(f"--slides is {folder}, which is not a folder. Name the slides' folder.")
    root = folder.resolve()
    files = without_previews(root, find_files(root, IMAGE_SUFFIXES, slide_files))
    # Tools that write feature files put pictures of their masks beside them.
    if all(file.suffix.lower() in PICTURE_SUFFIXES for file in files):
        files = find_files(root, FEATURE_SUFFIXES, slide_files) or files
    if files:
        return SlideIndex(root, files, IMAGE_SUFFIXES + FEATURE_SUFFIXES)
    raise HemilError(
        f"There are no slides in {root}. hemil looks for {', '.join(IMAGE_SUFFIXES)}, "
        f"and then for feature files ({', '.join(FEATURE_SUFFIXES)})."
    )


def _write_sheet(out: Path, on_disk: "SlideIndex", joined: "Joined", file_column: str) -> None:
    from hemil.store import write_table

    study = out.resolve()
    rows = [
        values
        | {
            "slide_id": on_disk.slide_id(path),
            "patient_id": values.get("patient", ""),
            # Slides inside the study move with it; those outside it stay where they are.
            file_column: str(".." / path.relative_to(study) if study in path.parents else path),
        }
        for path, values in joined.slides.items()
    ]
    extras = [name for name in ("split", "cohort", "site", "mpp") if any(name in r for r in rows)]
    columns = ["slide_id", "patient_id", "label", *extras, file_column]
    write_table(out / SHEET_PATH, columns, sorted(rows, key=lambda row: row["slide_id"]))


def _config_text(has_features: bool) -> str:
    from hemil.config import Config

    config = Config()
    evaluation = {"folds", "test_fraction", "group_by", "seed"}
    shown = {
        "tiles": (config.tiles.model_dump(include={"size_px", "mpp"}), "0.5 mpp is 20x"),
        "encoders": ([entry.name for entry in config.encoders], "`dino-small` skips pretraining"),
        "aggregators": ([entry.name for entry in config.aggregators], "add `abmil` to compare"),
        "evaluation": (config.evaluation.model_dump(include=evaluation), "or group_by: site"),
    }
    if has_features:
        del shown["tiles"], shown["encoders"]
    defaults = (f"# {key}: {json.dumps(value)}  # {hint}" for key, (value, hint) in shown.items())
    return CONFIG.format(
        sheet=SHEET_PATH,
        encoders="encoders: [imported]  # the sheet's feature files\n" * has_features,
        defaults="\n".join(defaults).replace('"', ""),
    )


def _report_unmatched(out: Path, on_disk: "SlideIndex", joined: "Joined") -> None:
    from hemil.store import write_table
    from hemil.wording import counted, quoted

    def named(path: Path) -> tuple[str, str]:
        place = os.fsencode(path).decode(errors="replace")  # A file's name need not be text.
        return Path(place).name, place

    files = [named(path) for path in on_disk.files if path not in joined.slides]
    bare = [named(path) for path, row in joined.slides.items() if "label" not in row]
    kinds = [
        ("row", "with no slide", "left out", joined.rows_without_slide),
        ("slide", "in no table", "left out", files),
        ("slide", "with no label", "to be predicted only", bare),
    ]
    rows = []
    for noun, problem, fate, items in kinds:
        if items:
            print(f"{counted(len(items), noun)} {problem}, {fate}: {quoted(dict(items))}.")
        rows += [{"problem": f"{noun} {problem}", "name": n, "place": p} for n, p in items]
    if rows:
        write_table(out / UNMATCHED_PATH, ["problem", "name", "place"], rows)
        print(f"{out / UNMATCHED_PATH} lists them all.")


def _report_sheet(out: Path, joined: "Joined") -> None:
    from hemil.cohort import read_sheets
    from hemil.wording import counted, some

    print(f"Wrote {out / SHEET_PATH} with {counted(len(joined.slides), 'slide')}, and its config.")
    rows = read_sheets([out / SHEET_PATH]).rows
    if counts := Counter(row["label"] for row in joined.slides.values() if "label" in row):
        print(f"Slides per class: {some((f'{c} {n:,}' for c, n in sorted(counts.items())), 20)}.")
    if not any(row.patient_is_known for row in rows):
        print(
            "No column was found to name the patients. If some have several slides, "
            "start again with --patient-column, or fill in `patient_id`."
        )
    go = "" if out.resolve() == Path.cwd() else f"cd {shlex.quote(str(out))} && "
    print(f"Next: {go}hemil check")
