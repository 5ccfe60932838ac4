"""What a run sets aside before it starts: the last tables, and models that it will replace."""

import filecmp
import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from hemil.engine import product
from hemil.stages.common.ownership import read_provenance
from hemil.stages.common.plan import StudyPlan
from hemil.stages.common.summaries import SummaryStage
from hemil.stages.registry import STAGES, product_files
from hemil.store import Results, atomic, read_table, remove
from hemil.store.files import link_or_copy
from hemil.store.ledger import Ledger, Origin, entries
from hemil.store.results import RECORDS, SUMMARIES, is_result_name

logger = logging.getLogger(__name__)


def _link(file: Path, target: Path) -> None:
    with atomic(target) as partial:
        link_or_copy(file, partial)


def _copy(files: Iterable[Path], source: Path, target: Path) -> None:
    for file in files:
        _link(file, target / file.relative_to(source))


def _previous_folders(root: Path) -> list[Path]:
    return [path for path in sorted(root.glob("previous*")) if is_result_name(path.name)]


def warn_of_new_masks(plan: StudyPlan) -> None:
    """Say why a study that nobody has changed is about to be embedded again."""
    ran_with = read_provenance(plan.results.root).get("config", {}).get("mask")
    is_chosen = "version" in plan.config.mask.model_fields_set
    if ran_with and "version" not in ran_with and not is_chosen and plan.due("embed_slides"):
        logger.warning(
            "An earlier hemil made this study's masks, so its slides are tiled and embedded again. "
            "To keep the tiles as they are, stop now and set `mask: {version: 1}`."
        )


def set_aside(plan: StudyPlan) -> None:
    """Move stale tables and reports to `previous/`, so that a failed run leaves no stale figure.

    Trained networks that are no longer the ones asked for go to `earlier/`, with those tables.
    """
    planned = {name for job in plan.jobs.values() for name in job.products}

    def is_stale(name: str) -> bool:
        return not plan.made(name) and (name in planned or name not in plan.forced)

    kinds = {stage.kind for stage in STAGES.values() if issubclass(stage, SummaryStage)}
    summaries = [name for name in plan.keys if name.partition("/")[0] in kinds]
    current = {
        path
        for name in summaries
        if not is_stale(name)
        for path in product_files(plan.results, name)
    }
    for target in dict.fromkeys(["", *plan.views]):
        results = plan.results.for_target(target)
        had_tables = _retire_summaries(results, current)
        trained = _trained(results)
        if any(
            is_stale(name) and ((had_tables and name in plan.keys) or not _is_kept(results, folder))
            for name, folder in trained.items()
        ):
            _keep(plan, results, trained)


def _retire_summaries(results: Results, current: set[Path]) -> bool:
    root, ledger = results.root, Ledger(results.study_root)
    outdated = [root / name for name in SUMMARIES if root / name not in current]
    if not any(map(ledger.own_files, outdated)):
        return False
    files = {
        Path(name, file.relative_to(folder / name)): file
        for folder, names in ((root, SUMMARIES), (results.study_root, RECORDS))
        for name in names
        for file in ledger.own_files(folder / name)
    }
    for folder in _previous_folders(root):
        for name in (*SUMMARIES, *RECORDS):
            remove(folder / name)
        with suppress(OSError):  # It holds files of the user's.
            folder.rmdir()
    previous = next(
        folder
        for folder in (root / ("previous" if n == 1 else f"previous-{n}") for n in count(1))
        if not folder.is_file() and not ledger.in_the_way(folder / name for name in files)
    )
    for place, file in files.items():
        _link(file, previous / place)
    for path in outdated:
        remove(path)
    return True


def _is_kept(results: Results, model: Path) -> bool:
    root = results.root
    names = [file.relative_to(root) for file in Ledger(results.study_root).own_files(model)]
    return any(
        all((kept / name).is_file() and filecmp.cmp(root / name, kept / name) for name in names)
        for kept in root.glob("earlier/before-*")
    )


def _trained(results: Results) -> dict[str, Path]:
    """Return the folder of each model and pretrained encoder that runs have made, by product."""
    root, ledger = results.root, Ledger(results.study_root)
    folders = {
        product("model", results.target, *file.parts[-3:-1]): file.parent
        for file in root.glob("models/*/*/model.json")
        if ledger.has_written(file)
    }
    for file in root.glob("encoders/*/history.tsv"):
        if ledger.has_written(file):
            folders[product("encoder", file.parent.name)] = file.parent
    return folders


def _keep(plan: StudyPlan, results: Results, trained: dict[str, Path]) -> None:
    root, ledger = results.root, Ledger(results.study_root)
    made = max((stamp.run for stamp in map(plan.stamps.read, trained) if stamp), default="")
    kept, what = root / "earlier" / f"before-{plan.run}", "The earlier models"
    with atomic(kept) as partial:
        for folder in trained.values():
            _copy(filter(Path.is_file, entries(folder)), root, partial)
        for previous in _previous_folders(root):
            files, provenance = ledger.own_files(previous), read_provenance(previous)
            # A run that failed may have left newer models than these tables are of.
            if previous / "provenance.json" in files and provenance["run"][:15] >= made[:15]:
                _copy(files, previous, partial)
                question = results.target or provenance["config"]["label"]
                what += f" (for '{question}', seed {provenance['seed']})"
                what += " and their tables"
    logger.warning(f"{what} are kept in {kept}.")


def keep_earlier_predictions(plan: StudyPlan, is_same_model: bool) -> None:
    """Keep the tables that `hemil predict` wrote with another model, or of other slides."""
    root = plan.results.root
    ledger, table = Ledger(root), root / "predictions.tsv"
    if not table.exists() or ledger.origin(table) is not Origin.OWN:
        return
    if not (is_same_model and all(row["slide_id"] in plan.slides for row in read_table(table))):
        kept = root / "earlier" / f"before-{plan.run}"
        names = ("slides.tsv", *SUMMARIES)
        _copy([file for name in names for file in ledger.own_files(root / name)], root, kept)
        logger.warning(f"The earlier predictions are kept in {kept}.")
