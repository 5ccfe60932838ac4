"""The tiles of a finished study of the mosaic cohort, and node cohorts laid out from them."""

import runpy
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ensembles import train_ensemble
from sklearn.decomposition import PCA

from hemil import mil
from hemil.encode import SlideTiles
from hemil.slide import TileGrid, open_slide, read_tiles
from hemil.store import Bag, read_bag, read_json, read_table, write_bag


def kept(path: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Return an array that is computed only once."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, make())
    return np.load(path)


class Mosaic(NamedTuple):
    slide_id: str
    label: str
    is_test: bool
    tiles: SlideTiles
    bag: Path
    lesion: np.ndarray

    def pixels(self) -> np.ndarray:
        with open_slide(self.tiles.path) as slide:
            rows, tiles = map(np.concatenate, zip(*read_tiles(slide, self.tiles.grid), strict=True))
        return tiles[rows.argsort()]


def read_mosaics(study: Path, encoder: str) -> list[Mosaic]:
    mosaics = []
    for row in read_table(study / "samples.tsv"):
        bag = read_bag(path := study / f"results/embeddings/{encoder}/{row['slide_id']}.zarr")
        outlines = read_json(study / row["annotation"])["features"]
        corners = [outline["geometry"]["coordinates"][0][0] for outline in outlines]
        tiles = SlideTiles(study / row["path"], None, TileGrid(bag.coords, bag.step, bag.size_px))
        lesion = np.array([corner in corners for corner in bag.coords.tolist()])
        is_test = row["split"] == "test"
        mosaics.append(Mosaic(row["slide_id"], row["label"], is_test, tiles, path, lesion))
    return mosaics


def trained(slides: list, bag_of: Callable, folder: Path, seed: int, n_folds: int) -> mil.Model:
    """Return the default aggregator, trained once on the training mosaics or nodes."""
    if not (folder / "model").exists():
        training = []
        for slide in (slide for slide in slides if not slide.is_test):
            write_bag(path := folder / "bags" / f"{slide.slide_id}.zarr", bag_of(slide))
            training.append(
                mil.TrainingSlide(slide.slide_id, slide.slide_id, slide.label, None, path)
            )
        train_ensemble("gat", training, folder, seed, n_folds)
        shutil.rmtree(folder / "bags")
    return mil.load_model(folder / "model")


class Node(NamedTuple):
    slide_id: str
    label: str
    is_test: bool
    rows: np.ndarray
    """Which of the mosaics' tiles lies at each place."""
    coords: np.ndarray
    n_lesion: int
    seed: int


class NodeCohort:
    """The layout of `make_bags.py`, filled with the mosaics' tiles so that each has pixels too."""

    def __init__(self, tool: Path, mosaics: list[Mosaic], features: np.ndarray) -> None:
        self._tool = runpy.run_path(str(tool))
        self._lesion = np.concatenate([mosaic.lesion for mosaic in mosaics])
        self._is_test = np.concatenate([np.full(len(m.lesion), m.is_test) for m in mosaics])
        training = features[~self._is_test]
        self._centre, self._scale = training.mean(0), training.std(0)
        self._pca = PCA(self._tool["WIDTH"], random_state=0)
        self._spread = self._pca.fit_transform((training - self._centre) / self._scale).std(0)
        self._reduced = self.reduce(features)

    def reduce(self, features: np.ndarray) -> np.ndarray:
        return self._pca.transform((features - self._centre) / self._scale).astype(np.float32)

    def _kinds(self, among: np.ndarray, count: int) -> list[np.ndarray]:
        found = self._tool["KMeans"](count, n_init=1, random_state=0)
        kinds, rows = found.fit_predict(self._reduced[among]), np.flatnonzero(among)
        return [rows[kinds == kind, None].astype(np.float32) for kind in range(count)]

    def nodes(self, seed: int) -> Iterator[Node]:
        tool, random = self._tool, np.random.default_rng(seed)
        # Each tile's one "feature" is its row number. `bag` adds the noise.
        tool["fill"].__globals__.update(WIDTH=1, SLIDE_SHIFT=0, TILE_NOISE=0)
        shapes = dict(np.load(tool["DATA"] / "camelyon16" / "shapes.npz"))
        tissues = [mask for name, mask in shapes.items() if name.startswith("tissue/")]
        for split, prefix in (("train", "lesion/tumor_"), ("test", "lesion/test_")):
            own = self._is_test == (split == "test")
            normal = self._kinds(own & ~self._lesion, tool["NORMAL_KINDS"])
            tumour = self._kinds(own & self._lesion, tool["TUMOUR_KINDS"])
            lesions = [mask for name, mask in shapes.items() if name.startswith(prefix)]
            for number, lesion in enumerate(lesions + [None] * tool["NORMAL_SLIDES"][split]):
                cells, marked = tool["lay_out"](
                    tissues[random.integers(len(tissues))], lesion, random
                )
                rows = tool["fill"](cells, marked, normal, tumour, random)[:, 0].astype(int)
                name, label = f"{split}_{number:03d}", "tumor" if marked.any() else "normal"
                noise_seed = int(random.integers(2**31))
                yield Node(name, label, split == "test", rows, cells, marked.sum(), noise_seed)

    def bag(self, node: Node, reduced: np.ndarray) -> Bag:
        random, features = np.random.default_rng(node.seed), reduced[node.rows]
        noise = self._tool["TILE_NOISE"] * random.standard_normal(features.shape, np.float32)
        noise += self._tool["SLIDE_SHIFT"] * random.standard_normal(features.shape[1], np.float32)
        return Bag(features + self._spread * noise, node.coords, 1)
