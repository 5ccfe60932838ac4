"""`hemil export`: embeddings in other tools' layouts, or a model as one archive."""

import argparse
import os
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.encode.feature_files import Layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, help="results/embeddings/ENCODER, one .zarr bag, or a model folder"
    )
    parser.add_argument(
        "--out", type=Path, required=True, help="a folder for embeddings; a .zip file for a model"
    )
    parser.add_argument(
        "--format", choices=["clam", "trident", "stamp"], help="the layout of the feature files"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that are there")


def _refuse_to_replace(files: Iterable[Path]) -> None:
    from hemil.wording import some

    if found := [str(file) for file in files if os.path.lexists(file)]:
        raise HemilError(
            f"The export would replace {some(found, 3)}. Give another --out, or add --overwrite."
        )


def export_model(folder: Path, out: Path, overwrite: bool = False) -> None:
    """Write a zip file that unpacks to the model folder."""
    from hemil.engine.fingerprints import files_under
    from hemil.store import atomic

    if out.suffix.lower() != ".zip":
        raise HemilError(f"A model is exported as a zip file. Give `--out {out}.zip`.")
    if out.is_dir():
        raise HemilError(f"{out} is a folder. Give the name of a zip file as --out.")
    if not overwrite:
        _refuse_to_replace([out])
    files = files_under(folder)
    with atomic(out) as partial, zipfile.ZipFile(partial, "w") as archive:
        for file in files:
            archive.write(file, Path(out.stem, file.relative_to(folder)))
    print(f"Wrote {out}. Unzip it, and give the folder '{out.stem}' to `hemil predict`.")


def _current_bags(folder: Path) -> list[Path]:
    """Return a folder's bags. In a study, older ones may be of an earlier encoder's making."""
    from hemil.engine.plan import last_keys, product
    from hemil.store import Results
    from hemil.store.ledger import is_partial

    bags = [bag for bag in sorted(folder.glob("*.zarr")) if not is_partial(bag)]
    folder = folder.resolve()
    results = Results(folder.parent.parent)
    if not results.plan.exists():
        return bags
    plan = last_keys(results)
    current = [bag for bag in bags if plan.made(product("bag", folder.name, bag.stem))]
    if n_left := len(bags) - len(current):
        print(f"Leaving out {n_left} bags that are out of date or no longer in the study.")
    return current


def _encoder_mark(bags: Path) -> str:
    """Features with and without merged tokens are equally wide, so only a name keeps them apart."""
    from hemil.encode.spec import SPEC_FILE
    from hemil.store import Results, read_json

    spec = Results(bags.parent.parent).encoder(bags.name) / SPEC_FILE
    return "+merged" if spec.exists() and read_json(spec).get("merge_after") else ""


def _study_fingerprint(bags: Path) -> str:
    """Return that of a study's current bags, for those that an earlier hemil left without one."""
    from hemil.encode.spec import SPEC_FILE, encoder_fingerprint
    from hemil.store import Results

    results = Results(bags.parent.parent)
    is_known = results.plan.exists() and (results.encoder(bags.name) / SPEC_FILE).exists()
    return encoder_fingerprint(results.encoder(bags.name)) if is_known else ""


def export_embeddings(
    source: Path, out: Path, layout: "Layout | None", overwrite: bool = False
) -> None:
    from hemil.encode.feature_files import export_features
    from hemil.encode.feature_files.exporting import exported_files
    from hemil.progress import Progress
    from hemil.store import read_bag
    from hemil.store.bags import bag_attributes

    bags = [source] if source.suffix == ".zarr" else _current_bags(source)
    if not bags:
        raise HemilError(
            f"{source} holds neither bags nor a model. Give a folder such as "
            "results/embeddings/simsiam or results/models/simsiam/gat."
        )
    if layout is None:
        raise HemilError("Say which tool the files are for: `--format clam`, `trident` or `stamp`.")
    if not overwrite:
        encoders = {bag.stem: bag_attributes(bag).get("encoder", "") for bag in bags}
        _refuse_to_replace(
            f for pair in encoders.items() for f in exported_files(out, layout, *pair)
        )
    progress = Progress("export", len(bags), "slides")
    mark = _encoder_mark(bags[0].resolve().parent)
    fingerprint = _study_fingerprint(source.resolve())
    for path in bags:
        bag = read_bag(path)
        bag = replace(bag, fingerprint=bag.fingerprint or fingerprint)
        export_features(bag, out, layout, path.stem, mark)
        progress.advance()
    print(f"Wrote {len(bags)} slides' features under {out}.")


def run(args: argparse.Namespace) -> int:
    if (args.source / "model.json").exists():
        export_model(args.source, args.out, args.overwrite)
    else:
        export_embeddings(args.source, args.out, args.format, args.overwrite)
    return 0
