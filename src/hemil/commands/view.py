"""Browse a study's slides with their heatmaps, masks and outlines."""

import argparse
import contextlib
from pathlib import Path

from hemil.errors import HemilError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study", nargs="?", type=Path, default=Path(), help="the study's folder (default: here)"
    )
    parser.add_argument(
        "--port", type=int, default=0, help="the port on 127.0.0.1 (default: any free one)"
    )


def run(args: argparse.Namespace) -> int:
    from hemil.config import load_config
    from hemil.jobs.cohort import open_study
    from hemil.jobs.demo import resolve
    from hemil.report.viewer import serve

    if not args.study.is_dir():
        raise HemilError(f"There is no folder {args.study}. Name the folder of a study.")
    with contextlib.chdir(args.study):
        config, results = resolve(load_config(Path("config/config.yaml")))
        serve(open_study(config, results), config, results, args.port)
    return 0
