"""What the figures of benchmarks/centres.py rest on."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hemil.slide import open_slide, read_tiles

STAINS = {
    "purple": [[0.55, 0.78, 0.29], [0.25, 0.94, 0.22]],
    "pink": [[0.48, 0.71, 0.52], [0.25, 0.86, 0.45]],
}


@pytest.fixture(scope="module")
def data():
    path = Path(__file__).parents[2] / "benchmarks" / "centres_data.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


def stained(centres):
    """Patches whose strength of staining varies threefold."""
    random = np.random.default_rng(0)
    amounts = random.random((len(centres), 32, 32, 2))
    amounts *= random.uniform(0.5, 1.5, (len(centres), 1, 1, 1))
    density = amounts @ np.array([STAINS[centre] for centre in centres])[:, None]
    return (255 * np.exp(-density)).round().astype(np.uint8)


def test_centres_follow_the_stains_and_not_their_strength(data):
    planted = ["purple", "pink", "pink"] * 20

    found = data.find_centres(stained(planted), is_training=np.arange(60) < 30)

    assert found.tolist() == planted


@pytest.mark.parametrize(
    ("n_training", "source", "learnt", "scored"),
    [
        (3, "pink", [1], [3, 4]),
        (3, "both", [0, 1], [3, 4]),
        (5, "purple", [0, 3], [1, 4]),
    ],
)
def test_no_patch_is_both_learnt_from_and_scored(data, n_training, source, learnt, scored):
    centres = np.array(["purple", "pink", "", "purple", "pink"])
    patches = data.Patches(np.zeros(5, bool), np.arange(5) < n_training, centres)

    assert [np.flatnonzero(part).tolist() for part in patches.split(source)] == [learnt, scored]


def test_the_slides_hold_each_patch_once_and_unchanged(data, tmp_path):
    patches, read = stained(["pink"] * 70), {}

    for slide in data.write_slides(tmp_path, patches):
        with open_slide(slide.path, slide.mpp) as reader:
            for rows, tiles in read_tiles(reader, slide.grid):
                read |= {(slide.slide_id, row): tile for row, tile in zip(rows, tiles, strict=True)}

    np.testing.assert_array_equal([read[key] for key in sorted(read)], patches)


def test_only_bags_with_a_lesion_hold_tumour_and_no_patch_repeats(data):
    numbers = np.arange(4000)[:, None]

    bags = list(data.draw_bags(numbers, numbers[:, 0] < 500, n_bags=50, seed=0))

    lesions = np.array([(bag.features < 500).sum() for bag, _ in bags])
    assert (lesions > 0).tolist() == [has_lesion for _, has_lesion in bags]
    assert sum(lesions > 0) == 20
    assert set(lesions) <= {0, *range(2, 17)}
    used = np.concatenate([bag.features for bag, _ in bags])
    assert len(np.unique(used)) == len(used)
