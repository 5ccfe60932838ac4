"""The methods paragraph, written from the study's settings and the saved model's own record."""

from typing import Any

import yaml

from hemil.cohort.words import counted
from hemil.config import AggregatorSettings, EncoderSettings
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.spec import Spec
from hemil.report.findings import Findings, n_patients
from hemil.report.words import listed
from hemil.store import read_json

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


def methods(findings: Findings) -> str:
    """Describe how the lead model was made and judged."""
    encoder = findings.config.encoders[0]
    aggregator = AggregatorSettings.model_validate(findings.saved_model["settings"])
    sentences = [
        _slides(findings),
        _splits(findings),
        "" if encoder.kind == "imported" else _tiles(findings),
        _encoder(findings, encoder),
        _aggregator(findings, aggregator),
        _training(aggregator),
        _decision(findings),
        _statistics(findings),
    ]
    return " ".join(filter(None, sentences))


def settings_text(findings: Findings) -> str:
    """Return the config as YAML, with its defaults filled in."""
    config = findings.config
    values = config.model_dump(mode="json", exclude={"results", "paper", "slides_per_job"})
    values["samples"] = [sheet.name for sheet in config.samples]
    values["encoders"] = [
        entry.model_dump(mode="json", exclude_defaults=entry.kind != "simsiam", exclude_none=True)
        for entry in config.encoders
    ]
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _slides(findings: Findings) -> str:
    labelled = [slide for slide in findings.used if slide.label is not None]
    n_excluded, n_unlabelled = len(findings.excluded), len(findings.used) - len(labelled)
    excluded = f", after excluding {n_excluded:,} that could not be used" if n_excluded else ""
    return (
        f"We analysed {counted(len(labelled), 'slide')} of "
        f"{counted(n_patients(labelled), 'patient')} with hemil{excluded}."
        + f" Another {counted(n_unlabelled, 'slide')} had no label." * bool(n_unlabelled)
        + " A slide with no patient id counted as its own patient." * (not findings.knows_patients)
    )


def _splits(findings: Findings) -> str:
    study, settings = findings.study, findings.config.evaluation
    n_training, n_val, n_test = (
        n_patients(slide for slide in findings.used if slide.split == split)
        for split in ("train", "val", "test")
    )
    test = (
        f"{counted(n_test, 'patient')} formed the test split"
        if n_test
        else "there was no test split"
    )
    validation = (
        f"in {study.n_folds} stratified folds"
        if study.n_folds > 1
        else f"with {n_val:,} more for validation"
    )
    return (
        f"Keeping each {settings.group_by}'s slides together, {test}, and training used "
        f"{counted(n_training, 'patient')}, {validation} (seed {settings.seed})."
    )


def _tiles(findings: Findings) -> str:
    tiles, mask = findings.config.tiles, findings.config.mask
    found = "Otsu's threshold" if mask.method == "otsu" else "colour, leaving out pen and glass"
    narrowed = ", within the sheet's regions" if any(s.mask for s in findings.used) else ""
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


def _encoder(findings: Findings, encoder: EncoderSettings) -> str:
    if encoder.kind == "imported":
        if findings.has_slide_vectors(encoder.name):
            return "Each slide's one vector, made elsewhere, was imported as a bag of one tile."
        return "Tile features were imported from files made elsewhere."
    # An encoder outlives small changes to the training set, so its own record is what counts.
    saved = read_json(findings.results.encoder(encoder.name) / "encoder.json")
    if encoder.kind == "saved":
        further = ", where SimSiam trained it without labels" * ("pretraining" in saved)
        return f"Tiles were embedded by an encoder of another study{further}."
    network = _network(encoder, saved, findings.config.tiles.size_px)
    if not isinstance(encoder, SimSiamSettings):
        return f"Tiles were embedded by {network}, with no further training."
    views = "turned grey"
    if encoder.stains:
        stains = " or ".join(STAINS[stain] for stain in encoder.stains)
        views = f"reduced to their {stains} ({findings.config.stains.method.title()}'s method)"
    seen = saved["pretraining"]
    anchor = ", held close to the starting network" if encoder.variant == "tuned" else ""
    anchor += " and then averaged with it" if anchor and encoder.is_dino else ""
    return (
        f"Tiles were embedded by {network}, trained further without labels by SimSiam "
        f"({encoder.variant} variant{anchor}) for {counted(encoder.epochs, 'epoch')} on "
        f"{seen['n_tiles']:,} tiles of {counted(len(seen['slide_ids']), 'training slide')}, "
        f"with some views {views}."
    )


def _links(findings: Findings, settings: AggregatorSettings) -> str:
    if settings.identity()["graph"] != "self" and not findings.saved_model["linked"]:
        return f"{GRAPHS['self']}, as the training slides had no tile positions"
    links = GRAPHS[settings.identity()["graph"]]
    if settings.identity()["graph"] != "self" and (
        number := findings.n_unplaced(findings.lead.encoder)
    ):
        links += f", except in {counted(number, 'slide')} with no tile positions"
    return links


def _aggregator(findings: Findings, settings: AggregatorSettings) -> str:
    what = AGGREGATORS.get(settings.kind, f"the class {settings.kind}")
    details = [f"{key} {value}" for key, value in settings.options.items()]
    if settings.kind == "gnn":
        details = [f"{settings.identity()['conv']} layers, {_links(findings, settings)}", *details]
    if settings.kind == "gat":
        links = _links(findings, settings)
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


def _decision(findings: Findings) -> str:
    ensemble = (
        "New slides were scored by the mean logits of the folds' models. "
        if findings.study.n_folds > 1
        else ""
    )
    call = findings.call.replace("A slide is", "A slide was")
    return f"{ensemble}Probabilities were calibrated on the validation predictions. {call}"


def _statistics(findings: Findings) -> str:
    study, n_models = findings.study, len(findings.models)
    text = (
        f"Intervals are 95%, from {findings.config.evaluation.bootstrap:,} Bayesian bootstrap "
        "resamples of the patients, widened for small samples."
    )
    if study.positive is None:
        text += " AUC is the mean of each class against the rest."
    if study.n_site_folds:
        text += (
            f" As {study.held_out} predicted the label, the aggregator was also cross-validated in "
            f"{study.n_site_folds} folds of whole {study.held_out}s."
        )
    if n_models > 1:
        text += (
            f" This model is the first of {n_models} that were configured; their AUCs were "
            "compared by DeLong's method, clustered by patient, with Holm's correction."
        )
    return text
