"""Time the first dry run of new studies: `python benchmarks/planning.py 1000 10000`.

The slides are sparse files of 500 MB that take no disk.
"""

import argparse
import json
import tempfile
from pathlib import Path

from speed_commands import HERE, Commands

from hemil.store import write_table, write_text

SLIDE_BYTES = 500 << 20


def write_study(folder: Path, n_slides: int) -> None:
    rows = [{"path": f"{n}.svs", "label": "ab"[n % 2]} for n in range(n_slides)]
    for row in rows:
        with (folder / row["path"]).open("wb") as file:
            file.write(b"II*\0" + row["path"].encode())
            file.truncate(SLIDE_BYTES)
    write_table(folder / "samples.tsv", ["path", "label"], rows)
    write_text(folder / "config/config.yaml", json.dumps({"samples": "samples.tsv"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n_slides", type=int, nargs="+")
    parser.add_argument("--checkout", type=Path, default=HERE.parent, help="another to time")
    args = parser.parse_args()
    for n_slides in args.n_slides:
        with tempfile.TemporaryDirectory() as scratch:
            write_study(Path(scratch), n_slides)
            places = ["--snakefile", args.checkout / "Snakefile", "--directory", scratch]
            commands = Commands(Path(scratch), 2, None, {"PYTHONPATH": str(args.checkout / "src")})
            cost = commands.run("-m", "snakemake", "-n", "-c2", *places)
            times = f"{cost.wall_s:.1f} s, {cost.cpu_s:.1f} CPU s"
            print(f"{n_slides} slides: {times}, {cost.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
