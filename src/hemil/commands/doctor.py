"""`hemil doctor`: test this machine's devices against the CPU."""

import argparse
import logging
from functools import partial
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoder",
        type=Path,
        metavar="DIR",
        help="embed with results/encoders/NAME (default: dino-small with random weights)",
    )
    parser.add_argument("--threads", type=int, help="CPU threads (default: all)")


def run(args: argparse.Namespace) -> int:
    from hemil.device import usable_cores
    from hemil.doctor.checkup import check_devices

    logging.getLogger("hemil").setLevel(logging.WARNING)
    threads = max(1, args.threads or usable_cores())
    return 0 if check_devices(args.encoder, threads, partial(print, flush=True)) else 1
