"""Time `evaluate_study` on made-up predictions of a large study."""

import argparse
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from hemil.config import parse_config
from hemil.evaluate import evaluate_study

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from scored_study import make_slides, write_scored_study


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--sites", type=int, default=63)
    parser.add_argument("--classes", type=int, default=2)
    args = parser.parse_args()
    classes = [f"class{number}" for number in range(args.classes)]
    slides = [
        replace(slide, site=str(int(slide.patient_id.removeprefix("main")) // 12 % args.sites))
        for slide in make_slides(classes, args.slides)[: args.slides]
    ]
    models = [("encoder", f"model{number}") for number in range(args.models)]
    with tempfile.TemporaryDirectory() as folder:
        study, results = write_scored_study(Path(folder), slides, classes, models)
        started = time.process_time()
        evaluate_study(study, parse_config({}), results)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time() - started:.1f} CPU seconds, peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
