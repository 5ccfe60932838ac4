"""The methods paragraph, written from the study's settings and the saved model's own record."""

from typing import Any

import yaml

from hemil.config import Config, EncoderSettings
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.spec import Spec
from hemil.mil import describe_model
from hemil.report.evaluation import Evaluation, size
from hemil.store import read_json
from hemil.wording import counted, listed

STAINS = {"h": "haematoxylin", "e": "eosin"}


def methods(evaluation: Evaluation) -> str:
    """Describe how the lead model was made and judged. Counts are those of the tables."""
    encoder = next(e for e in evaluation.config.encoders if e.name == evaluation.lead.encoder)
    sentences = [
        _slides(evaluation),
        "A saved model was applied to them, and nothing was fitted or chosen on them."
        if evaluation.is_external
        else _splits(evaluation),
        _tiles(evaluation) if encoder.reads_slides else "",
        "" if evaluation.is_external else _encoder(evaluation, encoder),
        _model(evaluation),
        evaluation.figures.methods(evaluation.calibration, evaluation.coverage),
        _statistics(evaluation),
    ]
    return " ".join(filter(None, sentences))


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
        merged = f", with tokens averaged two by two after block {spec.merge_after}"
        merged *= bool(spec.merge_after)
        return (
            f"a ViT-S/16 with DINO's ImageNet weights (Caron et al. 2021) at "
            f"{spec.side_px(tile_px)} pixels, pooled ({spec.pooling}) at blocks "
            f"{listed(map(str, spec.blocks))}{merged}{', in int8' * (spec.precision == 'int8')}"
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


def _model(evaluation: Evaluation) -> str:
    folder = evaluation.results.model(*evaluation.lead)
    text = describe_model(folder)
    n_unplaced = evaluation.quality.n_unplaced(evaluation.lead.encoder)
    if n_unplaced and read_json(folder / "model.json")["linked"]:
        text += f" {counted(n_unplaced, 'slide')} had no tile positions, and so no graph."
    if evaluation.study.n_folds > 1:
        text += " New slides were scored by the mean output of the folds' models."
    if evaluation.has_refit:
        text += " One more model was fitted on all labelled patients; no figure here is its own."
    return text


def _statistics(evaluation: Evaluation) -> str:
    study, config, n_models = evaluation.study, evaluation.config, len(evaluation.models)
    level = {"slide": "slide", "patient": "patient, averaging the predictions of their slides"}
    text = (
        f"Results are by {level[evaluation.level]}. Intervals are 95%, from "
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
    if covariates := evaluation.covariates:
        text += (
            f" A clinical model of {listed(covariates, 30)} was fitted on the training "
            "patients, and combined with the image's score on out-of-fold predictions."
        )
    return text
