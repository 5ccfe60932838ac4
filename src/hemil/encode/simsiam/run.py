"""What a pretraining run is made of, in a form that can be handed to other processes."""

from pathlib import Path

import numpy as np
from jaxtyping import Int
from pydantic import BaseModel

from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.simsiam.pool import Pool
from hemil.encode.simsiam.variants import Variant, choose_variant

# Keep the random streams of one seed apart.
_ORDER, _VIEWS = 1, 2


class Run(BaseModel):
    """Every random choice follows from the seed and the step, so resuming needs no RNG state."""

    settings: SimSiamSettings
    pool: Pool
    start: Path
    out: Path
    checkpoint: Path
    seed: int

    @property
    def variant(self) -> Variant:
        return choose_variant(self.settings)

    @property
    def batch_size(self) -> int:
        return min(self.settings.batch_size, len(self.pool))

    @property
    def n_groups(self) -> int:
        """Groups in a batch. None has one tile alone, which batch norm cannot take."""
        return min(-(-self.batch_size // self.settings.group_size), self.batch_size // 2)

    @property
    def steps_per_epoch(self) -> int:
        return len(self.pool) // self.batch_size

    @property
    def n_steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

    def batches(self, epoch: int) -> Int[np.ndarray, "step tile"]:
        """Shuffle the pool; the tiles that fill no batch sit this epoch out."""
        order = np.random.default_rng([self.seed, _ORDER, epoch]).permutation(len(self.pool))
        return order[: self.steps_per_epoch * self.batch_size].reshape(-1, self.batch_size)

    def random(self, step: int, group: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, _VIEWS, step, group])
