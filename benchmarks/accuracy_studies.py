"""The studies behind `accuracy.py`. Each is a real run of the workflow, which also caches it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from hemil.commands.run import snakemake_command
from hemil.demo import STAINS, write_slide
from hemil.slide import open_slide
from hemil.store import Row, read_table, write_table, write_text

MOSAIC_TILES = {"size_px": 96, "mpp": 0.972}
# Another lab: a bluer, weaker haematoxylin, a redder, stronger eosin, and a scanner's gamma.
OTHER_STAINS = np.array([[0.75, 0.61, 0.26], [0.04, 0.96, 0.28]]) * [[0.75], [1.3]]
OTHER_GAMMA = 0.9


def run_study(folder: Path, rows: list[Row], config: dict, target: str) -> Path:
    write_table(folder / "samples.tsv", list(rows[0]), rows)
    write_text(folder / "config/config.yaml", json.dumps({"samples": "samples.tsv", **config}))
    # Some ablations are classes in this folder.
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    with (folder / "console.txt").open("w") as console:
        command = snakemake_command([target, "--cores", str(len(os.sched_getaffinity(0)))])
        done = subprocess.run(command, cwd=folder, env=environment, stdout=console, stderr=console)
    if done.returncode:
        sys.exit(f"The run failed; see {console.name}.")
    return folder / "results"


def restain(source: Path, target: Path) -> None:
    """Write a slide as another lab would stain it. What neither stain explains is kept."""
    with open_slide(source) as slide:
        pixels, mpp = slide.read_region(0, 0, slide.width, slide.height), slide.mpp
    glass = np.percentile(pixels, 95)
    density = -np.log(np.maximum(pixels, 1, dtype=np.float32) / np.float32(glass))
    mix = np.eye(3) + np.linalg.pinv(STAINS) @ (OTHER_STAINS - STAINS)
    shifted = glass * np.exp(-OTHER_GAMMA * density @ mix.astype(np.float32))
    write_slide(target, shifted.clip(0, 255).round().astype(np.uint8), mpp)


def mosaic_rows(tool: Path, folder: Path, seed: int) -> list[Row]:
    """Return one seed's mosaic cohort, with its test slides again as the cohort `shifted`."""
    if not (folder / "samples.tsv").exists():
        subprocess.run([sys.executable, tool, "cohort", folder, "--seed", str(seed)], check=True)
    rows = []
    for row in read_table(folder / "samples.tsv"):
        slide = folder / row["path"]
        del row["annotation"]
        rows.append(row | {"path": str(slide), "cohort": "mosaic"})
        if row["split"] == "test":
            shifted = folder / "shifted" / f"shifted_{slide.stem}.tiff"
            if not shifted.exists():
                restain(slide, shifted)
            names = {"slide_id": shifted.stem, "patient_id": shifted.stem, "cohort": "shifted"}
            rows.append(row | names | {"path": str(shifted)})
    return rows


def with_bags(rows: list[Row], bags: Path) -> list[Row]:
    """Point rows at stored bags in place of slides, so that a try needs no embedding."""
    return [row | {"path": "", "features": str(bags / f"{row['slide_id']}.zarr")} for row in rows]


def train(folder: Path, rows: list[Row], aggregators: list[dict], seed: int) -> list[Row]:
    """Return all predictions of some aggregators on the rows' features."""
    config = {"encoders": "imported", "aggregators": aggregators, "evaluation": {"seed": seed}}
    results = run_study(folder, rows, config, "results/predictions.tsv")
    return read_table(results / "predictions.tsv") + read_table(results / "site_predictions.tsv")
