"""What every entry under `encoders` has, and the registry of their kinds."""

import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, model_validator

from hemil.config.base import Entry, respell, suggest
from hemil.config.recipes import RECIPES

KINDS = {
    "simsiam": "hemil.encode.kinds.simsiam:SimSiamSettings",
    "imagenet": "hemil.encode.kinds.imagenet:ImagenetSettings",
    "timm": "hemil.encode.kinds.timm:TimmSettings",
    "saved": "hemil.encode.kinds.saved:SavedSettings",
    "imported": "hemil.encode.kinds.imported:ImportedSettings",
    "module:function": "hemil.encode.kinds.own:OwnSettings",
}
Precision = Literal["int8", "bf16", "fp32"]
_OWN_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+")
# Earlier plans list every kind's keys for each entry. No config has all of these.
_KEYS_OF_EARLIER_PLANS = {"model", "variant", "init"}


class EncoderSettings(Entry):
    """An entry of `encoders`: a kind's name, a model's short name, or a mapping."""

    model_config = ConfigDict(polymorphic_serialization=True)

    kind: str
    """One named below, `imported`, or a model's short name. By default, the name."""

    reads_slides: ClassVar[bool] = True
    pretrains: ClassVar[bool] = False
    is_own: ClassVar[bool] = False
    is_saved: ClassVar[bool] = False

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, data: Any, validate: Any) -> Any:
        """Return an instance of the kind's own class."""
        if cls is not EncoderSettings or not isinstance(data, str | dict):
            return validate(data)
        entry = _spelt_out({"kind": data} if isinstance(data, str) else data)
        own = resolve_name(KINDS.get(entry["kind"], KINDS["module:function"]))
        unfit = [key for key in entry if key not in own.model_fields]
        if entry.keys() >= _KEYS_OF_EARLIER_PLANS and None in entry.values():
            entry = {key: value for key, value in entry.items() if key not in unfit}
        elif unfit:
            raise ValueError(
                f"an encoder of kind {entry['kind']} takes no {', '.join(map(str, unfit))}. "
                + suggest(str(unfit[0]), own.model_fields)
            )
        return own.model_validate(respell(entry, own, []))

    @property
    def source(self) -> str:
        """Where the first weights come from: `imagenet`, `random`, a name or a folder."""
        return self.kind

    @property
    def folder(self) -> Path | None:
        """The user's model folder, if the entry names one. It may be missing."""
        return None

    @property
    def is_resnet(self) -> bool:
        """Whether the network is the built-in ResNet50."""
        return False

    @property
    def is_dino(self) -> bool:
        """Whether the first weights are those of `dino-small`, from the hub or a folder."""
        return False

    @property
    def needs_download(self) -> bool:
        return False

    @property
    def needs_build(self) -> bool:
        return True

    def source_key(self) -> dict[str, Any]:
        """Return the settings that decide the first weights and how they are given tiles."""
        return {"source": self.source, "recipe": None, "pooling": None}

    def n_pretraining_tiles(self, n_training_tiles: float) -> float:
        """Return how many tiles pretraining goes through, over all its epochs."""
        return 0

    def download(self, downloaded: Path, folder: Path) -> None:
        """Fetch files with little memory: into `downloaded`, or `folder` if they need no build."""

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        """Write the encoder's `folder`, offline."""
        raise NotImplementedError

    def fix_precision(self, folder: Path, *, on_gpu: bool) -> None:
        """Settle the precision of a finished encoder, for a study with or without a GPU."""


def _spelt_out(entry: dict[str, Any]) -> dict[str, Any]:
    """Give an entry its name and kind. A model's short name stands for an entry of kind `timm`."""
    kind = entry.get("kind", entry.get("name"))
    if not isinstance(kind, str):
        raise ValueError(f"an encoder needs a `kind`. {suggest('', KINDS)}")
    if _OWN_FUNCTION.fullmatch(kind):
        is_named = {"name", "kind"} <= entry.keys()
        return entry if is_named else {**entry, "kind": kind, "name": kind.split(":")[1].strip("_")}
    entry = {"name": kind, "kind": kind, **entry}
    if kind in KINDS:
        return entry
    if kind.lower() in RECIPES:
        return {**entry, "kind": "timm", "recipe" if "model" in entry else "model": kind}
    if "/" in kind:
        raise ValueError(f"write {{name: my-model, kind: timm, model: {kind}}}.")
    raise ValueError(f"unknown kind '{kind}'. {suggest(kind, [*KINDS, *RECIPES])}")
