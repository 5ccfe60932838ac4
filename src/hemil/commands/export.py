"""`hemil export`: embeddings in other tools' layouts, or a model as one archive."""

import argparse
import zipfile
from pathlib import Path

from hemil.errors import HemilError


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


def export_model(folder: Path, out: Path) -> None:
    """Write a zip file that unpacks to the model folder."""
    from hemil.jobs.fingerprints import files_under
    from hemil.store import atomic

    if out.suffix.lower() != ".zip":
        raise HemilError(f"A model is exported as a zip file. Give `--out {out}.zip`.")
    files = files_under(folder)
    with atomic(out) as partial, zipfile.ZipFile(partial, "w") as archive:
        for file in files:
            archive.write(file, Path(out.stem, file.relative_to(folder)))
    print(f"Wrote {out}. Unzip it, and give the folder '{out.stem}' to `hemil predict`.")


def export_embeddings(source: Path, out: Path, layout: str | None) -> None:
    from hemil.encode.feature_files import export_features
    from hemil.progress import Progress
    from hemil.store import read_bag
    from hemil.store.files import is_partial

    bags = [source] if source.suffix == ".zarr" else sorted(source.glob("*.zarr"))
    bags = [bag for bag in bags if not is_partial(bag)]
    if not bags:
        raise HemilError(
            f"{source} holds neither bags nor a model. Give a folder such as "
            "results/embeddings/simsiam or results/models/simsiam/gat."
        )
    if layout is None:
        raise HemilError("Say which tool the files are for: `--format clam`, `trident` or `stamp`.")
    progress = Progress("export", len(bags), "slides")
    for bag in bags:
        export_features(read_bag(bag), out, layout, bag.stem)  # type: ignore[arg-type]
        progress.advance()
    print(f"Wrote {len(bags)} slides' features under {out}.")


def run(args: argparse.Namespace) -> int:
    if (args.source / "model.json").exists():
        export_model(args.source, args.out)
    else:
        export_embeddings(args.source, args.out, args.format)
    return 0
