"""Jobs that turn slides, or feature files made elsewhere, into bags."""

from dataclasses import replace

from hemil.cohort.study import SlideRow
from hemil.engine.plan import Job, Plan, product
from hemil.errors import UnusableSlide
from hemil.progress import Progress
from hemil.slide import read_grid
from hemil.store import Bag, remove, write_bag


def _store(plan: Plan, job: Job, slide_id: str, bag: Bag | UnusableSlide) -> None:
    name, path = product("bag", job.encoder, slide_id), plan.results.bag(job.encoder, slide_id)
    if isinstance(bag, UnusableSlide):
        remove(path)
        plan.finish(name, excluded=str(bag))
    else:
        write_bag(path, replace(bag, encoder=job.encoder))
        facts = {"n_tiles": len(bag.features), "mpp": bag.mpp, "source": bag.encoder}
        plan.finish(name, path, **facts, step=bag.step, tile_um=bag.tile_um, **bag.flaws)


def embed_slides(plan: Plan, job: Job, threads: int) -> None:
    from hemil.encode import SlideTiles, load_encoder

    slides = []
    for slide, _ in plan.remaining(job, "bag", job.encoder):
        if reason := plan.need(product("tiles", slide.slide_id)).excluded:
            _store(plan, job, slide.slide_id, UnusableSlide(reason))
        else:
            slides.append(slide)
    if not slides:
        return
    encoder = load_encoder(plan.results.encoder(job.encoder), threads=threads)
    items = (
        SlideTiles(slide.path, slide.mpp, read_grid(plan.results, slide.slide_id))
        for slide in slides
        if slide.path
    )
    progress = Progress(f"{job.rule} {job.name}", len(slides), "slides")
    for slide, bag in zip(slides, encoder.embed_slides(items), strict=True):
        _store(plan, job, slide.slide_id, bag)
        progress.advance()


def imported_bag(plan: Plan, slide: SlideRow) -> Bag:
    from hemil.encode.feature_files import import_features

    assert slide.features
    tiles = plan.made(product("tiles", slide.slide_id))
    return import_features(slide.features, slide.mpp or (tiles.facts["mpp"] if tiles else None))


def import_features(plan: Plan, job: Job, threads: int) -> None:
    for slide, _ in plan.remaining(job, "bag", job.encoder):
        bag: Bag | UnusableSlide
        try:
            bag = imported_bag(plan, slide)
        except UnusableSlide as error:
            bag = error
        _store(plan, job, slide.slide_id, bag)
