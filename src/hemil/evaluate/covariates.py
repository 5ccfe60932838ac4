"""From the sheets' covariates to numbers that a linear model can take."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from hemil.cohort.cases import Case
from hemil.cohort.study import SlideRow

# A category that fewer training patients have gets no coefficient, and is not saved with a model.
MIN_PATIENTS = 3
# Numbers are held within this many standard deviations, so that a 999 for "unknown" rules nothing.
MAX_DEVIATIONS = 4
_ROMAN = ("i", "ii", "iii", "iv")
_GRADE = re.compile(r"(?<![a-z])(iv|i{1,3})[a-c]?(?![a-z])|\d+")


def category(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.8g}"


@dataclass(frozen=True)
class Term:
    """One column of the design matrix. An unknown value counts as the training patients' mean."""

    column: str
    form: Literal["number", "grade", "category", "empty"]
    """`grade` is the number in a category such as `Stage IIB` or `pT3`."""
    category: str = ""
    centre: float = 0.0
    scale: float = 1.0

    def read(self, slide: SlideRow) -> float:
        value = slide.covariates.get(self.column)
        if self.form == "empty":
            return value is None
        if value is None:
            return np.nan
        text = category(value).casefold()
        if self.form == "category":
            return text == self.category
        if self.form == "number":
            return np.nan if isinstance(value, str) else value
        if not (match := _GRADE.search(text)):
            return np.nan
        return _ROMAN.index(match[1]) + 1 if match[1] else int(match[0])

    def knows(self, slide: SlideRow) -> bool:
        """Whether the slide's value is this category, or a number like those of training."""
        value = self.read(slide)
        if self.form in ("category", "empty"):
            return self.form == "category" and value == 1
        return abs(value - self.centre) <= MAX_DEVIATIONS * self.scale


def _candidates(column: str, slides: list[SlideRow]) -> Iterator[Term]:
    values = [slide.covariates[column] for slide in slides if column in slide.covariates]
    if len(slides) - len(values) >= MIN_PATIENTS:
        yield Term(column, "empty")
    if not any(isinstance(value, str) for value in values):
        yield Term(column, "number")
        return
    counts = Counter(category(value).casefold() for value in values)
    # A trend lets a dozen thin stages share their evidence.
    if len(counts) > 2 and sum(n for t, n in counts.items() if _GRADE.search(t)) > 0.8 * len(
        values
    ):
        yield Term(column, "grade")
    for text in sorted(counts):
        if counts[text] >= MIN_PATIENTS:
            yield Term(column, "category", text)


def fit_terms(columns: Sequence[str], training: list[Case]) -> list[Term]:
    """Return the terms that vary among the training cases, centred and scaled on them."""
    terms, slides = [], [case.slides[0] for case in training]
    for term in (term for column in columns for term in _candidates(column, slides)):
        values = np.array([term.read(slide) for slide in slides], float)
        if len(np.unique(known := values[~np.isnan(values)])) > 1:
            scale = float(known.std()) if term.form in ("number", "grade") else 1.0
            terms.append(replace(term, centre=float(known.mean()), scale=scale))
    return terms


def design_matrix(terms: list[Term], slides: Sequence[SlideRow]) -> Float[np.ndarray, "slide term"]:
    rows = [[(term.read(slide) - term.centre) / term.scale for term in terms] for slide in slides]
    values = np.reshape(rows, (len(slides), len(terms)))
    return np.nan_to_num(values).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
