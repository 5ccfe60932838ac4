"""Fitting the focal scorer to a fold's training slides.

Whatever is decided here is decided on cross-fitted scores: those of a scorer that was fitted on
other patients.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn import functional as F

from hemil.mil.aggregator import Examples
from hemil.mil.bags import SAMPLE_TILES
from hemil.mil.focal.kernel import choose_landmarks, fit_kernel, gather
from hemil.mil.focal.mining import Contrast, TileSet, find_telling_tiles
from hemil.mil.focal.scorer import FocalScorer, Summary, summarise
from hemil.mil.folds import partition
from hemil.mil.scaling import MAX_DIRECTIONS
from hemil.mil.selection import credible_mean
from hemil.outcomes.classes.calibration import fit_calibration
from hemil.outcomes.classes.logistic import fit_logistic
from hemil.outcomes.ranking import auc

N_PARTS = 4
MIN_LOOSE_TILES = 128
MINING_RIDGE, KERNEL_RIDGE = 0.02, 0.1
MEAN_PENALTY = 1000.0
# The mining's own scorer is added to the kernel's log-odds, for lesions unlike all mined ones.
LINEAR_WEIGHT = 0.5
# A class is focal if its top tiles' AUC is this many standard errors above chance, and no further
# than this behind that of the slides' means.
LEAST_Z, MOST_BEHIND = 2.5, 0.02
PAIR_SHARES, MEDIAN_SHARES = (0.0, 0.5, 1.0), (0.0, 0.3, 0.6)
MEDIAN_CAP_QUANTILE = 0.95
# Slides of nearly one size say little of how the top score grows.
SIZE_RIDGE = 1.0


class Survey(NamedTuple):
    means: Float[Tensor, "slide feature"]
    sizes: Int64[np.ndarray, " slide"]
    variances: Float[Tensor, " direction"]
    axes: Float[Tensor, "feature direction"]

    def whitening(self, ridge: float) -> Float[Tensor, "feature direction"]:
        """A rare tissue is a weak direction, which the filter has damped further."""
        floor = ridge * self.variances.mean().clamp(min=1e-12)
        return (self.axes / (self.variances + floor).sqrt()).float()


@torch.no_grad()
def fit_focal(scorer: FocalScorer, examples: Examples, seed: int) -> None:
    """Leave the scorer as it was built, with a slope of 0, if no class is focal."""
    labels = examples.labels.values
    parts = partition(examples.labels.patients, labels, N_PARTS, seed)
    classes = [
        int(label)
        for label in np.unique(labels)
        if all(len(set(parts[side])) == N_PARTS for side in (labels == label, labels != label))
    ]
    if not classes or not _can_hide_a_spot(examples):
        return
    survey = _survey(examples)
    whitening = survey.whitening(MINING_RIDGE)
    contrasts = _contrast_means(survey.means, whitening, labels, parts, classes)
    tile_sets = [
        tile_set
        for tile_set in find_telling_tiles(examples, parts, whitening, contrasts)
        if tile_set.auc > contrasts[tile_set.label].auc - MOST_BEHIND
        and _beats_chance(tile_set.peaks, labels == tile_set.label, survey.sizes)
    ]
    if tile_sets:
        scorer.whitening.copy_(survey.whitening(KERNEL_RIDGE))
        _fit_pooling(scorer, _fit_tiles(scorer, tile_sets, examples, parts, seed), examples)


def _can_hide_a_spot(examples: Examples) -> bool:
    """In a few dozen tiles with no neighbours, the gate finds a lesion by itself."""
    large = [len(x) > (MIN_LOOSE_TILES if links is None else 1) for x, links, *_ in examples]
    return 2 * sum(large) >= len(large)


def _survey(examples: Examples) -> Survey:
    means, sizes, samples = [], [], []
    share = max(1, SAMPLE_TILES // len(examples.labels))
    for x in (tiles.features for tiles in examples):
        means.append(x.mean(0, dtype=torch.float32).cpu())
        sizes.append(len(x))
        samples.append(x[:: -(-len(x) // share)].float().cpu().clone())
    sample = torch.cat(samples)
    variances, axes = torch.linalg.eigh((sample.T @ sample).double() / len(sample))
    kept = slice(-MAX_DIRECTIONS, None)
    return Survey(torch.stack(means), np.array(sizes), variances[kept], axes[:, kept])


def _contrast_means(
    means: Tensor, whitening: Tensor, labels: np.ndarray, parts: np.ndarray, classes: list[int]
) -> dict[int, Contrast]:
    white = (means @ whitening).numpy()
    white = (white - white.mean(0)) / max(white.std(), 1e-12)
    others, n_classes = [parts != part for part in range(N_PARTS)], labels.max() + 1
    weights = np.stack(
        [fit_logistic(white[rows], labels[rows], n_classes, MEAN_PENALTY)[0] for rows in others]
    )
    weights -= weights.mean(1, keepdims=True)
    directions = F.normalize(torch.from_numpy(weights), dim=2) @ whitening.T
    return {
        c: Contrast(directions[:, c], auc(labels == c, (white * weights[parts, c]).sum(1)))
        for c in classes
    }


def _beats_chance(peaks: np.ndarray, is_own: Bool[np.ndarray, " slide"], sizes: np.ndarray) -> bool:
    """More tiles have a higher peak, so what size explains is taken out first."""
    size = np.log(sizes) - np.log(sizes).mean()
    residuals = peaks - size * (size @ peaks) / max(size @ size, 1e-6)
    error = np.sqrt((len(size) + 1) / (12 * is_own.sum() * (~is_own).sum()))
    return auc(is_own, residuals) > 0.5 + LEAST_Z * error


def _fit_tiles(
    scorer: FocalScorer, tile_sets: list[TileSet], examples: Examples, parts: np.ndarray, seed: int
) -> Summary:
    """Give the scorer the mean of the parts' weights, and return the cross-fitted summaries."""
    whitening = scorer.whitening.cpu()
    mined = [gather(tile_set, examples, parts, whitening, seed) for tile_set in tile_sets]
    landmarks = choose_landmarks(mined, seed)
    weights = torch.zeros(N_PARTS, *scorer.weights.shape)
    for tile_set, own in zip(tile_sets, mined, strict=True):
        linear = tile_set.scorers @ whitening / whitening.square().sum(0)
        weights[:, : linear.shape[1], tile_set.label] = LINEAR_WEIGHT * own.length * linear
        weights[:, -len(landmarks) - 1 :, tile_set.label] = fit_kernel(own, landmarks, N_PARTS)
    weights = weights.to(scorer.weights)
    scorer.landmarks[-len(landmarks) :].copy_(landmarks)
    scorer.weights.copy_(weights.mean(0))
    summaries = [
        summarise(scorer.score_tiles(tiles.features, weights[part]), tiles.links)
        for tiles, part in zip(examples, parts, strict=True)
    ]
    return Summary(*map(torch.stack, zip(*summaries, strict=True)))


def _fit_pooling(scorer: FocalScorer, summary: Summary, examples: Examples) -> None:
    labels = examples.labels.values
    counts = np.bincount(labels, minlength=len(scorer.offsets))
    scorer.size_range.copy_(torch.stack(summary.log_tiles.aminmax()))
    others = torch.from_numpy(labels[:, None] != np.arange(len(counts))).to(summary.peak.device)
    medians = summary.median.masked_fill(~others, torch.nan)
    scorer.median_cap.copy_(medians.nanquantile(MEDIAN_CAP_QUANTILE, dim=0))
    sizes = summary.log_tiles.masked_fill(~others, torch.nan)
    sizes = (sizes - sizes.nanmean(0)).nan_to_num()

    def calibrate(shares: np.ndarray) -> np.ndarray:
        scorer.pair_share.fill_(shares[0])
        scorer.median_share.fill_(shares[1])
        scorer.growth.zero_()
        growth = (sizes * scorer.pool(summary)).sum(0) / (sizes.square().sum(0) + SIZE_RIDGE)
        scorer.growth.copy_(growth.clamp(min=0))
        scores = scorer.pool(summary).double().cpu().numpy()
        fitted = fit_calibration(scores, labels)
        # As in the graph branch, the classes count equally.
        offsets = fitted.offsets - np.log(counts.clip(1))
        scorer.slope.fill_(fitted.slope)
        scorer.offsets.copy_(torch.from_numpy(offsets - offsets.mean()))
        return fitted.slope * scores + offsets

    choices = np.array(list(itertools.product(PAIR_SHARES, MEDIAN_SHARES)))
    logits = np.stack([calibrate(shares) for shares in choices])
    calibrate(credible_mean(choices, logits, examples.labels, examples.loss))
