"""`hemil run`: Snakemake, started on the workflow that comes with hemil."""

import os
import sys
from pathlib import Path

TARGETS = ("all", "tiles", "embeddings")


def pipeline_folder() -> Path:
    """Return where the Snakefile, profiles and presets are: in the wheel, or in the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "pipeline" if (package / "pipeline").is_dir() else package.parents[1]


def snakemake_command(arguments: list[str]) -> list[str]:
    pipeline = pipeline_folder()
    passed, targets = [], []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if argument in TARGETS and "=" in previous:
            # Snakemake would take it for one more of `--resources gpu=2`.
            targets.append(argument)
        elif previous in ("--profile", "--configfile") and not Path(argument).exists():
            shipped = pipeline / argument
            passed.append(str(shipped) if shipped.exists() else argument)
        else:
            passed.append(argument)
    limits = ("--cores", "-c", "--jobs", "-j", "--profile", "--executor", "-e")
    is_limited = "SNAKEMAKE_PROFILE" in os.environ or any(a.startswith(limits) for a in arguments)
    cores = [] if is_limited else ["--cores", "all"]
    snakefile = ["--snakefile", str(pipeline / "Snakefile")]
    return [sys.executable, "-m", "snakemake", *targets, *snakefile, *cores, *passed]


def run_snakemake(arguments: list[str]) -> int:
    os.execv(sys.executable, snakemake_command(arguments))
