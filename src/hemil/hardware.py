"""This machine's GPUs, and the build of torch that suits them.

Only the standard library is used: `make install` asks this before anything is installed.
"""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

TORCH_INDEX = "https://download.pytorch.org/whl"
PYPI_BUILD = "cu130"
WIDEST_BUILD = "cu126"
ROCM_BUILD = "rocm7.2"
# The compute capabilities that each build of the pinned torch has kernels for, newest first.
CUDA_BUILDS = {PYPI_BUILD: (7.5, float("inf")), WIDEST_BUILD: (5.0, 9.0)}
# By major version of CUDA.
OLDEST_DRIVERS = {"13": 580, "12": 525}
# Instinct and Radeon cards, by `gfx_target_version`. The others are mostly parts of a processor.
AMD_CARDS = {90008, 90010, 90402, 90500, 100300, 110000, 110001, 110002, 120000, 120001}
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
DEVICE_FILES = Path("/dev")


class Card(NamedTuple):
    """A GPU, whether or not torch can use it."""

    id: str
    """What `CUDA_VISIBLE_DEVICES` calls it."""
    name: str
    is_amd: bool = False
    driver: float | None = None
    capability: float | None = None
    is_exclusive: bool = False
    """Whether the driver admits only one process at a time."""


def installed_version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "")


def _is_rocm() -> bool:
    return "rocm" in installed_version("torch")


def _ask_driver(field: str) -> list[str]:
    """Ask for one field of each card: an old driver refuses a query with any that it lacks."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if answer.returncode else answer.stdout.strip().splitlines()


def _number(text: str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", text)
    return float(found[0]) if found else None


def _nvidia_cards() -> list[Card]:
    ids = _ask_driver("uuid") if shutil.which("nvidia-smi") else []
    if not ids:
        return _unanswering_cards()
    facts = map(_ask_driver, ("name", "driver_version", "compute_cap", "compute_mode"))
    return [
        Card(uuid, name, False, _number(driver), _number(capability), "Exclusive" in mode)
        for uuid, name, driver, capability, mode in zip_longest(ids, *facts, fillvalue="")
        if uuid
    ]


def _unanswering_cards() -> list[Card]:
    """Find the cards of a broken driver, or of a container that was not given the driver."""
    cards: list[Card] = []
    for path in DEVICE_FILES.glob("nvidia[0-9]*"):
        # A scheduler keeps a job from opening the cards that it did not give it.
        with suppress(OSError), path.open("rb"):
            cards.append(Card(str(len(cards)), "an NVIDIA GPU"))
    return cards


def _amd_cards() -> list[Card]:
    targets = []
    for node in sorted(AMD_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        with suppress(OSError):
            targets += re.findall(
                r"gfx_target_version ([1-9]\d*)", (node / "properties").read_text()
            )
    found = dict(enumerate(map(int, targets)))
    known = {number: target for number, target in found.items() if target in AMD_CARDS}
    return [
        Card(str(number), f"AMD gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}", True)
        for number, target in (known or (found if found and _is_rocm() else {})).items()
    ]


def find_cards() -> list[Card]:
    """Return the machine's GPUs of one maker, without starting CUDA."""
    nvidia, amd = _nvidia_cards(), _amd_cards()
    return amd if amd and (not nvidia or _is_rocm()) else nvidia


def listed_gpus() -> list[str] | None:
    """Return the GPUs that the environment names, as torch reads it; `None` if it is silent."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    hip, runtime = (os.environ.get(f"{level}_VISIBLE_DEVICES") for level in ("HIP", "ROCR"))
    if (hip, runtime) != (None, None) and listed != "" and _is_rocm():
        if hip is not None:
            listed = hip
        elif listed is None and runtime is not None:
            # The other two variables count within the cards that this one leaves.
            listed = ",".join(map(str, range(len(runtime.replace(",", " ").split()))))
    if listed is None:
        return None
    return [name for name in listed.replace(",", " ").split() if name not in ("-1", "NoDevFiles")]


def visible_gpus(limit: int | None = None) -> list[str]:
    """Name the first `limit` GPUs as `CUDA_VISIBLE_DEVICES` does."""
    listed = listed_gpus()
    return ([card.id for card in find_cards()] if listed is None else listed)[:limit]


def showing_only(gpus: list[str]) -> dict[str, str]:
    """Return the environment variables under which torch sees these GPUs and no others."""
    levels = ("CUDA", "HIP") if _is_rocm() else ("CUDA",)
    return {f"{level}_VISIBLE_DEVICES": ",".join(gpus) for level in levels}


def visible_cards() -> list[Card]:
    """Return the cards that the environment leaves; all, if it names some that are not there."""
    listed = listed_gpus()
    cards = [] if listed == [] else find_cards()
    names = set(listed or [])
    return [card for n, card in enumerate(cards) if names & {card.id, str(n)}] or cards


def suitable_build(cards: list[Card]) -> str | None:
    """Return the newest build of torch that runs on all of these cards, if there is one."""
    if not cards:
        return "cpu"
    if cards[0].is_amd:
        return ROCM_BUILD
    for build, (oldest, newest) in CUDA_BUILDS.items():
        driver = OLDEST_DRIVERS[build[2:4]]
        if all(
            (card.driver or driver) >= driver and oldest <= (card.capability or oldest) <= newest
            for card in cards
        ):
            return build
    return None


def pip_arguments(build: str, versions: dict[str, str]) -> list[str]:
    """Name the build in each version, or pip would keep another build of the same release."""
    pins = [f"{name}=={version.partition('+')[0]}+{build}" for name, version in versions.items()]
    index = os.environ.get("TORCH_INDEX") or TORCH_INDEX
    return ["install", *pins, "--index-url", f"{index}/{build}"]
