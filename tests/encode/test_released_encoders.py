"""Encoders that released versions stored, each beside the features that it gave then.

`format-1` was written by commit b9720c0 and `format-2` by de82a4b, from tiny ViTs with random
weights.
"""

from pathlib import Path

import numpy as np
import pytest
from encoder_factory import drawn_tiles, fetch

from hemil.encode import load_encoder
from hemil.store import read_json


@pytest.mark.parametrize("library", ["timm", "transformers"])
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_encoder_embeds_as_it_did_and_can_be_reused(tmp_path, monkeypatch, name, library):
    monkeypatch.setenv("HEMIL_FP32", "1")
    stored = Path(__file__).parent / "released" / name
    reused = fetch(tmp_path / "encoder", kind="saved", model=str(stored / library))

    for folder in (stored / library, reused):
        now = load_encoder(folder, threads=1).embed(drawn_tiles(3, 32))
        np.testing.assert_allclose(now, read_json(stored / "features.json")[library], atol=1e-3)
