"""The two ways to pretrain: the paper's, and the one tuned for a short run from good weights."""

from dataclasses import dataclass, replace

from hemil.encode.kinds.simsiam import SimSiamSettings


@dataclass(frozen=True)
class Augmentation:
    """How views are drawn. The defaults are SimSiam's (Chen and He 2021)."""

    side_share: float = 224 / 256
    """A view's side over the tile's, for networks that take any size."""
    area: tuple[float, float] = (0.2, 1.0)
    """The share of the tile that is cropped."""
    fixed_size_area: tuple[float, float] = (0.2, 1.0)
    """The same, for networks whose views must be as large as the tile."""
    max_aspect: float = 4 / 3
    p_separate: float = 0.2
    """How often a view shows one stain alone, or is grey if no stain is named."""
    stain_gain: float = 0.0
    """Each stain's amount is scaled by up to this logarithm, either way."""
    stain_tint: float = 0.0
    """The standard deviation of the noise on the stain vectors."""
    p_jitter: float = 0.8
    jitter: float = 0.4
    """The most that brightness, contrast and saturation change."""
    hue_turns: float = 0.1
    p_blur: float = 0.5
    any_way_up: bool = False
    """All eight turns and mirror images, and not only left to right."""


@dataclass(frozen=True)
class Variant:
    augmentation: Augmentation
    learning_rate: float
    foreign_learning_rate: float
    """For a start other than the built-in ResNet50."""
    head_learning_rate: float | None
    """A constant rate for projector and predictor; with `None`, they follow the encoder's."""
    warm_up: float
    """The share of the steps over which the encoder's rate rises."""
    head_width: int
    n_hidden: int
    """Hidden layers of the projector."""
    anchor: float
    """The weight of the agreement with the starting network."""
    layers: tuple[int, ...] | None
    """The ResNet50's pooled layers, unless the entry names them; `None` leaves them alone."""
    kept_share: float = 0.0
    """The finished weights are the trained ones, moved back this far towards the start."""


VARIANTS = {
    "paper": Variant(
        Augmentation(),
        learning_rate=1e-4,
        foreign_learning_rate=1e-4,
        head_learning_rate=None,
        warm_up=0.0,
        head_width=2048,
        n_hidden=2,
        anchor=0.0,
        layers=None,
    ),
    "tuned": Variant(
        # Crops stay near the tile's own scale: the size of a nucleus is evidence.
        Augmentation(
            side_share=2 / 3,
            area=(0.3, 0.6),
            fixed_size_area=(0.6, 1.0),
            max_aspect=1.0,
            stain_gain=0.6,
            stain_tint=0.12,
            jitter=0.3,
            hue_turns=0.075,
            p_blur=0.0,
            any_way_up=True,
        ),
        learning_rate=3e-4,
        foreign_learning_rate=1e-5,
        head_learning_rate=2e-3,
        warm_up=0.08,
        head_width=512,
        n_hidden=1,
        anchor=2.0,
        layers=(1, 2, 3),
    ),
}
_TUNED = VARIANTS["tuned"]
_TUNED_FOR_DINO = replace(
    _TUNED,
    augmentation=replace(_TUNED.augmentation, side_share=0.6, area=(0.25, 0.5)),
    foreign_learning_rate=7e-5,
    # The trained weights rank single tiles a little better, but models of bags do worse on them.
    kept_share=0.75,
)


def choose_variant(settings: SimSiamSettings) -> Variant:
    is_for_dino = settings.variant == "tuned" and settings.is_dino
    return _TUNED_FOR_DINO if is_for_dino else VARIANTS[settings.variant]
