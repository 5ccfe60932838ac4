import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from scored_study import make_slides, write_scored_study

from hemil.config import parse_config
from hemil.encode import fetch_encoder
from hemil.errors import HemilError
from hemil.evaluate import evaluate_study
from hemil.report.paper import write_paper
from hemil.report.paper.examples import read_example_folder
from hemil.report.paper.separation import stain_views
from hemil.slide.records import SlideRecord, write_record
from hemil.slide.stains import SPARSITY, STANDARD_STAINS
from hemil.store import Bag, read_table, write_bag, write_text

CLASSES = ["a$^$", "b"]
COORDS = np.array([[0, 0], [32, 0], [64, 0]])


def finished_study(root, encoder="imported", cohort="main", **paper):
    """Each slide's first tile is a lesion if it is positive, at distance 10 from the others."""
    config = parse_config(
        {
            "encoders": [{"name": "net", "kind": "simsiam", "init": "random"}]
            if encoder == "simsiam"
            else [{"name": "net", "kind": encoder}],
            "tiles": {"size_px": 32},
            "aggregators": ["gat", "mean"],
            "evaluation": {"bootstrap": 100},
            "paper": {"cohort": "tcga-nsclc", **paper},
        }
    )
    slides = [replace(s, cohort=cohort) for s in make_slides(CLASSES, 30)]
    study, results = write_scored_study(root, slides, CLASSES)
    evaluate_study(study, config, results)
    rng = np.random.default_rng(0)
    for slide in slides:
        features = rng.normal(scale=0.01, size=(3, 50))
        features[0, 0] += 10 * (slide.outcome == "b")
        write_bag(results.bag("net", slide.slide_id), Bag(features, COORDS, 32))
    return study, config, results


def test_tables_set_our_figures_beside_the_papers(tmp_path):
    write_paper(*finished_study(tmp_path, cohort="R&D_<1>"))

    rows = {row["method"]: row for row in read_table(tmp_path / "paper/table1.tsv")}
    wanted = {"aggregator": "gat", "split": "test", "level": "slide", "metric": "auc"}
    [ours] = [r for r in read_table(tmp_path / "metrics.tsv") if wanted.items() <= r.items()]
    gat = rows["Graph attention"]
    assert (gat["auc"], gat["auc_ensemble"]) == (ours["fold_mean"], ours["value"])
    assert (gat["auc_paper"], gat["auc_paper_sd"]) == ("0.9073", "0.0146")
    assert (rows["ABMIL"]["auc"], rows["ABMIL"]["auc_paper"]) == ("", "0.8524")

    markdown = (tmp_path / "paper/table1.md").read_text(encoding="utf-8")
    latex = (tmp_path / "paper/table1.tex").read_text(encoding="utf-8")
    mean, spread = (f"{float(ours[key]):.4f}" for key in ("fold_mean", "fold_sd"))
    assert f"| {mean} ± {spread} | 0.9073 ± 0.0146 |" in markdown
    assert rf"& {mean} $\pm$ {spread} & 0.9073 $\pm$ 0.0146 &" in latex
    assert r"R\&D\_\<1\>" in markdown
    assert r"R\&D\_\textless{}1\textgreater{}" in latex
    assert "on Camelyon16" in (tmp_path / "paper/table2.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_features_alone_give_the_first_figure_by_label_and_the_same_bytes_twice(tmp_path):
    finished = finished_study(tmp_path)
    versions = []
    for _ in range(2):
        write_paper(*finished)
        versions.append({path.name: path.read_bytes() for path in (tmp_path / "paper").iterdir()})
    assert versions[0] == versions[1]
    assert b"a$^$ slides" in versions[0]["fig1.svg"]
    assert b"Not drawn: it needs slides" in versions[0]["README.md"]


@pytest.mark.slow
def test_outlines_give_the_classes_of_both_figures(tmp_path):
    study, config, results = finished_study(tmp_path)
    outline, path = tmp_path / "lesion.geojson", tmp_path / "slide.tif"
    outline.write_text(json.dumps(shapely.box(0, 0, 32, 32).__geo_interface__))
    pixels = np.random.default_rng(0).integers(100, 200, (64, 128, 3), np.uint8)
    tifffile.imwrite(path, pixels, tile=(32, 32), photometric="rgb")
    slides = [
        replace(slide, path=path, mpp=0.5, annotation=outline if slide.outcome == "b" else None)
        for slide in study.slides
    ]
    for slide in slides:
        write_record(results.record(slide.slide_id), SlideRecord("ok", mpp=0.5))
        write_text(results.tiles(slide.slide_id), "")

    write_paper(replace(study, slides=slides), config, results)

    rows = read_table(tmp_path / "paper/fig1.tsv")
    means = {(row["class_a"], row["class_b"]): float(row["log_distance"]) for row in rows}
    assert means["b lesions", "other tissue"] == pytest.approx(np.log(10), abs=0.01)
    for name in ("b lesions", "other tissue"):
        assert means[name, name] == pytest.approx(np.log(0.01 * np.sqrt(2 * 50)), abs=0.05)
        assert name in (tmp_path / "paper/fig2.svg").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_folder_of_example_tiles_is_embedded(tmp_path):
    rng = np.random.default_rng(0)
    for name, level, side in (("dark", 40, 32), ("pale", 220, 50)):
        (tmp_path / "examples" / name).mkdir(parents=True)
        (tmp_path / "examples" / name / "notes.txt").touch()
        for number in range(3):
            pixels = rng.integers(level, level + 9, (side, side, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "examples" / name / f"{number}.png")
    study, config, results = finished_study(
        tmp_path, "simsiam", example_tiles=tmp_path / "examples"
    )
    fetch_encoder(config.encoders[0], results.encoder("net"))

    write_paper(study, config, results)

    rows = read_table(tmp_path / "paper/fig1.tsv")
    dark, across, _, pale = (float(row["log_distance"]) for row in rows)
    assert across > max(dark, pale) + 1
    assert {row["n_a"] for row in rows} == {"3"}


def test_a_folder_with_no_classes_is_refused(tmp_path):
    with pytest.raises(HemilError, match=r"example_tiles.*0 subfolder"):
        read_example_folder(tmp_path / "missing", 32, 0)


def test_each_stains_view_shows_that_stain_alone():
    amounts = np.array([[[1.0, 0], [0, 1.0], [0, 0]]])
    pixels = np.rint(255 * np.exp(-amounts @ STANDARD_STAINS)).astype(np.uint8)
    h, e, _ = stain_views(pixels, STANDARD_STAINS)
    dark = 255 * np.exp(SPARSITY - 1)
    np.testing.assert_allclose([h[0], e[0]], [[dark, 255, 255], [255, dark, 255]], atol=2)
