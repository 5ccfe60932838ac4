"""What the reader of a study's results should know, as a record that carries its own text."""

from dataclasses import dataclass, field
from typing import Literal

Topic = Literal["confounding", "test_size"]
"""`confounding`: site, scanner or cohort predicts the outcome. `test_size`: few or no test cases.

Both are known from the sheets alone. The report has the results too, and says more about them.
"""


@dataclass(frozen=True)
class StudyWarning:
    title: str
    """The heading in the report: a few words, with no full stop."""
    text: str
    """What is wrong and what to do. It stands alone in logs and in `hemil check`."""
    serious: bool = False
    """Whether the headline figure may mislead, and not just be rough. It is then shown in red."""
    topic: Topic | None = None
    slides: dict[str, str] = field(default_factory=dict)
    """The slides concerned, each with its reason."""
    source: str = ""
    """The result file that has them all, should the report list only some."""

    def __str__(self) -> str:
        return self.text
