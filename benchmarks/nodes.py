"""Small metastases in bags of real size: AUC, lesion FROC and training time on the node cohort.

    python benchmarks/nodes.py WORK make_bags.py [--aggregators gat abmil] [--small-only]

`node_baseline.py`, which lies beside that script, is always run too. WORK keeps bags and results,
so a second run costs only what is new. All figures are of the test split: choose nothing on them.
"""

import argparse
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import shapely
from ensembles import N_FOLDS, train_ensemble
from sklearn.metrics import roc_auc_score

from hemil import mil
from hemil.evaluate.lesions import OutlinedTiles, lesion_froc
from hemil.store import Bag, Row, read_bag, read_json, read_table, write_bag, write_json

TILE_PX, MPP = 256, 0.5
SMALL_TILES = 30
BASELINE = "linear-scorer"
COLUMNS = ("AUC", "small lesions", "lesion FROC", "CPU s")

# For each test slide, its score and its tiles' scores.
Scored = list[tuple[float, np.ndarray]]


def make_cohort(tool: Path, folder: Path, seed: int) -> list[Row]:
    if not (folder / "samples.tsv").exists():
        options = ["--seed", str(seed), "--cache", folder.parent / "cache"]
        subprocess.run([sys.executable, tool, folder, *options], check=True)
    rows = read_table(folder / "samples.tsv")
    for row in rows:
        row["features"] = str(source := folder / row["features"])
        row["bag"] = str(source.with_suffix(".zarr"))
        if not Path(row["bag"]).exists():
            with h5py.File(source) as saved:
                features, coords = saved["features"][:].astype(np.float32), saved["coords"][:]
            write_bag(Path(row["bag"]), Bag(features, coords, TILE_PX))
    return rows


def run_aggregator(
    kind: str, train: list[Row], test: list[Row], folder: Path, seed: int, n_folds: int
) -> tuple[Scored, float]:
    slides = [
        mil.TrainingSlide(row["slide_id"], row["patient_id"], row["label"], None, Path(row["bag"]))
        for row in train
    ]
    start = time.process_time()
    model = train_ensemble(kind, slides, folder, seed, n_folds)
    seconds = time.process_time() - start
    predictions = (model.predict(read_bag(Path(row["bag"]))) for row in test)
    return [(p.probabilities[1], p.evidence[:, 1]) for p in predictions], seconds


def run_baseline(script: Path, train: list[Row], test: list[Row]) -> tuple[Scored, float]:
    baseline, start = runpy.run_path(str(script)), time.process_time()
    bags = [baseline["read_bag"](Path(row["features"])) for row in train]
    spread = np.concatenate([features[::50] for features, _ in bags]).std(0)
    labels = np.array([row["label"] == "tumor" for row in train])
    weights = baseline["fit"]([(features / spread, links) for features, links in bags], labels)
    seconds = time.process_time() - start
    tiles = [read_bag(Path(row["bag"])).features / spread @ weights for row in test]
    return [(scores.max(), scores) for scores in tiles], seconds


def figures(test: list[Row], scored: Scored) -> list[float]:
    truth, scores = np.array([row["label"] == "tumor" for row in test]), [s for s, _ in scored]
    small = np.array([int(row["lesion_tiles"]) <= SMALL_TILES for row in test])
    slides = []
    for row, (_, evidence) in zip(test, scored, strict=True):
        with h5py.File(row["features"]) as saved:
            coords, lesion = saved["coords"][:], saved["lesion"][:]
        outlines = shapely.union_all(shapely.box(*coords[lesion].T, *(coords[lesion] + TILE_PX).T))
        outlined = OutlinedTiles(outlines, coords, TILE_PX, MPP)
        slides.append(outlined.sort_evidence(evidence, row["patient_id"]))
    return [
        roc_auc_score(truth, scores),
        roc_auc_score(truth[small], np.compress(small, scores)),
        lesion_froc(slides, n_resamples=100, seed=0).value,
    ]


def measure(kind: str, args: argparse.Namespace, seed: int) -> list[float]:
    name = kind if args.folds == N_FOLDS else f"{kind}-{args.folds}"
    folder = args.work / ("small-only" if args.small_only else "all") / name / str(seed)
    if not (saved := folder / "figures.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        rows = make_cohort(args.tool, args.work / f"node{seed}", seed)
        if args.small_only:
            rows = [row for row in rows if int(row["lesion_tiles"]) <= SMALL_TILES]
        train, test = ([row for row in rows if row["split"] == name] for name in ("train", "test"))
        if kind == BASELINE:
            scored, seconds = run_baseline(args.tool.with_name("node_baseline.py"), train, test)
        else:
            scored, seconds = run_aggregator(kind, train, test, folder, seed, args.folds)
        write_json(saved, [*figures(test, scored), seconds])
    return read_json(saved)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("tool", type=Path, help="the script that makes the node cohort")
    parser.add_argument("--aggregators", nargs="*", default=["gat"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--small-only", action="store_true", help="leave out the larger lesions")
    parser.add_argument("--folds", type=int, default=N_FOLDS, help="train only the first few")
    args = parser.parse_args()
    print(f"| Model | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for kind in [BASELINE, *args.aggregators]:
        columns = np.transpose([measure(kind, args, seed) for seed in args.seeds])
        cells = (f"{c.mean():.3f} ({', '.join(f'{x:.3f}' for x in c)})" for c in columns)
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
