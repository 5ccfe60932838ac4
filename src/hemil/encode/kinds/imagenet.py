"""The ResNet50, with ImageNet's weights or, for SimSiam to start from, random ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hemil.encode.kinds.preprocessing import PREPROCESSING_KEYS, Preprocessing

if TYPE_CHECKING:
    from hemil.encode.spec import Spec

REPOSITORY = "timm/resnet50.tv_in1k"
RESNET_SOURCES = ("imagenet", "random")
PAPER_LAYERS = (3,)

Layers = Annotated[
    list[Literal[1, 2, 3, 4]], Field(min_length=1), AfterValidator(lambda x: sorted(set(x)))
]


class ImagenetSettings(Preprocessing):
    """torchvision's ImageNet ResNet50."""

    layers: Layers | None = None
    """The layers that are pooled side by side. By default `[3]`."""

    @model_validator(mode="after")
    def _crop_has_a_size(self) -> Self:
        self.require_size_for_crop()
        return self

    @property
    def is_resnet(self) -> bool:
        return True

    @property
    def needs_download(self) -> bool:
        return self.source == "imagenet"

    @property
    def needs_build(self) -> bool:
        return not self.needs_download

    def source_key(self) -> dict[str, Any]:
        key = {"source": self.source, "layers": list(self.layers or PAPER_LAYERS)}
        return key | self.model_dump(mode="json", include=PREPROCESSING_KEYS)

    def download(self, downloaded: Path, folder: Path) -> None:
        """Copy the weights of the layers in use, which needs no torch."""
        from safetensors.numpy import load_file, save_file

        from hemil.encode import hub
        from hemil.encode.spec import WEIGHTS_FILE, write_spec
        from hemil.store import atomic

        spec = self._spec(REPOSITORY)
        with hub.explained(REPOSITORY):
            weights = load_file(hub.download(REPOSITORY, WEIGHTS_FILE))
        unused = ("fc", *(f"layer{layer}" for layer in range(max(spec.layers) + 1, 5)))
        weights = {key: value for key, value in weights.items() if not key.startswith(unused)}
        with atomic(folder) as partial:
            partial.mkdir()
            save_file(weights, partial / WEIGHTS_FILE)
            write_spec(partial, spec, {})

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        from hemil.encode.libraries.resnet import random_resnet
        from hemil.encode.network import Network, save_network

        spec = self._spec("random")
        save_network(Network(random_resnet(spec.layers, seed), spec), folder, {})

    def _spec(self, source: str) -> "Spec":
        from hemil.encode.spec import resnet_spec

        return self.applied_to(resnet_spec(source, self.layers or PAPER_LAYERS))
