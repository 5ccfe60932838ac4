"""Jobs that fetch and pretrain encoders."""

from hemil.errors import HemilError
from hemil.jobs.listing import refuse_many_exclusions
from hemil.jobs.plan import Job, Plan, product
from hemil.store import remove


def fetch_encoder(plan: Plan, job: Job, threads: int) -> None:
    from hemil.encode import fetch_encoder

    settings = plan.encoder(job.encoder)
    if settings.kind == "simsiam":
        name = product("weights", job.encoder)
        folder = plan.workspace(name)
    else:
        name, folder = product("encoder", job.encoder), plan.results.encoder(job.encoder)
    if plan.begin(name):
        fetch_encoder(settings, folder, plan.config.evaluation.seed)
        plan.finish(name, folder)


def pretrain_encoder(plan: Plan, job: Job, threads: int) -> None:
    import torch

    from hemil.encode.simsiam import PoolSlide, pretrain
    from hemil.slide import read_grid, read_stains

    name, results = product("encoder", job.encoder), plan.results
    if not plan.begin(name):
        return
    refuse_many_exclusions(plan)
    stains = {slide_id: product("stains", slide_id) for slide_id in job.slide_ids}
    slides = [plan.slides[i] for i in job.slide_ids if not plan.need(stains[i]).excluded]
    if not slides:
        raise HemilError(
            f"Encoder '{job.encoder}' learns from training slides, and there is no usable one. "
            "Add some to the sheet, or use `encoders: [dino-small]`."
        )
    pool = [
        PoolSlide(
            slide.slide_id,
            slide.path,
            slide.mpp,
            read_grid(results, slide.slide_id),
            read_stains(results.stains(slide.slide_id)),
        )
        for slide in slides
        if slide.path
    ]
    scratch = plan.checkpoint(name, [plan.keys[product("tiles", s.slide_id)] for s in slides])
    pretrain(
        plan.encoder(job.encoder),
        plan.workspace(product("weights", job.encoder)),
        results.encoder(job.encoder),
        pool,
        seed=plan.config.evaluation.seed,
        scratch=scratch,
        threads=threads,
        n_processes=max(1, torch.cuda.device_count()),
    )
    plan.finish(
        name,
        results.encoder(job.encoder),
        patients=sorted({slide.patient_id for slide in slides}),
        contents=[plan.content(slide.slide_id) for slide in slides],
        n_slides=len(job.slide_ids),
    )
    remove(scratch)
