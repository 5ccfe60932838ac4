"""A change to these keys would redo the slides and models of every finished study."""

from hemil.config import Config
from hemil.stages import planner
from hemil.store import write_table

RELEASED = {
    "tiles/s0": "32f436317703d925954cccf6",
    "stains/s0": "5c0ab8dd15586c2eb6de6bba",
    "weights/simsiam": "e1cb19738b77cb236569d0a8",
    "encoder/simsiam": "9f3a811befd08b449b674366",
    "bag/simsiam/s0": "b90a033e62c4a2cada121b69",
    "fold/simsiam/gat/fold-0": "a7c21eb7338582cd7272d75e",
}


def test_keys_are_those_of_the_last_release(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "new_run", lambda: "run")
    rows = [{"path": f"s{n}.svs", "label": "ab"[n % 2], "split": "train"} for n in range(12)]
    rows[-1]["split"] = "test"
    for row in rows:
        (tmp_path / row["path"]).write_bytes(b"II*\0" + row["path"].encode())
    write_table(tmp_path / "s.tsv", list(rows[0]), rows)
    config = Config(samples=[tmp_path / "s.tsv"], results=tmp_path / "results")

    keys = planner.make_plan(config).keys

    assert {name: keys[name] for name in RELEASED} == RELEASED
