"""Browse a study's slides with their heatmaps, masks and outlines."""

import argparse
import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hemil.errors import HemilError

if TYPE_CHECKING:
    from hemil.cohort import Study
    from hemil.config import Config
    from hemil.store import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", type=Path, default=Path(), help="the study's folder (default: here)"
    )
    parser.add_argument(
        "--port", type=int, default=0, help="the port on 127.0.0.1 (default: any free one)"
    )


def study_as_run(config: "Config", results: "Results") -> "Study":
    """Open the study, but never show results beside another question's labels or another scan."""
    from hemil.cohort.words import some
    from hemil.engine.fingerprints import Fingerprints
    from hemil.stages.common.ownership import read_provenance
    from hemil.stages.inspection.study import open_study

    if not (provenance := read_provenance(results.root)):
        return open_study(config, results)
    if (label := provenance["config"]["label"]) != config.label:
        print(f"The results are for the label '{label}', so that is the one shown.")
    study = open_study(config.model_copy(update={"label": label}), results)
    expected = {
        slide.path: made_from
        for slide in study.slides
        if (made_from := provenance["fingerprints"].get(slide.slide_id, {}).get("path"))
        if slide.path and slide.path.exists()
    }
    changed = Fingerprints(results.fingerprints).differing(expected)
    if ids := [slide.slide_id for slide in study.slides if slide.path in changed]:
        print(f"Not shown until the next run, because their files have changed: {some(ids)}.")
    return replace(study, slides=[slide for slide in study.slides if slide.path not in changed])


def run(args: argparse.Namespace) -> int:
    from hemil.config import load_config
    from hemil.demo import resolve
    from hemil.report.viewer import serve

    if not args.study.is_dir():
        raise HemilError(f"There is no folder {args.study}. Name the folder of a study.")
    with contextlib.chdir(args.study):
        config, results = resolve(load_config(Path("config/config.yaml")))
        serve(study_as_run(config, results), config, results, args.port)
    return 0
