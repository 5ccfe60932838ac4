import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from made_up_study import MARKUP, make_study, rows_of, section
from sklearn.metrics import roc_auc_score

from hemil.config.recipes import IMAGENET_COLOURS
from hemil.encode.spec import Spec, write_spec
from hemil.report import gallery, write_report
from hemil.report.comparison import compare_models
from hemil.report.evaluation import Evaluation
from hemil.report.methods import methods
from hemil.report.pictures import top_tiles
from hemil.report.quality import Quality
from hemil.slide import read_record
from hemil.slide.records import write_record
from hemil.store import Results, read_prediction, read_table
from hemil.wording import decimals

pytestmark = pytest.mark.slow


def auc_of(made, aggregator, split):
    rows = read_table(made.results.root / "predictions.tsv")
    rows = [row for row in rows if (row["aggregator"], row["split"]) == (aggregator, split)]
    return roc_auc_score([r["label"] == "tumor" for r in rows], [float(r["p_tumor"]) for r in rows])


@pytest.fixture(scope="module")
def three_models(tmp_path_factory):
    """`max` is best on test, `mean` out of fold, and `gat` is first in the config."""
    best = {("max", "test"), ("mean", "val")}
    made = make_study(
        tmp_path_factory.mktemp("three"),
        rows_of(150),
        skill=lambda *key: 5 if key in best else 1 + (key[0] == "gat") / 2,
        aggregators=["gat", "max", "mean"],
    )
    write_report(*made)
    return made


def test_the_headline_is_the_first_model_and_says_so(three_models):
    answer = section(three_models, "answer")

    assert f"AUC {auc_of(three_models, 'gat', 'test'):.3f} 95% interval" in answer
    assert "imported + gat , which leads because it is the first of 3 in the config" in answer
    assert "max" not in answer
    assert "A case is called tumor from a probability of 0.500" in answer


def test_models_are_ranked_out_of_fold_and_compared_with_the_best(three_models):
    conclusion, table, _ = compare_models(Evaluation(*three_models))

    assert [row[0] for row in table.rows] == [f"imported + {a}" for a in ("mean", "gat", "max")]
    assert conclusion == (
        "imported + mean is best out of fold. Its lead over every other is beyond chance."
    )
    for name, *_, gap, _ in table.rows[1:]:
        own, best = (auc_of(three_models, a, "val") for a in (name.split()[-1], "mean"))
        assert gap.low < gap.value == pytest.approx(own - best, abs=1e-6)
        assert gap.value < gap.high


def test_features_alone_give_no_section_on_tissue(three_models):
    assert [section(three_models, name) for name in ("evidence", "masks", "sites")] == [None] * 3
    assert "imported from files" in section(three_models, "methods")
    assert "µm" not in section(three_models, "methods")


def test_a_second_report_has_the_same_bytes_and_no_stale_figure(three_models):
    root = three_models.results.root
    files = [root / "report.html", *(root / "figures").iterdir()]
    before = [path.read_bytes() for path in files]
    (root / "figures" / "roc-of-a-removed-cohort.svg").touch()

    write_report(*three_models)

    assert [path.read_bytes() for path in files] == before
    assert len(list((root / "figures").iterdir())) == len(files) - 1


def test_five_classes_with_no_test_split(tmp_path):
    made = make_study(tmp_path, rows_of(30, ["a", "_b", "癌", "d" * 90, "e"], n_test=0))

    write_report(*made)

    assert "Mean AUC" in section(made, "answer")
    assert "There is no test split" in section(made, "answer")
    assert "AUC for 癌" in section(made, "curves")
    assert "_b" in ElementTree.parse(made.results.root / "figures/roc-val.svg").getroot().itertext()


def test_cohorts_of_one_class_each_lead_with_their_pool(tmp_path):
    made = make_study(tmp_path, [row | {"cohort": row["label"]} for row in rows_of(60)])

    evaluation = Evaluation(*made)

    assert evaluation.name(evaluation.headline) == "Test: cohorts pooled"
    assert len(evaluation.scored(evaluation.headline)) == 20
    assert evaluation.score(evaluation.headline).value == pytest.approx(auc_of(made, "gat", "test"))


def test_a_study_of_slides_has_every_section_and_figure(slide_study):
    assert "s003 No tissue." in section(slide_study, "cohorts")
    assert re.search(r"tile AUC \d.*lesion FROC \d", section(slide_study, "curves"))
    assert f"Top tiles for {MARKUP}" in section(slide_study, "evidence")
    assert "<u>0</u>" in section(slide_study, "sites")
    figures = {path.stem: path for path in (slide_study.results.root / "figures").iterdir()}
    assert {"models", "training", "simsiam", "roc-test-main", "confusion-val-main"} <= set(figures)
    assert MARKUP in ElementTree.parse(figures["confusion-val-main"]).getroot().itertext()


def test_top_tiles_have_the_most_evidence_and_outlive_a_lost_slide(slide_study):
    study, config, results = slide_study
    drawn = (results.root / "heatmaps/simsiam/gat").glob("*.jpg")
    scores = [read_prediction(results.scores("simsiam", "gat", path.stem)) for path in drawn]
    moved = replace(study, slides=[replace(s, path=s.path.with_suffix(".x")) for s in study.slides])

    evaluations = (Evaluation(each, config, results) for each in (study, moved))
    found, lost = (top_tiles(each, each.predictions)[MARKUP] for each in evaluations)

    column = study.classes.index(MARKUP)
    assert found[0][0].evidence == max(each.evidence[:, column].max() for each in scores)
    assert all(picture for _, picture in found)
    assert [picture for _, picture in lost] == [None] * len(found)


def test_odd_masks_come_first_and_survive_the_size_limit(slide_study, tmp_path, monkeypatch):
    results = Results(shutil.copytree(slide_study.results.root, tmp_path / "results"))
    for slide_id, change in {"s020": {"n_tiles": 2}, "s021": {"notes": ["Much pen."]}}.items():
        path = results.record(slide_id)
        write_record(path, replace(read_record(path), **change))
    monkeypatch.setattr(gallery, "MOST_BYTES", 70_000)

    shown = gallery.gallery(Quality(slide_study.study, results), 1000)

    remarks = [(each.slide_id, each.remark) for each in shown[:3]]
    assert remarks == [("s003", "Excluded"), ("s021", "Much pen."), ("s020", "Little tissue")]
    assert len(shown) < 24
    assert sum(len(each.picture) for each in shown) <= 70_000


def test_methods_follow_the_settings(tmp_path):
    made = make_study(
        tmp_path,
        rows_of(12, n_test=2),
        slides=True,
        encoders=[{"kind": "simsiam", "epochs": 7, "stains": ["e"], "init": "random"}],
        aggregators=[{"kind": "gat", "recipe": "paper", "graph": "self"}],
        mask={"method": "otsu"},
        evaluation={"folds": 3, "seed": 5, "bootstrap": 150},
    )

    text = methods(Evaluation(*made))

    for phrase in (
        "12 slides of 12 patients",
        "the test split had 2 slides of 2 patients",
        "training used 10 slides of 10 patients, in 3 folds (seed 5)",
        "Otsu",
        "64 pixels at 1 µm",
        "random weights, pooled at layers 2 and 3",
        "7 epochs on 4,321 tiles of 2 training slides",
        "their eosin",
        "linking each tile to itself alone; two graph layers; mean gates; sum pooling",
        "learning rate 0.0002",
        "150 Bayesian",
    ):
        assert phrase in text


def test_methods_say_how_much_of_a_tile_a_model_sees(tmp_path):
    entry = {"name": "net", "kind": "timm", "model": "lab/model"}
    evaluation = Evaluation(
        *make_study(tmp_path, rows_of(12, n_test=2), slides=True, encoders=[entry])
    )
    spec = Spec(library="timm", source="", width=3, input_px=192, resize_px=256, **IMAGENET_COLOURS)
    write_spec(evaluation.results.encoder("net"), spec, {})

    assert "lab/model at 192 pixels, cut from the central 75% of a tile" in methods(evaluation)


def test_methods_count_as_the_tables_do_and_claim_no_graph_that_was_not_there(tmp_path):
    rows = rows_of(30, n_test=6)
    rows[0]["label"] = ""
    for row in rows[1:5]:
        row["split"] = "val"

    text = methods(Evaluation(*make_study(tmp_path, rows, excluded=["s010"])))

    for phrase in (
        "28 slides of 28 patients with hemil, after excluding 1",
        "of 6 patients, and training used 18 slides of 18 patients, with 4 slides of 4",
        "linking each tile to itself alone, as the training slides had no tile positions",
        "at the epoch that the other half would have chosen",
    ):
        assert phrase in text


def test_an_imperfect_score_is_never_rounded_to_one():
    assert [decimals(value) for value in (0.9999, 1, 0.8125001)] == ["0.999", "1.000", "0.813"]


def test_models_are_ranked_on_every_cohorts_folds_and_not_the_largests(tmp_path):
    rows = [row | {"cohort": "abccc"[n // 2 % 5]} for n, row in enumerate(rows_of(100, n_test=0))]
    made = make_study(tmp_path, rows, skill=lambda *_: 1, aggregators=["gat", "mean"])

    conclusion, table, _ = compare_models(Evaluation(*made))

    assert table.headings[1] == "Cross-validation: cohorts pooled"
    aucs = sorted((auc_of(made, name, "val") for name in ("gat", "mean")), reverse=True)
    assert [row[1].value for row in table.rows] == pytest.approx(aucs)
    assert "may be chance" in conclusion
