"""A study's tables of predictions, made up, for the tests of metrics and of the paper's tables."""

import numpy as np
from predicted_cases import classes_task
from scipy.special import softmax

from hemil.cohort.study import SlideRow, Study
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.store import Results, write_json, write_table

N_FOLDS = 3


def make_slides(classes, n_patients=48, cohort="main"):
    """Patients have one or two slides, and every other run of six is held out."""
    slides = []
    for number in range(n_patients):
        tested = number // 6 % 2 == 1
        for part in range(1 + (number % 5 == 0)):
            slide = SlideRow(
                slide_id=f"{cohort}{number:03d}-{part}",
                patient_id=f"{cohort}{number:03d}",
                cohort=cohort,
                outcome=classes[number % len(classes)],
                split="test" if tested else "train",
                fold=None if tested else number // 12 % N_FOLDS,
                site=f"site{number % 4}",
            )
            slides.append(slide)
    return slides


def write_scored_study(root, slides, classes, models=(("net", "gat"), ("net", "mean"))):
    """Write noisy predictions; each model is worse than the last."""
    results, rng = Results(root), np.random.default_rng(0)
    tables = {"predictions": [], "fold_predictions": [], "site_predictions": []}
    for rank, (encoder, aggregator) in enumerate(models):
        threshold, n = 0.5 if len(classes) == 2 else None, len(classes)
        calibration = ClassCalibration(classes_task(classes), 1, [0] * n, threshold, [1] * n)
        write_json(results.model(encoder, aggregator) / "model.json", calibration.to_json())
        for slide in slides:
            signal = np.array([name == slide.outcome for name in classes]) * 3 / (1 + rank)
            folds = softmax(signal + 2 * rng.normal(size=(N_FOLDS, len(classes))), axis=1)
            row = {**vars(slide), "encoder": encoder, "aggregator": aggregator}
            row["label"] = slide.outcome
            if slide.is_training:
                own = row | _verdict(folds[0], classes) | {"split": "val"}
                tables["predictions"].append(own)
                tables["fold_predictions"].append(own)
            else:
                tables["predictions"].append(row | _verdict(folds.mean(axis=0), classes))
                for fold, p in enumerate(folds):
                    tables["fold_predictions"].append(row | _verdict(p, classes) | {"fold": fold})
    columns = ["encoder", "aggregator", "cohort", "slide_id", "patient_id", "split", "label"]
    columns += ["predicted", *(f"p_{name}" for name in classes), "fold"]
    for name, rows in tables.items():
        write_table(root / f"{name}.tsv", columns, rows)
    return Study(slides, classes_task(classes), N_FOLDS), results


def _verdict(probabilities, classes):
    shares = {f"p_{name}": p for name, p in zip(classes, probabilities, strict=True)}
    return {"predicted": classes[probabilities.argmax()], **shares}
