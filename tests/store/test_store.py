import json

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from hemil.errors import HemilError
from hemil.store import Bag, atomic, read_bag, read_table, write_bag, write_table


@pytest.fixture
def bag_path(tmp_path):
    features = np.arange(1, 15001, dtype=np.float32).reshape(5000, 3)
    write_bag(tmp_path / "a.1.zarr", Bag(features, np.ones((5000, 2), int), step=256))
    return tmp_path / "a.1.zarr"


def test_zarr_itself_reads_a_bag(bag_path):
    group = zarr.open_group(bag_path)
    assert group["features"][4999].tolist() == [14998, 14999, 15000]
    assert group["coords"].shape == (5000, 2)
    np.testing.assert_array_equal(read_bag(bag_path).features, group["features"])


@pytest.mark.parametrize(
    "name", ["features/c/1/0", "coords/c/0/0", "features/zarr.json", "zarr.json"]
)
@pytest.mark.parametrize("kept", [None, 0.5])
def test_a_lost_or_cut_file_is_never_read_as_zeros(bag_path, name, kept):
    content = (bag_path / name).read_bytes()
    (bag_path / name).unlink()
    if kept:
        (bag_path / name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(HemilError, match=r"'a\.1' is damaged"):
        read_bag(bag_path)


def test_a_later_format_is_refused(bag_path):
    described = json.loads((bag_path / "zarr.json").read_text())
    described["attributes"]["format_version"] = 99
    (bag_path / "zarr.json").write_text(json.dumps(described))
    with pytest.raises(HemilError, match="upgrade"):
        read_bag(bag_path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail():
        with atomic(tmp_path / "a.txt") as partial:
            partial.write_text("half")
            raise OSError("full")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="full"):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(st.lists(st.text("=+-@'\"\t\n 07.eA"), min_size=1))
def test_any_text_survives_a_table(tmp_path_factory, cells):
    path, rows = tmp_path_factory.mktemp("table") / "t.tsv", [{"id": cell} for cell in cells]
    write_table(path, ["id"], rows)
    assert read_table(path) == rows


def test_formulas_stay_text_and_signs_stay_as_they_are(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-2+A1", "-1", "++", "007", -0.5]
    write_table(tmp_path / "t.tsv", ["id"], [{"id": cell} for cell in cells])
    written = (tmp_path / "t.tsv").read_text().split()[1:]
    assert written == ["'=1+1", "'@SUM(A1)", "'-2+A1", "-1", "++", "007", "-0.5"]
