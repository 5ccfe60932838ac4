"""A network that the user's own function builds."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from hemil.config.recipes import IMAGENET_COLOURS
from hemil.encode.kinds.preprocessing import Preprocessing

ADVICE = (
    "The function must return a torch module that maps images (tile, 3, side, side) to features "
    "(tile, feature). If it takes one size alone, set `input_px`"
)


class OwnSettings(Preprocessing):
    """Your own network."""

    is_own = True

    @model_validator(mode="after")
    def _crop_has_a_size(self) -> Self:
        self.require_size_for_crop()
        return self

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        from hemil.encode import consent
        from hemil.encode.libraries.own import create
        from hemil.encode.pretrained import advised, save_checked
        from hemil.encode.spec import Spec

        consent.allow_code([self])
        consent.remember_consent(self.kind)
        described = {"library": "own", "source": self.kind, "width": 0, **IMAGENET_COLOURS}
        spec = self.applied_to(Spec.model_validate(described))
        with advised(self.kind, ADVICE):
            save_checked(create(spec), spec, folder)
