"""How classes are shown."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hemil.outcomes.classes import Classes, plots
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.figures import NEW_SCANNER, SIDE_IN, Figures, Plot, Row, Section
from hemil.wording import decimals, listed, percent

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MOST_EXAMPLES = 10
MOST_TALLIED = 5


class ClassFigures(Figures):
    task: Classes

    metric_word = "AUC"
    metric_meaning = (
        "AUC is the chance that a case of a class scores above a case outside it: 0.5 is "
        "guessing, 1 is perfect."
    )
    plots_caption = (
        "Dotted lines mark guessing and, in calibration, probabilities that mean what they say. "
        "Beyond two classes, each is set against the rest, in the colours of the ROC legend."
    )
    mistake_rule = "whose predicted class is not their label"
    evidence_meaning = (
        "A tile's support for a class times the slide's probability, on one scale for all "
        "slides, so a missed lesion looks faint."
    )
    site_metrics = ("accuracy",)

    @property
    def title(self) -> str:
        task = self.task
        others = listed(name for name in task.classes if name != task.positive)
        what = f"{task.positive} from {others}" if task.positive else f"apart {others}"
        return (
            f"Telling {what}"
            if task.name in ("", "label", task.positive)
            else f"{task.name}: telling {what}"
        )

    @property
    def metric_names(self) -> dict[str, str]:
        names = {
            "auc": "AUC",
            "accuracy": "Accuracy",
            "balanced_accuracy": "Balanced accuracy",
            "sensitivity": "Sensitivity",
            "specificity": "Specificity",
            "ppv": "Positive predictive value",
            "npv": "Negative predictive value",
            "f1": "F1",
            "average_precision": "Average precision",
            "brier": "Brier score (lower is better)",
            "coverage": "Coverage",
            "single_share": "Share with one class",
            "single_accuracy": "Accuracy of those",
        }
        by_class = {
            f"{key}_{name}": f"{names[key]} for {name}"
            for name in self.task.classes
            for key in ("auc", "sensitivity", "specificity", "coverage")
        }
        return names | by_class | ({} if self.task.positive else {"auc": "Mean AUC"})

    @property
    def side_metrics(self) -> list[str]:
        if self.task.positive:
            return ["sensitivity", "specificity"]
        return ["accuracy", "balanced_accuracy"]

    @property
    def number_columns(self) -> list[str]:
        return [*self.task.score_columns, "threshold"]

    def strata(self, cases: "DataFrame") -> "Series":
        """A class called `0` would run into the count before it."""
        labels = cases["label"].astype("category").cat.set_categories(self.task.classes)
        return labels.cat.rename_categories(lambda c: c if c[0].isalpha() else f"labelled {c}")

    def limiting_counts(self, cases: "DataFrame") -> dict[str, int]:
        counts = cases.groupby("label")["patient_id"].nunique()
        return {f"labelled {name}": counts.get(name, 0) for name in self.task.classes}

    def outcome(self, row: Row) -> str:
        return f"label {row['label']}"

    def prediction(self, row: Row) -> str:
        name = self.task.positive or row["predicted"]
        text = f"predicted {row['predicted']}; probability of {name} {decimals(row[f'p_{name}'])}"
        if "threshold" in row:
            text += f" (threshold {decimals(row['threshold'])})"
        possible = row.get("set") or row["predicted"]
        return text + f"; not ruled out: {possible.replace('|', ', ')}" * (
            possible != row["predicted"]
        )

    def tally(self, cases: "DataFrame") -> str:
        right = (cases["label"] == cases["predicted"]).groupby(self.strata(cases), observed=True)
        if len(self.task.classes) > MOST_TALLIED:
            return f"Correct: {right.sum().sum():,} of {len(cases):,}."
        counts = (f"{own.sum():,} of {len(own):,} {name}" for name, own in right)
        return f"Correct: {', '.join(counts)}."

    def rule(self, calibration: ClassCalibration) -> str:
        if calibration.threshold is not None:
            threshold = decimals(calibration.threshold)
            return f"A case is called {self.task.positive} from a probability of {threshold}."
        if len(set(calibration.shares)) == 1:
            return "A case is called its likeliest class."
        return "A case is called the class that most exceeds its mean out-of-fold probability."

    def _threshold_aim(self, calibration: ClassCalibration) -> str:
        if self.task.sensitivity:
            return f"to reach a sensitivity of {percent(self.task.sensitivity)}"
        if len(set(calibration.shares)) == 1:
            return "to give the likeliest class"
        return "to balance sensitivity and specificity"

    def methods(self, calibration: ClassCalibration, coverage: float) -> str:
        text = "Probabilities were calibrated on out-of-fold predictions. "
        text += self.rule(calibration).replace("A case is", "A case was")
        if self.task.positive:
            text += f" That threshold was set out of fold, {self._threshold_aim(calibration)}."
        else:
            text += " AUC is the mean of each class against the rest."
        if calibration.floors:
            text += (
                f" Conformal sets were calibrated on the same predictions, for {percent(coverage)} "
                "coverage of each class."
            )
        return text

    def sections(self, calibration: ClassCalibration, coverage: float) -> Iterator[Section]:
        if self.task.positive:
            text = (
                f"{self.rule(calibration)} That threshold was set on out-of-fold predictions, "
                f"{self._threshold_aim(calibration)}. Predictive values hold only where "
                f"{self.task.positive} is as common as here. The decision curves above show the "
                "net benefit of acting at other thresholds."
            )
            metrics = ["sensitivity", "specificity", "ppv", "npv"]
            yield Section("threshold", "At the threshold", text, metrics)
        if calibration.floors:
            text = (
                "Each case has a conformal set: the classes that cannot be ruled out. It is made "
                f"to hold the true class for {percent(coverage)} of the cases of each class. "
                f"{NEW_SCANNER} A case whose set has one class has a confident call."
            )
            by_class = [f"coverage_{name}" for name in self.task.classes if self.task.positive]
            metrics = ["single_share", "single_accuracy", "coverage", *by_class]
            yield Section("uncertainty", "When to trust a call", text, metrics)

    def promises(self, coverage: float) -> dict[str, float]:
        aims = {f"coverage_{name}": coverage for name in self.task.classes}
        return aims | ({"sensitivity": self.task.sensitivity} if self.task.sensitivity else {})

    def missed_groups(self, cases: "DataFrame") -> list[str]:
        wrong = (cases["label"] != cases["predicted"]).groupby(cases["label"])
        return [
            f"{own.sum():,} of {len(own):,} labelled {name}"
            for name, own in wrong
            if own.sum() > max(1, len(own) / 2)
        ]

    def mistakes(self, cases: "DataFrame") -> "DataFrame":
        wrong = cases[cases["label"] != cases["predicted"]]
        p = wrong[self.task.score_columns].to_numpy()
        of_label = p[np.arange(len(p)), self.task.encode(wrong["label"])]
        return wrong.iloc[np.argsort(of_label, kind="stable")]

    def typical(self, rows: "DataFrame") -> list["DataFrame"]:
        """Start at the middle, by probability, of those called each class and not wrongly."""
        right = rows[rows["label"].isna() | (rows["label"] == rows["predicted"])]
        called = (
            right[right["predicted"] == name].sort_values(f"p_{name}", kind="stable")
            for name in self.task.classes[:MOST_EXAMPLES]
        )
        return [each[len(each) // 2 :] for each in called]

    def _confusion(self, cases: "DataFrame") -> Plot:
        side_in = max(SIDE_IN, 1.2 + 0.3 * len(self.task.classes))
        draw = partial(plots.confusion, self.task, cases)
        return Plot("confusion", draw, height_in=side_in, has_names=True)

    def plots(self, cases: "DataFrame") -> Iterator[Plot]:
        curves = {
            "roc": plots.roc,
            "precision-recall": plots.precision_recall,
            "calibration": plots.calibration,
        } | ({"decision-curve": plots.decision_curve} if self.task.positive else {})
        if cases["label"].nunique() > 1:
            yield from (
                Plot(name, partial(draw, self.task, cases)) for name, draw in curves.items()
            )
        yield self._confusion(cases)

    @property
    def score_name(self) -> str:
        return f"probability of {self.task.positive or 'the call'}"

    def score(self, row: Row) -> float:
        return row[f"p_{self.task.positive or row['predicted']}"]

    @property
    def evidence_titles(self) -> Sequence[str]:
        return self.task.classes

    def shown_evidence(self, row: Row) -> int | None:
        """The positive class of two, else the predicted one."""
        return self.task.classes.index(self.task.positive or row["predicted"])


FIGURES = ClassFigures
