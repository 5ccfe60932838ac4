"""Time whole studies of small imported bags: `python benchmarks/study.py 1 20`.

Each number is a count of targets. `--checkout` times another checkout's workflow and library.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from speed_commands import HERE, Commands

from hemil.store import write_table, write_text

WIDTH = 192


def write_study(folder: Path, n_slides: int, n_targets: int, aggregators: list[str]) -> None:
    """Each target shows faintly in one direction of the features, as a mutation does."""
    rng, rows = np.random.default_rng(0), []
    for n in range(n_slides):
        mean = rng.normal(size=WIDTH)
        tiles = mean + rng.normal(size=(rng.integers(10, 45), WIDTH))
        torch.save(torch.from_numpy(tiles).float(), folder / f"{n}.pt")
        labels = (mean + rng.normal(size=WIDTH) > 0)[:n_targets].astype(int)
        rows.append(
            {"features": f"{n}.pt", "patient_id": n}
            | dict(zip(names(n_targets), labels, strict=True))
        )
    write_table(folder / "samples.tsv", list(rows[0]), rows)
    asked = {"label": "gene0"} if n_targets == 1 else {"targets": names(n_targets)}
    config = {"samples": "samples.tsv", "encoders": "imported", "aggregators": aggregators}
    write_text(folder / "config/config.yaml", json.dumps(config | asked))


def names(n_targets: int) -> list[str]:
    return [f"gene{n}" for n in range(n_targets)]


def by_rule(folder: Path) -> str:
    seconds = Counter()
    for log in folder.glob("logs/*/*/**/*.log"):
        if found := re.search(r"Done, in ([\d.]+) CPU", log.read_text()):
            seconds[log.relative_to(folder).parts[2]] += float(found[1])
    return ", ".join(f"{rule} {value:.0f}" for rule, value in seconds.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n_targets", type=int, nargs="+")
    parser.add_argument("--slides", type=int, default=1000)
    parser.add_argument("--aggregators", nargs="+", default=["gat", "abmil"])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--checkout", type=Path, default=HERE.parent)
    args = parser.parse_args()
    for n_targets in args.n_targets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_study(folder, args.slides, n_targets, args.aggregators)
            commands = Commands(
                folder, args.cores, None, {"PYTHONPATH": str(args.checkout / "src")}
            )
            places = ["--snakefile", args.checkout / "Snakefile", "--directory", folder]
            cost = commands.run("-m", "snakemake", "--cores", args.cores, *places)
            print(f"{n_targets} targets: {cost.cpu_s:.0f} CPU s, {cost.wall_s:.0f} s")
            print(f"  {by_rule(folder)}", flush=True)


if __name__ == "__main__":
    main()
