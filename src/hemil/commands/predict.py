"""Apply a saved model to new slides, and validate it where a sheet has outcomes."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL_DIR", help="results/models/ENC/AGG")
    parser.add_argument(
        "slides", type=Path, nargs="+", metavar="SLIDE", help="slides, folders of them, or sheets"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where results go")
    parser.add_argument(
        "--mpp", type=float, help="microns a pixel of the slides that state no plausible scale"
    )
    parser.add_argument(
        "--screen", action="store_true", help="embed only the tiles that a light network picks"
    )
    parser.add_argument("--threads", type=int, help="CPU threads (default: all)")


def run(args: argparse.Namespace) -> int:
    from hemil.inference import predict_to_folder

    n_predicted = predict_to_folder(
        args.model, args.slides, args.out, args.mpp, args.threads, args.screen
    )
    return 0 if n_predicted else 1
