"""One target's predictions as the last run left them, and where the sheets now differ."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from hemil.cohort import SlideRow
from hemil.errors import HemilError
from hemil.evaluate.predictions import Model
from hemil.outcomes import Calibration, Task, load_calibration
from hemil.outcomes.figures import Row, figures_for
from hemil.report.layers import EVIDENCE, Layer, Ramp, attention_layer, evidence_layer
from hemil.report.predictions import typed_predictions
from hemil.report.viewer.source import Source
from hemil.store import Prediction, read_json, read_prediction, read_table
from hemil.wording import decimals, listed, significant

DECIMALS = 8
"""Enough to keep the order of tiles whose scores are all but equal."""
N_NAMED = 3


class Target:
    """Predictions are shown beside the outcomes of their own run, never beside later ones."""

    def __init__(self, source: Source, name: str, run_ids: Collection[str]) -> None:
        """`run_ids` are the slides that the last run knew of."""
        study, results = source.targets[name], source.results.for_target(name)
        self._study, self._results, self._run_ids = study, results, run_ids
        self._replaced, self._is_outdated = source.replaced, name in source.outdated
        self._slides = [slide for slide in study.slides if slide.path]
        table = results.root / "predictions.tsv"
        self._rows: dict[Model, list[dict[str, str]]] = defaultdict(list)
        for row in read_table(table) if table.exists() else []:
            self._rows[Model.of(row)].append(row)
        # Clinical models have no tiles to show.
        self.models = [model for model in self._rows if results.scores(*model, "").parent.is_dir()]
        calibration = self._calibration(self.models[0]) if self.models else None
        self._task = calibration.task if calibration else study.task
        self._figures = figures_for(self._task)

    def _calibration(self, model: Model) -> Calibration | None:
        path = self._results.model(*model) / "model.json"
        return load_calibration(read_json(path)) if path.exists() else None

    def _frame(self, model: Model) -> pd.DataFrame:
        return typed_predictions(self._rows[model], self._figures).set_index("slide_id", drop=False)

    def describe(self) -> dict[str, Any]:
        """Return the models, each slide's outcome and split, and what has changed since the run."""
        as_run: dict[Any, Any] = self._frame(self.models[0]).to_dict("index") if self.models else {}
        slides, changed = [], defaultdict(list)
        for slide in self._slides:
            row = as_run.get(slide.slide_id)
            changes = dict(self._changes(slide, row))
            for what in changes:
                changed[what].append(slide.slide_id)
            slides.append(
                {
                    "outcome": self._outcome_as_run(row) if row else self._outcome_now(slide),
                    "split": row["split"] if row else slide.split,
                    "change": " ".join(changes.values()),
                }
            )
        if gone := sorted(as_run.keys() - {slide.slide_id for slide in self._study.slides}):
            changed["no longer listed"] = gone
        found = "; ".join(f"{what}: {listed(ids, N_NAMED)}" for what, ids in changed.items())
        found = found or "the config or a sheet has changed"
        warning = f"These results are out of date ({found}). Run again to renew them."
        return {
            "title": self._figures.title,
            "models": [{"id": "/".join(model), "name": str(model)} for model in self.models],
            "scoreName": self._figures.score_name,
            "mistakeRule": f"Mistakes are the slides {self._figures.mistake_rule}.",
            "warnings": [warning] if changed or (self._is_outdated and self.models) else [],
            "slides": slides,
        }

    def _changes(self, slide: SlideRow, row: Row | None) -> Iterator[tuple[str, str]]:
        """Yield what differs from the run: in short, and in a sentence."""
        if slide.slide_id in self._replaced:
            yield "other file", "The file has changed since the run, so no result is shown on it."
        if row is None:
            if self.models and self._run_ids and slide.slide_id not in self._run_ids:
                yield "added", "This slide was added after the run."
            return
        then = {key: row[key] for key in self._task.outcome_columns if pd.notna(row[key])}
        now = self._outcome_columns(slide)
        if then.keys() != now.keys() or not all(_is_same(then[key], now[key]) for key in now):
            yield "other outcome", f"The sheet now has {self._outcome_now(slide) or 'no outcome'}."
        elif slide.is_training != (row["split"] == "val"):
            yield "other split", f"Its split is now {slide.split}."
        for name, column in (("patient", "patient_id"), ("cohort", "cohort")):
            if (value := getattr(slide, column)) != row[column]:
                yield f"other {name}", f"Its {name} is now {value}."

    def _outcome_columns(self, slide: SlideRow) -> dict[str, Any]:
        if slide.outcome is None:
            return {}
        task = self._study.task
        return {key: each.item() for key, each in task.decode(task.encode([slide.outcome])).items()}

    def _outcome_now(self, slide: SlideRow) -> str | None:
        columns = self._outcome_columns(slide)
        return figures_for(self._study.task).outcome(columns) if columns else None

    def _outcome_as_run(self, row: Row) -> str | None:
        return self._figures.outcome(row) if pd.notna(row[self._task.outcome_columns[0]]) else None

    def predictions(self, number: int) -> dict[str, Any]:
        """Return one model's rule, and what it says of each slide. The worst mistake is 1."""
        model, figures = self.models[number], self._figures
        frame, calibration = self._frame(model), self._calibration(model)
        mistakes = figures.mistakes(frame[frame[self._task.outcome_columns[0]].notna()])
        ranks = {slide_id: rank for rank, slide_id in enumerate(mistakes.index, 1)}
        drawn = {path.stem for path in self._results.heatmap(*model, "a").parent.glob("*.jpg")}
        as_text = decimals if len(self._task.score_columns) > 1 else significant

        def describe(row: Any) -> dict[str, Any]:
            return {
                "text": figures.prediction(row),
                "score": (score := figures.score(row)),
                "scoreText": as_text(score),
                "mistake": ranks.get(row["slide_id"]),
                "flags": row.get("flags", ""),
                # A heatmap vouches that the tile scores are in the slide's pixels.
                "hasHeatmap": row["slide_id"] in drawn,
            }

        rows = frame.drop(self._replaced, errors="ignore").to_dict("index")
        return {
            "rule": figures.rule(calibration) if calibration else "",
            "slides": [
                describe(rows[slide.slide_id]) if slide.slide_id in rows else None
                for slide in self._slides
            ],
        }

    def scores(self, slide_id: str, number: int) -> dict[str, Any] | None:
        """Return a slide's tiles and their layers, first the one that its heatmap shows."""
        path = self._results.scores(*self.models[number], slide_id)
        try:
            prediction = read_prediction(path)
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise HemilError(f"{path} cannot be read ({error}). Delete it and run again.") from None
        if prediction.coords is None:
            return None
        return {
            "x": prediction.coords[:, 0].tolist(),
            "y": prediction.coords[:, 1].tolist(),
            "step": prediction.step,
            "screened": None if prediction.screened is None else prediction.screened.tolist(),
            "layers": [
                {
                    "name": "Evidence both ways" if layer.neutral else layer.title,
                    "title": layer.title,
                    "ends": layer.ticks[::2],
                    "stops": layer.ramp.stops,
                    "neutral": layer.neutral,
                    "values": layer.values.astype(float).round(DECIMALS).tolist(),
                }
                for layer in _layers(prediction, self._task)
            ],
        }


def _layers(prediction: Prediction, task: Task) -> list[Layer]:
    """Return the evidence that the heatmap shows, that for each other class or side, attention."""
    shown = evidence_layer(prediction, task)
    ramps = [EVIDENCE] * prediction.evidence.shape[1]
    if shown.neutral:  # Each side keeps its half of the colours.
        middle = len(EVIDENCE.stops) // 2
        ramps = [Ramp(EVIDENCE.stops[middle::-1]), Ramp(EVIDENCE.stops[middle:])]
    each = [
        Layer(values, ramp, f"Evidence for {title}", ("0", "0.5", "1"), None)
        for values, ramp, title in zip(
            prediction.evidence.T, ramps, figures_for(task).evidence_titles, strict=True
        )
    ]
    others = [layer for layer in each if layer.title != shown.title]
    return [shown, *others, attention_layer(prediction)]


def _is_same(then: Any, now: Any) -> bool:
    # Tables keep eight digits.
    is_text = isinstance(then, str) or isinstance(now, str)
    return then == now if is_text else math.isclose(then, now, rel_tol=1e-7)
