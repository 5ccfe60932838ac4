"""Time what users type, on studies of imported bags: `python benchmarks/commands.py 200 4000`.

Each number is a count of slides. The study has a target of each kind, covariates, subgroups, sites
and a refit. Cells hold CPU seconds, and the megabytes of the largest process.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import yaml
from speed_commands import HERE, Commands, Cost

from hemil.store import read_table, write_table, write_text

WIDTH = 192
CONFIG = {
    "targets": [
        "mutation",
        {"name": "grade", "kind": "ordinal", "classes": ["G1", "G2", "G3"]},
        {"name": "score", "kind": "regression"},
        {"name": "os", "kind": "survival", "time": "days", "event": "died", "unit": "days"},
    ],
    "covariates": ["age", "sex"],
    "subgroups": ["sex"],
    "refit": True,
}
MODEL = "study/results/targets/os/models/imported/gat"
PYTHON = f"""
import hemil, pathlib
model = hemil.load_model("{MODEL}")
for path in pathlib.Path("external").glob("*.h5"):
    model.predict(hemil.load_bag(path))
"""


def write_cohort(folder: Path, n_slides: int, seed: int) -> None:
    """Write small bags and, beside their folder, a sheet in which patients have two slides."""
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for patient in range(n_slides // 2):
        mean = rng.normal(size=WIDTH)
        signs = mean[:4] + rng.normal(size=4)
        outcomes = {
            "patient_id": f"{folder.name}-{patient:05}",
            "site": f"hospital {patient % 5}",
            "mutation": "yes" if signs[0] > 0 else "no",
            "grade": f"G{1 + np.digitize(signs[1], [-0.6, 0.6])}",
            "score": round(signs[2], 3),
            "days": 1 + round(rng.exponential(1000 * np.exp(-signs[3] / 2))),
            "died": rng.integers(2),
            "age": rng.integers(30, 90),
            "sex": rng.choice(["female", "male"]),
        }
        for slide_id in (f"{outcomes['patient_id']}-{block}" for block in "AB"):
            cells = np.argwhere(np.ones((5, rng.integers(2, 10))))
            with h5py.File(folder / f"{slide_id}.h5", "w") as file:
                file["features"] = np.float32(mean + rng.normal(size=(len(cells), WIDTH)))
                file["coords"] = 256 * cells
            rows.append({"slide_id": slide_id, "features": f"{folder / slide_id}.h5"} | outcomes)
    write_table(folder.with_suffix(".tsv"), list(rows[0]), rows)


def costs(folder: Path, n_slides: int, cores: int) -> Iterator[tuple[str, Cost]]:
    commands = Commands(folder, cores, None)

    def hemil(*arguments: object) -> Cost:
        return commands.run("-m", "hemil.cli", *arguments, cwd=folder)

    def snakemake() -> Cost:
        places = ["--snakefile", HERE.parent / "Snakefile", "--directory", folder / "study"]
        return commands.run("-m", "snakemake", "--cores", cores, *places)

    write_cohort(folder / "own", n_slides, seed=0)
    write_cohort(folder / "external", n_slides, seed=1)
    own = ["--slides", "own", "--labels", "own.tsv"]
    yield "`hemil init`", hemil("init", "study", *own, "--label-column", "mutation")
    config = {"samples": [str(folder / "own.tsv")], "encoders": ["imported"]} | CONFIG
    write_text(folder / "study/config/config.yaml", yaml.safe_dump(config))
    yield "`hemil check`", hemil("check", "study")
    yield "`snakemake`", snakemake()
    yield "… with nothing to do", snakemake()
    rows = [row | {"split": "test"} for row in read_table(folder / "external.tsv")[:20]]
    write_table(folder / "added.tsv", list(rows[0]), rows)
    config["samples"].append(str(folder / "added.tsv"))
    write_text(folder / "study/config/config.yaml", yaml.safe_dump(config))
    yield "… with 20 more test slides", snakemake()
    yield "`hemil predict`, with metrics", hemil("predict", MODEL, "external.tsv", "--out", "out")
    yield "Python's `model.predict`", commands.run("-c", PYTHON, cwd=folder)
    bags = "study/results/embeddings/imported"
    yield "`hemil export`", hemil("export", bags, "--format", "clam", "--out", "exported")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("n_slides", type=int, nargs="+")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--work", type=Path, help="keeps the studies, in a new folder each")
    args = parser.parse_args()
    for n_slides in args.n_slides:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(tempfile.mkdtemp(dir=args.work or scratch)).resolve()
            for name, cost in costs(folder, n_slides, args.cores):
                print(
                    f"| {n_slides} | {name} | {cost.cpu_s:.1f} | {cost.peak_mb:.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
