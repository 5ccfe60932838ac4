"""Training one fold, from its slides to its folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median_high

import numpy as np
import torch

from hemil.cohort.sites import site_decides
from hemil.config import AggregatorSettings
from hemil.device import pick_device
from hemil.errors import HemilError
from hemil.mil.aggregator import Aggregator, Examples
from hemil.mil.bags import MEMORY_BYTES, BagCache, FoldBags
from hemil.mil.evidence import fit_anchors
from hemil.mil.focal.scorer import FocalScorer
from hemil.mil.folds import RECORD_FILE, WEIGHTS_FILE, TrainingSlide, halve, partition
from hemil.mil.moments import fit_moments
from hemil.mil.novelty import fit_novelty
from hemil.mil.scoring import fit_without_steps, score
from hemil.mil.selection import ALL, FOCAL, Selection, ridge_mixing
from hemil.mil.trainer import Trainer
from hemil.mil.weights import write_tensors
from hemil.outcomes import Task
from hemil.outcomes.loss import Labels, loss_of
from hemil.outcomes.patients import patient_weights
from hemil.store import atomic, read_json, remove, write_json

logger = logging.getLogger(__name__)
REFIT_ANCHOR_SLIDES = 128


def train_fold(
    settings: AggregatorSettings,
    task: Task,
    train: list[TrainingSlide],
    val: list[TrainingSlide],
    *,
    seed: int,
    out: Path,
    checkpoint: Path,
    bags: BagCache | None = None,
    like: Sequence[Path] = (),
    memory_bytes: int = MEMORY_BYTES,
) -> None:
    """Train on `train`, choose the epoch on `val`, and write the folder `out`.

    To refit on all slides, give no `val`: the trained folds in `like` then set the epochs.
    `checkpoint` is a folder that outlives a crash and is removed on success. Bags past
    `memory_bytes` are streamed from it.
    """
    train, val = (sorted(part, key=lambda slide: slide.slide_id) for part in (train, val))
    _check_slides(train, val, is_refit=bool(like))
    slides = train + val
    train_rows, val_rows = np.split(np.arange(len(slides)), [len(train)])
    if like:  # Some training slides set the scale of the tile scores, and nothing else.
        val_rows = np.random.default_rng(seed).permutation(train_rows)[:REFIT_ANCHOR_SLIDES]
    y = task.encode([slide.outcome for slide in slides])
    patients = np.array([slide.patient_id for slide in slides])
    weights = patient_weights(patients)
    loss = loss_of(task)(task, y[train_rows], weights[train_rows])
    labels = Labels(loss.label(y), patients, weights)
    if loss.has_classes:
        for absent in np.setdiff1d(labels.values, labels.values[train_rows]):
            logger.warning(f"This fold has no training slide of class '{loss.readout[absent]}'.")
    strata, cache, device = loss.strata(labels), bags or BagCache(0), pick_device()
    prepared = FoldBags(
        slides,
        strata[train_rows],
        settings,
        cache=cache,
        device=device,
        scratch=checkpoint / "bags",
        memory_bytes=memory_bytes,
    )
    examples = Examples(prepared.__getitem__, labels[train_rows], loss)

    torch.manual_seed(seed)
    network = settings.build(prepared.scaler.n_outputs, loss.n_logits).to(device)
    score(network, prepared.on_cpu(0), device)  # A user's class shows its faults before training.
    if not (loss.has_classes or network.any_target or type(network).loss is Aggregator.loss):
        raise HemilError(
            f"The aggregator '{settings.name}' has a `loss` of its own, which is for classes, and "
            f"'{task.name}' is a {task.kind} target. Compute it with `self.criterion(logits, "
            "label)` and set `any_target = True`, or remove the aggregator."
        )
    fit_without_steps(network, examples, prepared, seed)
    if network.first_stage:
        _train_first_stage(network, settings, prepared, examples, train, seed, checkpoint)
    focal = next((m for m in network.modules() if isinstance(m, FocalScorer) and m.slope), None)
    name, branch, moments = None, [], None
    if focal:
        name, branch = "focal", [score(focal, prepared.on_cpu(row), device) for row in val_rows]
    # A model of the whole slide would learn the hospital, and do worse on a new one.
    elif settings.ridge and not site_decides(
        task, ((s.patient_id, s.site, s.outcome) for s in train)
    ):
        name, moments = "ridge", fit_moments(prepared, examples)
        pairs = ((cache.read(slides[row].bag), prepared.on_cpu(row)) for row in val_rows)
        branch = [moments(bag.features, tiles.features) for bag, tiles in pairs]
    selection = Selection(
        settings,
        loss,
        labels[val_rows],
        halve([slides[row] for row in val_rows], strata[val_rows], train, seed),
        np.stack([scores.logits for scores in branch]) if branch else None,
        _as_the_folds_chose(like, name) if like else None,
        ridge_mixing(loss) if moments else FOCAL,
    )
    trainer = Trainer(network, settings, prepared, loss, labels, train_rows, seed)
    train_losses = trainer.fit(val_rows, selection, checkpoint / "state.safetensors")
    votes, chosen = [epoch[ALL] for epoch in selection.votes], selection.chosen
    share = votes[chosen].share
    mixed = f", and a share of {share:.2f} for the {name} branch" if name else ""
    logger.info(f"{settings.name}: chose epoch {chosen + 1} of {len(votes)}{mixed}")

    tile_logits = (
        (scores.tile_logits for scores in branch) if share == 1 else trainer.tile_logits(val_rows)
    )
    if 0 < share < 1:
        tile_logits = (
            own.lerp(b.tile_logits, share) for own, b in zip(tile_logits, branch, strict=True)
        )
    classes = labels.values[val_rows] if loss.has_classes else None
    anchors = fit_anchors(map(np.asarray, tile_logits), classes, share if focal else 0)
    if focal:
        focal.share.fill_(share)
    novelty = fit_novelty(prepared.means[train_rows])
    tensors = {
        "network": network.state_dict(),
        "scaler": vars(prepared.scaler),
        "novelty": vars(novelty),
        "evidence": {"anchors": anchors},
        "moments": vars(moments.with_share(share)) if moments else {},
    }
    record = {
        "outputs": loss.readout,
        "linked": prepared.linked,
        "branch": name,
        "share": share,
        "slide_ids": [slide.slide_id for slide in val],
        "patient_ids": [slide.patient_id for slide in val],
        "labels": [slide.outcome for slide in val],
        "logits": selection.held_out()[: len(val)].tolist(),
        "novelty": novelty.distance(prepared.means[len(train) :]).tolist(),
        "history": [
            {
                "epoch": epoch + 1,
                "train_loss": train_loss,
                "val_loss": vote.loss if val else None,
                f"val_{loss.metric}": vote.ranking if val else None,
                "chosen": int(epoch == chosen),
            }
            for epoch, (train_loss, vote) in enumerate(zip(train_losses, votes, strict=True))
        ],
    }
    with atomic(out) as partial:
        write_tensors(partial / WEIGHTS_FILE, tensors)
        write_json(partial / RECORD_FILE, record)
    remove(checkpoint)


def _check_slides(train: list[TrainingSlide], val: list[TrainingSlide], is_refit: bool) -> None:
    if not train or bool(val) == is_refit:
        raise HemilError(
            f"A fold has {len(train)} training and {len(val)} validation slides, and needs both. "
            "Add slides, or lower `evaluation.folds`."
        )
    if shared := {slide.patient_id for slide in train} & {slide.patient_id for slide in val}:
        raise HemilError(
            f"Patient '{min(shared)}' is among both the training and the validation slides. "
            "Give all slides of a patient the same split."
        )


def _as_the_folds_chose(folds: Sequence[Path], branch: str | None) -> tuple[int, float]:
    """Return the folds' median number of epochs, and the mean share of those with this branch."""
    records = [read_json(fold / RECORD_FILE) for fold in folds]
    epochs = [row["epoch"] for record in records for row in record["history"] if row["chosen"]]
    shares = [record["share"] for record in records if branch and record.get("branch") == branch]
    return median_high(epochs), fmean(shares or [0.5])


def _train_first_stage(
    network: Aggregator,
    settings: AggregatorSettings,
    bags: FoldBags,
    examples: Examples,
    train: list[TrainingSlide],
    seed: int,
    checkpoint: Path,
) -> None:
    """Train `network.stage`, choosing its epoch on a fifth of the training patients.

    The fold's own validation slides must have no say, or their figures would be optimistic.
    """
    # As published, each stage has an optimiser of its own.
    shared = {"recipe", "epochs"} if settings.recipe == "paper" else None
    keys = settings.model_dump(include=shared)
    own = AggregatorSettings.model_validate(keys | {"kind": network.first_stage, "options": {}})
    labels, loss = examples.labels, examples.loss
    strata = loss.strata(labels)
    parts = partition(labels.patients, strata, 5, seed)
    val_rows = np.flatnonzero(parts == 0)
    train_rows = np.flatnonzero(parts > 0) if parts.any() else val_rows
    halves = halve([train[row] for row in val_rows], strata[val_rows], train, seed)
    selection = Selection(own, loss, labels[val_rows], halves)
    stage = own.build(bags.scaler.n_outputs, loss.n_logits)
    trainer = Trainer(stage, own, bags, loss, labels, train_rows, seed)
    trainer.fit(val_rows, selection, checkpoint / "stage.safetensors")
    network.get_submodule("stage").load_state_dict(stage.state_dict())
