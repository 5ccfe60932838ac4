"""What int8 does to a model's answers, against fp32.

    python benchmarks/precision.py STUDY WORK make_bags.py [--parts stains moves mosaics nodes]

STUDY is a finished study of the mosaic cohort, in either precision. WORK keeps the features.
"""

import argparse
import shutil
from functools import cache
from pathlib import Path

import numpy as np
from mosaic_tiles import Mosaic, NodeCohort, kept, read_mosaics, trained
from sklearn.metrics import roc_auc_score

from hemil import mil
from hemil.encode import Encoder, load_encoder
from hemil.encode.precision import fix_precision
from hemil.encode.spec import read_spec
from hemil.store import Bag, read_bag

# Rows of optical density: haematoxylin, eosin, and what neither explains.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STRENGTHS = {"faded": (0.5, 0.5, 0.5), "restained": (0.75, 1.4, 1.0)}


def stained(tiles: np.ndarray, strengths: tuple[float, ...]) -> np.ndarray:
    density = -np.log(tiles.clip(1) / 255) @ (np.linalg.inv(STAINS) * strengths @ STAINS)
    return (255 * np.exp(-density)).round().clip(0, 255).astype(np.uint8)


@cache
def encoder(study: Path, name: str, work: Path, precision: str) -> Encoder:
    if not (folder := work / "encoders" / precision).exists():
        shutil.copytree(study / "results/encoders" / name, folder)
        fix_precision(folder, precision, on_gpu=False)
    return load_encoder(folder, threads=1)


def embedded(args: argparse.Namespace, mosaic: Mosaic, precision: str, stain: str = "") -> Bag:
    def embed() -> np.ndarray:
        tiles = stained(mosaic.pixels(), STRENGTHS[stain]) if stain else mosaic.pixels()
        return encoder(args.study, args.encoder, args.work, precision).embed(tiles)

    own = read_spec(args.study / "results/encoders" / args.encoder).precision
    if precision == own and not stain:
        return read_bag(mosaic.bag)
    features = kept(args.work / precision / stain / f"{mosaic.slide_id}.npy", embed)
    return Bag(features, mosaic.tiles.grid.coords, mosaic.tiles.grid.size)


def probabilities(model: mil.Model, bags: object) -> np.ndarray:
    return np.array([model.predict(bag).probabilities[1] for bag in bags])


def show_moves(name: str, exact: np.ndarray, rounded: np.ndarray) -> None:
    moves = abs(rounded - exact)
    print(
        f"{name}: {len(moves)} slides, {np.sum(abs(exact - 0.5) < 0.35)} of them between 0.15 and "
        f"0.85; probabilities move by {moves.mean():.4f} on average, {moves.max():.4f} at most",
        flush=True,
    )


def moves(args: argparse.Namespace, mosaics: list[Mosaic], stain: str) -> None:
    """The study's own model. Under another stain, the slides that it is least sure of."""
    model = mil.load_model(args.study / "results/models" / args.encoder / "gat")
    test = [mosaic for mosaic in mosaics if mosaic.is_test]
    if stain:
        sureness = abs(probabilities(model, (read_bag(m.bag) for m in test)) - 0.5)
        test = [test[index] for index in sureness.argsort()[: args.stained_slides]]
    found = (
        probabilities(model, (embedded(args, mosaic, precision, stain) for mosaic in test))
        for precision in ("fp32", "int8")
    )
    show_moves(stain or "as scanned", *found)


def aucs(name: str, slides: list, bags: dict, args: argparse.Namespace, seed: int) -> None:
    """Train on each precision and test on both. `bags` has a function for each."""
    test, found = [slide for slide in slides if slide.is_test], {}
    for precision, bag_of in bags.items():
        model = trained(slides, bag_of, args.work / name / f"{precision}-{seed}", seed, args.folds)
        both = {used: probabilities(model, map(bags[used], test)) for used in bags}
        show_moves(f"{name}, seed {seed}, trained on {precision}", *both.values())
        found[precision] = roc_auc_score(
            [slide.label == "tumor" for slide in test], both[precision]
        )
    print(f"{name}, seed {seed}: AUC", *(f"{key} {auc:.4f}" for key, auc in found.items()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("study", "work", "tool"):
        parser.add_argument(name, type=Path)
    parts = ["stains", "moves", "mosaics", "nodes"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--encoder", default="simsiam")
    parser.add_argument("--stained-slides", type=int, default=20)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folds", type=int, default=5, help="train only the first few")
    args = parser.parse_args()
    mosaics = read_mosaics(args.study, args.encoder)
    for stain in [*STRENGTHS] * ("stains" in args.parts) + [""] * ("moves" in args.parts):
        moves(args, mosaics, stain)
    bags = {p: lambda mosaic, p=p: embedded(args, mosaic, p) for p in ("fp32", "int8")}
    for seed in args.seeds * ("mosaics" in args.parts):
        aucs("mosaics", mosaics, bags, args, seed)
    if "nodes" in args.parts:
        pools = {p: np.concatenate([bags[p](m).features for m in mosaics]) for p in bags}
        cohort = NodeCohort(args.tool, mosaics, pools["fp32"])
        bags = {p: lambda node, r=cohort.reduce(pools[p]): cohort.bag(node, r) for p in pools}  # noqa: B008
        for seed in args.seeds:
            aucs("nodes", list(cohort.nodes(seed)), bags, args, seed)


if __name__ == "__main__":
    main()
