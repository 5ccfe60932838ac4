"""Jobs that download, build and pretrain encoders."""

from contextlib import nullcontext
from pathlib import Path

from hemil.config import EncoderSettings
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.engine.plan import Job, Plan, product
from hemil.errors import HemilError
from hemil.stages.common.seen import note_seen, read_seen, refuse_leak, seen_in
from hemil.stages.common.weights import describe_files, weights_of
from hemil.stages.listing import refuse_many_exclusions
from hemil.store import remove


def _places(plan: Plan, settings: EncoderSettings) -> tuple[str, Path, Path]:
    """Return the product of an entry's first weights, where its download waits, and its folder."""
    name, downloaded = weights_of(settings), plan.workspace(product("download", settings.name))
    if settings.pretrains:
        return name, downloaded, plan.workspace(name)
    return name, downloaded, plan.results.encoder(settings.name)


def fetch_encoder(plan: Plan, job: Job, threads: int) -> None:
    """Runs on the login node, so it loads no model. The ResNet50's weights are merely copied."""
    settings = plan.encoder(job.encoder)
    name, downloaded, folder = _places(plan, settings)
    if not plan.begin(name):
        return
    settings.download(downloaded, folder)
    if not settings.needs_build:
        plan.finish(name, folder)


def build_encoder(plan: Plan, job: Job, threads: int) -> None:
    from hemil.encode.watch import files_read

    settings = plan.encoder(job.encoder)
    name, downloaded, folder = _places(plan, settings)
    if not plan.begin(name):
        return
    with files_read(settings.kind) if settings.is_own else nullcontext(list[Path]()) as files:
        settings.build(downloaded, folder, plan.config.evaluation.seed)
    source = settings.folder
    if settings.is_saved and source and (seen := read_seen(source)):
        note_seen(folder, seen)
        # The other study may have trained it again since this run was planned.
        refuse_leak(plan, settings, folder)
    ours = (plan.results.state.absolute(), folder.absolute())
    files = [file for file in files if not any(map(file.is_relative_to, ours))]
    plan.finish(name, folder, files=describe_files(plan, files))
    remove(downloaded)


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
    settings = plan.encoder(job.encoder)
    assert isinstance(settings, SimSiamSettings)
    pretrain(
        settings,
        plan.workspace(product("weights", job.encoder)),
        results.encoder(job.encoder),
        pool,
        seed=plan.config.evaluation.seed,
        scratch=scratch,
        threads=threads,
        n_processes=max(1, torch.cuda.device_count()),
    )
    note_seen(results.encoder(job.encoder), seen_in(plan, slides))
    plan.finish(
        name,
        results.encoder(job.encoder),
        patients=sorted({slide.patient_id for slide in slides}),
        contents=[plan.content(slide.slide_id) for slide in slides],
        n_slides=len(job.slide_ids),
    )
    remove(scratch)
