"""What a reader of an earlier format would misread carries a later version."""

import numpy as np
import pytest

from hemil.encode.spec import SPEC_FILE, resnet_spec, write_spec
from hemil.store import Bag, read_bag, read_json, write_bag
from hemil.store.bags import bag_attributes


@pytest.mark.parametrize(("screened", "version"), [(None, 1), (np.array([True, False]), 2)])
def test_only_a_screened_bag_needs_a_later_reader(tmp_path, screened, version):
    path = tmp_path / "slide.zarr"
    write_bag(path, Bag(np.ones((2, 3), np.float32), screened=screened))

    assert bag_attributes(path)["format_version"] == version
    np.testing.assert_array_equal(read_bag(path).screened, screened)


def test_a_new_encoder_is_not_of_the_format_that_knows_no_precision(tmp_path):
    write_spec(tmp_path, resnet_spec("random", [1]), {})

    assert read_json(tmp_path / SPEC_FILE)["format_version"] > 2
