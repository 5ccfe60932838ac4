import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from hemil.cohort import load_study
from hemil.config import load_config, parse_config
from hemil.report.paper import published
from hemil.report.paper.rows import plan_tables
from hemil.store import Results, read_table

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("cohort", published.COHORTS)
def test_presets_hold_the_papers_settings(cohort):
    config = load_config(ROOT / f"config/{cohort}.yaml")
    encoder, gat = config.encoders[0], config.aggregators[0]
    assert (config.paper.cohort, config.mask.method) == (cohort, "otsu")
    assert (config.tiles.size_px, config.tiles.mpp) == (256, 0.5)
    assert (encoder.variant, encoder.stains, encoder.batch_size) == ("paper", ["h", "e"], 256)
    assert (gat.optimizer, gat.learning_rate, gat.weight_decay) == ("lookahead", 2e-4, 1e-5)
    assert (gat.epochs, gat.bags_per_step, gat.pooling) == (50, 1, "sum")


@pytest.mark.parametrize("cohort", published.COHORTS)
def test_rows_are_found_after_entries_are_renamed_shortened_and_shuffled(cohort):
    values = yaml.safe_load((ROOT / f"config/{cohort}.yaml").read_bytes())
    for key in ("encoders", "aggregators"):
        values[key].reverse()
        for entry in values[key]:
            entry["name"] = "my-" + entry.get("name", entry["kind"])
            entry.update({} if entry["kind"] == "imagenet" else {"epochs": 1})

    first, _, second, third = plan_tables(parse_config(values), cohort)

    assert [row.aggregator for row in first.rows] == [f"my-{kind}" for kind in published.METHODS]
    assert {row.encoder for row in first.rows + third.rows} == {"my-simsiam"}
    encoders = ["my-imagenet", "my-simsiam-grey", "my-simsiam-h", "my-simsiam"]
    assert [row.encoder for row in second.rows] == encoders
    assert [row.aggregator for row in third.rows] == ["my-gat-max", "my-gat"]


def test_table_2_prefers_the_resnet_and_marks_any_other_network():
    grey = {"name": "grey", "kind": "simsiam", "stains": []}
    resnet = {"name": "resnet", "kind": "simsiam", "init": "imagenet"}

    _, second, _ = plan_tables(parse_config({"encoders": ["simsiam", grey, resnet]}), "camelyon16")

    assert [(row.title, row.encoder) for row in second.rows[1::2]] == [
        ("SimSiam, greyscale (not a ResNet50)", "grey"),
        ("SimSiam, H and E", "resnet"),
    ]


def test_published_figures_are_those_in_the_paper(shared):
    lines = (shared / "paper.txt").read_text(encoding="utf-8").splitlines()
    printed = [re.findall(r"0\.\d{4}", line) for line in lines if "\t" in line]
    ours = []
    for kind, camelyon in published.TABLE_1["camelyon16"].items():
        lung = zip(*published.TABLE_1["tcga-nsclc"][kind], strict=True)
        ours.append([*camelyon.means, *(number for pair in lung for number in pair)])
    for table in (published.TABLE_2, published.TABLE_3):
        ours += [list(figures.means) for _, figures in table.values()]
    assert ours == [list(map(float, row)) for row in printed if row]


def study_from_the_manual(cohort, labels, monkeypatch, folder):
    """Run the manual's script on real label files, with empty files for the slides."""
    monkeypatch.chdir(folder)
    Path("config").mkdir()
    for target, source in labels.items():
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    manual = (ROOT / "docs/paper.md").read_text(encoding="utf-8")
    [script] = [s for s in re.findall(r"```python\n(.*?)```", manual, re.S) if cohort in s]
    exec(script, {})
    for row in read_table(Path(f"config/{cohort}.tsv")):
        for name in filter(None, (row["path"], row.get("annotation"))):
            Path("config", name).parent.mkdir(parents=True, exist_ok=True)
            Path("config", name).touch()
    return load_study(load_config(ROOT / f"config/{cohort}.yaml"), Results(Path("results")))


def test_the_manuals_camelyon_sheet_gives_the_papers_split(shared, monkeypatch, tmp_path):
    source = shared / "data/sheets/camelyon16_reference.csv"
    labels = {"data/camelyon16/evaluation/reference.csv": source}
    study = study_from_the_manual("camelyon16", labels, monkeypatch, tmp_path)
    assert Counter(slide.split for slide in study.slides) == {"train": 217, "val": 53, "test": 129}
    assert (study.n_folds, study.positive) == (1, "tumor")
    assert sum(slide.annotation is not None for slide in study.slides) == 48


def test_the_manuals_lung_sheet_has_patients_and_sites(shared, monkeypatch, tmp_path):
    labels = {
        f"data/{name}.txt": shared / f"data/sheets/gdc_manifest.2023-10-03-TCGA-{name}.txt"
        for name in ("LUAD", "LUSC")
    }
    study = study_from_the_manual("tcga-nsclc", labels, monkeypatch, tmp_path)
    assert Counter(slide.outcome for slide in study.slides) == {"LUAD": 541, "LUSC": 512}
    assert len({slide.patient_id for slide in study.slides}) < len(study.slides)
    assert (study.n_folds, study.positive) == (4, "LUSC")
    assert study.n_site_folds > 0
