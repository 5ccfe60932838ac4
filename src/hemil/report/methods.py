"""The methods paragraph, written from the study's settings and the saved model's own record."""

from typing import Any

import yaml

from hemil.cohort.words import counted
from hemil.config import AggregatorSettings, Config, EncoderSettings
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.spec import Spec
from hemil.report.evaluation import Evaluation, size
from hemil.store import read_json
from hemil.wording import listed

FOCAL = (
    "mixed, where the training patients showed a focal signal, with the top score of a kernel "
    "classifier of mined tiles, in a share set on the validation patients, training ending "
    "early where that share prevailed"
)
AGGREGATORS = {
    "gat": "a graph attention network",
    "gnn": "a graph network with gated attention pooling",
    "linear": "a regularised logistic regression on the tiles' mean",
    "mean": "a classifier of the tiles' mean",
    "max": "a classifier of each feature's maximum over the tiles",
    "mil-score": "the score of the highest tile (MIL-Score)",
    "mil-rnn": "a recurrent network over the highest tiles (MIL-RNN)",
    "abmil": "gated attention pooling (ABMIL)",
    "clam-sb": "single-branch CLAM",
    "clam-mb": "multi-branch CLAM",
    "dsmil": "DSMIL",
    "transmil": "TransMIL",
}
GRAPHS = {
    "grid": "linking each tile to its neighbours",
    "self": "linking each tile to itself alone",
    "shuffled": "linking each tile to random tiles",
}
FEATURES = {
    "raw": "Features were",
    "standardised": "Features were standardised and",
    "filtered": "Features were scaled to damp what shifts whole slides, and",
}
OPTIMISERS = {"lookahead": "RAdam with Lookahead", "adam": "Adam", "sgd": "SGD with momentum"}
STAINS = {"h": "haematoxylin", "e": "eosin"}


def methods(evaluation: Evaluation) -> str:
    """Describe how the lead model was made and judged. Counts are those of the tables."""
    encoder = next(e for e in evaluation.config.encoders if e.name == evaluation.lead.encoder)
    aggregator = AggregatorSettings.model_validate(_saved(evaluation)["settings"])
    ensemble = "New slides were scored by the mean output of the folds' models."
    sentences = [
        _slides(evaluation),
        "A saved model was applied to them, and nothing was fitted or chosen on them."
        if evaluation.is_external
        else _splits(evaluation),
        _tiles(evaluation) if encoder.reads_slides else "",
        "" if evaluation.is_external else _encoder(evaluation, encoder),
        _aggregator(evaluation, aggregator),
        _training(aggregator),
        ensemble * (evaluation.study.n_folds > 1),
        evaluation.figures.methods(evaluation.calibration, evaluation.coverage),
        _statistics(evaluation),
    ]
    return " ".join(filter(None, sentences))


def _saved(evaluation: Evaluation) -> dict[str, Any]:
    return read_json(evaluation.results.model(*evaluation.lead) / "model.json")


def settings_text(config: Config) -> str:
    """Return the config as YAML, with its defaults filled in."""
    values = config.model_dump(mode="json", exclude={"results", "paper", "slides_per_job", "cache"})
    values["samples"] = [sheet.name for sheet in config.samples]
    values["encoders"] = [
        entry.model_dump(mode="json", exclude_defaults=not entry.pretrains, exclude_none=True)
        for entry in config.encoders
    ]
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _slides(evaluation: Evaluation) -> str:
    labelled = evaluation.labelled(evaluation.used)
    n_excluded = len(evaluation.quality.excluded)
    n_unlabelled = len(evaluation.used) - len(labelled)
    excluded = f", after excluding {n_excluded:,} that could not be used" if n_excluded else ""
    return (
        f"We analysed {size(labelled)} with hemil{excluded}."
        + f" Another {counted(n_unlabelled, 'slide')} had no outcome." * bool(n_unlabelled)
        + " A slide with no patient id counted as its own patient."
        * (not evaluation.knows_patients)
    )


def _splits(evaluation: Evaluation) -> str:
    settings, slides, n_folds = (
        evaluation.config.evaluation,
        evaluation.used,
        evaluation.study.n_folds,
    )
    training, val, test = (slides[slides["split"] == split] for split in ("train", "val", "test"))
    tested = f"the test split had {size(test)}" if len(test) else "there was no test split"
    validation = f"in {n_folds} folds" if n_folds > 1 else f"with {size(val)} for validation"
    return (
        f"Keeping each {settings.group_by}'s slides together, {tested}, and training used "
        f"{size(training)}, {validation} (seed {settings.seed})."
    )


def _tiles(evaluation: Evaluation) -> str:
    tiles, mask = evaluation.config.tiles, evaluation.config.mask
    found = "Otsu's threshold" if mask.method == "otsu" else "colour, leaving out pen and glass"
    narrowed = (
        ", within the sheet's regions" if any(s.mask for s in evaluation.quality.used) else ""
    )
    checked = " Tiles that showed bare glass or mostly ink at full resolution were left out."
    return (
        f"Tissue was found by {found}{narrowed}, and cut into tiles of {tiles.size_px} pixels at "
        f"{tiles.mpp:g} µm a pixel, each at least {mask.min_tissue:.0%} tissue."
        + checked
        * mask.checks_tiles
    )


def _network(encoder: EncoderSettings, saved: dict[str, Any], tile_px: int) -> str:
    if layers := saved["layers"]:
        weights = "ImageNet" if encoder.source == "imagenet" else "random"
        pooled = f"layer{'s' * (len(layers) > 1)} {listed(map(str, layers))}"
        return f"a ResNet50 with {weights} weights, pooled at {pooled}"
    if encoder.is_dino:
        spec = Spec.model_validate(saved)
        return (
            f"a ViT-S/16 with DINO's ImageNet weights (Caron et al. 2021) at "
            f"{spec.side_px(tile_px)} pixels, pooled ({spec.pooling}) at blocks "
            f"{listed(map(str, spec.blocks))}"
        )
    folder, spec = encoder.folder, Spec.model_validate(saved)
    name = getattr(encoder, "recipe", None) or (folder.name if folder else encoder.source)
    share = (spec.input_px or 1) / (spec.resize_px or 1)
    crop = f", cut from the central {share:.0%} of a tile's side" * (share < 1)
    return f"the pretrained model {name} at {spec.side_px(tile_px)} pixels{crop}"


def _encoder(evaluation: Evaluation, encoder: EncoderSettings) -> str:
    if not encoder.reads_slides:
        if evaluation.quality.has_slide_vectors(encoder.name):
            return "Each slide's one vector, made elsewhere, was imported as a bag of one tile."
        return "Tile features were imported from files made elsewhere."
    # An encoder outlives small changes to the training set, so its own record is what counts.
    saved = read_json(evaluation.results.encoder(encoder.name) / "encoder.json")
    if encoder.is_saved:
        further = ", where SimSiam trained it without labels" * ("pretraining" in saved)
        return f"Tiles were embedded by an encoder of another study{further}."
    network = _network(encoder, saved, evaluation.config.tiles.size_px)
    if not isinstance(encoder, SimSiamSettings):
        return f"Tiles were embedded by {network}, with no further training."
    views = "turned grey"
    if encoder.stains:
        stains = " or ".join(STAINS[stain] for stain in encoder.stains)
        views = f"reduced to their {stains} ({evaluation.config.stains.method.title()}'s method)"
    seen = saved["pretraining"]
    anchor = ", held close to the starting network" if encoder.variant == "tuned" else ""
    anchor += " and then averaged with it" if anchor and encoder.is_dino else ""
    return (
        f"Tiles were embedded by {network}, trained further without labels by SimSiam "
        f"({encoder.variant} variant{anchor}) for {counted(encoder.epochs, 'epoch')} on "
        f"{seen['n_tiles']:,} tiles of {counted(len(seen['slide_ids']), 'training slide')}, "
        f"with some views {views}."
    )


def _links(evaluation: Evaluation, settings: AggregatorSettings) -> str:
    if settings.identity()["graph"] != "self" and not _saved(evaluation)["linked"]:
        return f"{GRAPHS['self']}, as the training slides had no tile positions"
    links = GRAPHS[settings.identity()["graph"]]
    if settings.identity()["graph"] != "self" and (
        number := evaluation.quality.n_unplaced(evaluation.lead.encoder)
    ):
        links += f", except in {counted(number, 'slide')} with no tile positions"
    return links


def _aggregator(evaluation: Evaluation, settings: AggregatorSettings) -> str:
    what = AGGREGATORS.get(settings.kind, f"the class {settings.kind}")
    details = [f"{key} {value}" for key, value in settings.options.items()]
    if settings.kind == "gnn":
        details = [
            f"{settings.identity()['conv']} layers, {_links(evaluation, settings)}",
            *details,
        ]
    if settings.kind == "gat":
        links = _links(evaluation, settings)
        printed = settings.options.get("printed", settings.recipe == "paper")
        layers = "two graph layers" if printed else "two residual graph layers"
        focal = not printed and settings.options.get("focal", True)
        details = [
            f"{layers}, {links}",
            f"{settings.identity()['reduction']} gates",
            f"{settings.identity()['pooling']} pooling",
            *([] if printed else ["each tile also trained on its slide's label"]),
            *([FOCAL] if focal else []),
            *details,
        ]
    detail = f" ({'; '.join(details)})" if details else ""
    return f"{FEATURES[settings.features]} aggregated by {what}{detail}."


def _training(settings: AggregatorSettings) -> str:
    if settings.kind == "linear":
        return "Its penalty was chosen by cross-validation within each fold's training patients."
    rate = f"learning rate {settings.learning_rate:g}"
    if settings.final_learning_rate is not None:
        rate += f" falling to {settings.final_learning_rate:g}"
    balance = ", drawing classes equally often" if settings.balance else ""
    sample = f", about {settings.max_tiles} tiles of each" if settings.max_tiles else ""
    least = f"at least {settings.min_epochs}; " if settings.min_epochs else ""
    stop = "" if settings.patience is None else f" ({least}patience {settings.patience})"
    warmup = f", after the first {settings.warmup_epochs}," if settings.warmup_epochs else ""
    weights = "averaged weights" if settings.average else "weights"
    return (
        f"It was trained on slide labels alone by {OPTIMISERS[settings.optimizer]} ({rate}, "
        f"weight decay {settings.weight_decay:g}, {counted(settings.bags_per_step, 'slide')} a "
        f"step{sample}) for up to {counted(settings.epochs, 'epoch')}{stop}{balance}, keeping the "
        f"{weights} of the epoch{warmup} with the least class-balanced validation loss. Each half "
        "of the validation patients was scored at the epoch that the other half would have chosen."
    )


def _statistics(evaluation: Evaluation) -> str:
    study, config, n_models = evaluation.study, evaluation.config, len(evaluation.models)
    text = (
        f"Results are by {evaluation.level}. Intervals are 95%, from "
        f"{config.evaluation.bootstrap:,} Bayesian bootstrap resamples of the patients, widened "
        "for small samples."
    )
    if study.n_site_folds:
        text += (
            f" As {study.held_out} predicted the outcome, the aggregator was also cross-validated "
            f"in {study.n_site_folds} folds of whole {study.held_out}s."
        )
    if n_models > 1:
        text += (
            f" This model is the first of {n_models} that were configured; they were compared on "
            "the same cases, clustered by patient, with Holm's correction."
        )
    if covariates := getattr(config, "covariates", []):
        text += (
            f" A clinical model of {listed(covariates, 30)} was fitted on the training "
            "patients, and combined with the image's score on out-of-fold predictions."
        )
    return text
