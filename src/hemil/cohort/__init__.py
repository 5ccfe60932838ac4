"""Sheets, their checks, and the splits of a study's patients."""

from hemil.cohort.checks import find_obstacles
from hemil.cohort.load import load_study, save_splits
from hemil.cohort.sheets import read_sheets
from hemil.cohort.study import SlideRow, Split, Study

__all__ = [
    "SlideRow",
    "Split",
    "Study",
    "find_obstacles",
    "load_study",
    "read_sheets",
    "save_splits",
]
