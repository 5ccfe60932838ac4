"""Make a study folder from slides and tables of outcomes."""

import argparse
import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.commands.run import pipeline_folder
from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.cohort.intake.join import Joined
    from hemil.cohort.intake.slide_index import SlideIndex
    from hemil.config import Config

SHEET_PATH = Path("config/samples.tsv")
UNMATCHED_PATH = Path("config/unmatched.tsv")
PROFILE_PATH = Path("profiles/slurm/config.yaml")
OUTLINES = ("mask", "annotation")
ROLES = {
    "slide": "names each slide's file",
    "label": "holds the classes",
    "patient": "names each slide's patient",
    "site": "names the hospital or scanner",
    "split": "says train, val or test",
    "fold": "gives each training patient's fold",
}
CONFIG = """\
# Only what differs from the defaults needs to be here. Paths are relative to the study's folder.
samples: [{sheet}]  # one row a slide; add a sheet for each new cohort
{chosen}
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
    parser.add_argument(
        "--targets",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN[:KIND]",
        help="the columns to predict: classes, numbers or events, told apart by their values",
    )
    parser.add_argument(
        "--survival",
        nargs=2,
        action="append",
        default=[],
        metavar=("TIME", "EVENT"),
        help="two columns that are a survival target",
    )
    parser.add_argument(
        "--splits",
        type=Path,
        nargs="+",
        default=[],
        metavar="CSV",
        help="one of CLAM's splits_*.csv, or those of all folds",
    )
    columns = parser.add_argument_group(
        "columns", "Needed only where hemil asks. In a table with no header, count from 1."
    )
    for role, meaning in ROLES.items():
        columns.add_argument(f"--{role}-column", metavar="NAME", help=f"the column that {meaning}")


def run(args: argparse.Namespace) -> int:
    columns = {f"{role}_column": getattr(args, f"{role}_column") for role in ROLES}
    asked = {"targets": args.targets, "survival": args.survival, "splits": args.splits}
    init_study(args.slides, args.labels, args.study or args.out or Path(), **asked, **columns)
    return 0


def init_study(
    slides: Path,
    labels: Sequence[Path],
    out: Path,
    *,
    targets: Sequence[str] = (),
    survival: Sequence[Sequence[str]] = (),
    splits: Sequence[Path] = (),
    **columns: str | None,
) -> None:
    """Write a config, a sheet and a SLURM profile into `out`, and print what matched.

    `columns` are `slide_column` and the like, for each of the `ROLES`.
    """
    from hemil.cohort.intake.join import add_splits, join
    from hemil.cohort.intake.roles import read_sources
    from hemil.cohort.intake.slide_index import FEATURE_SUFFIXES
    from hemil.cohort.intake.targets import choose_targets
    from hemil.config import CONFIG_PATH, parse_config
    from hemil.store import write_text

    out = Path(out)
    for name in (CONFIG_PATH, SHEET_PATH, UNMATCHED_PATH, Path("results/splits.tsv")):
        path = out / name
        if path.exists() or path.is_symlink():
            raise HemilError(f"{out.absolute()} already holds a study ({path}). Name a new folder.")
    on_disk = _index_slides(Path(slides))
    given = {key.removesuffix("_column"): name for key, name in columns.items() if name}
    if targets or survival:
        targets = [*filter(None, [given.pop("label", None)]), *targets]
    asked = [*targets, *(name for pair in survival for name in pair)]
    sources = read_sources([Path(path) for path in labels], on_disk, given, asked)
    entries = choose_targets(sources, targets, survival)
    for source in sources:
        for role in ["label"] * bool(entries) + ["split", "fold"] * bool(splits):
            source.roles.pop(role, None)
    config = parse_config({"targets": entries}, "--targets")
    outcomes = [column for target in config.targets for column in target.columns]
    joined = join(sources, on_disk, outcomes)
    if not joined.slides:
        raise HemilError(
            f"No row of the tables matches a file in {slides}, such as {on_disk.files[0].name}. "
            "Check --slides and --slide-column. The columns are:"
            + "".join(source.describe() for source in sources)
        )
    if splits:
        add_splits(joined, on_disk, [Path(path) for path in splits])

    has_features = on_disk.files[0].suffix.lower() in FEATURE_SUFFIXES
    has_folds = any("fold" in row for row in joined.slides.values())
    _write_sheet(out, on_disk, joined, "features" if has_features else "path")
    write_text(out / CONFIG_PATH, _config_text(has_features, entries, has_folds))
    if not os.path.lexists(out / PROFILE_PATH):
        write_text(out / PROFILE_PATH, (pipeline_folder() / PROFILE_PATH).read_text())
    for source in sources:
        roles = (f"{role} from '{source.table.columns[i]}'" for role, i in source.roles.items())
        print(f"{source.table.path.name}: {', '.join(roles)}.")
    for note in [*joined.notes, *(f"Target: {_yaml(entry)}" for entry in entries)]:
        print(note)
    _report_unmatched(out, on_disk, joined, outcomes)
    _report_sheet(out, joined, config)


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

    def from_sheet(path: Path) -> str:
        # Files inside the study move with it; those outside it stay where they are.
        return str(".." / path.relative_to(study) if study in path.parents else path)

    rows = [
        {key: from_sheet(Path(v)) if key in OUTLINES else v for key, v in values.items()}
        | {"patient": ""}  # The role has become `patient_id`, and a column may have its name.
        | joined.kept.get(path, {})
        | {
            "slide_id": on_disk.slide_id(path),
            "patient_id": values.get("patient", ""),
            file_column: from_sheet(path),
        }
        for path, values in joined.slides.items()
    ]
    optional = ("label", "split", "fold", "cohort", "site", "mpp", *OUTLINES)
    filled = [name for name in optional if any(name in row for row in rows)]
    columns = ["slide_id", "patient_id", *filled, file_column, *joined.columns.values()]
    write_table(out / SHEET_PATH, columns, sorted(rows, key=lambda row: row["slide_id"]))


def _yaml(value: object) -> str:
    import yaml

    return yaml.safe_dump(
        value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1000
    ).strip()


def _config_text(has_features: bool, targets: list[dict[str, str]], has_folds: bool) -> str:
    from hemil.config import Config

    config = Config()
    evaluation = {"folds", "test_fraction", "group_by", "seed"}
    shown = {
        "tiles": (config.tiles.model_dump(include={"size_px", "mpp"}), "0.5 mpp is 20x"),
        "encoders": ([entry.name for entry in config.encoders], "`dino-small` skips pretraining"),
        "aggregators": ([entry.name for entry in config.aggregators], "add `abmil` to compare"),
        "evaluation": (config.evaluation.model_dump(include=evaluation), "or group_by: site"),
    }
    shown["covariates"] = ([], "such as [age, stage]: does the image add to them?")
    if has_folds:
        del shown["evaluation"]
    if has_features:
        del shown["tiles"], shown["encoders"]
    defaults = (f"# {key}: {_yaml(value)}  # {hint}" for key, (value, hint) in shown.items())
    chosen = ["encoders: [imported]  # the sheet's feature files"] * has_features
    chosen += ["targets:", *(f"  - {_yaml(entry)}" for entry in targets)] * bool(targets)
    if has_folds:
        chosen.append("evaluation: {test_fraction: 0}  # no test is drawn beside the sheet's folds")
    return CONFIG.format(
        sheet=SHEET_PATH,
        chosen="".join(f"{line}\n" for line in chosen),
        defaults="\n".join(defaults),
    )


def _report_unmatched(
    out: Path, on_disk: "SlideIndex", joined: "Joined", outcomes: list[str]
) -> None:
    from hemil.store import write_table
    from hemil.wording import counted, quoted

    def named(path: Path) -> tuple[str, str]:
        place = os.fsencode(path).decode(errors="replace")  # A file's name need not be text.
        return Path(place).name, place

    matched = {*joined.slides, *joined.without_split, *joined.leaking}
    files = [named(path) for path in on_disk.files if path not in matched]
    bare = [
        named(path)
        for path, row in joined.slides.items()
        if "label" not in row and not any(map(joined.kept.get(path, {}).get, outcomes))
    ]
    kinds = [
        ("row", "with no slide", "left out", joined.rows_without_slide),
        ("slide", "in no table", "left out", files),
        ("slide", "in no split", "left out", list(map(named, joined.without_split))),
        ("slide", "of a patient in another split", "left out", list(map(named, joined.leaking))),
        ("slide", "with no label", "to be predicted only", bare),
    ]
    rows = []
    for noun, problem, fate, items in kinds:
        if items:
            print(f"{counted(len(items), noun)} {problem}, {fate}: {quoted(dict(items), 3)}.")
        rows += [{"problem": f"{noun} {problem}", "name": n, "place": p} for n, p in items]
    if rows:
        write_table(out / UNMATCHED_PATH, ["problem", "name", "place"], rows)
        print(f"{out / UNMATCHED_PATH} lists them all.")


def _report_sheet(out: Path, joined: "Joined", config: "Config") -> None:
    from hemil.cohort import read_sheets
    from hemil.wording import counted, some

    print(f"Wrote {out / SHEET_PATH} with {counted(len(joined.slides), 'slide')}, and its config.")
    sheets = read_sheets([out / SHEET_PATH], config.named_targets)
    if not config.targets and (counts := Counter(sheets.readers[""].outcomes.values())):
        print(f"Slides per class: {some((f'{c} {n:,}' for c, n in sorted(counts.items())), 20)}.")
    if not any(row.fold is not None or row.split for row in sheets.rows):
        for column in (name for name in joined.columns.values() if name.lower().endswith("fold")):
            print(f"To use '{column}' as the folds, name it `fold` in the sheet (--fold-column).")
    if not any(row.patient_is_known for row in sheets.rows):
        print(
            "No column was found to name the patients. If some have several slides, "
            "start again with --patient-column, or fill in `patient_id`."
        )
    go = "" if out.resolve() == Path.cwd() else f"cd {shlex.quote(str(out))} && "
    print(f"Next: {go}hemil check")
