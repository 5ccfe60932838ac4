"""Training one fold, from its slides to its folder."""

import logging
from pathlib import Path

import numpy as np
import torch

from hemil.cohort.classes import choose_positive
from hemil.config import AggregatorSettings
from hemil.device import pick_device
from hemil.errors import HemilError
from hemil.mil.aggregator import Aggregator, Examples
from hemil.mil.bags import MEMORY_BYTES, FoldBags
from hemil.mil.evidence import fit_anchors, log_odds
from hemil.mil.focal.scorer import FocalScorer
from hemil.mil.folds import RECORD_FILE, WEIGHTS_FILE, TrainingSlide, deal, halve
from hemil.mil.novelty import fit_novelty
from hemil.mil.selection import Selection, balanced_loss, macro_auc
from hemil.mil.trainer import Trainer, score
from hemil.mil.weights import write_tensors
from hemil.store import atomic, remove, write_json

logger = logging.getLogger(__name__)
ANCHOR_TILES = 256


def train_fold(
    settings: AggregatorSettings,
    train: list[TrainingSlide],
    val: list[TrainingSlide],
    classes: list[str],
    *,
    seed: int,
    out: Path,
    checkpoint: Path,
    positive: str | None = None,
    memory_bytes: int = MEMORY_BYTES,
) -> None:
    """Train on `train`, choose the epoch on `val`, and write the folder `out`.

    `checkpoint` is a folder that outlives a crash and is removed on success. Bags past
    `memory_bytes` are streamed from it. `positive` is the class that MIL-Score searches a slide
    for; by default it is told from the names.
    """
    train, val = (sorted(part, key=lambda slide: slide.slide_id) for part in (train, val))
    _check_slides(train, val, classes)
    positive = choose_positive(classes, positive)
    outputs = sorted(classes, key=lambda name: name == positive)
    labels = np.array([outputs.index(slide.label) for slide in train + val])
    train_rows, val_rows = np.split(np.arange(len(labels)), [len(train)])
    bags = FoldBags(
        train + val,
        len(train),
        settings,
        device=pick_device(),
        scratch=checkpoint / "bags",
        memory_bytes=memory_bytes,
    )

    torch.manual_seed(seed)
    network = settings.build(bags.scaler.n_outputs, len(classes))
    score(network.to(bags.device), bags[0])  # A user's class shows its faults before training.
    patients = [slide.patient_id for slide in train]
    network.fit(Examples(bags.__getitem__, labels[train_rows], patients), seed)
    if network.first_stage:
        _train_first_stage(network, settings, bags, labels, train, len(classes), seed, checkpoint)
    focal = next((m for m in network.modules() if isinstance(m, FocalScorer) and m.slope), None)
    focal_logits = np.stack([focal(bags[r]).logits.cpu() for r in val_rows]) if focal else None
    selection = Selection(settings, labels[val_rows], halve(val, train, seed), focal_logits)
    trainer = Trainer(network, settings, bags, labels, train_rows, seed)
    history = trainer.fit(val_rows, selection, checkpoint / "state.safetensors")
    logits = np.array(history.val_logits)
    chosen = selection.chosen(logits)
    mixed, shares = zip(*map(selection.mixed, logits), strict=True)
    share = shares[chosen]
    logger.info(f"{settings.name}: chose epoch {chosen + 1} of {len(logits)}")
    if focal:
        focal.share.fill_(share)
        logger.info(f"{settings.name}: the focal branch has a share of {share:.2f}")

    novelty = fit_novelty(bags.means[train_rows])
    tensors = {
        "network": network.state_dict(),
        "scaler": vars(bags.scaler),
        "novelty": vars(novelty),
        "evidence": {"anchors": _anchors(network, bags, labels, val_rows, share)},
    }
    record = {
        "outputs": outputs,
        "linked": bags.linked,
        "slide_ids": [slide.slide_id for slide in val],
        "labels": [slide.label for slide in val],
        "logits": selection.held_out(logits).tolist(),
        "novelty": novelty.distance(bags.means[val_rows]).tolist(),
        "history": [
            {
                "epoch": epoch + 1,
                "train_loss": loss,
                "val_loss": balanced_loss(mixed[epoch], selection.labels),
                "val_auc": macro_auc(mixed[epoch], selection.labels),
                "chosen": int(epoch == chosen),
            }
            for epoch, loss in enumerate(history.train_losses)
        ],
    }
    with atomic(out) as partial:
        write_tensors(partial / WEIGHTS_FILE, tensors)
        write_json(partial / RECORD_FILE, record)
    remove(checkpoint)


def _check_slides(train: list[TrainingSlide], val: list[TrainingSlide], classes: list[str]) -> None:
    if not train or not val:
        raise HemilError(
            f"A fold has {len(train)} training and {len(val)} validation slides, and needs both. "
            "Add slides, or lower `evaluation.folds`."
        )
    if shared := {slide.patient_id for slide in train} & {slide.patient_id for slide in val}:
        raise HemilError(
            f"Patient '{min(shared)}' is among both the training and the validation slides. "
            "Give all slides of a patient the same split."
        )
    for slide in train + val:
        if slide.label not in classes:
            raise HemilError(f"Slide '{slide.slide_id}' has '{slide.label}', not one of {classes}.")
    for absent in sorted(set(classes) - {slide.label for slide in train}):
        logger.warning(f"This fold has no training slide of class '{absent}', and cannot learn it.")


def _train_first_stage(
    network: Aggregator,
    settings: AggregatorSettings,
    bags: FoldBags,
    labels: np.ndarray,
    train: list[TrainingSlide],
    n_classes: int,
    seed: int,
    checkpoint: Path,
) -> None:
    """Train `network.stage`, choosing its epoch on a fifth of the training patients.

    The fold's own validation slides must have no say, or they would be flattered.
    """
    # As published, each stage has an optimiser of its own.
    shared = {"recipe", "epochs"} if settings.recipe == "paper" else None
    keys = settings.model_dump(include=shared)
    keys.update(kind=network.first_stage, options={})
    own = AggregatorSettings.model_validate(keys)
    parts = deal([slide.patient_id for slide in train], [slide.label for slide in train], 5, seed)
    val_rows = np.flatnonzero(parts == 0)
    train_rows = np.flatnonzero(parts > 0) if parts.any() else val_rows
    selection = Selection(own, labels[val_rows], halve([train[i] for i in val_rows], train, seed))
    stage = own.build(bags.scaler.n_outputs, n_classes)
    trainer = Trainer(stage, own, bags, labels, train_rows, seed)
    trainer.fit(val_rows, selection, checkpoint / "stage.safetensors")
    network.get_submodule("stage").load_state_dict(stage.state_dict())


def _anchors(
    network: Aggregator, bags: FoldBags, labels: np.ndarray, rows: np.ndarray, focal_share: float
) -> np.ndarray:
    rng, samples, peaks = np.random.default_rng(0), [], []
    for row in rows:
        tile_logits = score(network, bags[row]).tile_logits.numpy()
        samples.append(rng.permutation(tile_logits)[:ANCHOR_TILES])
        peaks.append(log_odds(tile_logits).max(0))
    return fit_anchors(samples, np.stack(peaks), labels[rows], focal_share)
