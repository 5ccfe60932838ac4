"""The keys by which an entry replaces its network's own preprocessing."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from hemil.config.encoders import EncoderSettings

if TYPE_CHECKING:
    from hemil.encode.spec import Spec

PREPROCESSING_KEYS = {"mean", "std", "input_px", "crop"}
_Level = Annotated[float, Field(ge=0, le=1)]
_Spread = Annotated[float, Field(gt=0, le=1)]


def is_unset(value: object) -> bool:
    """Products are keyed by dumps of their settings, which a key that nobody sets must not move."""
    return value is None


class Preprocessing(EncoderSettings):
    mean: tuple[_Level, _Level, _Level] | None = Field(None, exclude_if=is_unset)
    """Subtracted from red, green and blue, which run from 0 to 1."""
    std: tuple[_Spread, _Spread, _Spread] | None = Field(None, exclude_if=is_unset)
    """What they are then divided by."""
    input_px: int | None = Field(None, ge=16, le=2048, exclude_if=is_unset)
    """The side at which the network sees a tile."""
    crop: float | None = Field(None, ge=0.25, le=1, exclude_if=is_unset)
    """The central share of a tile's side that the network sees."""

    def source_key(self) -> dict[str, Any]:
        return super().source_key() | self.model_dump(mode="json", include=PREPROCESSING_KEYS)

    def require_size_for_crop(self) -> None:
        if self.crop and not self.input_px:
            raise ValueError("this network has no size of its own, so `crop` needs `input_px`.")

    def applied_to(self, spec: "Spec") -> "Spec":
        """Return the spec with the preprocessing that the user has set."""
        changes = self.model_dump(include={"mean", "std"})
        if side := (self.input_px or self.crop) and (self.input_px or spec.input_px):
            if self.crop:
                resize_px = int(side / self.crop)  # As timm rounds it.
            else:
                resize_px = side * (spec.resize_px or 1) // (spec.input_px or 1)
            changes |= {"input_px": side, "resize_px": resize_px, "max_zoom": None}
        return spec.model_copy(update=changes)
