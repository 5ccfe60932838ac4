"""Whether a heatmap points at the outlined lesions: tile AUC and lesion FROC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hemil.outcomes.bootstrap import Bounds, Estimate, Resamples, Share, estimate
from hemil.outcomes.patients import number_patients
from hemil.outcomes.ranking import Auc, auc
from hemil.slide import tile_cover

FALSE_ALARMS_PER_SLIDE = (0.25, 0.5, 1, 2, 4, 8)
SAME_LESION_UM = 75
LESION_COVER = 0.5
NO_COVER = 1e-6


@dataclass(frozen=True)
class SlideEvidence:
    """One model's evidence on one slide, sorted by what the outlines say."""

    patient_id: str
    lesion_tiles: Float[np.ndarray, " lesion_tile"]
    clear_tiles: Float[np.ndarray, " clear_tile"]
    lesions: Float[np.ndarray, " lesion"]
    """The highest peak on each lesion; minus infinity if there is none."""
    false_alarms: Float[np.ndarray, " false_alarm"]
    """The peaks that touch no lesion."""

    @property
    def has_both(self) -> bool:
        return len(self.lesion_tiles) > 0 and len(self.clear_tiles) > 0


class OutlinedTiles:
    """Where a slide's tiles lie against its outlines. All models on those tiles share it."""

    def __init__(
        self, outlines: shapely.Geometry, coords: Int[np.ndarray, "tile 2"], size: float, mpp: float
    ) -> None:
        self.coords, self.size = coords, size
        self._cover = tile_cover(outlines, coords, size)
        self._neighbours = KDTree(coords).query_pairs(1.5 * size, output_type="ndarray")

        parts = shapely.get_parts(outlines)
        parts = parts[shapely.area(parts) > 0]
        tree = shapely.STRtree(parts)
        near = tree.query(parts, "dwithin", distance=SAME_LESION_UM / mpp)
        links = coo_array((np.ones(near.shape[1]), tuple(near)), shape=(len(parts),) * 2)
        self._n_lesions, lesion_of_part = connected_components(links, directed=False)

        touched = np.flatnonzero(self._cover > NO_COVER)
        # Shrunk a little, so that sharing an edge with a second lesion is not finding it.
        inset = size * NO_COVER / 8
        corners = np.hstack([coords[touched] + inset, coords[touched] + size - inset])
        tiles, hit_parts = tree.query(shapely.box(*corners.T), "intersects")
        self._hit_tiles, self._hit_lesions = touched[tiles], lesion_of_part[hit_parts]

    def sort_evidence(self, evidence: Float[np.ndarray, " tile"], patient_id: str) -> SlideEvidence:
        # A peak is a tile that no neighbour beats. Of equals the first wins, so that a flat
        # region is not a crowd of false alarms.
        first, second = self._neighbours.T
        is_peak = np.ones(len(evidence), bool)
        is_peak[np.where(evidence[first] >= evidence[second], second, first)] = False
        lesions = np.full(self._n_lesions, -np.inf)
        peaks = np.where(is_peak, evidence, -np.inf)
        np.maximum.at(lesions, self._hit_lesions, peaks[self._hit_tiles])
        clear = self._cover <= NO_COVER
        inside = self._cover >= LESION_COVER
        return SlideEvidence(
            patient_id, evidence[inside], evidence[clear], lesions, evidence[is_peak & clear]
        )


def tile_auc(slides: Sequence[SlideEvidence], *, n_resamples: int, seed: int) -> Estimate | None:
    """Return the AUC over the tiles of all slides; `None` without tiles of both kinds."""
    patients, n_patients = number_patients([slide.patient_id for slide in slides])
    groups = [tiles for slide in slides for tiles in (slide.lesion_tiles, slide.clear_tiles)]
    sizes = [len(tiles) for tiles in groups]
    truth = np.repeat(np.tile([True, False], len(slides)), sizes)
    if truth.all() or not truth.any():
        return None
    tiles = Auc(truth, np.concatenate(groups), np.repeat(patients.repeat(2), sizes), n_patients)
    return estimate(
        lambda block: {"auc": tiles.bounds(block)},
        n_patients,
        1,
        n_resamples=n_resamples,
        seed=seed,
    )["auc"]


def within_slide_auc(
    slides: Sequence[SlideEvidence], *, n_resamples: int, seed: int
) -> Estimate | None:
    """Return the mean of each slide's own tile AUC; `None` if no slide has both kinds of tile.

    Telling slides apart raises the pooled AUC even if the tiles are scored at random; not this one.
    """
    slides = [slide for slide in slides if slide.has_both]
    if not slides:
        return None
    aucs = []
    for slide in slides:
        scores = np.concatenate([slide.lesion_tiles, slide.clear_tiles])
        truth = np.arange(len(scores)) < len(slide.lesion_tiles)
        aucs.append(auc(truth, scores))
    patients, n_patients = number_patients([slide.patient_id for slide in slides])
    mean = Share(np.array(aucs), patients, n_patients)
    return estimate(
        lambda block: {"auc": mean.bounds(block)}, n_patients, 1, n_resamples=n_resamples, seed=seed
    )["auc"]


def lesion_froc(slides: Sequence[SlideEvidence], *, n_resamples: int, seed: int) -> Estimate | None:
    """Return the mean share of lesions found at `FALSE_ALARMS_PER_SLIDE`; `None` if none exist."""
    patients, n_patients = number_patients([slide.patient_id for slide in slides])
    scores = np.concatenate([slide.lesions for slide in slides])
    if not len(scores):
        return None
    owners = np.repeat(patients, [len(slide.lesions) for slide in slides])
    patient_size = len(owners) / len(np.unique(owners))
    # What it costs each patient, in false alarms, to lower the threshold to each lesion.
    costs = np.zeros((n_patients, len(scores)), np.float32)
    for patient, slide in zip(patients, slides, strict=True):
        alarms = np.sort(slide.false_alarms)
        costs[patient] += len(alarms) - np.searchsorted(alarms, scores)
    n_slides = np.bincount(patients)

    def statistics(block: Resamples) -> dict[str, Bounds]:
        rates = block.weights @ costs / (block.weights @ n_slides)[:, None]
        missed = np.searchsorted(FALSE_ALARMS_PER_SLIDE, rates) / len(FALSE_ALARMS_PER_SLIDE)
        weights = block.weights[:, owners].astype(np.float64)
        found = (weights * (1 - missed) * np.isfinite(scores)).sum(axis=1)
        phantom = block.phantoms[0].sum(axis=0) * patient_size
        return {"froc": np.stack([found, found + phantom]) / (weights.sum(axis=1) + phantom)}

    return estimate(statistics, n_patients, 1, n_resamples=n_resamples, seed=seed)["froc"]
