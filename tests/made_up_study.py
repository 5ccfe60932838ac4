"""A finished study with made-up predictions, for the report and the viewer.

Sheets, splits, tiles and metrics are the real code's; only the models are invented.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hemil.cohort import Study, load_study
from hemil.config import Config, parse_config
from hemil.demo import draw_slide, write_slide
from hemil.evaluate import evaluate_study
from hemil.report.heatmap import write_heatmap
from hemil.slide import prepare_slide, read_grid, read_record, tile_cover
from hemil.store import (
    Bag,
    Prediction,
    Results,
    write_bag,
    write_json,
    write_prediction,
    write_table,
)

COLUMNS = ("encoder", "aggregator", "cohort", "slide_id", "patient_id", "split", "label")
HISTORY = ("fold", "epoch", "train_loss", "val_loss", "val_auc", "chosen")
MARKUP = "<b>$x^$</b>"


class MadeUp(NamedTuple):
    study: Study
    config: Config
    results: Results


def rows_of(n, classes=("normal", "tumor"), n_test=None):
    """Return sheet rows that take the classes in turn, the last `n_test` of them test."""
    n_test = n // 3 if n_test is None else n_test
    return [
        {
            "slide_id": f"s{i:03d}",
            "patient_id": f"p{i:03d}",
            "label": classes[i % len(classes)],
            "split": "train" if i < n - n_test else "test",
        }
        for i in range(n)
    ]


def make_study(folder, rows, *, slides=False, skill=None, excluded=(), flagged=(), **settings):
    """Write a study. `skill(aggregator, split)` is how far a model's logits favour the label."""
    folder = Path(folder)
    column = "path" if slides else "features"
    rows = [{column: f"files/{i}.{'tiff' if slides else 'h5'}", **r} for i, r in enumerate(rows)]
    (folder / "files").mkdir(parents=True)
    lesion = _draw(folder) if slides else None
    for row in rows:
        (folder / row[column]).write_bytes(
            (folder / "drawn.tiff").read_bytes() + row[column].encode() if slides else b"unread"
        )
    write_table(folder / "samples.tsv", list({key: 0 for row in rows for key in row}), rows)
    values = {
        "samples": [folder / "samples.tsv"],
        "encoders": ["simsiam" if slides else "imported"],
        "tiles": {"size_px": 64, "mpp": 1.0},
        "evaluation": {"bootstrap": 200, "test_fraction": 0},
    }
    config, results = parse_config(values | settings), Results(folder / "results")
    made = MadeUp(load_study(config, results), config, results)
    if slides:
        _tile(made)
    statuses = [
        {"slide_id": s.slide_id, "status": "ok"}
        | ({"status": "excluded", "reason": "No tissue."} if s.slide_id in excluded else {})
        for s in made.study.slides
    ]
    write_table(results.root / "slides.tsv", ("slide_id", "status", "reason"), statuses)
    _predict(made, skill or (lambda aggregator, split: 2.5), lesion, excluded, flagged)
    evaluate_study(*made)
    return made


def _draw(folder):
    import shapely

    pixels, outline = draw_slide(np.random.default_rng(1), True)
    write_slide(folder / "drawn.tiff", pixels)
    lesion = shapely.Polygon(outline)
    feature = {"type": "Feature", "geometry": lesion.__geo_interface__, "properties": {}}
    (folder / "lesion.geojson").write_text(json.dumps([feature]))
    return lesion


def _tile(made):
    """Tile one slide, and give its files to the others, which have the same pixels."""
    (first, *others), results = made.study.slides, made.results
    settings = {"tiles": made.config.tiles, "mask": made.config.mask}
    prepare_slide(first.path, first.slide_id, results, **settings)
    for slide in others:
        for path_of in (results.mask, results.overview, results.tiles, results.record):
            shutil.copyfile(path_of(first.slide_id), path_of(slide.slide_id))


def _predict(made, skill, lesion, excluded, flagged):
    study, config, results = made
    rng, classes = np.random.default_rng(0), study.classes
    tables = {"predictions": [], "site_predictions": [], "fold_predictions": []}
    for encoder in config.encoders:
        if encoder.kind == "simsiam":
            history = [{"epoch": e, "loss": 1 / e - 1, "spread": 0.02} for e in (1, 2, 3)]
            write_table(results.encoder(encoder.name) / "history.tsv", list(history[0]), history)
            seen = {"pretraining": {"n_tiles": 4321, "slide_ids": ["s000", "s001"]}}
            write_json(results.encoder(encoder.name) / "encoder.json", seen | {"layers": [2, 3]})
        if encoder.kind == "imported":
            write_bag(results.bag(encoder.name, study.slides[0].slide_id), Bag(np.ones((2, 3))))
        for aggregator in config.aggregators:
            model = (encoder.name, aggregator.name)
            _save_model(made, model, aggregator, rng)
            for slide in (each for each in study.slides if each.slide_id not in excluded):
                splits = ["val" if slide.is_training else slide.split]
                for split in splits + ["val-sites"] * (slide.site_fold is not None):
                    truth = np.array([name == slide.outcome for name in classes])
                    odds = np.exp(rng.normal(size=len(classes)) + skill(model[1], split) * truth)
                    p = odds / odds.sum()
                    cells = (*model, slide.cohort, slide.slide_id, slide.patient_id, split)
                    row = dict(zip(COLUMNS, (*cells, slide.outcome), strict=True))
                    row |= {f"p_{name}": share for name, share in zip(classes, p, strict=True)}
                    row["predicted"] = classes[p.argmax()]
                    row["flags"] = "folds disagree" if slide.slide_id in flagged else ""
                    tables["site_predictions" if split == "val-sites" else "predictions"] += [row]
                    if lesion and not slide.is_training:
                        _score_tiles(made, model, slide.slide_id, p, lesion, rng)
    columns = [*COLUMNS, "predicted", *(f"p_{name}" for name in classes), "flags", "fold"]
    for name, rows in tables.items():
        kept = [c for c in columns if c != ("fold" if name == "predictions" else "flags")]
        write_table(results.root / f"{name}.tsv", kept, rows)


def _save_model(made, model, aggregator, rng):
    study, folder = made.study, made.results.model(*model)
    saved = {
        "classes": study.classes,
        "positive": study.positive,
        "shares": [1 / len(study.classes)] * len(study.classes),
        "threshold": 0.5 if study.positive else None,
        "calibration": {"slope": 1.0, "offsets": [0.0] * len(study.classes)},
        "linked": bool(study.slides[0].path),
        "settings": aggregator.model_dump(mode="json"),
    }
    write_json(folder / "model.json", saved)
    history = [
        (fold, epoch, 0.7 / epoch, 0.4 + 0.3 / epoch + 0.03 * rng.random(), 1 - 0.4 / epoch, last)
        for fold in range(study.n_folds)
        for epoch in range(1, 7)
        for last in [int(epoch == 6)]
    ]
    write_table(
        folder / "history.tsv", HISTORY, [dict(zip(HISTORY, r, strict=True)) for r in history]
    )


def _score_tiles(made, model, slide_id, p, lesion, rng):
    study, _, results = made
    grid = read_grid(results, slide_id)
    cover = 0.8 * tile_cover(lesion, grid.coords, grid.size) + 0.2 * rng.random(len(grid.coords))
    evidence = np.stack([1 - cover] + [cover] * (len(p) - 1), axis=1) * p
    prediction = Prediction(
        study.classes,
        study.classes[p.argmax()],
        p,
        p[None],
        cover / cover.sum(),
        evidence,
        grid.coords,
        grid.size,
        [],
    )
    write_prediction(results.scores(*model, slide_id), prediction)
    files = [results.heatmap(*model, slide_id, suffix) for suffix in (".jpg", ".geojson")]
    record = read_record(results.record(slide_id))
    write_heatmap(prediction, record, results.overview(slide_id), *files, task=study.task)
