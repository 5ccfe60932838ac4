"""What a run sets aside before it starts: the last tables, and models that it will replace."""

import filecmp
import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from hemil.engine.plan import Plan, product
from hemil.stages.common.ownership import read_provenance
from hemil.store import atomic, read_table, remove
from hemil.store.files import link_or_copy
from hemil.store.ledger import Ledger, Origin, entries
from hemil.store.results import RECORDS, SUMMARIES, is_result_name

logger = logging.getLogger(__name__)


def _copy(files: Iterable[Path], source: Path, target: Path) -> None:
    for file in files:
        with atomic(target / file.relative_to(source)) as partial:
            link_or_copy(file, partial)


def _previous_folders(root: Path) -> list[Path]:
    return [path for path in sorted(root.glob("previous*")) if is_result_name(path.name)]


def warn_of_new_masks(plan: Plan) -> None:
    """Say why a study that nobody has changed is about to be embedded again."""
    ran_with = read_provenance(plan.results.root).get("config", {}).get("mask")
    is_chosen = "version" in plan.config.mask.model_fields_set
    if ran_with and "version" not in ran_with and not is_chosen and plan.receipts("embed_slides"):
        logger.warning(
            "An earlier hemil made this study's masks, so its slides are tiled and embedded again. "
            "To keep the tiles as they are, stop now and set `mask: {version: 1}`."
        )


def set_aside(plan: Plan) -> None:
    """Move the tables and report to `previous/`, so that a failed run leaves no stale figure.

    Trained networks that are no longer the ones asked for go to `earlier/`, with those tables.
    """
    root = plan.results.root
    had_tables = _retire_summaries(root)
    trained = _trained(plan)
    if any(
        not plan.made(name) and ((had_tables and name in plan.keys) or not _is_kept(root, folder))
        for name, folder in trained.items()
    ):
        _keep(plan, trained)


def _retire_summaries(root: Path) -> bool:
    ledger = Ledger(root)
    outdated = [file for name in SUMMARIES for file in ledger.own_files(root / name)]
    if not outdated:
        return False
    files = outdated + [file for name in RECORDS for file in ledger.own_files(root / name)]
    for folder in _previous_folders(root):
        for name in (*SUMMARIES, *RECORDS):
            remove(folder / name)
        with suppress(OSError):  # It holds files of the user's.
            folder.rmdir()
    previous = next(
        folder
        for folder in (root / ("previous" if n == 1 else f"previous-{n}") for n in count(1))
        if not folder.is_file()
        and not ledger.in_the_way(folder / file.relative_to(root) for file in files)
    )
    _copy(files, root, previous)
    for name in SUMMARIES:
        remove(root / name)
    return True


def _is_kept(root: Path, model: Path) -> bool:
    names = [file.relative_to(root) for file in Ledger(root).own_files(model)]
    return any(
        all((kept / name).is_file() and filecmp.cmp(root / name, kept / name) for name in names)
        for kept in root.glob("earlier/before-*")
    )


def _trained(plan: Plan) -> dict[str, Path]:
    """Return the folder of each model and pretrained encoder that runs have made, by product."""
    root, ledger = plan.results.root, Ledger(plan.results.root)
    folders = {
        product("model", *file.parts[-3:-1]): file.parent
        for file in root.glob("models/*/*/model.json")
        if ledger.has_written(file)
    }
    for file in root.glob("encoders/*/history.tsv"):
        if ledger.has_written(file):
            folders[product("encoder", file.parent.name)] = file.parent
    return folders


def _keep(plan: Plan, trained: dict[str, Path]) -> None:
    root, ledger = plan.results.root, Ledger(plan.results.root)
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
                what += f" (label '{provenance['config']['label']}', seed {provenance['seed']})"
                what += " and their tables"
    logger.warning(f"{what} are kept in {kept}.")


def keep_earlier_predictions(plan: Plan, is_same_model: bool) -> None:
    """Keep the tables that `hemil predict` wrote with another model, or of other slides."""
    root = plan.results.root
    ledger, table = Ledger(root), root / "predictions.tsv"
    if not table.exists() or ledger.origin(table) is not Origin.OWN:
        return
    if not (is_same_model and all(row["slide_id"] in plan.slides for row in read_table(table))):
        kept = root / "earlier" / f"before-{plan.run}"
        _copy([table, *ledger.own_files(root / "slides.tsv")], root, kept)
        logger.warning(f"The earlier predictions are kept in {kept}.")
