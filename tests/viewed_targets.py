"""A study with a target of each kind, whose made-up outputs go through the real tables."""

import shutil

import numpy as np

from hemil.cohort import load_study
from hemil.config import parse_config
from hemil.demo import draw_slide, write_slide
from hemil.evaluate import write_predictions
from hemil.report.viewer import Source
from hemil.slide import prepare_slide, read_grid
from hemil.store import Prediction, Results, write_json, write_prediction, write_table, write_text

LONG_ID = "TCGA-A1-A0SB-01Z-00-DX1.B34C267B-CAAA-4AB6-AD5C-276C26F997A1.rescanned-{:02d}"
MODEL = ("simsiam", "gat")
TARGETS = [
    {"name": "type", "positive": "b"},
    {"name": "grade", "kind": "ordinal", "classes": ["G1", "G2", "G3"]},
    {"name": "hrd", "kind": "regression"},
    {"name": "os", "kind": "survival", "time": "days", "event": "dead", "unit": "days"},
]
N_SLIDES, N_TEST = 48, 4


def make_targets(folder):
    """Only slide 0, a training slide, and the test slides have heatmaps. Slide 47 is screened."""
    rng = np.random.default_rng(0)
    write_slide(drawn := folder / "drawn.tiff", draw_slide(rng, True)[0])
    rows = [
        {
            "slide_id": LONG_ID.format(n),
            "patient_id": f"p{n}",
            "path": shutil.copy(drawn, folder / f"{n}.tiff"),
            "split": "train" if n < N_SLIDES - N_TEST else "test",
            "type": "ab"[n % 2],
            "grade": f"G{n % 3 + 1}",
            "hrd": 20 + n / 3,
            "days": 100 + 50 * n,
            "dead": int(n % 4 > 0),
        }
        for n in range(N_SLIDES)
    ]
    write_table(folder / "samples.tsv", list(rows[0]), rows)
    settings = {"tiles": {"size_px": 64, "mpp": 1.0}, "evaluation": {"folds": 2}}
    config = parse_config({"samples": [folder / "samples.tsv"], "targets": TARGETS, **settings})
    results = Results(folder / "results")
    study = load_study(config, results)
    prepare_slide(drawn, "drawn", results, tiles=config.tiles, mask=config.mask)
    views = {name: study.for_target(name) for name in study.targets}
    for name, view in views.items():
        _predict(view, config, results.for_target(name), read_grid(results, "drawn"), rng)
    return Source(views, results)


def _predict(study, config, results, grid, rng):
    task, training = study.task, [slide for slide in study.slides if slide.is_training]
    y = task.encode([slide.outcome for slide in study.slides])
    signal = -y[:, 0] if y.ndim > 1 else y
    signal = (signal - signal.mean()) / signal.std() + rng.normal(size=len(y))
    outputs = np.outer(signal, np.linspace(1, -1, len(task.score_columns))[::-1])
    known = outputs[: len(training)]
    calibration = task.calibrate(known, y[: len(known)], [each.patient_id for each in training])
    write_json(results.model(*MODEL) / "model.json", calibration.to_json())

    across = grid.coords[:, 0] / grid.coords[:, 0].max()
    evidence = np.stack([(1 - 2 * across).clip(0), (2 * across - 1).clip(0)], axis=1)
    for n in [0, *range(len(known), N_SLIDES)]:
        scores = calibration.scores(outputs[[n]])
        values = calibration.row(scores[0])
        prediction = Prediction(
            study.classes,
            values.get("predicted", scores[0, 0]),
            scores[0],
            scores.repeat(2, axis=0),
            across / across.sum(),
            evidence,
            grid.coords,
            grid.size,
            [],
            values,
            signed=task.kind != "classes",
            screened=across < 0.6 if n == N_SLIDES - 1 else None,
        )
        write_prediction(results.scores(*MODEL, study.slides[n].slide_id), prediction)
        write_text(results.heatmap(*MODEL, study.slides[n].slide_id), "")
    out_of_fold = [each.slide_id for each in training], [each.fold for each in training], known
    write_predictions(study, config, results, {MODEL: {"val": out_of_fold}})
