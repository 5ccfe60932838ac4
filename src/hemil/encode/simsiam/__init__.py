"""Pretraining an encoder on a study's own tiles: SimSiam with random H/E separation."""

from hemil.encode.simsiam.pool import PoolSlide
from hemil.encode.simsiam.pretraining import pretrain

__all__ = ["PoolSlide", "pretrain"]
