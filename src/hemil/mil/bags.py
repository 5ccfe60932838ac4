"""A fold's bags, ready for the aggregator: in memory up to a bound, and on disk past it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from hemil.config import AggregatorSettings
from hemil.device import fast_dtype
from hemil.errors import HemilError
from hemil.mil.aggregator import Batch, Tiles
from hemil.mil.folds import TrainingSlide
from hemil.mil.graph import link_tiles
from hemil.mil.scaling import Scaler, fit_scaler
from hemil.progress import Progress
from hemil.store import Bag, read_bag

MEMORY_BYTES = 2 * 2**30
SAMPLE_TILES = 32_768
MIN_SAMPLE_TILES = 32
# Below this, casting the weights costs more than bfloat16 saves.
MIN_FAST_TILES = 256
# Smaller bags are joined up to these bounds, since one alone costs mostly overhead.
BATCH_TILES, BATCH_BAGS = 1024, 64


def prepare(bag: Bag, scaler: Scaler, settings: AggregatorSettings) -> Tiles:
    """Return the bag as the aggregator sees it, in training and in prediction."""
    links = link_tiles(bag, settings.tile_graph())
    features = scaler(torch.as_tensor(bag.features, dtype=torch.float32))
    return Tiles(features, None if links is None else torch.from_numpy(links))


def move(tiles: Tiles, device: torch.device) -> Tiles:
    links = None if tiles.links is None else tiles.links.to(device)
    batch = tiles.batch and Batch(*(part.to(device) for part in tiles.batch))
    return tiles._replace(features=tiles.features.to(device), links=links, batch=batch)


def join(bags: list[Tiles]) -> Tiles:
    """Return the bags as one batch, in which no tile is linked to another bag's."""
    sizes = torch.tensor([tiles.features.shape[0] for tiles in bags])
    owners, links = torch.repeat_interleave(sizes), None
    if widths := [tiles.links.shape[1] for tiles in bags if tiles.links is not None]:
        own = [torch.arange(len(x))[:, None] if near is None else near for x, near, *_ in bags]
        links = torch.cat([F.pad(near, (0, max(widths) - near.shape[1]), value=-1) for near in own])
        links += (links >= 0) * (sizes.cumsum(0) - sizes)[owners, None]
    mask = torch.full((len(bags), len(owners)), -torch.inf).scatter_(0, owners[None], 0)
    return Tiles(torch.cat([tiles.features for tiles in bags]), links, batch=Batch(owners, mask))


class BagCache:
    """Keeps the first bags that are read, up to a bound, for a job's other folds and targets."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES // 4) -> None:
        self._room = memory_bytes
        self._bags: dict[Path, Bag] = {}

    def read(self, path: Path) -> Bag:
        if path in self._bags:
            return self._bags[path]
        bag = read_bag(path)
        if bag.features.nbytes <= self._room:
            self._room -= bag.features.nbytes
            self._bags[path] = bag
        return bag


class FoldBags:
    """Reads and checks every bag, and fits the scaler on the first, which have `strata`."""

    def __init__(
        self,
        slides: Sequence[TrainingSlide],
        strata: np.ndarray,
        settings: AggregatorSettings,
        *,
        cache: BagCache,
        device: torch.device,
        scratch: Path,
        memory_bytes: int = MEMORY_BYTES,
    ) -> None:
        self.device, n_train = device, len(strata)
        self.sizes: list[int] = []
        self._room = memory_bytes
        progress = Progress("Reading bags", 2 * len(slides), "passes")
        held: dict[int, Bag] = {}
        means: list[np.ndarray] = []
        samples, rng = [], np.random.default_rng(0)
        # Each slide gets an even share of the sample, so that large ones do not set the scale.
        share = max(SAMPLE_TILES // n_train, MIN_SAMPLE_TILES)
        sampled = set(rng.permutation(n_train)[: SAMPLE_TILES // share].tolist())
        for row, slide in enumerate(slides):
            bag = cache.read(slide.bag)
            if means and bag.features.shape[1] != len(means[0]):
                raise HemilError(
                    f"Slide '{slide.slide_id}' has {bag.features.shape[1]} features a tile, but "
                    f"'{slides[0].slide_id}' has {len(means[0])}. Use one encoder for all slides."
                )
            self.sizes.append(len(bag.features))
            means.append(bag.features.mean(0, dtype=np.float64))
            if row in sampled:
                chosen = rng.permutation(len(bag.features))[:share]
                samples.append(torch.from_numpy(bag.features[chosen]))
            if bag.features.nbytes <= self._room:
                held[row] = bag
                self._room -= bag.features.nbytes
            progress.advance()
        self.means = np.stack(means)
        self.scaler = fit_scaler(settings.features, samples, strata[sorted(sampled)].tolist())
        del samples

        self.linked = False
        self._bags: list[Tiles | Path] = []
        for row, slide in enumerate(slides):
            if row in held:
                self._room += held[row].features.nbytes
            bag = held.pop(row) if row in held else cache.read(slide.bag)
            tiles = prepare(bag, self.scaler, settings)
            self.linked |= row < n_train and tiles.links is not None
            self._bags.append(self._keep(tiles, scratch / f"{row}.safetensors"))
            progress.advance()

    def _keep(self, tiles: Tiles, path: Path) -> Tiles | Path:
        if len(tiles.features) >= MIN_FAST_TILES:
            tiles = tiles._replace(features=tiles.features.to(fast_dtype(self.device)))
        parts = {name: part for name, part in tiles._asdict().items() if torch.is_tensor(part)}
        size = sum(part.nbytes for part in parts.values())
        if size <= self._room:
            self._room -= size
            return tiles
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({name: part.contiguous() for name, part in parts.items()}, path)
        return path

    def batches(self, rows: Sequence[int], most_tiles: int) -> list[list[int]]:
        """Group the rows in order. A bag of more than `most_tiles` stays alone."""
        groups: list[list[int]] = []
        room = 0
        for row in rows:
            is_small = self.sizes[row] <= min(most_tiles, MIN_FAST_TILES - 1)
            if not is_small or self.sizes[row] > room or len(groups[-1]) == BATCH_BAGS:
                groups.append([])
                room = BATCH_TILES * is_small
            groups[-1].append(row)
            room -= self.sizes[row]
        return groups

    def joined(self, rows: list[int]) -> Tiles:
        return join(list(map(self.on_cpu, rows))) if len(rows) > 1 else self.on_cpu(rows[0])

    def on_cpu(self, row: int) -> Tiles:
        kept = self._bags[row]
        if isinstance(kept, Tiles):
            return kept
        parts = load_file(kept)
        # A copy is aligned as a held bag is, so that products round alike.
        return Tiles(parts["features"].clone(), parts.get("links"))

    def __getitem__(self, row: int) -> Tiles:
        return move(self.on_cpu(row), self.device)
