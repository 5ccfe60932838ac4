import pytest

from hemil.config import load_config
from hemil.errors import HemilError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agregators: [gat]", "Did you mean 'aggregators'"),
        ("tiles: {sizepx: 96}", "tiles: unknown key 'sizepx'. Did you mean 'size_px'"),
        ("tiles: {size_px: 4096}", "tiles.size_px: .* 2048"),
        ("aggregators: [gat, {kind: gat, reduction: max}]", "2 entries are named 'gat'"),
        ("label: a\nlabel: b", "'label' is set twice .*lines 1 and 2"),
        ("tiles:\n\tmpp: 1", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(HemilError, match=message):
        load_config(tmp_path / "config.yaml")


def test_a_dumped_config_loads_again(tmp_path):
    (tmp_path / "config.yaml").write_text("samples: a.tsv\nencoders: [imagenet, simsiam]")
    config = load_config(tmp_path / "config.yaml")
    (tmp_path / "config.yaml").write_text(config.model_dump_json())
    assert load_config(tmp_path / "config.yaml") == config
