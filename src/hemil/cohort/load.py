"""From a config to a study, and the record that lets its patients keep their places."""

from pathlib import Path
from typing import Any

from hemil.cohort.classes import choose_positive
from hemil.cohort.review import find_obstacles, find_warnings
from hemil.cohort.sheets import read_sheets_with_notes
from hemil.cohort.sites import hold_out_sites
from hemil.cohort.splits import Splitter
from hemil.cohort.study import Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.store import Results, check_format, read_json, write_json, write_table

FORMAT_VERSION = 1
SPLIT_COLUMNS = ("slide_id", "patient_id", "split", "fold")


def load_study(config: Config, results: Results) -> Study:
    """Read the sheets and give each slide its split. Nothing is written."""
    if not config.samples:
        raise HemilError("The config names no sheet. Add `samples: [config/samples.tsv]`.")
    rows, notes = read_sheets_with_notes(config.samples, config.label)
    splitter = Splitter(config.evaluation, *_recall(config, results))
    slides, n_folds = splitter.assign(rows)
    classes = sorted({slide.label for slide in slides if slide.label is not None})
    obstacles = find_obstacles(slides, classes, n_folds)
    n_site_folds, site_warnings = 0, list[str]()
    if not obstacles:
        slides, n_site_folds, site_warnings = hold_out_sites(slides, config.evaluation)
    return Study(
        slides=slides,
        classes=classes,
        positive=choose_positive(classes, config.evaluation.positive),
        n_folds=n_folds or config.evaluation.folds,
        n_site_folds=n_site_folds,
        warnings=[*site_warnings, *find_warnings(slides, classes), *splitter.notes, *notes],
        obstacles=obstacles,
        assignments={
            "is_test": dict(sorted(splitter.is_test.items())),
            "folds": dict(sorted(splitter.folds.items())),
        }
        if classes
        else None,
    )


def save_splits(study: Study, config: Config, results: Results) -> None:
    """Write `splits.tsv`, and remember the draws for the next `load_study`."""
    if study.assignments is not None:
        record = {"format_version": FORMAT_VERSION, "settings": _deciding(config)}
        write_json(_record_path(results), record | study.assignments)
    write_table(results.root / "splits.tsv", SPLIT_COLUMNS, map(vars, study.slides))


def _record_path(results: Results) -> Path:
    return results.root / "assignments.json"


def _deciding(config: Config) -> dict[str, Any]:
    return config.evaluation.model_dump(include={"seed", "folds", "test_fraction", "group_by"})


def _recall(config: Config, results: Results) -> tuple[dict[str, bool], dict[str, int]]:
    path = _record_path(results)
    if not path.exists():
        return {}, {}
    record = read_json(path)
    try:
        check_format(path, record["format_version"], FORMAT_VERSION)
        if record["settings"] != _deciding(config):
            return {}, {}
        is_test, folds = record["is_test"], record["folds"]
        if {*is_test.values()} <= {True, False} and {*folds.values()} <= {
            *range(config.evaluation.folds)
        }:
            return is_test, folds
    except (KeyError, TypeError, AttributeError):
        pass
    raise HemilError(f"{path} is damaged. Restore it, or delete it to draw the splits anew.")
