import pytest

from hemil.config import load_config
from hemil.errors import HemilError
from hemil.outcomes.classes.positive import choose_positive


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
        ("label: 2024-13-01", "not valid YAML"),
        ("tiles: &a {mpp: *a}", r"line 1: the alias \*a refers to itself"),
        pytest.param("label: " + "[" * 5000 + "]" * 5000, "limit of 12", id="deep"),
        pytest.param(
            "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "too large",
            id="aliases nine by nine",
        ),
        pytest.param(
            "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
            "line 12: settings nest deeper",
            id="a chain of aliases",
        ),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(HemilError, match=message):
        load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_as_people_save_and_type_it(tmp_path, encoding):
    text = "label: Rückfall\ntiles:\n#  mpp: 1\nevaluation: {positive: no}"
    (tmp_path / "config.yaml").write_text(text, encoding)

    config = load_config(tmp_path / "config.yaml")

    assert (config.label, config.tiles.mpp) == ("Rückfall", 0.5)
    assert choose_positive(["No", "Yes"], config.evaluation.positive) == "No"


def test_a_config_copied_from_a_page_reads_as_the_plain_one(tmp_path):
    plain = "encoders: simsiam\naggregators:\n  - {kind: abmil, recipe: paper}\n"
    copied = plain.replace("simsiam", "SimSiam").replace("abmil", "ABMIL").replace("pap", "Pap")
    (tmp_path / "a.yaml").write_text(plain)
    (tmp_path / "b.yaml").write_text(f"```yaml\n{copied}```".replace(" ", "\u00a0"), "utf-8")

    assert load_config(tmp_path / "b.yaml") == load_config(tmp_path / "a.yaml")


def test_a_dumped_config_loads_again(tmp_path):
    (tmp_path / "config.yaml").write_text("samples: a.tsv\nencoders: [imagenet, simsiam]")
    config = load_config(tmp_path / "config.yaml")
    (tmp_path / "config.yaml").write_text(config.model_dump_json())
    assert load_config(tmp_path / "config.yaml") == config
