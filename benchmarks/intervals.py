"""Simulate how often hemil's 95% intervals cover the truth, and its test rejects a true null."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import expit, ndtr, ndtri

from hemil.evaluate import paired_auc

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from predicted_cases import SIMULATED, class_cases, classes_task
from predicted_cases import simulate as simulate_kind

# Positive patients, negative patients, slides a patient, true AUC.
DESIGNS = [
    (49, 80, 1, 0.5),
    (49, 80, 1, 0.9),
    (49, 80, 1, 0.99),
    (30, 30, 3, 0.8),
    (10, 10, 1, 0.95),
    (3, 60, 1, 0.9),
]
SHOWN = ("auc", "accuracy", "f1", "balanced_accuracy", "average_precision", "sensitivity", "brier")


def simulate(rng, n_positive, n_negative, n_slides, auc):
    """Return two equally good models' cases. Models, and a patient's slides, share noise."""
    patients = np.arange(n_positive + n_negative).repeat(n_slides)
    labels = (patients < n_positive).astype(int)
    shared = np.sqrt(0.7) * rng.normal(size=n_positive + n_negative)[patients]
    for _ in range(2):
        noise = shared + np.sqrt(0.3) * rng.normal(size=len(labels))
        p = expit(2 * (noise + np.sqrt(2) * ndtri(auc) * (labels - 0.5)))
        yield class_cases(labels, p, patients)


def other_kinds(rng, args):
    """A design is the patients, their slides, and how strongly outcomes follow the signal."""
    for kind, task in SIMULATED.items():
        for n_patients, n_slides, strength in ((40, 1, 1), (150, 1, 1), (150, 1, 0), (60, 3, 1)):
            truth = task.metrics(simulate_kind(kind, rng, 12_000, 1, strength)[0]).values()
            shown = [name for name in task.metric_names if name != "interval_width"][:7]
            shown = shown[:2] if kind == "ordinal" else shown
            covered = {name: [] for name in [*shown, "test_size"]}
            for trial in range(args.trials):
                a, b = map(task.metrics, simulate_kind(kind, rng, n_patients, n_slides, strength))
                found = a.estimates(n_resamples=args.resamples, seed=trial)
                for name in set(shown) & set(found):
                    covered[name].append(found[name].low <= truth[name] <= found[name].high)
                covered["test_size"].append(a.influence().minus(b.influence()).p < 0.05)
            shares = (f"{name} {np.mean(hits):.3f}" for name, hits in covered.items())
            print(kind, n_patients, n_slides, strength, *shares, sep="\t")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=2000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    print("positive", "negative", "slides", "true_auc", *SHOWN, "test_size", sep="\t")
    for n_positive, n_negative, n_slides, auc in DESIGNS:
        many = 300_000 // (n_positive + n_negative)
        population = next(simulate(rng, n_positive * many, n_negative * many, 1, auc))
        truth = classes_task("ab").metrics(population).values()
        truth |= {"auc": auc, "sensitivity": ndtr(ndtri(auc) / np.sqrt(2))}
        counts = Counter()
        for trial in range(args.trials):
            a, b = simulate(rng, n_positive, n_negative, n_slides, auc)
            found = classes_task("ab").metrics(a).estimates(n_resamples=args.resamples, seed=trial)
            counts.update(m for m in SHOWN if found[m].low <= truth[m] <= found[m].high)
            scores = a.scores[:, 1], b.scores[:, 1]
            counts["test_size"] += paired_auc(a.y, *scores, a.patient_ids).p < 0.05
        shares = (f"{counts[name] / args.trials:.3f}" for name in (*SHOWN, "test_size"))
        print(n_positive, n_negative, n_slides, auc, *shares, sep="\t")
    other_kinds(rng, args)


if __name__ == "__main__":
    main()
