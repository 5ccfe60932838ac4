from itertools import product

import numpy as np
import pytest

from hemil.mil.graph import MAX_LINKS, link_tiles
from hemil.store import Bag

CELLS = np.argwhere(np.random.default_rng(0).random((6, 9)) < 0.6)


def pairs(coords, step, graph="grid"):
    links = link_tiles(Bag(np.zeros((len(coords), 1), np.float32), coords, step), graph)
    return sorted((i, j) for i, row in enumerate(links.tolist()) for j in row if j >= 0)


@pytest.mark.parametrize(("step", "drift"), [(256, 0), (527, 0), (256, 5)])
def test_tiles_are_linked_when_at_most_one_king_move_apart(step, drift):
    coords = CELLS * step + np.random.default_rng(1).integers(-drift, drift + 1, CELLS.shape)
    rows = range(len(CELLS))

    expected = [(i, j) for i, j in product(rows, rows) if abs(CELLS[i] - CELLS[j]).max() <= 1]

    assert pairs(coords, step) == expected


def test_a_shuffled_graph_keeps_its_degrees_and_loses_its_neighbours():
    grid, shuffled = pairs(CELLS, 1), pairs(CELLS, 1, "shuffled")

    degrees = [sorted(np.bincount([i for i, _ in links])) for links in (grid, shuffled)]
    assert degrees[0] == degrees[1]
    assert len(set(grid) & set(shuffled)) < 0.5 * len(grid)
    assert shuffled == pairs(CELLS, 1, "shuffled")


def test_no_coordinates_or_the_self_graph_give_self_links_only():
    features = np.zeros((len(CELLS), 1), np.float32)

    assert link_tiles(Bag(features), "grid") is None
    assert link_tiles(Bag(features, CELLS, 1), "self") is None


def test_repeated_coordinates_keep_the_graph_linear():
    assert len(pairs(np.zeros((500, 2), np.int64), 256)) == 500 * MAX_LINKS
