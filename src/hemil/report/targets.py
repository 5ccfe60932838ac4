"""The report that compares a study's targets."""

from urllib.parse import quote

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.evaluate import TARGETS_FILE
from hemil.evaluate.predictions import Model
from hemil.report.checks import find_warnings
from hemil.report.estimate import Estimate
from hemil.report.evaluation import Evaluation, is_demo
from hemil.report.gallery import MOST_SLIDES, gallery
from hemil.report.layout import Bar, Cell, Link, Table, write_page
from hemil.report.quality import Quality
from hemil.store import Results, read_table
from hemil.wording import decimals


def write_study_page(study: Study, config: Config, results: Results) -> None:
    ranked = read_table(results.root / TARGETS_FILE)
    several_models = len(config.encoders) * len(config.aggregators) > 1
    has_sites = any(row["sites_held_out"] for row in ranked)
    headings = ["Target", "Metric", "Patients", "Out of fold", "", "Corrected p"]
    headings += ["Better than chance", *["Sites held out"] * has_sites, "Test"]
    headings += ["Best model"] * several_models
    rows, serious = [], []
    for row in ranked:
        name = row["target"]
        evaluation = Evaluation(study.for_target(name), config, results.for_target(name))
        link = Link(name, f"targets/{quote(name)}/report.html")
        score = Estimate.of(row, "value", "low", "high", "p_adjusted") if row["value"] else None
        test = (
            Estimate.of(row, "test_value", "test_low", "test_high", "")
            if row["test_value"]
            else None
        )
        bar = Bar(score, evaluation.task.chance) if score else ""
        cells: list[Cell] = [link, evaluation.figures.metric_word, int(row["n"] or 0), score, bar]
        cells += [score and score.p_value, row["above_chance"]]
        held_out = decimals(float(row["sites_held_out"])) if row["sites_held_out"] else ""
        cells += [*[held_out] * has_sites, test, str(Model.of(row))]
        rows.append(cells[: len(headings)])
        own = (each for each in find_warnings(evaluation) if each not in study.warnings)
        if titles := [each.title for each in own if each.serious]:
            serious.append((link, titles))
    quality = Quality(study, results)
    write_page(
        "targets.html",
        results,
        [],
        table=Table(headings, rows),
        learnt=[row["target"] for row in ranked if row["above_chance"] == "yes"],
        at_chance=[row["target"] for row in ranked if row["above_chance"] != "yes"],
        missing=[name for name in study.targets if name not in {row["target"] for row in ranked}],
        several_models=several_models,
        serious=serious,
        warnings=sorted(study.warnings, key=lambda warning: not warning.serious),
        is_demo=is_demo(config, results),
        quality=quality,
        gallery=gallery(quality, MOST_SLIDES),
    )
