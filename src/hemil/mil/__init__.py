"""From bags to predictions: aggregators, their training, and saved models.

Names load on first use, so that jobs which need no network never import torch.
"""

from typing import TYPE_CHECKING

from hemil.lazy import lazy_names

if TYPE_CHECKING:
    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.bags import BagCache
    from hemil.mil.description import describe_model
    from hemil.mil.ensemble import OutOfFold, calibrate, out_of_fold, save_model
    from hemil.mil.folds import TrainingSlide
    from hemil.mil.model import Model, load_model
    from hemil.mil.training import train_fold

__all__ = [
    "Aggregator",
    "BagCache",
    "Model",
    "OutOfFold",
    "Scores",
    "Tiles",
    "TrainingSlide",
    "calibrate",
    "describe_model",
    "load_model",
    "out_of_fold",
    "save_model",
    "train_fold",
]

__getattr__ = lazy_names(
    __name__,
    bags=["BagCache"],
    description=["describe_model"],
    ensemble=["OutOfFold", "calibrate", "out_of_fold", "save_model"],
    folds=["TrainingSlide"],
    model=["Model", "load_model"],
    training=["train_fold"],
    aggregator=["Aggregator", "Scores", "Tiles"],
)
