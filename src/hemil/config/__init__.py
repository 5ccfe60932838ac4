"""One strict model of a study's settings, which holds every default."""

from hemil.config.aggregators import AggregatorSettings
from hemil.config.encoders import EncoderSettings
from hemil.config.file import CONFIG_PATH, load_config
from hemil.config.slides import MaskSettings, StainSettings, TileSettings
from hemil.config.study import Config, EvaluationSettings, PaperSettings, parse_config
from hemil.config.targets import TargetSettings

__all__ = [
    "CONFIG_PATH",
    "AggregatorSettings",
    "Config",
    "EncoderSettings",
    "EvaluationSettings",
    "MaskSettings",
    "PaperSettings",
    "StainSettings",
    "TargetSettings",
    "TileSettings",
    "load_config",
    "parse_config",
]
