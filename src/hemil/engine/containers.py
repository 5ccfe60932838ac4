"""What a job needs to see inside the image of `envs/hemil.def`."""

import csv
import io
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import hemil
from hemil import hardware

PACKAGE_IN_IMAGE = "/hemil/src/hemil"


def covering_folders(paths: Iterable[Path]) -> list[str]:
    """Return a few folders that hold all the paths, and what any links among them lead to.

    Paths are joined only below their second level: `/usr` or `/mnt` would hide the image's own.
    """
    groups = defaultdict(list)
    for path in paths:
        for form in (Path(os.path.normpath(path.absolute())), path.resolve()):
            folder = form if form.is_dir() else form.parent
            groups[folder.parts[:3]].append(folder)
    return sorted(os.path.commonpath(folders) for folders in groups.values())


def _mount(source: object, target: object) -> list[str]:
    """Unlike `--bind`, `--mount` takes a path with a comma or a colon, as CSV."""
    row = io.StringIO()
    csv.writer(row).writerow(["type=bind", f"src={source}", f"dst={target}"])
    return ["--mount", row.getvalue().strip()]


def study_arguments(outputs: Iterable[Path], inputs: Iterable[Path]) -> str:
    """Show the study's files, the user's Hugging Face login and cache, and this very hemil."""
    from huggingface_hub.constants import HF_HOME, HF_HUB_CACHE

    # Snakemake makes the study's folder the home of a job.
    os.environ["HF_HOME"] = HF_HOME
    written = [*outputs, Path(HF_HOME), Path(HF_HUB_CACHE)]
    for folder in written:
        folder.mkdir(parents=True, exist_ok=True)
    # The user's own encoders and aggregators.
    modules = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    read = [*inputs, *filter(Path.exists, map(Path, modules))]
    arguments = _mount(Path(hemil.__file__).parent, PACKAGE_IN_IMAGE)
    for name in covering_folders([*written, *read]):
        arguments += _mount(name, name)
    return shlex.join(arguments)


def driver_argument() -> str:
    """Give a container the driver of the machine that it starts on."""
    cards = hardware.find_cards()
    return "" if not cards else "--rocm" if cards[0].is_amd else "--nv"
