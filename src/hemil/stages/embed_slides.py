"""Each slide's bag under each encoder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hemil.engine import Cost, Machine, Product, Schedule, Stamp, product, spread
from hemil.engine.gpus import SLOTS_PER_GPU
from hemil.errors import HemilError, UnusableSlide
from hemil.stages.common.bags import BagStage
from hemil.stages.tile_slides import TileSlides
from hemil.store import Bag, read_bag, read_json, write_json

Embedder = Callable[[Iterable[Any]], Iterator[Bag | UnusableSlide]]


def embedding_jobs(cores: int, n_gpus: int) -> int:
    """How many jobs embed at once on one machine."""
    return max(1, min(cores, SLOTS_PER_GPU * n_gpus))


def _is_tried(tiled: Stamp | None, stamp: Stamp) -> bool:
    """An excluded slide gets another chance once it is tiled anew."""
    return not stamp.excluded or (tiled is not None and tiled.run <= stamp.run)


class EmbedSlides(BagStage):
    rule = "embed_slides"
    memory_mb = Cost(8000, per_gb=100, most=16_000)
    minutes = Cost(15, per_item=0.2, per_gb=3)
    keeps_precision = True

    def declare(self, schedule: Schedule) -> Iterator[Product]:
        for encoder in (entry.name for entry in self.plan.config.encoders if entry.reads_slides):
            weights = product("encoder", encoder)
            identity = schedule.identity(weights)
            for slide_id in self.plan.slides:
                tiles = TileSlides.name(slide_id)
                yield Product(
                    self.name(encoder, slide_id),
                    (identity, self.plan.keys[tiles]),
                    uses=[weights, tiles],
                    items=[slide_id],
                    batch=encoder,
                    keep=partial(_is_tried, schedule.stamps.get(tiles)),
                )

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        most = self.plan.config.slides_per_job
        return spread(n_products, most=most, workers=embedding_jobs(machine.cores, machine.gpus))

    def sources(self, encoder: str, slide_id: str) -> dict[Path, str]:
        return self.plan.sources(slide_id, "path")

    def content(self, encoder: str, slide_id: str) -> object:
        tiles = TileSlides.name(slide_id)
        if not self.plan.encoder(encoder).reads_slides or self.plan.need(tiles).excluded:
            return None
        weights = self.plan.hash_files(product("encoder", encoder))
        return TileSlides(self.plan).cache_key(tiles), weights

    def is_sound(self, encoder: str, slide_id: str) -> bool:
        with suppress(HemilError):
            return bool(read_bag(self.plan.results.bag(encoder, slide_id)))
        return False

    def restored(self, encoder: str, slide_id: str) -> None:
        """The study that made the bag may have called its encoder otherwise."""
        path = self.plan.results.bag(encoder, slide_id) / "zarr.json"
        if (group := read_json(path))["attributes"]["encoder"] != encoder:
            group["attributes"]["encoder"] = encoder
            path.unlink()
            write_json(path, group)

    def run(self, names: list[str]) -> None:
        plan, encoder, slides = self.plan, self.parts(names[0])[0], {}
        for name in self.remaining(names):
            slide = plan.slides[self.parts(name)[1]]
            if reason := plan.need(TileSlides.name(slide.slide_id)).excluded:
                self.finish(name, self.store(encoder, slide.slide_id, UnusableSlide(reason)))
            else:
                slides[name] = slide
        if not slides:
            return
        from hemil.encode import SlideTiles
        from hemil.slide import read_grid

        items = (
            SlideTiles(slide.path, slide.mpp, read_grid(plan.results, slide.slide_id))
            for slide in slides.values()
            if slide.path
        )
        for (name, slide), bag in zip(slides.items(), self.embedder(encoder)(items), strict=True):
            self.finish(name, self.store(encoder, slide.slide_id, bag))

    def embedder(self, encoder: str) -> Embedder:
        from hemil.encode import load_encoder

        folder, keep = self.plan.results.encoder(encoder), self.keeps_precision
        return load_encoder(folder, threads=self.threads, keep_precision=keep).embed_slides
