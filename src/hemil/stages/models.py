"""Jobs that train aggregators and predict with them."""

from pathlib import Path

from hemil import mil
from hemil.cohort.study import SlideRow
from hemil.engine.plan import Job, Plan, product
from hemil.errors import HemilError
from hemil.slide import COLOUR_RULE
from hemil.stages.common.mixtures import feature_source, tile_side
from hemil.stages.listing import refuse_many_exclusions
from hemil.store import read_bag, remove, write_json, write_prediction


def _usable(
    plan: Plan, job: Job, slides: list[SlideRow], without: list[str]
) -> list[mil.TrainingSlide]:
    usable = [
        mil.TrainingSlide(
            slide.slide_id,
            slide.group_id,
            slide.label,
            slide.site,
            plan.results.bag(job.encoder, slide.slide_id),
        )
        for slide in slides
        if slide.label and product("bag", job.encoder, slide.slide_id) not in without
    ]
    if lost := {slide.label for slide in slides} - {str(slide.outcome) for slide in usable}:
        raise HemilError(
            f"Exclusions leave a part of {job.fold} with no slide of class '{lost.pop()}'. "
            "Mend the slides that slides.tsv lists, add more, or lower `evaluation.folds`."
        )
    return usable


def train_fold(plan: Plan, job: Job, threads: int) -> None:
    name = product("fold", job.encoder, job.aggregator, job.fold)
    if not plan.begin(name):
        return
    refuse_many_exclusions(plan)
    # Of all slides: a test cohort that does not fit should not wait for training to say so.
    feature_source(plan, job.encoder, plan.slides)
    tile_side(plan, job.encoder, plan.slides)
    without = plan.excluded(product("bag", job.encoder, slide_id) for slide_id in job.slide_ids)
    train, val = (_usable(plan, job, slides, without) for slides in plan.fold_slides(job.fold))
    checkpoint = plan.checkpoint(name, without)
    mil.train_fold(
        plan.aggregator(job.aggregator),
        plan.study.task,
        train,
        val,
        seed=plan.config.evaluation.seed * 100 + int(job.fold.split("-")[1]),
        out=plan.workspace(name),
        checkpoint=checkpoint,
    )
    plan.finish(name, plan.workspace(name), without=without)
    remove(checkpoint)


def save_model(plan: Plan, job: Job, threads: int) -> None:
    """Join the folds into a model folder, and keep their out-of-fold predictions."""
    name, study = product("model", job.encoder, job.aggregator), plan.study
    if not plan.begin(name):
        return
    folds: dict[str, list[Path]] = {
        scheme: [
            plan.workspace(product("fold", job.encoder, job.aggregator, fold))
            for fold in plan.folds(scheme)
        ]
        for scheme in ("fold", "site_fold")
    }
    training = [slide.slide_id for slide in study.slides if slide.is_training]
    is_imported = plan.encoder(job.encoder).kind == "imported"
    folder = plan.results.model(job.encoder, job.aggregator)
    mil.save_model(
        folds["fold"],
        folder,
        settings=plan.aggregator(job.aggregator),
        task=study.task,
        evaluation=plan.config.evaluation,
        encoder_name=job.encoder,
        encoder=None if is_imported else plan.results.encoder(job.encoder),
        tiles=plan.config.tiles,
        mask=plan.config.mask,
        colour_rule=COLOUR_RULE,
        feature_source=feature_source(plan, job.encoder, training),
        tile_um=tile_side(plan, job.encoder, training),
    )
    for scheme, members in folds.items():
        rows = []
        if members:
            fitted = mil.calibrate(members, study.task, plan.config.evaluation)
            ids, numbers, outputs = mil.out_of_fold(members, study.task)
            for slide_id, fold, p in zip(ids, numbers, fitted.scores(outputs), strict=True):
                rows += [
                    [slide_id, fold, fitted.row(p)["predicted"], p.tolist(), fitted.describe()]
                ]
        write_json(plan.workspace(name) / f"{scheme}.json", sorted(rows))
    plan.finish(name, folder, plan.workspace(name))


def predict_slides(plan: Plan, job: Job, threads: int) -> None:
    model = mil.load_model(plan.results.model(job.encoder, job.aggregator))
    feature_source(plan, job.encoder, job.slide_ids, model.feature_source)
    if model.tile_um:
        tile_side(plan, job.encoder, job.slide_ids, model.tile_um)
    for slide, name in plan.remaining(job, "scores", job.encoder, job.aggregator):
        path = plan.results.scores(job.encoder, job.aggregator, slide.slide_id)
        if without := plan.excluded([product("bag", job.encoder, slide.slide_id)]):
            remove(path)
        else:
            bag = read_bag(plan.results.bag(job.encoder, slide.slide_id))
            try:
                write_prediction(path, model.predict(bag))
            except HemilError as error:
                raise HemilError(f"Slide '{slide.slide_id}' ({slide.place}): {error}") from error
        plan.finish(name, path, without=without, excluded="It has no bag." if without else None)
