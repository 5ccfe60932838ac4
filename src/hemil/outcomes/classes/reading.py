"""A column of classes."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from hemil.errors import HemilError
from hemil.outcomes.association import Association, cramers_v
from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.positive import choose_positive, find_class
from hemil.outcomes.guess import other_kind
from hemil.outcomes.reading import Entry, Reader, Slides, per_patient
from hemil.spelling import label_key, looks_missing, spell_alike
from hemil.wording import counted, quoted, some

# With fewer patients in a class, the 95% interval of an AUC of 0.8 is wider than about ±0.2.
FEW_TEST_PATIENTS = 10
MAX_CLASSES_COMPARED = 50
MAX_CLASSES_SHOWN = 12
# `grade 1` and `grade 2`, or `Stage I` and `Stage IV`, are meant to differ.
_NUMBERED = re.compile(
    r"\d|(?<![^\W_])(?:[ivx]+[a-c]?|[a-z])(?![^\W_])|[+-](?:\W|$)|(?-i:[a-z][IVX]+[A-Ca-c]?$)", re.I
)


class ClassReader(Reader[Any]):
    noun = "label"

    def __init__(self, settings: Any, is_trained: bool = False) -> None:
        super().__init__(settings, is_trained)
        self.classes: list[str] = settings.classes or []

    def read(self, entries: list[Entry], header: list[str]) -> None:
        (column,) = self.settings.columns
        filled = [(entry, text) for entry in entries if (text := entry.cells[column])]
        spelling = spell_alike(((entry.rank, text) for entry, text in filled), label_key)
        counts = Counter(spelling[text] for _, text in filled)
        classes = self._listed(counts) if self.classes else self._found(counts)
        self.classes = self.classes or self._in_order(list(classes))
        self.outcomes = {
            entry.slide_id: classes[spelling[text]]
            for entry, text in filled
            if spelling[text] in classes
        }
        self.problems += [
            f"{column} '{name}' holds '|', which separates classes in the results. Rename it."
            for name in self.classes
            if "|" in name
        ]
        if "kind" not in self.settings.model_fields_set:
            self._refuse_other_kinds(column, header)

    def _listed(self, counts: Counter[str]) -> dict[str, str]:
        """Return the listed class of each value that has one."""
        found = {name: find_class(name, counts) for name in self.classes}
        # A class keeps the config's spelling, unless that is YAML's `True` for the sheet's `yes`.
        flags = () if self.is_trained else ("True", "False")
        found = {value if value and name in flags else name: value for name, value in found.items()}
        self.classes = list(found)
        classes = {value: name for name, value in found.items() if value}
        if others := sorted(name for name in counts.keys() - classes if not looks_missing(name)):
            self.warn(
                "Values outside the classes",
                f"The classes are {quoted(self.classes)}, which leaves unlabelled the "
                f"{counted(sum(counts[name] for name in others), 'slide')} with {quoted(others)}.",
            )
        return classes

    def _found(self, counts: Counter[str]) -> dict[str, str]:
        """Take every value as a class, less those like `NA` unless they are one of two sides."""
        unknown = sorted(filter(looks_missing, counts))
        n_unknown = counted(sum(counts[name] for name in unknown), "slide")
        if unknown and len(counts) - len(unknown) > 1:
            self.warn(
                "Unknown labels",
                f"{quoted(unknown)} as a label counts as empty, which leaves {n_unknown} "
                "unlabelled. If it is a class, give it another name.",
            )
        elif unknown:
            self.warn(
                "Unknown labels",
                f"The label {quoted(unknown)} ({n_unknown}) is a class like any other. "
                "If it means that the label is unknown, empty those cells.",
            )
            unknown = []
        classes = sorted(counts.keys() - unknown)
        if 2 < len(classes) <= MAX_CLASSES_COMPARED:
            words = [name for name in classes if not _NUMBERED.search(name)]
            for index, name in enumerate(words):
                for other in difflib.get_close_matches(name, words[index + 1 :], cutoff=0.9):
                    self.warn(
                        "A label may be misspelt",
                        f"'{name}' and '{other}' are two classes. If one is meant, spell it alike.",
                    )
        return {name: name for name in classes}

    def _in_order(self, classes: list[str]) -> list[str]:
        return classes

    def _refuse_other_kinds(self, column: str, header: list[str]) -> None:
        if not (entry := other_kind(column, self.classes, header)):
            return
        reason = f"{len(self.classes):,} different values, such as {quoted(self.classes, 3)}"
        if len(self.classes) == 2:
            reason = "events, and as classes a short follow-up would count as free of the event"
        elif self.settings.classes:
            return
        keys = ", ".join(f"{key}: {value}" for key, value in entry.items())
        self.problems.append(
            f"Column '{column}' holds {reason}. Write `targets: [{{{keys}}}]`. "
            f"If it does hold classes, write `targets: [{{name: {column}, kind: classes}}]`."
        )

    def task(self, training: Slides) -> Classes:
        own = self.settings
        if own.sensitivity is not None and len(self.classes) > 2:
            raise HemilError(
                f"`sensitivity` needs two classes, and '{own.name}' has {quoted(self.classes)}. "
                "Remove it, or list two `classes` in a target."
            )
        positive = choose_positive(self.classes, own.positive)
        n = per_patient(training).count(positive)
        if own.sensitivity and n and n / (n + 1) < own.sensitivity - 1e-9:
            self.warn(
                "Too few patients for the sensitivity",
                f"With {counted(n, 'training patient')} of class '{positive}', the threshold can "
                f"be expected to reach a sensitivity of {n / (n + 1):.3g}, and not "
                f"{own.sensitivity:g}. Add patients, or ask for less.",
            )
        return Classes(
            name=own.name,
            column=own.column,
            classes=self.classes,
            positive=positive,
            sensitivity=own.sensitivity,
        )

    def strata(self, outcomes: Sequence[str]) -> list[str]:
        return list(outcomes)

    def _per_class(self, slides: Slides) -> str:
        counts = Counter(per_patient(slides))
        return some((f"'{name}' {counts[name]}" for name in self.classes), MAX_CLASSES_SHOWN)

    def too_few(self, slides: Slides, training: Slides, n_folds: int) -> str | None:
        if len(self.classes) == 1:
            return f"Every label is '{self.classes[0]}'. A classifier needs two classes or more."
        # With `val` rows there is one fold, and each class needs a patient on either side of it.
        counts, least = Counter(per_patient(training)), max(n_folds, 2)
        if not (scarce := [name for name in self.classes if counts[name] < least]):
            return None
        places = "; ".join([slide.place for slide in slides if slide.outcome in scarce[:5]][:5])
        return (
            f"Too few patients for {counted(n_folds, 'fold')}: each class needs {least} training "
            f"patients. Patients per class: {self._per_class(slides)}; of them in training: "
            f"{self._per_class(training)}. See the rows of {quoted(scarce)} ({places or 'none'}). "
            "Add patients, lower `evaluation.folds`, or correct or empty these labels; a target "
            "can also list the `classes` to keep."
        )

    def lacking(self, fold: Collection[str]) -> str | None:
        absent = [name for name in self.classes if name not in fold]
        return f"no patient of class {quoted(absent)}" if absent else None

    def weak_test(self, slides: Slides) -> str | None:
        counts = Counter(per_patient(slides))
        if len(self.classes) < 2 or min(counts[c] for c in self.classes) >= FEW_TEST_PATIENTS:
            return None
        effect = "it has no AUC" if len(counts) < 2 else "its metrics are very uncertain"
        return f"few patients in a class ({self._per_class(slides)}), so {effect}"

    def association(self, sites: Sequence[str], outcomes: Sequence[str]) -> Association:
        return cramers_v(sites, outcomes)

    def counts(self, slides: Slides) -> dict[str, str]:
        counts = Counter(per_patient(slides))
        return {name: f"{counts[name]:,}" for name in self.classes[:MAX_CLASSES_SHOWN]}

    def describe(self, task: Classes) -> str:
        return "" if task.positive is None else f"The positive class is '{task.positive}'."


READER = ClassReader
