"""The kinds of encoder, one a file: its settings, and how its folder is made.

`hemil.config.encoders.KINDS` names them. Reading a config imports these files, so they import
torch only on use.
"""

import tempfile
from pathlib import Path

from hemil.config.encoders import EncoderSettings


def fetch_encoder(settings: EncoderSettings, folder: Path, seed: int = 0) -> None:
    """Write the encoder, or the one that SimSiam starts from, in one go."""
    with tempfile.TemporaryDirectory() as scratch:
        if settings.needs_download:
            settings.download(Path(scratch, "model"), folder)
        if settings.needs_build:
            settings.build(Path(scratch, "model"), folder, seed)
    if not settings.pretrains:
        from hemil.encode.runners import has_gpu

        settings.fix_precision(folder, on_gpu=has_gpu())
