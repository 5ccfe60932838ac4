"""What `--screen` does to the calls on slides of thousands of tiles, with lesions of a few.

    python benchmarks/screening.py STUDY WORK make_bags.py

STUDY is a finished study of the mosaic cohort. Its tiles are laid out as the node cohort. The
estimates lack that cohort's noise and each slide's shift, which screening must make up for.
One model is trained, and each seed lays out test slides anew. Seed 0 was used in development.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from mosaic_tiles import NodeCohort, kept, read_mosaics, trained

from hemil.screen.check import Comparison
from hemil.screen.light import features_of, fit_map, load_light
from hemil.store import read_bag


def estimates(encoder: Path, mosaics: list) -> np.ndarray:
    light = load_light(encoder, mosaics[0].tiles.grid.size_px, threads=1)
    estimate = fit_map(light, [(m.tiles, m.bag) for m in mosaics if not m.is_test])
    return np.concatenate(
        [estimate(features_of(light, m.tiles, m.tiles.grid.coords)) for m in mosaics]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("study", "work", "tool"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--encoder", default="simsiam")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--folds", type=int, default=5, help="train only the first few")
    args = parser.parse_args()
    mosaics = read_mosaics(args.study, args.encoder)
    features = np.concatenate([read_bag(mosaic.bag).features for mosaic in mosaics])
    encoder = args.study / "results/encoders" / args.encoder
    cohort = NodeCohort(args.tool, mosaics, features)
    light = cohort.reduce(kept(args.work / "light.npy", partial(estimates, encoder, mosaics)))
    bag_of = partial(cohort.bag, reduced=cohort.reduce(features))
    model = trained(list(cohort.nodes(0)), bag_of, args.work / "nodes/fp32-0", 0, args.folds)
    for seed in args.seeds:
        test = [node for node in cohort.nodes(seed) if node.is_test]
        comparison = Comparison(model, {node.slide_id: node.label for node in test})
        for node in test:
            comparison.add(node.slide_id, bag_of(node), light[node.rows])
        print(f"Seed {seed}: {comparison.record().text}", flush=True)


if __name__ == "__main__":
    main()
