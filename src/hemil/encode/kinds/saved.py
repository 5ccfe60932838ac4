"""An encoder that another study made."""

import shutil
from pathlib import Path
from typing import Self

from pydantic import model_validator

from hemil.config.encoders import EncoderSettings


class SavedSettings(EncoderSettings):
    """A copy of another study's encoder."""

    model: str = ""
    """The folder of another study's encoder."""

    is_saved = True

    @model_validator(mode="after")
    def _names_a_folder(self) -> Self:
        if not self.model:
            raise ValueError("kind saved needs `model`, such as ../other/results/encoders/simsiam.")
        return self

    @property
    def source(self) -> str:
        return self.model

    @property
    def folder(self) -> Path:
        return Path(self.model).expanduser()

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        from hemil.encode.spec import read_spec
        from hemil.store import atomic

        read_spec(self.folder)
        with atomic(folder) as partial:
            partial.mkdir()
            for file in filter(Path.is_file, self.folder.iterdir()):
                shutil.copyfile(file, partial / file.name)

    def fix_precision(self, folder: Path, *, on_gpu: bool) -> None:
        """The copy keeps its precision, unless that would keep this study off its GPU."""
        from hemil.encode.precision import fix_precision
        from hemil.encode.spec import read_spec

        if on_gpu and read_spec(folder).precision == "int8":
            fix_precision(folder, "bf16", on_gpu=True)
