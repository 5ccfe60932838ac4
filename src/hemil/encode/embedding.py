"""Embedding tiles and slides at speed: reading and computing overlap, within and across slides."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import numpy as np

from hemil.encode.batches import Batch, End, SlideTiles, read_batches
from hemil.encode.runners import load_runner
from hemil.encode.spec import Features, Spec, Tiles, encoder_fingerprint, read_spec
from hemil.errors import HemilError, UnusableSlide
from hemil.progress import Progress
from hemil.store import Bag

logger = logging.getLogger(__name__)

GPU_BLOCKS_AHEAD = 4
MOVED_ROWS = 1024


class Encoder:
    """An encoder folder, loaded for the fastest device and precision that this machine has."""

    def __init__(
        self, folder: Path, threads: int, keep_precision: bool = False, spec: Spec | None = None
    ) -> None:
        """`spec` describes a part of the folder's network, to be run in its place."""
        self.folder, self.spec = folder, spec or read_spec(folder)
        self.fingerprint = encoder_fingerprint(folder)
        self._runner = load_runner(folder, self.spec, threads, keep_precision)
        logger.info(f"Embedding with {self.spec.source}: {self._runner.description}.")
        self._streams = ThreadPoolExecutor(self._runner.n_streams, "embed")
        if self._runner.on_gpu:
            # The cores have nothing to do but read.
            self._reader, self._n_ahead = ThreadPoolExecutor(1, "read"), GPU_BLOCKS_AHEAD
            self._read_threads = threads
        else:
            # The streams take turns at reading, one block ahead.
            self._reader, self._n_ahead = self._streams, 1
            self._read_threads = max(1, threads // 2)

    def embed(self, tiles: Tiles) -> Features:
        """Return one row of features for each RGB tile."""
        tiles = np.asarray(tiles)
        side = tiles.shape[1] if tiles.ndim == 4 else 0
        if tiles.dtype != np.uint8 or not side or tiles.shape[1:] != (side, side, 3):
            raise HemilError(
                f"Tiles must be uint8 of shape (n, side, side, 3), not {tiles.dtype} of shape "
                f"{tiles.shape}."
            )
        size = self._runner.batch_size(self.spec.side_px(side))
        batches = [tiles[start : start + size] for start in range(0, len(tiles), size)]
        features = self._streams.map(
            lambda batch: self._embed_batch(self.spec.prepare(batch), "these tiles"), batches
        )
        return np.concatenate([*features] or [np.empty((0, self.spec.width), np.float32)])

    def embed_slides(self, items: Iterable[SlideTiles]) -> Iterator[Bag | UnusableSlide]:
        """Yield each slide's bag, or why it has none, in order."""
        features = None
        with closing(self._steps(items)) as steps:
            for step, computed in steps:
                if isinstance(step, Batch):
                    assert computed is not None
                    if features is None:
                        n_tiles = len(step.item.grid.coords)
                        features = np.empty((n_tiles, computed.shape[1]), np.float32)
                        progress = Progress(f"Embedding {step.item.path.name}", n_tiles, "tiles")
                    features[step.rows] = computed
                    progress.advance(len(step.rows))
                    continue
                yield _bag(step, features, self.fingerprint)
                features = None

    def _embed_batch(self, tiles: Tiles, origin: object) -> Features:
        features = self._runner(tiles)
        if not np.isfinite(features).all():
            raise HemilError(
                f"The encoder in {self.folder} gives NaN or infinite features for {origin}. If "
                "they are finite with HEMIL_FP32=1 set, keep it set. Otherwise its weights are "
                "damaged: delete it and run again."
            )
        return features

    def _compute(self, step: Batch | End) -> Features | None:
        return self._embed_batch(step.tiles, step.item.path) if isinstance(step, Batch) else None

    def _steps(
        self, items: Iterable[SlideTiles]
    ) -> Generator[tuple[Batch | End, Features | None], None, None]:
        """Yield every batch with its features, in order, with a bounded amount of work ahead."""
        blocks = read_batches(items, self.spec, self._runner.batch_size, self._read_threads)

        def read() -> Future[list[Batch | End] | None]:
            return self._reader.submit(next, blocks, None)

        reading = deque(read() for _ in range(self._n_ahead))
        computing: deque[tuple[Batch | End, Future[Features | None]]] = deque()
        failed = None
        try:
            while reading:
                # After a failed read, the slides before it are still finished and handed over.
                last = reading.popleft()
                if last.exception():
                    failed = failed or last
                elif block := last.result():
                    # Queued first, so that one stream reads while the others compute.
                    reading.append(read())
                    computing.extend(
                        (step, self._streams.submit(self._compute, step)) for step in block
                    )
                n_kept = 2 * self._runner.n_streams if reading else 0
                while computing and (len(computing) > n_kept or computing[0][1].done()):
                    step, future = computing.popleft()
                    yield step, future.result()
            if failed:
                failed.result()
        finally:
            for _, future in computing:
                future.cancel()
            # The open slide can only be closed once nothing reads it.
            wait(reading)
            blocks.close()


def _compact(features: Features, kept: np.ndarray) -> Features:
    """Return `features[kept]` for ascending rows, in place: a copy would double the memory."""
    compact = features[: len(kept)]
    for start in range(0, len(kept), MOVED_ROWS):
        compact[start : start + MOVED_ROWS] = features[kept[start : start + MOVED_ROWS]]
    return compact


def _bag(end: End, features: Features | None, fingerprint: str) -> Bag | UnusableSlide:
    """Return a slide's bag, less the tiles that turned out to be bare glass or ink."""
    if isinstance(end.outcome, UnusableSlide):
        return end.outcome
    assert features is not None
    grid, quality = end.item.grid, end.quality()
    coords, useless = grid.coords, quality.is_useless
    if grid.glass and useless.any():
        if useless.all():
            return UnusableSlide(
                "At full resolution every tile is bare glass or ink. Look at the slide; if it "
                "has tissue in another stain than H&E, try `mask: {method: otsu}`."
            )
        features, coords = _compact(features, np.flatnonzero(~useless)), coords[~useless]
    flaws = quality.shares(grid.n_under_pen)
    return Bag(
        features, coords, grid.size, end.outcome, grid.size_px, flaws=flaws, fingerprint=fingerprint
    )


def load_encoder(folder: Path, *, threads: int, keep_precision: bool = False) -> Encoder:
    """Load an encoder folder, offline, to compute on at most `threads` cores.

    A study's bags need `keep_precision`, since a model could learn to tell int8 from floats.
    """
    return Encoder(Path(folder), threads, keep_precision)
