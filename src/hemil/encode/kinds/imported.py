"""Features that were computed elsewhere."""

from pathlib import Path

from hemil.config.encoders import EncoderSettings
from hemil.errors import HemilError


class ImportedSettings(EncoderSettings):
    """The files in the sheet's `features` column."""

    reads_slides = False

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        raise HemilError(f"The encoder '{self.name}' is imported, so it has no weights.")
