"""Predicting held-out slides with and without screening. Their bags stand in for the encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hemil.encode import Encoder, SlideTiles
from hemil.errors import HemilError
from hemil.outcomes import Outcome
from hemil.outcomes.predictions import Predictions
from hemil.screen.light import Embedded, NoScreen, features_of, fit_map, load_light
from hemil.screen.record import LIGHT_FILE, ScreenCheck, write_screen
from hemil.screen.selection import calls, refine
from hemil.store import Bag, atomic, read_bag

if TYPE_CHECKING:
    from hemil.mil import Model

# A value has no call. It counts as changed if it moves by this share of the spread of all.
VALUE_TOLERANCE = 0.1


@dataclass
class Comparison:
    """One model's scores of each slide, from all tiles and screened."""

    model: "Model"
    outcomes: Mapping[str, Outcome | None]
    """Of the slides that this model has not seen."""
    scores: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    n_tiles: int = 0
    n_embedded: int = 0

    def add(self, slide_id: str, bag: Bag, estimates: np.ndarray) -> None:
        mixed = refine(
            self.model, replace(bag, features=estimates.copy()), bag.features.__getitem__
        )
        self.scores[slide_id] = self.model.predict(bag).scores, self.model.predict(mixed).scores
        self.n_tiles += len(estimates)
        self.n_embedded += int(np.count_nonzero(~np.asarray(mixed.screened)))

    def record(self) -> ScreenCheck:
        if not self.scores:
            return ScreenCheck()
        full, screened = map(np.stack, zip(*self.scores.values(), strict=True))
        changed = abs(screened - full)[:, 0] > VALUE_TOLERANCE * full.std()
        if (called := calls(self.model, full)) is not None:
            changed = called != calls(self.model, screened)
        return ScreenCheck(
            n_slides=len(full),
            n_changed=int(changed.sum()),
            embedded_share=self.n_embedded / self.n_tiles,
            metric=self.model.task.metric,
            full=self._metric(full),
            screened=self._metric(screened),
        )

    def _metric(self, scores: np.ndarray) -> float | None:
        known = [self.outcomes[slide_id] is not None for slide_id in self.scores]
        ids, scores, task = np.array(list(self.scores))[known], scores[known], self.model.task
        if not len(ids):
            return None
        y = task.encode([self.outcomes[slide_id] for slide_id in ids])
        cases = Predictions(ids, ids, y, scores, self.model.calibration.calls(scores))
        influence = task.metrics(cases).influence()
        return influence.value if influence else None


def _light_features(light: Encoder, slide: SlideTiles, bag: Bag, path: Path) -> np.ndarray:
    if not path.exists():
        with atomic(path) as partial:
            np.save(partial, features_of(light, slide, bag.coords).astype(np.float16))
    return np.load(path)


def fit_screens(
    encoder: Path,
    models: Mapping[Path, Mapping[str, Outcome | None]],
    training: Sequence[Embedded],
    held_out: Mapping[str, tuple[Embedded, Path]],
    scratch: Path,
    *,
    threads: int,
) -> None:
    """Fit an encoder's light network, check it for each of its models, and save it with them.

    `models` has each folder's held-out slides and their outcomes. Beside each slide in `held_out`
    is the file that keeps its light features, which no retraining changes.
    """
    try:
        light = load_light(encoder, training[0][0].grid.size_px, threads)
        estimate, comparisons = fit_map(light, training), {}
        if held_out:
            from hemil.mil import load_model

            comparisons = {at: Comparison(load_model(at), known) for at, known in models.items()}
        for slide_id, ((slide, path), kept) in held_out.items():
            bag = read_bag(path)
            estimates = estimate(_light_features(light, slide, bag, kept))
            for comparison in comparisons.values():
                if slide_id in comparison.outcomes:
                    comparison.add(slide_id, bag, estimates)
    except (NoScreen, HemilError) as error:  # The models must not fail for want of a screen.
        for folder in models:
            write_screen(folder, ScreenCheck(obstacle=str(error)))
        return
    with atomic(scratch / LIGHT_FILE) as partial:
        estimate.save(partial, light.spec)
    for folder in models:
        check = comparisons[folder].record() if comparisons else ScreenCheck()
        write_screen(folder, check, scratch / LIGHT_FILE)
