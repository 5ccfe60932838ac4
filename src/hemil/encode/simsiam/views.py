"""Random views of a batch of tiles, made on the device that holds them.

Choices are drawn on the host with NumPy, so they are the same on any device, and picking the
tiles that a step applies to never waits for a GPU.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hemil.encode.simsiam import transforms
from hemil.encode.simsiam.staining import Images, Stains, one_stain, restain
from hemil.encode.simsiam.variants import Augmentation

CROP_TRIES = 10
BLUR_SIGMA_PX = (0.1, 2.0)
BLUR_RADIUS_PX = 6
_JITTERS = (
    transforms.adjust_brightness,
    transforms.adjust_contrast,
    transforms.adjust_saturation,
    transforms.adjust_hue,
)


def draw_boxes(
    n: int, side: int, area: tuple[float, float], max_aspect: float, random: np.random.Generator
) -> Float[np.ndarray, "tile 4"]:
    """Return (top, left, height, width), distributed as by torchvision's `RandomResizedCrop`."""
    root_area = side * np.sqrt(random.uniform(*area, (n, CROP_TRIES, 1)))
    stretch = max_aspect ** (random.uniform(-1, 1, (n, CROP_TRIES, 1)) * [-0.5, 0.5])
    # The whole tile is the last resort.
    tries = np.concatenate([(root_area * stretch).round(), np.full((n, 1, 2), side)], axis=1)
    sizes = tries[np.arange(n), (tries <= side).all(axis=2).argmax(axis=1)]
    corners = random.integers(0, side - sizes.astype(int), endpoint=True)
    return np.concatenate([corners, sizes], axis=1)


def _tensor(values: np.ndarray, device: torch.device) -> Tensor:
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    return torch.from_numpy(values).to(device, non_blocking=True)


def _apply(
    views: Images,
    chosen: Bool[np.ndarray, " tile"],
    change: Callable[..., Tensor],
    *arguments: np.ndarray | Tensor,
) -> None:
    """Change the chosen views in place, passing on their rows of each argument."""
    if not chosen.any():
        return
    rows = _tensor(np.flatnonzero(chosen), views.device)
    own = [
        values[rows] if isinstance(values, Tensor) else _tensor(values[chosen], views.device)
        for values in arguments
    ]
    picked = views.index_select(0, rows)
    views.index_copy_(0, rows, change(picked, *own).expand_as(picked))


def _tint(views: Images, stains: Stains, noise: Stains, gain: Float[Tensor, "tile 2 1"]) -> Images:
    tinted = torch.nn.functional.normalize((stains + noise).clamp(min=0), dim=2)
    return restain(views, stains, tinted * gain)


class Views:
    """Draws one view of each tile. `separated` names the stains that may be shown alone.

    A view's side is `input_px`, or else a multiple of `step_px`: 8 keeps a ResNet's strides even.
    """

    def __init__(
        self,
        augmentation: Augmentation,
        separated: Sequence[str],
        input_px: int | None = None,
        step_px: int = 8,
    ) -> None:
        self.augmentation, self.input_px, self.step_px = augmentation, input_px, step_px
        self.separated = ["he".index(stain) for stain in separated]

    def __call__(self, tiles: Images, stains: Stains, random: np.random.Generator) -> Images:
        how, n, side = self.augmentation, len(tiles), tiles.shape[-1]

        def chance(p: float) -> Bool[np.ndarray, " tile"]:
            return random.random(n) < p

        area = how.fixed_size_area if self.input_px else how.area
        boxes = _tensor(draw_boxes(n, side, area, how.max_aspect, random), tiles.device)
        view_px = self.input_px or self.step_px * round(side * how.side_share / self.step_px)
        views = transforms.resized_crop(tiles, boxes, view_px)

        # Stains are separated before any jitter, after which the slide's matrix would not fit.
        grey = chance(how.p_separate)
        if self.separated:
            _apply(views, grey, one_stain, stains, random.choice(self.separated, n))
        if how.stain_gain or how.stain_tint:
            noise = random.normal(0, how.stain_tint, (n, 2, 3))
            gain = np.exp(random.uniform(-how.stain_gain, how.stain_gain, (n, 2, 1)))
            _apply(views, ~grey, _tint, stains, noise, gain)

        jittered = chance(how.p_jitter)
        amounts = random.uniform(-1, 1, (4, n)) * np.c_[[*[how.jitter] * 3, how.hue_turns]]
        amounts[:3] += 1
        for turn in random.random((4, n)).argsort(axis=0):
            for kind, jitter in enumerate(_JITTERS):
                _apply(views, jittered & (turn == kind), jitter, amounts[kind])
        if not self.separated:
            _apply(views, grey, transforms.greyscale)

        _apply(
            views,
            chance(how.p_blur),
            lambda some, sigma_px: transforms.gaussian_blur(some, sigma_px, BLUR_RADIUS_PX),
            random.uniform(*BLUR_SIGMA_PX, n),
        )
        _apply(views, chance(0.5), lambda some: some.flip(3))
        if how.any_way_up:
            _apply(views, chance(0.5), lambda some: some.flip(2))
            _apply(views, chance(0.5), lambda some: some.mT)
        return views
