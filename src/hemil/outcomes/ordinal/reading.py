"""A column of grades or stages."""

import re
from typing import Any

from hemil.outcomes.classes.reading import ClassReader
from hemil.outcomes.ordinal import Ordinal
from hemil.outcomes.reading import Slides
from hemil.wording import quoted

_GRADE = re.compile(r"([^\d+-]*)(-?\d+(?:\.\d+)?)\+?")


class OrdinalReader(ClassReader):
    def _in_order(self, classes: list[str]) -> list[str]:
        """Only numbers, bare or after one prefix, have an order that needs no guess."""
        grades = {name: grade for name in classes if (grade := _GRADE.fullmatch(name))}
        if len(grades) == len(classes) and len({g[1].lower() for g in grades.values()}) <= 1:
            return sorted(classes, key=lambda name: float(grades[name][2]))
        self.problems.append(
            f"Target '{self.settings.name}' is ordinal, and the order of {quoted(classes, 12)} is "
            "not certain. List its `classes`, lowest first; a value left out counts as empty."
        )
        return classes

    def task(self, training: Slides) -> Ordinal:
        return Ordinal(name=self.settings.name, column=self.settings.column, classes=self.classes)

    def too_few(self, slides: Slides, training: Slides, n_folds: int) -> str | None:
        if len(self.classes) == 2:
            return f"{quoted(self.classes)} are only two grades. Use `kind: classes`."
        return super().too_few(slides, training, n_folds)

    def describe(self, task: Any) -> str:
        return f"The order is {' < '.join(self.classes)}."


READER = OrdinalReader
