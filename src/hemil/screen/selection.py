"""Choosing the tiles that the encoder sees, in rounds, by what the model attends to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int64

from hemil.encode import SlideTiles
from hemil.encode.embedding import Encoder
from hemil.encode.spec import Features
from hemil.errors import UnusableSlide
from hemil.screen.light import LightEncoder, features_of
from hemil.screen.record import FOLDER, LEAST_TILES, LIGHT_FILE, require_screen
from hemil.store import Bag, Prediction

if TYPE_CHECKING:
    from hemil.mil import Model

# Shares of a slide's tiles that have been embedded after each round. The first two always run.
SHARES = (0.03, 0.05, 0.15, 0.4, 1.0)
# These show how the estimates are off on this slide, as by its stain.
N_RANDOM = 32
# Each round starts with the tiles that now count most, and the neighbours of the first few.
N_TOP, N_CENTRES = 32, 6

Rows = Int64[np.ndarray, " tile"]


def calls(model: "Model", scores: np.ndarray) -> np.ndarray | None:
    """Return the class or risk group for each row of scores. A value has none."""
    columns = model.task.text_columns
    return model.calibration.columns(scores)[columns[0]] if columns else None


def _is_settled(model: "Model", now: Prediction, before: Prediction) -> bool:
    """Whether the last round left the call alone, and it holds halfway to each fold's scores."""
    halfway = (now.scores + now.fold_scores) / 2
    found = calls(model, np.vstack([now.scores, halfway, before.scores]))
    return found is None or len(set(found)) == 1


def _ranked(prediction: Prediction) -> Rows:
    """By attention. Where that is flat, as under max pooling, by evidence."""
    evidence = prediction.evidence / prediction.evidence.max(0).clip(1e-30)
    return np.lexsort([-evidence.max(1), -prediction.attention])


def _neighbours(bag: Bag, rows: Rows) -> Rows:
    assert bag.coords is not None
    assert bag.step is not None
    distances = abs(bag.coords[rows, None] - bag.coords).max(2)
    return np.nonzero(distances < 1.5 * bag.step)[1]


def refine(model: "Model", estimate: Bag, embed: Callable[[Rows], Features]) -> Bag:
    """Replace, in place, the estimated features that matter by those that `embed` gives."""
    features, n_tiles = estimate.features, len(estimate.features)
    screened = np.ones(n_tiles, bool)
    bag = replace(estimate, screened=screened)
    if n_tiles <= LEAST_TILES:
        return replace(bag, features=embed(np.arange(n_tiles)), screened=~screened)

    def take(rows: Rows) -> None:
        features[rows], screened[rows] = embed(rows), False

    random = np.random.default_rng(0)
    sample = random.choice(n_tiles, N_RANDOM, replace=False)
    guessed = features[sample]
    take(sample)
    errors = features[sample] - guessed
    np.add(features, errors.mean(0), out=features, where=screened[:, None])
    before = now = model.predict(bag)
    by_estimate = _ranked(now)
    # Estimates vary less than tiles do, which would move a median or a mean of scores.
    donors = random.permutation(n_tiles) % N_RANDOM
    for donor, error in enumerate(errors - errors.mean(0)):
        features[screened & (donors == donor)] += error
    for number, share in enumerate(SHARES):
        if number > 1 and _is_settled(model, now, before):
            break
        top = _ranked(now)
        near = _neighbours(bag, top[~screened[top]][:N_CENTRES])[: None if number else 0]
        order = np.concatenate([top[:N_TOP], near, by_estimate])
        order = order[np.sort(np.unique(order, return_index=True)[1])]
        n_wanted = N_RANDOM + round(share * max(n_tiles, (LEAST_TILES - N_RANDOM) / SHARES[1]))
        rows = order[screened[order]][: n_wanted - np.count_nonzero(~screened)]
        if len(rows):
            take(rows)
            before, now = now, model.predict(bag)
    return bag


@dataclass(frozen=True)
class Screen:
    """Embeds slides for one model. Each bag marks the tiles that were only `screened`."""

    model: "Model"
    light: LightEncoder
    encoder: Encoder

    def embed_slides(self, items: Iterable[SlideTiles]) -> Iterator[Bag | UnusableSlide]:
        for item in items:
            if len(item.grid.coords) <= LEAST_TILES:
                yield from self.encoder.embed_slides([item])
                continue
            bag = self.light.estimate(item)
            yield self._refined(item, bag) if isinstance(bag, Bag) else bag

    def _refined(self, item: SlideTiles, bag: Bag) -> Bag | UnusableSlide:
        coords = np.asarray(bag.coords)
        try:
            return refine(self.model, bag, lambda r: features_of(self.encoder, item, coords[r]))
        except UnusableSlide as error:
            return error


def load_screen(model: "Model", *, threads: int) -> Screen:
    require_screen(model.folder)
    assert model.encoder_folder
    light = LightEncoder(model.encoder_folder, model.folder / FOLDER / LIGHT_FILE, threads)
    return Screen(model, light, Encoder(model.encoder_folder, threads))
