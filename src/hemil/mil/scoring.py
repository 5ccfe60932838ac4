"""Running a network on whole bags. What the GPU has no room for, the CPU does."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch
from torch import nn

from hemil.device import free_gpu_memory, is_out_of_memory
from hemil.errors import HemilError
from hemil.mil.aggregator import Aggregator, Examples, Scores, Tiles
from hemil.mil.bags import FoldBags, move

logger = logging.getLogger(__name__)
T = TypeVar("T")


def autocast(tiles: Tiles) -> torch.autocast:
    x = tiles.features
    return torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16)


def _for_cpu(tiles: Tiles) -> Tiles:
    tiles = move(tiles, torch.device("cpu"))
    return tiles._replace(features=tiles.features.float())


def unless_full(work: Callable[[], T], otherwise: Callable[[], T], message: str) -> T:
    try:
        return work()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    free_gpu_memory()
    logger.info(f"The GPU has no room {message}.")
    return otherwise()


@torch.no_grad()
def read_whole(read: Callable[..., T], network: nn.Module, tiles: Tiles, device: torch.device) -> T:
    def in_place() -> T:
        with autocast(moved := move(tiles, device)):
            return read(network, moved)

    return unless_full(
        in_place,
        lambda: read(copy.deepcopy(network).cpu(), _for_cpu(tiles)),
        f"for {len(tiles.features):,} tiles, so the CPU scores them",
    )


def fit_without_steps(network: Aggregator, examples: Examples, bags: FoldBags, seed: int) -> None:
    on_cpu = replace(examples, read=lambda row: _for_cpu(bags.on_cpu(row)))
    unless_full(
        lambda: network.fit(examples, seed),
        lambda: network.cpu().fit(on_cpu, seed),
        "to fit on whole bags, so the CPU does",
    )
    network.to(bags.device)


def score(network: nn.Module, tiles: Tiles, device: torch.device) -> Scores:
    """Return the scores of a bag, in float32 on the CPU."""
    if network.training:
        network.eval()
    scores = read_whole(type(network).__call__, network, tiles, device)
    n_tiles = len(tiles.features)
    if not isinstance(scores, Scores) or (
        scores.attention.shape != (n_tiles,)
        or scores.tile_logits.shape != (n_tiles, *scores.logits.shape)
    ):
        raise HemilError(
            f"{type(network).__name__}.forward must return Scores(logits, attention, tile_logits) "
            "with the shapes [class], [tile] and [tile, class]."
        )
    return Scores(*(part.float().cpu() for part in scores))
