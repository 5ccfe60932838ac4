"""A rough forecast of a run's tiles, disk and time, from the scanned areas alone."""

from hemil.config import Config, EncoderSettings
from hemil.config.recipes import DINO, RECIPES

# Headers do not say how much of a slide is tissue. Biopsies have less, resections more.
TISSUE_SHARE = 0.3
# Either built-in network on 256 px tiles, on one core with bf16.
TILES_PER_CPU_S = 25
# Two smaller views of a tile, each forward and backward, and their augmentation.
PRETRAIN_PASSES = 6
# All folds of one aggregator, for each training tile.
TRAIN_CPU_S_PER_TILE = 0.001
# The default encoder's; others have 384 to 2,560 features.
BYTES_PER_FEATURES = 1536 * 4
# Of a tile's scores and its GeoJSON object, for each model.
BYTES_PER_SCORE = 300
# The mask and the overview.
BYTES_PER_SLIDE = 500_000


def describe_estimate(slides: list[tuple[float, bool]], config: Config) -> list[str]:
    """Forecast a run, given each slide's area in µm² and whether it is trained on."""
    per_um2 = TISSUE_SHARE / (config.tiles.size_px * config.tiles.mpp) ** 2
    n_tiles = sum(max(1, area * per_um2) for area, _ in slides)
    n_training = sum(max(1, area * per_um2) for area, is_training in slides if is_training)
    encoders = [encoder for encoder in config.encoders if encoder.kind != "imported"]
    n_models = len(encoders) * len(config.aggregators) * len(config.named_targets)
    pretraining_s = PRETRAIN_PASSES * sum(
        encoder.n_pretraining_tiles(n_training) * _tile_s(encoder, config) for encoder in encoders
    )
    stages = {
        "pretraining": pretraining_s,
        "embedding": n_tiles * sum(_tile_s(encoder, config) for encoder in encoders),
        "training": n_training * n_models * TRAIN_CPU_S_PER_TILE,
    }
    tile_bytes = len(encoders) * BYTES_PER_FEATURES + n_models * BYTES_PER_SCORE
    disk_gb = (len(slides) * BYTES_PER_SLIDE + n_tiles * tile_bytes) / 1e9
    times = ", ".join(f"{name} {_duration(cpu_s)}" for name, cpu_s in stages.items() if cpu_s)
    return [
        f"tiles  {_rounded(n_tiles)}, if {TISSUE_SHARE:.0%} of each scan is tissue",
        f"disk   {_rounded(max(disk_gb, 0.01))} GB",
        f"time   {_duration(sum(stages.values()))} on one core ({times}); divide by your cores",
        f"This assumes {TILES_PER_CPU_S} tiles of 256 px a CPU second, with bf16. "
        "Without bf16, or with a larger",
        "model, expect several times as long; on a GPU, far less.",
    ]


def _tile_s(encoder: EncoderSettings, config: Config) -> float:
    side_share = config.tiles.size_px / 256
    if encoder.is_dino:
        inputs = RECIPES[DINO].inputs
        side_share = min(config.tiles.size_px * inputs["max_zoom"] / inputs["input_px"], 1)
    return side_share**2 / TILES_PER_CPU_S


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.12g}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under 1 min"
    if seconds < 5400:
        return f"{round(seconds / 60)} min"
    return f"{_rounded(seconds / 3600)} h"
