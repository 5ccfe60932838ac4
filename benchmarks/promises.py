"""Measure coverage, sensitivity and the gain from covariates on TCGA cohorts, over many splits.

FOLDER holds brca, kidney and lgg, each with its samples.tsv and bags. The model of the image is a
ridge model of a patient's mean feature. As in a study, calibration sees single folds' outputs,
while test patients get the ensemble.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold

import hemil
from hemil.cohort import SlideRow, Study
from hemil.config import parse_config
from hemil.evaluate.clinical import fit_clinical
from hemil.outcomes import Classes, Ordinal, Regression, Survival
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.survival.metrics import c_index

CONFIG = parse_config({"covariates": ["age", "sex", "stage"]})
SURVIVAL = Survival(name="os_days", horizons=[1095])
TASKS = {
    "brca": [
        Classes(name="oncotree_code", classes=["IDC", "ILC"], positive="ILC", sensitivity=0.95),
        Classes(name="TP53", classes=["0", "1"], positive="1", sensitivity=0.95),
        Regression(name="hrd"),
    ],
    "kidney": [
        Classes(name="type", classes=["KICH", "KIRC", "KIRP"]),
        Ordinal(name="grade", classes=["G1", "G2", "G3", "G4"]),
        Regression(name="leukocyte"),
    ],
    "lgg": [Classes(name="IDH1", classes=["0", "1"], positive="1", sensitivity=0.95)],
}


def read_patients(folder):
    sheet = pd.read_csv(folder / "samples.tsv", sep="\t", dtype=str).assign(
        age=lambda t: t["age"].astype(float)
    )
    means = [hemil.load_bag(folder / name).features.mean(0) for name in sheet["features"]]
    x = pd.DataFrame(means, dtype=float).groupby(sheet["patient_id"]).mean()
    return sheet.groupby("patient_id").first(), (x / x.std()).to_numpy()


def splits(task, x, y, strata, penalty, repeats):
    """Yield training and test rows, the former's folds and scores, the latter's, and the rule."""
    for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(
        x, strata
    ):
        outputs, folds = np.zeros((len(x), len(task.score_columns))), np.zeros(len(x), int)
        inner = StratifiedKFold(4, shuffle=True, random_state=0).split(train, strata[train])
        for fold, (fitted, held_out) in enumerate(inner):
            weights = task.fit_linear(x[train[fitted]], y[train[fitted]], penalty)
            own = x @ weights[:-1] + weights[-1]
            outputs[train[held_out]], folds[train[held_out]] = own[train[held_out]], fold
            outputs[test] += own[test] / 4
        calibration = task.calibrate(outputs[train], y[train], train)
        yield train, test, folds, calibration.scores(outputs), calibration


def promises(task, patients, x, repeats):
    values = patients[task.name]
    known = values.notna() if task.kind == "regression" else values.isin(task.classes)
    y, found = task.encode(values[known].tolist()), []
    strata = y > np.median(y) if task.kind == "regression" else y
    x = x[known] - x[known].mean(0)
    for _, test, _, scores, calibration in splits(task, x, y, strata, 30, repeats):
        cases = Predictions(test, test, y[test], scores[test], calibration.calls(scores[test]))
        found.append(task.metrics(cases).values())
    return pd.DataFrame(found).filter(regex="^coverage|^sensitivity$").mean()


def covariates(patients, x, repeats):
    known = patients[["os_days", "os_event"]].notna().all(axis=1)
    rows, x, found = patients[known].to_dict("records"), x[known], []
    y = SURVIVAL.encode([(row["os_days"], row["os_event"]) for row in rows])
    for train, test, folds, image, _ in splits(SURVIVAL, x, y, y[:, 1], 1000, repeats):
        slides = [
            SlideRow(
                *(str(n), str(n), "tcga"),
                outcome=tuple(y[n]),
                split="test" if n in test else "train",
                fold=folds[n],
                covariates={key: value for key, value in row.items() if pd.notna(value)},
            )
            for n, row in enumerate(rows)
        ]
        study = Study(slides, SURVIVAL, 4)
        clinical, *val = fit_clinical(
            study, CONFIG, "val", [slides[n] for n in train], image[train]
        )
        held_out = clinical.scores([slides[n] for n in test], image[test])
        figures = {}
        for split, own, others in (("val", train, val), ("test", test, held_out)):
            *alone, both = (c_index(y[own], scores[:, 0]) for scores in (image[own], *others))
            figures |= {f"{split}_image": alone[0], f"{split}_clinical": alone[1]}
            figures |= {f"{split}_both": both, f"{split}_behind": both < max(alone) - 0.01}
        found.append(figures)
    return pd.DataFrame(found).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=4, help="of five splits each")
    args = parser.parse_args()
    for cohort, tasks in TASKS.items():
        patients, x = read_patients(args.folder / cohort)
        for task in tasks:
            print(cohort, task.name, promises(task, patients, x, args.repeats).round(3).to_dict())
        print(cohort, "survival", covariates(patients, x, args.repeats).round(3).to_dict())


if __name__ == "__main__":
    main()
