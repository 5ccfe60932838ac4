"""Which tiles of a bag touch (Eq. 9)."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Int64

from hemil.store import Bag

if TYPE_CHECKING:
    from torch import Tensor
    from torch_geometric.data import Data

    from hemil.mil.aggregator import Tiles

# Diagonal tiles are sqrt(2) steps apart and the next ring 2: 1.5 survives rounding and drift.
REACH = 1.5
# Where two lattices meet, a tile can have more than 8 neighbours. The bound keeps memory linear
# even if a file repeats its coordinates.
MAX_LINKS = 16


def link_tiles(
    bag: Bag, graph: Literal["grid", "self", "shuffled"]
) -> Int64[np.ndarray, "tile link"] | None:
    """Return each tile's row numbers of itself and its neighbours, padded with -1.

    `None` stands for self-links only. `shuffled` permutes the positions at random, which keeps
    the graph's shape and loses its meaning.
    """
    if graph == "self" or bag.coords is None or bag.step is None:
        return None
    from scipy.spatial import KDTree  # Slow to import, and most aggregators use no graph.

    coords, n_tiles = bag.coords, len(bag.coords)
    if graph == "shuffled":
        coords = np.random.default_rng(n_tiles).permutation(coords)
    distances, nearest = KDTree(coords).query(
        coords, k=MAX_LINKS, distance_upper_bound=REACH * bag.step
    )
    linked = np.isfinite(distances)
    return np.where(linked, nearest, -1)[:, : linked.sum(1).max()].astype(np.int64)


def sample_patches(tiles: "Tiles", n_tiles: int) -> "Tiles":
    """Return at most about `n_tiles` of a bag: random tiles, each with its neighbours."""
    import torch

    n_all, links = len(tiles.features), tiles.links
    if n_all <= n_tiles:
        return tiles
    if links is None:
        return tiles._replace(
            features=tiles.features[torch.randperm(n_all)[:n_tiles].sort().values],
            stands_for=n_all / n_tiles,
        )
    patches = links[torch.randperm(n_all)[: -(-n_tiles // links.shape[1])]]
    rows = patches[patches >= 0].unique()
    # One more than the tiles, so that the padding of -1 stays -1.
    renumbered = torch.full((n_all + 1,), -1).index_put_((rows,), torch.arange(len(rows)))
    return tiles._replace(
        features=tiles.features[rows], links=renumbered[links[rows]], stands_for=n_all / len(rows)
    )


def edge_index(links: "Int64[Tensor, 'tile link']") -> "Int64[Tensor, '2 edge']":
    """Return the links as PyTorch Geometric has them: from neighbour to tile, with no loops."""
    import torch

    tiles = torch.arange(len(links), device=links.device)[:, None].expand_as(links)
    return torch.stack([links, tiles])[:, (links >= 0) & (links != tiles)]


def to_pyg(bag: Bag) -> "Data":
    import torch
    from torch_geometric.data import Data

    links = link_tiles(bag, "grid")
    return Data(
        x=torch.tensor(bag.features),
        edge_index=edge_index(torch.tensor([[]] if links is None else links, dtype=torch.int64)),
        pos=None if bag.coords is None else torch.tensor(bag.coords),
    )
