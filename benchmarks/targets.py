"""Cross-validated figures, by patient, for survival, biomarkers and subtypes on TCGA bags.

    python benchmarks/targets.py TCGA [--aggregators gat linear] [--targets hrd …] [--seeds 0 1 2]

TCGA has the folders `brca`, `kidney`, `lgg` and `lung`, each with a `samples.tsv` and its bags.
Survival is the mean over the sheet's `published_fold`; the rest pools five drawn folds.
"""

import argparse
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import yaml
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from hemil import mil
from hemil.config import AggregatorSettings
from hemil.mil.folds import partition
from hemil.outcomes import Classes, Ordinal, Regression, Survival, Task
from hemil.outcomes.survival.metrics import c_index
from hemil.store import Bag

N_FOLDS = 5


class Target(NamedTuple):
    cohort: str
    task: Task
    rows: str = "slide_id.notna()"


def two(column: str, *classes: str) -> Classes:
    return Classes(name=column, classes=list(classes or "01"), positive=(classes or "01")[1])


OS = Survival(name="os_days", horizons=[1825])
REPORTED = {
    "survival-breast": Target("brca", OS, "published_fold.notna()"),
    "survival-KIRC": Target("kidney", OS, "published_fold.notna() and type == 'KIRC'"),
    "survival-KIRP": Target("kidney", OS, "published_fold.notna() and type == 'KIRP'"),
    "hrd": Target("brca", Regression(name="hrd")),
    "leukocyte-breast": Target("brca", Regression(name="leukocyte")),
    "leukocyte-kidney": Target("kidney", Regression(name="leukocyte")),
    "IDC-ILC": Target("brca", two("oncotree_code", "IDC", "ILC")),
}
# The default was designed on these.
OTHERS = {
    "survival-lgg": Target("lgg", OS),
    "leukocyte-lgg": Target("lgg", Regression(name="leukocyte")),
    "IDH1-lgg": Target("lgg", two("IDH1")),
    "grade-lgg": Target("lgg", two("grade", "G2", "G3")),
    "purity": Target("brca", Regression(name="purity")),
    "age-breast": Target("brca", Regression(name="age")),
    "TP53-breast": Target("brca", two("TP53")),
    "CDH1": Target("brca", two("CDH1")),
    "grade-kidney": Target("kidney", Ordinal(name="grade", classes=["G1", "G2", "G3", "G4"])),
    "lung": Target("lung", two("label", "LUAD", "LUSC")),
}


class TorchBags(mil.BagCache):
    """Reads `.pt` files. A path that joins several with `+` is one bag of all their tiles."""

    @staticmethod
    @cache
    def read(path: Path) -> Bag:
        return Bag(np.concatenate([torch.load(part).numpy() for part in str(path).split("+")]))


def read_slides(folder: Path, target: Target, pooled: bool) -> pd.DataFrame:
    task, folder = target.task, folder / target.cohort
    table = pd.read_csv(folder / "samples.tsv", sep="\t", dtype=str)
    table = table.query(target.rows).dropna(subset=task.name)
    table["bag"] = [str(folder / name) for name in table["features"]]
    if isinstance(task, Classes):
        table = table.assign(outcome=table[task.name]).query("outcome in @task.classes")
    elif task is OS:
        table["outcome"] = list(
            zip(table.os_days.astype(float), table.os_event == "1", strict=True)
        )
    else:
        table["outcome"] = table[task.name].astype(float)
    if pooled:
        table["bag"] = table.groupby("patient_id")["bag"].transform("+".join)
        table = table.drop_duplicates("patient_id")
    return table.set_index("slide_id")


def figure(task: Task, table: pd.DataFrame) -> float:
    patients = table.groupby("patient_id").agg({"score": "mean", "outcome": "first"})
    y, scores = task.encode(patients["outcome"].tolist()), patients["score"].to_numpy()
    if task is OS:
        return c_index(y, scores)
    return roc_auc_score(y, scores) if task.metric == "auc" else spearmanr(y, scores).statistic


def cross_validate(
    entry: str, target: Target, table: pd.DataFrame, seed: int, group_by: str, work: Path
) -> float:
    task, settings = target.task, AggregatorSettings.model_validate(yaml.safe_load(entry))
    is_published = "published_fold" in target.rows
    patients = table.drop_duplicates("patient_id")
    y = task.encode(patients["outcome"].tolist())
    strata = y[:, 1] if task is OS else y if isinstance(task, Classes) else y > np.median(y)
    drawn = partition(patients[group_by].tolist(), strata, N_FOLDS, seed)
    parts = table["patient_id"].map(pd.Series(drawn, patients["patient_id"]))
    table = table.assign(fold=table["published_fold"].astype(int) if is_published else parts)
    folds = [work / str(fold) for fold in range(N_FOLDS)]
    for fold, out in enumerate(folds):
        train, val = (
            [
                mil.TrainingSlide(r.Index, r.patient_id, r.outcome, r.site, r.bag)
                for r in rows.itertuples()
            ]
            for rows in (table[table["fold"] != fold], table[table["fold"] == fold])
        )
        keywords = {"out": out, "checkpoint": work / "checkpoint", "bags": TorchBags()}
        mil.train_fold(settings, task, train, val, seed=100 * seed + fold, **keywords)
    slide_ids, _, outputs = mil.out_of_fold(folds, task)
    scores = outputs[:, -1] - outputs[:, 0] * (outputs.shape[1] > 1)
    table["score"] = pd.Series(scores, slide_ids)
    groups = [rows for _, rows in table.groupby("fold")] if is_published else [table]
    return float(np.mean([figure(task, rows) for rows in groups]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tcga", type=Path)
    parser.add_argument(
        "--aggregators", nargs="+", default=["gat", "linear"], help="as in a config"
    )
    parser.add_argument("--targets", nargs="+", default=REPORTED, choices=REPORTED | OTHERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--group-by", choices=["patient_id", "site"], default="patient_id")
    parser.add_argument("--pooled", action="store_true", help="one bag for a patient's slides")
    args = parser.parse_args()
    for name in args.targets:
        target = (REPORTED | OTHERS)[name]
        table = read_slides(args.tcga, target, args.pooled)
        for entry in args.aggregators:
            start = time.process_time()
            with tempfile.TemporaryDirectory() as work:
                found = [
                    cross_validate(entry, target, table, seed, args.group_by, Path(work))
                    for seed in args.seeds
                ]
            seconds = (time.process_time() - start) / len(found) / N_FOLDS
            each = ", ".join(f"{value:.3f}" for value in found)
            print(
                f"{name}\t{entry}\t{np.mean(found):.3f} ({each})\t{seconds:.1f} CPU s a fold",
                flush=True,
            )


if __name__ == "__main__":
    main()
