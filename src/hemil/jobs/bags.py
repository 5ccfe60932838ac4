"""Jobs that turn slides, or feature files made elsewhere, into bags."""

from dataclasses import replace

from hemil.errors import UnusableSlide
from hemil.jobs.plan import Job, Plan, product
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
        plan.finish(name, path, **facts, **bag.flaws)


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


def _in_slide_pixels(bag: Bag, mpp: float | None) -> Bag:
    """Bring coordinates that a file gives in microns into the frame of its slide."""
    if bag.coords is None or not (bag.mpp and bag.step and mpp):
        return bag
    scale = bag.mpp / mpp
    coords = (bag.coords * scale).round().astype(bag.coords.dtype)
    return replace(bag, coords=coords, step=bag.step * scale, mpp=mpp)


def import_features(plan: Plan, job: Job, threads: int) -> None:
    from hemil.encode.feature_files import import_features

    for slide, _ in plan.remaining(job, "bag", job.encoder):
        assert slide.features
        tiles = plan.made(product("tiles", slide.slide_id))
        bag: Bag | UnusableSlide
        try:
            bag = import_features(slide.features)
            bag = _in_slide_pixels(bag, tiles.facts["mpp"] if tiles else None)
        except UnusableSlide as error:
            bag = error
        _store(plan, job, slide.slide_id, bag)
