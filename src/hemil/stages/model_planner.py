"""The second half of planning: from bags to models, predictions and the study's tables."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

from hemil.cohort.study import SlideRow
from hemil.config.aggregators import KINDS
from hemil.engine.fingerprints import digest
from hemil.engine.plan import FILE_COLUMNS, product
from hemil.engine.scheduling import LIGHT_JOB_FACTOR, Schedule
from hemil.errors import HemilError
from hemil.stages.summaries import summary_paths
from hemil.store.ledger import Ledger, Origin


def _own_code(kind: str) -> str | None:
    """Fingerprint the module of a user's own aggregator, so that editing it trains it again."""
    if kind in KINDS:
        return None
    try:
        module = find_spec(kind.partition(":")[0])
    except ModuleNotFoundError:
        module = None
    if module is None or module.origin is None:
        raise HemilError(
            f"The module of aggregator '{kind}' is not found. Install it, or add its folder to "
            "PYTHONPATH."
        )
    return digest(Path(module.origin).read_bytes().hex())


def plan_model(schedule: Schedule, encoder: str, aggregator: str) -> None:
    plan = schedule.plan
    entry = plan.aggregator(aggregator)
    settings = entry.identity() | {"code": _own_code(entry.kind)}
    names = {"encoder": encoder, "aggregator": aggregator}

    def describe(slides: list[SlideRow]) -> list[tuple[str | None, ...]]:
        return [
            (plan.keys[product("bag", encoder, s.slide_id)], s.group_id, s.label, s.site)
            for s in slides
        ]

    folds = []
    for fold in plan.folds("fold") + plan.folds("site_fold"):
        train, val = plan.fold_slides(fold)
        name = product("fold", encoder, aggregator, fold)
        folds.append(name)
        data = (describe(train), describe(val), plan.study.classes, plan.study.positive)
        if schedule.is_due(name, settings, plan.config.evaluation.seed, data):
            schedule.add(
                "train_fold",
                f"{encoder}/{aggregator}/{fold}",
                makes=[name],
                uses=[product("listing", "embeddings")],
                slide_ids=[slide.slide_id for slide in train + val],
                fold=fold,
                **names,
            )
    model = product("model", encoder, aggregator)
    if schedule.is_due(model, [*map(schedule.identity, folds)], plan.config.evaluation.call):
        schedule.add(
            "save_model",
            f"{encoder}/{aggregator}",
            makes=[model],
            uses=[*folds, product("listing", "embeddings")],
            **names,
        )


def plan_predictions(schedule: Schedule, encoder: str, aggregator: str, cores: int) -> None:
    plan, model = schedule.plan, product("model", encoder, aggregator)
    bag = partial(product, "bag", encoder)
    scores = partial(product, "scores", encoder, aggregator)
    heatmap = partial(product, "heatmap", encoder, aggregator)
    to_predict, to_draw = [], []
    for slide_id, slide in plan.slides.items():
        if slide.is_training:
            continue
        if schedule.is_due(scores(slide_id), plan.keys[model], plan.keys[bag(slide_id)]):
            to_predict.append(slide_id)
        if slide.path and schedule.is_due(heatmap(slide_id), plan.keys[scores(slide_id)]):
            to_draw.append(slide_id)
    add = partial(
        schedule.add_batches,
        prefix=f"{encoder}/{aggregator}/",
        per_job=plan.config.slides_per_job * LIGHT_JOB_FACTOR,
        encoder=encoder,
        aggregator=aggregator,
    )
    add("predict_slides", slide_ids=to_predict, makes=scores, uses=lambda i: [model, bag(i)])
    add(
        "draw_heatmaps",
        slide_ids=to_draw,
        makes=heatmap,
        uses=lambda i: [scores(i), product("tiles", i)],
        workers=cores,
    )


def plan_summaries(schedule: Schedule) -> None:
    """Plan the file that the tables and the report follow from, by ordinary Snakemake rules."""
    plan = schedule.plan
    rows = [
        [value for column, value in vars(slide).items() if column not in (*FILE_COLUMNS, "place")]
        for slide in plan.study.slides
    ]
    settings = plan.config.model_dump(mode="json", exclude={"samples", "slides_per_job", "results"})
    summaries = [plan.results.root / "splits.tsv", *summary_paths(plan)]
    ledger = Ledger(plan.results.root)
    is_whole = not plan.jobs and all(
        path.exists() and ledger.origin(path) is not Origin.CUT_SHORT for path in summaries
    )
    inputs = (dict(plan.keys), plan.fingerprints, rows, settings)
    if schedule.is_due("ready", *inputs, keep=lambda _: is_whole):
        jobs = set(plan.jobs) - {plan.receipt("list_slides", "tiles")}
        plan.ready = schedule.add("gather_results", "ready", after=jobs)
    else:
        plan.ready = schedule.stamps["ready"].facts["file"]
