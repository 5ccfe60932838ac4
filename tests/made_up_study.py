"""A finished study with made-up predictions, for the report and the viewer.

Sheets, splits, tiles, calibration and tables are the real code's; only the networks are invented.
"""

import html
import json
import re
import shutil
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hemil.cohort import Study, load_study
from hemil.config import Config, parse_config
from hemil.demo import draw_slide, write_slide
from hemil.evaluate import compare_targets, evaluate_study, save_clinical, write_predictions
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

HISTORY = ("fold", "epoch", "train_loss", "val_loss", "val_auc", "chosen")
MARKUP = "<b>$x^$</b>"
TARGETS = [
    {"name": "grade", "kind": "ordinal", "classes": ["G1", "G2", "G3"]},
    {"name": "hrd", "kind": "regression"},
    {"name": "os", "kind": "survival", "time": "days", "event": "dead", "unit": "days"},
]
"""Of the columns that `with_outcomes` adds."""


class MadeUp(NamedTuple):
    study: Study
    config: Config
    results: Results

    def for_target(self, name):
        return MadeUp(self.study.for_target(name), self.config, self.results.for_target(name))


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


def with_outcomes(rows):
    """Add a grade, a value, survival, two covariates and a column of noise to sheet rows."""
    rng = np.random.default_rng(0)
    for row in rows:
        age = rng.integers(30, 90)
        yield row | {
            "grade": rng.choice(["G1", "G2", "G3"]),
            "hrd": round(rng.gamma(3, 8), 1),
            "days": int(1 + rng.exponential(1500) * np.exp((60 - age) / 30)),
            "dead": int(rng.random() < 0.7),
            "noise": rng.choice(["no", "yes"]),
            "age": age,
            "sex": rng.choice(["female", "male"]),
        }


def make_study(
    folder, rows, *, slides=False, skill=None, weak=(), excluded=(), flagged=(), **settings
):
    """Write a study. `skill(aggregator, split)` is how far a model's outputs favour the truth.

    It has none on the slides or targets that `weak` names.
    """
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
    rng, skill = np.random.default_rng(0), skill or (lambda aggregator, split: 2.5)
    for encoder in config.encoders:
        _save_encoder(made, encoder)
    for name in made.study.targets:
        view, models = made.for_target(name), {}
        for encoder, aggregator in product(config.encoders, config.aggregators):
            model = encoder.name, aggregator.name
            how = skill, weak, lesion, excluded, flagged, rng
            models[model] = _predict(view, model, aggregator, *how)
        write_predictions(*view, models)
        evaluate_study(*view)
    if config.targets:
        compare_targets({name: each.task for name, each in made.study.by_target.items()}, results)
    return made


def section(made, name):
    """Return the words of one section of the report, or `None` if it has no such."""
    page = (made.results.root / "report.html").read_text(encoding="utf-8")
    found = re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)
    return found and " ".join(html.unescape(re.sub("<[^>]*>", " ", found[1])).split())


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


def _outputs(study, strength, rng):
    """Return each slide's raw outputs: noise, plus `strength` times what its outcome calls for."""
    task, known = study.task, [s.outcome is not None for s in study.slides]
    y = task.encode([s.outcome for s in study.slides if s.outcome is not None])
    signal = np.zeros((len(known), len(task.score_columns)))
    if signal.shape[1] > 1:
        signal[known] = np.eye(signal.shape[1])[y]
    else:
        value = y if y.ndim == 1 else -np.log(y[:, 0])
        signal[known, 0] = (value - value.mean()) / value.std() / 2
    return rng.normal(size=signal.shape) + strength[:, None] * signal


def _predict(made, model, aggregator, skill, weak, lesion, excluded, flagged, rng):
    """Save one model and its scores, and return its out-of-fold outputs."""
    study, config, results = made
    slides, task, out_of_fold = study.slides, study.task, {}
    outputs = {}
    for split in ("test", "val", "val-sites"):
        learnt = np.array([s.slide_id not in weak and task.name not in weak for s in slides])
        outputs[split] = _outputs(study, skill(model[1], split) * learnt, rng)
    for split, key in {"val": "fold", "val-sites": "site_fold"}.items():
        rows = {
            row: s
            for row, s in enumerate(slides)
            if None not in (getattr(s, key), s.outcome) and s.slide_id not in excluded
        }
        if rows:
            ids, folds = ([getattr(s, name) for s in rows.values()] for name in ("slide_id", key))
            out_of_fold[split] = ids, folds, outputs[split][list(rows)]
    val = [s for s in slides if s.slide_id in out_of_fold["val"][0]]
    y, patients = task.encode([s.outcome for s in val]), [s.patient_id for s in val]
    calibration = task.calibrate(out_of_fold["val"][2], y, patients)
    _save_model(made, model, aggregator, calibration, rng)
    save_clinical(study, config, out_of_fold["val"], results.model(*model))
    for row, slide in enumerate(slides):
        if slide.slide_id not in excluded and (lesion or not slide.is_training):
            scores = calibration.scores(outputs["val" if slide.is_training else "test"][[row]])[0]
            flags = ["folds disagree"] * (slide.slide_id in flagged)
            _score_tiles(made, model, slide, calibration, scores, flags, lesion, rng)
    return out_of_fold


def _save_encoder(made, encoder):
    study, _, results = made
    if encoder.kind == "simsiam":
        history = [{"epoch": e, "loss": 1 / e - 1, "spread": 0.02} for e in (1, 2, 3)]
        write_table(results.encoder(encoder.name) / "history.tsv", list(history[0]), history)
        seen = {"pretraining": {"n_tiles": 4321, "slide_ids": ["s000", "s001"]}}
        write_json(results.encoder(encoder.name) / "encoder.json", seen | {"layers": [2, 3]})
    if encoder.kind == "imported":
        write_bag(results.bag(encoder.name, study.slides[0].slide_id), Bag(np.ones((2, 3))))


def _save_model(made, model, aggregator, calibration, rng):
    study, folder = made.study, made.results.model(*model)
    saved = {"linked": bool(study.slides[0].path), "settings": aggregator.model_dump(mode="json")}
    write_json(folder / "model.json", saved | calibration.to_json())
    history = [
        (fold, epoch, 0.7 / epoch, 0.4 + 0.3 / epoch + 0.03 * rng.random(), 1 - 0.4 / epoch, last)
        for fold in range(study.n_folds)
        for epoch in range(1, 7)
        for last in [int(epoch == 6)]
    ]
    write_table(
        folder / "history.tsv", HISTORY, [dict(zip(HISTORY, r, strict=True)) for r in history]
    )


def _score_tiles(made, model, slide, calibration, scores, flags, lesion, rng):
    """Store a slide's prediction. With a lesion to find, its heatmap is drawn too."""
    (study, _, results), slide_id = made, slide.slide_id
    task, values = study.task, calibration.row(scores)
    cover, coords, step = np.ones(1), None, None
    if lesion:
        grid = read_grid(results, slide_id)
        coords, step = grid.coords, grid.size
        cover = 0.8 * tile_cover(lesion, coords, step) + 0.2 * rng.random(len(coords))
    signed = task.kind != "classes"
    evidence = np.stack([1 - cover] + [cover] * (1 if signed else len(scores) - 1), axis=1)
    prediction = Prediction(
        getattr(task, "classes", []),
        values.get("predicted", scores[0]),
        scores,
        scores[None],
        cover / cover.sum(),
        evidence * (1 if signed else scores),
        coords,
        step,
        flags,
        values,
        signed,
    )
    write_prediction(results.scores(*model, slide_id), prediction)
    # One training slide stands for all: a heatmap takes a tenth of a second.
    if lesion and (not slide.is_training or slide is study.slides[0]):
        files = [results.heatmap(*model, slide_id, suffix) for suffix in (".jpg", ".geojson")]
        record = read_record(results.record(slide_id))
        write_heatmap(prediction, record, results.overview(slide_id), *files, task=task)
