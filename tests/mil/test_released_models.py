"""Models that released versions stored, each beside what that version predicted with it.

`format-1` was written by commit b9720c0, `format-2` by de82a4b and `format-3` by 402bf1d:
a `gat` of width 8, trained on planted bags of three classes. The last has a focal branch.
"""

from pathlib import Path

import numpy as np
import pytest
from planted_bags import planted_bag

from hemil import mil
from hemil.store import read_json


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_stored_model_predicts_and_calls_as_it_did(name):
    folder, rng = Path(__file__).parent / "released" / name, np.random.default_rng(7)
    model, then = mil.load_model(folder), read_json(folder / "predicted.json")

    now = [model.predict(planted_bag(rng, number % 3, shift=2.5)) for number in range(9)]

    np.testing.assert_allclose([p.probabilities for p in now], then["probabilities"], atol=1e-4)
    np.testing.assert_allclose(now[1].evidence, then["evidence"], atol=1e-4)
    np.testing.assert_allclose(now[1].attention, then["attention"], atol=1e-4)
    assert [p.predicted for p in now] == then["predicted"]
    if name == "format-3":
        return
    assert model.mask.version == 1
    # These versions called by the balanced rule, which is no longer the default.
    assert then["predicted"] != [model.classes[p.probabilities.argmax()] for p in now]
