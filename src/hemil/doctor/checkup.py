"""Runs the trials on the CPU and on each GPU, and tabulates them."""

import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch

from hemil import hardware
from hemil.config.aggregators import KINDS
from hemil.device import cpu_name, fast_dtype, pick_device, try_gpus
from hemil.doctor.samples import write_bags, write_encoder
from hemil.doctor.trials import Aggregating, Embedding, Pretraining, Trial, Values, difference
from hemil.errors import HemilError

# Importing PyTorch Geometric raises it, and it says nothing of a device.
warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated", FutureWarning)

_ROW = "  {:<24}{:>12}{:>12}{:>12}  {}"


class DeviceTable(NamedTuple):
    lines: list[str]
    is_sound: bool


def _title(device: torch.device, threads: int) -> str:
    dtype = str(fast_dtype(device)).removeprefix("torch.")
    if device.type == "cpu":
        return f"{cpu_name()}, {threads} threads, trains in {dtype}"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name}, {card.total_memory / 1e9:.0f} GB, trains in {dtype}"


def _peak_gb(device: torch.device) -> float:
    """Return a GPU's peak since the last call, or the whole process's so far."""
    if device.type == "cpu":
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak / 1e9


def examine(trials: dict[str, Trial], exact: dict[str, Values], threads: int) -> DeviceTable:
    """Run every trial on the visible device, also after one of them has failed."""
    try:
        try_gpus()
    except HemilError as error:
        return DeviceTable([f"FAILED. {error}"], False)
    device, is_sound = pick_device(), True
    lines = [_title(device, threads), _ROW.format("", "tiles/s", "memory, GB", "difference", "")]
    for name, trial in trials.items():
        torch.set_num_threads(threads)
        try:
            values, speed = trial.run(threads)
        except Exception as error:
            is_sound = False
            lines.append(f"  {name:<24}FAILED. {type(error).__name__}: {error}")
            continue
        apart = difference(values, exact[name])
        is_close = apart <= trial.tolerance
        is_sound &= is_close
        result = "ok" if is_close else f"FAILED: over {trial.tolerance:g}"
        figures = f"{speed:,.{int(speed < 10)}f}", f"{_peak_gb(device):.2f}", f"{apart:.1e}"
        lines.append(_ROW.format(name, *figures, result))
    return DeviceTable([line.rstrip() for line in lines], is_sound)


def _examine_gpu(
    gpu: str, trials: dict[str, Trial], exact: dict[str, Values], threads: int
) -> DeviceTable:
    os.environ.update(hardware.showing_only([gpu]))
    table = examine(trials, exact, threads)
    if table.is_sound and pick_device().type != "cuda":
        return DeviceTable(["FAILED. It is named as visible, but this machine has no GPU."], False)
    return table


def check_devices(encoder: Path | None, threads: int, show: Callable[[str], object]) -> bool:
    """Show a table for each device, and return whether all agree with the CPU."""
    gpus = hardware.visible_gpus()
    show(f"torch {torch.__version__}; {len(gpus) or 'no'} GPU{'' if len(gpus) == 1 else 's'}")
    os.environ.update(hardware.showing_only([]))
    torch.set_num_threads(threads)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hemil-")))
        drawn, slides = write_encoder(folder), write_bags(folder)
        trials: dict[str, Trial] = {
            "embedding": Embedding(encoder or drawn),
            "simsiam": Pretraining(drawn),
            **{kind: Aggregating(kind, slides, folder / kind) for kind in KINDS},
        }
        exact = {name: trial.exact() for name, trial in trials.items()}
        sound = []

        def report(device: str, table: DeviceTable) -> None:
            show(f"\n{device}: " + "\n".join(table.lines))
            sound.append(table.is_sound)

        report("CPU", examine(trials, exact, threads))
        # A process for each GPU, as in a study. One that crashes takes no other with it.
        context = multiprocessing.get_context("spawn")
        futures = [
            stack.enter_context(ProcessPoolExecutor(1, context)).submit(
                _examine_gpu, gpu, trials, exact, max(1, threads // len(gpus))
            )
            for gpu in gpus
        ]
        for gpu, future in zip(gpus, futures, strict=True):
            try:
                report(f"GPU {gpu}", future.result())
            except BrokenExecutor:
                report(f"GPU {gpu}", DeviceTable(["FAILED. Its process crashed."], False))
    show("\nAll devices agree with the CPU." if all(sound) else "\nA device FAILED.")
    return all(sound)
