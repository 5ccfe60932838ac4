"""From a config to a study, and the record that lets its patients keep their places."""

from collections.abc import Callable
from pathlib import Path

from hemil.cohort.checks import find_obstacles, outcome_warnings, patient_warnings
from hemil.cohort.copies import join_patients
from hemil.cohort.covariates import OWN_COLUMNS
from hemil.cohort.draws import read_draws
from hemil.cohort.sheets import Sheets, read_sheets
from hemil.cohort.sites import hold_out_sources
from hemil.cohort.splits import Splitter, given_folds
from hemil.cohort.study import SlideRow, Study, Target
from hemil.config import Config
from hemil.errors import HemilError, refuse
from hemil.spelling import column_key
from hemil.store import Results, write_json, write_table
from hemil.warning import StudyWarning

SPLIT_COLUMNS = ("slide_id", "patient_id", "split", "fold")


def load_study(
    config: Config, results: Results, look: Callable[[list[SlideRow]], list[SlideRow]] = list
) -> Study:
    """Read the sheets and give each slide its split. `look` adds what the rows' files tell."""
    sheets = _read(config)
    rows, readers, settings = sheets.rows, sheets.readers, config.evaluation
    if given := given_folds(rows):
        settings = settings.model_copy(update={"folds": len(given)})
    if "" in readers:
        # Labels help to tell slides apart; with `targets` they may not, as the split must stay.
        rows = [row.but(outcome=readers[""].outcomes.get(row.slide_id)) for row in rows]
    draws = read_draws(_record_path(results), settings)
    rows, joins = join_patients(look(rows), draws)
    splitter = Splitter(draws, readers)
    slides, n_folds = splitter.assign(rows)

    targets, obstacles = {}, []
    for name, reader in readers.items():
        known = reader.outcomes
        own = [s.but(outcome=known[s.slide_id]) for s in slides if s.slide_id in known]
        training = [slide for slide in own if slide.is_training]
        view = Study(own, reader.task(training), n_folds)
        target = Target(view.task, known, warnings=[*outcome_warnings(view), *reader.warnings])
        found = find_obstacles(view, splitter.way_out)
        targets[name] = target if found else hold_out_sources(target, training, reader, settings)
        obstacles += [f"Target '{name}': {text}" if name else text for text in found]
    notes = [StudyWarning("From the sheets", note) for note in sheets.notes]
    study = Study(
        slides=slides,
        task=next(iter(targets.values())).task,
        n_folds=n_folds or settings.folds,
        warnings=[*joins, *patient_warnings(slides), *splitter.warnings, *notes],
        obstacles=obstacles,
        assignments=draws.record() if n_folds else None,
        by_target=targets,
    )
    return study if config.targets else study.for_target("")


def _read(config: Config) -> Sheets:
    """Refuse a column that no sheet has, except `label`: tiling and embedding need none."""
    if not config.samples:
        raise HemilError("The config names no sheet. Add `samples: [config/samples.tsv]`.")
    sheets = read_sheets(config.samples, config.named_targets, config.covariates, config.subgroups)
    problems, filled = [], {column for row in sheets.rows for column in row.covariates}
    for column, notes in sheets.absent.items():
        is_nowhere = len(notes) == len(config.samples)
        if column in (*config.covariates, *config.subgroups) and column not in filled:
            problems += notes or [f"Column '{column}' is empty. Fill it in, or do not name it."]
        elif is_nowhere and column not in (config.label, *filled):
            problems += notes
        elif column_key(column) not in OWN_COLUMNS:
            sheets.notes += notes
    refuse(problems)
    return sheets


def save_splits(study: Study, config: Config, results: Results) -> None:
    """Write `splits.tsv`, and remember the draws for the next `load_study`."""
    if study.assignments is not None:
        write_json(_record_path(results), study.assignments)
    write_table(results.root / "splits.tsv", SPLIT_COLUMNS, map(vars, study.slides))


def _record_path(results: Results) -> Path:
    return results.root / "assignments.json"
