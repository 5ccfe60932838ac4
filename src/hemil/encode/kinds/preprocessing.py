"""The keys by which an entry sets how its network is run: preprocessing and precision."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from hemil.config.encoders import EncoderSettings, Precision

if TYPE_CHECKING:
    from hemil.encode.spec import Spec

PREPROCESSING_KEYS = {"mean", "std", "input_px", "crop", "precision"}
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
    precision: Precision | None = Field(None, exclude_if=is_unset)
    """By default int8 for `dino-small` in a study with no GPU, else bf16 where a device has it."""

    @model_validator(mode="after")
    def _int8_is_for_dino(self) -> Self:
        if self.precision == "int8" and not self.is_dino:
            raise ValueError(
                "int8 is for dino-small and the simsiam that starts from it. Use bf16 or fp32."
            )
        return self

    def fix_precision(self, folder: Path, *, on_gpu: bool) -> None:
        from hemil.encode.precision import fix_precision

        fix_precision(folder, self.precision, on_gpu=on_gpu)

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
