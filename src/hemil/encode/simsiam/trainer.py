"""One process's part of a SimSiam step."""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from hemil.device import fast_dtype
from hemil.encode.network import Network
from hemil.encode.simsiam.model import SimSiam
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.staining import Images
from hemil.encode.simsiam.views import Views
from hemil.encode.spec import PATCH_PX, Tiles

# A run of a few steps never reaches the full rate: it has no time to mend what that would break.
MIN_WARM_UP_STEPS = 10


class Group(NamedTuple):
    """Tiles that pass through the network together, and so share batch-norm statistics."""

    tiles: Tiles
    stains: Float32[np.ndarray, "tile 2 3"]
    random: np.random.Generator


def rate_share(step: int, n_steps: int, warm_up: float) -> float:
    """The share of the full rate: a cosine to zero, times a linear rise over the first steps."""
    rise = min(1.0, (step + 1) / max(MIN_WARM_UP_STEPS, warm_up * n_steps)) if warm_up else 1.0
    return rise * (1 + math.cos(math.pi * step / n_steps)) / 2


class Trainer:
    """Adds up the gradients of a batch's groups, which the processes share.

    A group is the same whichever process takes it, so their number changes only the rounding.
    """

    def __init__(self, run: Run, encoder: Network, device: torch.device) -> None:
        settings, variant = run.settings, run.variant
        self.run, self.device = run, device
        self._dtype = fast_dtype(device)
        if encoder.spec.max_zoom:
            self._views = Views(variant.augmentation, settings.stains, step_px=PATCH_PX)
        else:
            self._views = Views(variant.augmentation, settings.stains, encoder.spec.input_px)

        torch.manual_seed(run.seed)
        self.model = SimSiam(encoder, variant.head_width, variant.n_hidden)
        self.model.to(device)
        for layer in encoder.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Random weights hold nothing worth keeping.
        is_anchored = variant.anchor and settings.init != "random"
        self._start = copy.deepcopy(encoder).eval().requires_grad_(False) if is_anchored else None
        self.model.train()

        is_resnet = encoder.spec.library == "resnet"
        default_rate = variant.learning_rate if is_resnet else variant.foreign_learning_rate
        self._rate = settings.learning_rate or default_rate
        heads = [*self.model.projector.parameters(), *self.model.predictor.parameters()]
        self.optimiser = torch.optim.Adam(
            [{"params": list(encoder.parameters())}, {"params": heads}], fused=True
        )

        self.rank, self._n_processes, self._shared = 0, 1, None
        if distributed.is_initialized():
            self.rank, self._n_processes = distributed.get_rank(), distributed.get_world_size()
            self._shared = DistributedDataParallel(
                self.model,
                # Such as a ViT's mask token, or CLIP's text tower.
                find_unused_parameters=not is_resnet,
            )

    def read(self, step: int, batch: np.ndarray) -> list[Group]:
        """Load this process's groups of a batch of the pool's tile numbers."""
        parts = list(enumerate(np.array_split(batch, self.run.n_groups)))
        return [
            Group(*self.run.pool.read(numbers), self.run.random(step, number))
            for number, numbers in parts[self.rank :: self._n_processes]
        ]

    def augment(self, group: Group) -> tuple[Images, Images, Images]:
        """Return the tiles as they are and two views of them, each ready for the network."""
        pixels, stains = (
            torch.from_numpy(values).to(self.device, non_blocking=True) for values in group[:2]
        )
        tiles = pixels.permute(0, 3, 1, 2).contiguous().float().div_(255)
        x1, x2 = (
            self._views(tiles, stains, group.random).mul_(255).permute(0, 2, 3, 1).contiguous()
            for _ in range(2)
        )
        normalise = self.model.encoder.normalise
        return normalise(pixels), normalise(x1), normalise(x2)

    def step(self, step: int, groups: Sequence[Group]) -> Float[Tensor, " 2"]:
        """Update the weights, and return the whole batch's SimSiam loss and spread."""
        variant = self.run.variant
        rate = self._rate * rate_share(step, self.run.n_steps, variant.warm_up)
        encoder_group, head_group = self.optimiser.param_groups
        encoder_group["lr"], head_group["lr"] = rate, variant.head_learning_rate or rate

        figures = torch.zeros(2, device=self.device)
        for group in groups:
            share = len(group.tiles) / self.run.batch_size
            is_last = group is groups[-1]
            with self._shared.no_sync() if self._shared and not is_last else nullcontext():
                loss, drift, spread = self._forward(group)
                # DistributedDataParallel averages over processes, where a sum is wanted.
                ((loss + variant.anchor * drift) * share * self._n_processes).backward()
            figures += share * torch.stack([loss.detach(), spread])
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self._shared:
            distributed.all_reduce(figures)
        return figures

    @torch.no_grad()
    def finish(self) -> Network:
        """Return the encoder, averaged with the starting network if the variant asks for that."""
        encoder, share = self.model.encoder, self.run.variant.kept_share
        if self._start and share:
            for trained, first in zip(encoder.parameters(), self._start.parameters(), strict=True):
                trained.lerp_(first, share)
        return encoder

    def _forward(self, group: Group) -> tuple[Tensor, Tensor, Tensor]:
        tiles, x1, x2 = self.augment(group)
        # For the dropout that some networks have.
        torch.manual_seed(group.random.integers(2**63))
        with torch.autocast(self.device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            anchors = self._start(tiles) if self._start else None
            return (self._shared or self.model)(x1, x2, anchors)
