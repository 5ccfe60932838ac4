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


def _current_bags(folder: Path) -> list[Path]:
    """Return a folder's bags. In a study, older ones may be of an earlier encoder's making."""
    from hemil.jobs.plan import load_plan, product
    from hemil.store import Results
    from hemil.store.files import is_partial

    bags = [bag for bag in sorted(folder.glob("*.zarr")) if not is_partial(bag)]
    folder = folder.resolve()
    results = Results(folder.parent.parent)
    if not results.plan.exists():
        return bags
    plan = load_plan(results)
    current = [bag for bag in bags if plan.made(product("bag", folder.name, bag.stem))]
    if n_left := len(bags) - len(current):
        print(f"Leaving out {n_left} bags that are out of date or no longer in the study.")
    return current


def export_embeddings(source: Path, out: Path, layout: str | None) -> None:
    from hemil.encode.feature_files import export_features
    from hemil.progress import Progress
    from hemil.store import read_bag

    bags = [source] if source.suffix == ".zarr" else _current_bags(source)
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
