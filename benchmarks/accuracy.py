"""AUC of the defaults, the usual pipeline and the ablations, with paired intervals.

    python benchmarks/accuracy.py WORK --mosaics make_slides.py --tcga BAGS/samples.tsv

WORK keeps slides, embeddings and models, so a second run costs only what changed. Choose on the
out-of-fold columns; the test columns are for reporting.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy_studies import MOSAIC_TILES, mosaic_rows, run_study, train, with_bags
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hemil
from hemil.config import AggregatorSettings
from hemil.evaluate import paired_auc
from hemil.store import Row, read_table

GAT = AggregatorSettings.model_validate("gat").model_dump(mode="json")
ENCODERS = {
    "simsiam": {"kind": "simsiam"},
    "imagenet": {"kind": "imagenet"},
    "dino-small": {"kind": "dino-small"},
    "grey": {"kind": "simsiam", "stains": []},
}
USUAL = {"kind": "abmil", "recipe": "paper", "features": "standardised"}
MAIN = {
    "default": ("simsiam", GAT),
    "usual": ("imagenet", USUAL),
    "imagenet-features": ("imagenet", GAT),
}
ABLATIONS = {
    "no-simsiam": ("dino-small", GAT),
    "no-separation": ("grey", GAT),
    "no-graph": ("simsiam", GAT | {"graph": "self"}),
    "no-focal": ("simsiam", GAT | {"options": {"focal": False}, "ridge": False}),
    "no-gate": ("simsiam", GAT | {"kind": "ablated:Ungated"}),
    "no-tile-loss": ("simsiam", GAT | {"kind": "ablated:SlideLossOnly"}),
}
# The TCGA bags come with their features, and without coordinates.
FOR_BAGS = ("default", "usual", "no-gate", "no-tile-loss")
N_FEW = 40


class Scored(NamedTuple):
    truth: np.ndarray
    scores: np.ndarray


# By column, model and seed.
Table = dict[str, dict[str, dict[int, Scored]]]


def by_patient(rows: list[Row], positive: str) -> Scored:
    patients = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["patient_id"]):
        patients[row["patient_id"]].append((row["label"] == positive, float(row[f"p_{positive}"])))
    truth, scores = np.array([np.mean(slides, axis=0) for slides in patients.values()]).T
    return Scored(truth.round(), scores)


def enter(table: Table, rows: list[Row], columns: dict, positive: str, seed: int) -> None:
    for column, wanted in columns.items():
        for model in dict.fromkeys(row["aggregator"] for row in rows):
            own = [r for r in rows if r["aggregator"] == model and wanted.items() <= r.items()]
            table.setdefault(column, {}).setdefault(model, {})[seed] = by_patient(own, positive)


def few_slides(table: Table, folder: Path, rows: list[Row], positive: str, seed: int) -> None:
    """Train on a few patients' slides, beside logistic regression on the mean feature."""
    pool = list({row["patient_id"]: row for row in rows if row["split"] == "train"}.values())
    rng = np.random.default_rng(seed)
    few = [pool[number] for number in rng.permutation(len(pool))[:N_FEW]]
    # Scored on the other training patients: they are more than the test split, and leave it unread.
    rest = [row | {"split": "test"} for row in pool if row not in few]
    few, rest = ([row | {"site": ""} for row in part] for part in (few, rest))
    found = train(folder, few + rest, [GAT | {"name": "default"}], seed)

    def means(part: list[Row]) -> list[np.ndarray]:
        return [hemil.load_bag(row["features"]).features.mean(0) for row in part]

    search = LogisticRegressionCV(
        cv=4, scoring="neg_log_loss", l1_ratios=(0,), max_iter=1000, use_legacy_attributes=False
    )
    fitted = make_pipeline(StandardScaler(), search)
    fitted.fit(means(few), [row["label"] == positive for row in few])
    for row, score in zip(rest, fitted.decision_function(means(rest)), strict=True):
        found.append(row | {"aggregator": "logistic", f"p_{positive}": str(score)})
    enter(table, found, {folder.parent.parent.name: {"split": "test"}}, positive, seed)


def mosaics(args: argparse.Namespace, table: Table, few: Table) -> None:
    columns = {
        "Mosaics, out of fold": {"split": "val"},
        "Mosaics, test": {"split": "test", "cohort": "mosaic"},
        "Mosaics, shifted test": {"cohort": "shifted"},
    }
    for seed in args.seeds:
        folder = args.work / "Mosaics" / str(seed)
        rows = mosaic_rows(args.mosaics, folder / "cohort", seed)
        models = MAIN | (ABLATIONS if seed in args.ablation_seeds else {})
        used = {encoder for encoder, _ in models.values()}
        config = {
            "tiles": MOSAIC_TILES,
            "encoders": [ENCODERS[name] | {"name": name} for name in sorted(used)],
            "evaluation": {"seed": seed},
            "slides_per_job": 256,
        }
        bags = run_study(folder / "embedding", rows, config, "embeddings") / "embeddings"
        for encoder in sorted(used):
            entries = [a | {"name": name} for name, (e, a) in models.items() if e == encoder]
            found = train(folder / encoder, with_bags(rows, bags / encoder), entries, seed)
            enter(table, found, columns, "tumor", seed)
        few_slides(few, folder / "few", with_bags(rows, bags / "simsiam"), "tumor", seed)


def tcga(args: argparse.Namespace, table: Table, few: Table) -> None:
    columns = {
        "TCGA, out of fold": {"split": "val"},
        "TCGA, sites held out": {"split": "val-sites"},
        "TCGA, test": {"split": "test"},
    }
    rows = read_table(args.tcga)
    rows = [row | {"features": str(args.tcga.parent / row["features"])} for row in rows]
    for seed in args.seeds:
        folder = args.work / "TCGA" / str(seed)
        models = MAIN | (ABLATIONS if seed in args.ablation_seeds else {})
        entries = [a | {"name": name} for name, (_, a) in models.items() if name in FOR_BAGS]
        enter(table, train(folder / "all", rows, entries, seed), columns, "LUSC", seed)
        splits = {r["slide_id"]: r["split"] for r in read_table(folder / "all/results/splits.tsv")}
        split_rows = [row | {"split": splits[row["slide_id"]]} for row in rows]
        few_slides(few, folder / "few", split_rows, "LUSC", seed)


def cell(column: dict[str, dict[int, Scored]], model: str) -> str:
    """Give the mean AUC over seeds, and the paired difference to the default on those seeds."""
    seeds = column.get(model, {})
    if not seeds:
        return ""
    aucs = [roc_auc_score(*scored) for scored in seeds.values()]
    if model == "default":
        return f"{np.mean(aucs):.3f} ({', '.join(f'{auc:.3f}' for auc in aucs)})"
    pairs = [paired_auc(*own, column["default"][seed].scores) for seed, own in seeds.items()]
    # Seeds reuse the same tissue, so their intervals are averaged and not narrowed.
    difference, low, high = np.mean([(p.difference, p.low, p.high) for p in pairs], axis=0)
    return f"{np.mean(aucs):.3f}; {difference:+.3f} [{low:+.3f}, {high:+.3f}]"


def show(title: str, table: Table) -> None:
    print(f"\n{title}\n\n| Model | {' | '.join(table)} |\n|---|{'---|' * len(table)}")
    present = {model for column in table.values() for model in column}
    for model in (model for model in [*MAIN, *ABLATIONS, "logistic"] if model in present):
        print(f"| {model} | {' | '.join(cell(column, model) for column in table.values())} |")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=path)
    parser.add_argument("--mosaics", type=path, help="the script that makes the mosaic cohort")
    parser.add_argument("--tcga", type=path, help="the sheet of the TCGA lung bags")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ablation-seeds", type=int, nargs="*", default=[0])
    args = parser.parse_args()
    table: Table = {}
    few: Table = {}
    if args.mosaics:
        mosaics(args, table, few)
    if args.tcga:
        tcga(args, table, few)
    show("AUC by patient; then its difference to the default, with a 95% interval.", table)
    show(f"With {N_FEW} training slides.", few)


if __name__ == "__main__":
    main()
