"""From a config to a study, and the record that lets its patients keep their places."""

from collections.abc import Callable
from pathlib import Path

from hemil.cohort.classes import choose_positive, drop_unknown_labels
from hemil.cohort.copies import join_patients
from hemil.cohort.draws import read_draws
from hemil.cohort.review import find_obstacles, find_warnings
from hemil.cohort.sheets import read_sheets_with_notes
from hemil.cohort.sites import hold_out_sources
from hemil.cohort.splits import Splitter
from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.store import Results, write_json, write_table

SPLIT_COLUMNS = ("slide_id", "patient_id", "split", "fold")


def load_study(
    config: Config, results: Results, look: Callable[[list[SlideRow]], list[SlideRow]] = list
) -> Study:
    """Read the sheets and give each slide its split. `look` adds what the rows' files tell."""
    if not config.samples:
        raise HemilError("The config names no sheet. Add `samples: [config/samples.tsv]`.")
    rows, notes = read_sheets_with_notes(config.samples, str(config.label))
    rows, emptied = drop_unknown_labels(rows)
    draws = read_draws(_record_path(results), config.evaluation)
    rows, joins = join_patients(look(rows), draws)
    splitter = Splitter(draws)
    slides, n_folds = splitter.assign(rows)
    classes = sorted({slide.label for slide in slides if slide.label is not None})
    obstacles = find_obstacles(slides, classes, n_folds)
    study = Study(
        slides=slides,
        classes=classes,
        positive=choose_positive(classes, config.evaluation.positive),
        n_folds=n_folds or config.evaluation.folds,
        warnings=[*joins, *find_warnings(slides, classes), *splitter.notes, *emptied, *notes],
        obstacles=obstacles,
        assignments=draws.record() if classes else None,
    )
    return study if obstacles else hold_out_sources(study, config.evaluation)


def save_splits(study: Study, config: Config, results: Results) -> None:
    """Write `splits.tsv`, and remember the draws for the next `load_study`."""
    if study.assignments is not None:
        write_json(_record_path(results), study.assignments)
    write_table(results.root / "splits.tsv", SPLIT_COLUMNS, map(vars, study.slides))


def _record_path(results: Results) -> Path:
    return results.root / "assignments.json"
