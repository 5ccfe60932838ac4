"""Browse slides with their heatmaps, masks and outlines."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.cohort import Study
    from hemil.config import Config
    from hemil.report.viewer import Source
    from hemil.store import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(),
        help="a study's folder, or the --out of `hemil predict` (default: here)",
    )
    parser.add_argument(
        "--port", type=int, default=0, help="the port on 127.0.0.1 (default: any free one)"
    )


def _replaced(study: "Study", results: "Results", prints: dict[str, dict[str, str]]) -> set[str]:
    """Return the slides whose files do not have the fingerprints that a run noted."""
    from hemil.engine.fingerprints import Fingerprints
    from hemil.slide import slide_files

    expected = {
        slide.slide_id: (slide.path, made_from)
        for slide in study.slides
        if (made_from := prints.get(slide.slide_id, {}).get("path"))
        if slide.path and slide.path.exists()
    }
    changed = Fingerprints(results.fingerprints, slide_files).differing(dict(expected.values()))
    return {slide_id for slide_id, (path, _) in expected.items() if path in changed}


def _outdated(config: "Config", results: "Results", inputs: list[Path]) -> set[str]:
    """Return the targets whose predictions a run would redo, if an input has been saved since."""
    # A study that cannot be planned, as for want of one slide, can still be viewed.
    with contextlib.suppress(HemilError, FileNotFoundError):
        if max(path.stat().st_mtime for path in inputs) > results.plan.stat().st_mtime:
            from hemil.stages.collect_predictions import CollectPredictions
            from hemil.stages.planner import make_plan

            plan = make_plan(config)
            return {name for name in plan.views if not plan.made(CollectPredictions.name(name))}
    return set()


def read_study() -> "Source":
    """Read the study in the working folder, or what `hemil predict` has written there."""
    from hemil.config import CONFIG_PATH, load_config
    from hemil.demo import resolve
    from hemil.report.viewer import Source
    from hemil.stages.common.ownership import read_provenance
    from hemil.stages.common.predicted import read_predicted
    from hemil.stages.inspection.study import open_study
    from hemil.store import Results

    if predicted := read_predicted(results := Results(Path())):
        replaced = _replaced(predicted.study, results, predicted.fingerprints)
        return Source({"": predicted.study}, results, replaced=replaced)
    config, results = resolve(given := load_config(CONFIG_PATH))
    if not given.samples and not config.samples[0].exists():
        raise HemilError(
            f"{CONFIG_PATH} names no `samples`, and the demo has not been run. Name a sheet there."
        )
    study, inputs = open_study(config, results), [CONFIG_PATH, *config.samples]
    prints = read_provenance(results.study_root).get("fingerprints", {})
    return Source(
        {name: study.for_target(name) for name in study.targets},
        results,
        config.evaluation.lesion_classes,
        inputs,
        replaced=_replaced(study, results, prints),
        outdated=_outdated(config, results, inputs),
    )


def run(args: argparse.Namespace) -> int:
    from hemil.config import CONFIG_PATH
    from hemil.report.viewer import serve
    from hemil.stages.common.predicted import read_predicted
    from hemil.store import Results

    folder = args.folder
    if not folder.is_dir():
        raise HemilError(f"There is no folder {folder}. Name the folder of a study.")
    if not (folder / CONFIG_PATH).exists() and not read_predicted(Results(folder)):
        if Results(folder).model_fingerprints.exists():
            raise HemilError(
                f"{folder} does not say where its slides are. Run the same `hemil predict` again, "
                "which keeps the work that is done."
            )
        above = [each for each in folder.absolute().parents if (each / CONFIG_PATH).exists()]
        raise HemilError(
            f"{folder} is neither a study, which has {CONFIG_PATH}, nor the --out of `hemil "
            "predict`." + (f" Did you mean `hemil view {above[0]}`?" if above else "")
        )
    with contextlib.chdir(folder):
        serve(read_study, args.port)
    return 0
