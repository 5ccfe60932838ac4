"""Jobs that find each slide's tissue, tiles and stains."""

from hemil.engine.plan import Job, Plan, product
from hemil.errors import UnusableSlide
from hemil.slide import prepare_slide, prepare_stains
from hemil.store import remove


def tile_slides(plan: Plan, job: Job, threads: int) -> None:
    config, results = plan.config, plan.results
    for slide, name in plan.remaining(job, "tiles"):
        assert slide.path
        record = prepare_slide(
            slide.path,
            slide.slide_id,
            results,
            tiles=config.tiles,
            mask=config.mask,
            mpp=slide.mpp,
            region=slide.mask,
        )
        files = (results.record, results.mask, results.overview, results.tiles)
        plan.finish(
            name,
            *(file(slide.slide_id) for file in files),
            excluded=record.reason if record.status == "excluded" else None,
            mpp=record.mpp,
            n_tiles=record.n_tiles,
        )


def fit_stains(plan: Plan, job: Job, threads: int) -> None:
    for slide, name in plan.remaining(job, "stains"):
        assert slide.path
        path = plan.results.stains(slide.slide_id)
        remove(path)
        excluded = plan.need(product("tiles", slide.slide_id)).excluded
        if not excluded:
            try:
                settings = plan.config.stains
                prepare_stains(slide.path, slide.slide_id, plan.results, settings, slide.mpp)
            except UnusableSlide as error:
                excluded = str(error)
        plan.finish(name, path, excluded=excluded)
