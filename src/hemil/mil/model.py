"""A saved model, and what it says of a bag."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hemil.config import AggregatorSettings, MaskSettings, TileSettings
from hemil.device import one_thread, pick_device
from hemil.encode.spec import encoder_fingerprint
from hemil.errors import HemilError, UnusableSlide
from hemil.mil.aggregator import Scores
from hemil.mil.bags import prepare
from hemil.mil.ensemble import FORMAT_VERSION, fold_file
from hemil.mil.evidence import support
from hemil.mil.moments import Moments
from hemil.mil.novelty import Novelty
from hemil.mil.scaling import Scaler
from hemil.mil.scoring import score
from hemil.mil.weights import read_tensors
from hemil.outcomes import Calibration, Task, load_calibration
from hemil.outcomes.loss import loss_of
from hemil.store import Bag, Prediction, check_format, read_json
from hemil.store.bags import scales_differ

UNLIKE_TRAINING = "unlike the training slides"
FOLDS_DISAGREE = "folds disagree"
NO_POSITIONS = "no tile positions, unlike the training slides"
# On fewer tiles, further threads only wait for each other.
MIN_THREADED_TILES = 256


class Fold:
    """One fold's network, with what was fitted around it."""

    def __init__(self, path: Path, settings: AggregatorSettings, task: Task, readout: Any) -> None:
        saved = read_tensors(path)
        self.settings, self.task, self.readout, self.device = settings, task, readout, pick_device()
        try:
            self.scaler = Scaler(**saved["scaler"])
            self.novelty = Novelty(**{key: part.numpy() for key, part in saved["novelty"].items()})
            self.moments = Moments(**saved["moments"]) if "moments" in saved else None
            self.anchors = saved["evidence"]["anchors"].numpy()
            self.network = settings.build(self.scaler.n_outputs, self.anchors.shape[1])
            self.network.load_state_dict(saved["network"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise HemilError(
                f"{path} does not fit the aggregator '{settings.kind}' ({error}). Train it again."
            ) from error
        self.network.to(self.device)

    def _score(self, bag: Bag) -> Scores:
        tiles, moments = prepare(bag, self.scaler, self.settings), self.moments
        if moments and moments.share == 1:
            return moments(bag.features, tiles.features)
        own = score(self.network, tiles, self.device)
        return own.mixed(moments(bag.features, tiles.features), moments.share) if moments else own

    def read(self, bag: Bag) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bag's outputs, and its tiles' attention and support."""
        logits, attention, tile_logits = (x.double().numpy() for x in self._score(bag))
        if not (np.isfinite(logits).all() and np.isfinite(tile_logits).all()):
            raise UnusableSlide("its features give no finite prediction")
        attention = attention.clip(np.finfo(np.float32).tiny)
        supports = support(tile_logits, self.anchors)
        loss = loss_of(self.task)
        if loss.has_classes:
            supports = loss.outputs(self.task, self.readout, supports)
        return loss.outputs(self.task, self.readout, logits), attention / attention.sum(), supports


@dataclass(frozen=True)
class Model:
    """The ensemble of a study's folds. It predicts in float32 on every machine."""

    folder: Path
    settings: AggregatorSettings
    tiles: TileSettings
    mask: MaskSettings
    colour_rule: str
    encoder_name: str
    feature_source: str | None
    """The encoder that imported training features name, if they do."""
    encoder_folder: Path | None
    """`None` if the model was trained on imported features."""
    calibration: Calibration
    novelty_limit: float
    linked: bool
    """Whether training linked tiles to their neighbours."""
    folds: list[Fold]
    tile_um: float | None = None
    """The side of imported training tiles in microns, where known."""
    is_refit: bool = False
    """Whether it was trained on all labelled patients, and so has no test figure of its own."""
    fingerprint: str | None = None
    """Of the encoder whose features it takes, where known."""

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return self.calibration.task

    @property
    def classes(self) -> list[str]:
        return getattr(self.task, "classes", [])

    @property
    def positive(self) -> str | None:
        return getattr(self.task, "positive", None)

    @property
    def threshold(self) -> float | None:
        return getattr(self.calibration, "threshold", None)

    @property
    def n_features(self) -> int:
        return len(self.folds[0].scaler.centre)

    def predict(
        self, bag: Bag, fold: int | None = None, out_of_fold: np.ndarray | None = None
    ) -> Prediction:
        """Return the prediction from all of the bag's tiles.

        For a training slide, name the `fold` that did not train on it, which then predicts alone.
        Its `out_of_fold` outputs, from an epoch that the slide had no part in choosing, make the
        prediction that of the tables.
        """
        self._check(bag)
        folds = self.folds if fold is None else [self.folds[fold]]
        # A network that never saw a neighbour is not shown one now.
        shown = bag if self.linked else replace(bag, coords=None)
        with one_thread() if len(bag.features) < MIN_THREADED_TILES else nullcontext():
            readings = zip(*(each.read(shown) for each in folds), strict=True)
        outputs, attention, supports = map(np.stack, readings)
        outputs = outputs if out_of_fold is None else out_of_fold[None]
        scores, fold_scores = (self.calibration.scores(x) for x in (outputs.mean(0), outputs))
        values, signed = self.calibration.row(scores), not loss_of(self.task).has_classes
        return Prediction(
            classes=self.classes,
            predicted=next(iter(values.values())),
            scores=scores,
            fold_scores=fold_scores,
            attention=attention.mean(0).astype(np.float32),
            # A tile can only be of a class if its slide is.
            evidence=(supports.mean(0) * (1 if signed else scores)).astype(np.float32),
            coords=bag.coords,
            step=bag.step,
            flags=self._flags(bag, folds, fold_scores),
            values=values,
            signed=signed,
            screened=bag.screened,
        )

    def _check(self, bag: Bag) -> None:
        shape = bag.features.shape
        if len(shape) != 2 or shape[1] != self.n_features:
            raise HemilError(
                f"The model takes {self.n_features} features a tile, but the bag's shape is "
                f"{shape}. Use features of the encoder it was trained on, '{self.encoder_name}'."
            )
        source, trained_um, bag_um = self.feature_source, self.tile_um, bag.tile_um
        if self.encoder_folder:
            source, trained_um = self.encoder_name, self.tiles.size_px * self.tiles.mpp
            bag_um = bag.step * bag.mpp if bag.step and bag.mpp else None
        if source and bag.encoder not in ("", source, self.encoder_name):
            raise HemilError(
                f"The bag is of the encoder '{bag.encoder}'. Use the model's own, '{source}'."
            )
        if bag.fingerprint and self.fingerprint not in (None, bag.fingerprint):
            own = self.encoder_folder or "the study that exported its training features"
            raise HemilError(
                "The bag's encoder has other weights or settings than the model's. Embed the slide "
                f"with the encoder in {own}."
            )
        if trained_um and bag_um and scales_differ(trained_um, bag_um):
            raise HemilError(
                f"The bag's tiles span {bag_um:.0f} microns, and the model's {trained_um:.0f}. "
                "Tile the slide as the training slides were."
            )
        if shape[0] == 0:
            raise UnusableSlide("its bag has no tiles")
        if not np.isfinite(bag.features).all():
            raise UnusableSlide("its bag holds NaN or infinite features")

    def _flags(self, bag: Bag, folds: list[Fold], fold_scores: np.ndarray) -> list[str]:
        flags = [NO_POSITIONS] if self.linked and (bag.coords is None or bag.step is None) else []
        mean = bag.features.mean(0, dtype=np.float64)
        if np.mean([fold.novelty.distance(mean) for fold in folds]) > self.novelty_limit:
            flags.append(UNLIKE_TRAINING)
        if self.calibration.disagree(fold_scores):
            flags.append(FOLDS_DISAGREE)
        return flags


def _own_fingerprint(encoder: Path) -> str | None:
    """For a model that was saved without one. Only embedding needs its encoder to be whole."""
    with suppress(HemilError):
        return encoder_fingerprint(encoder)
    return None


def load_model(folder: str | Path) -> Model:
    """Load a folder such as `results/models/<encoder>/<aggregator>`."""
    folder = Path(folder)
    path = folder / "model.json"
    if not path.is_file():
        raise HemilError(
            f"{folder} holds no model.json. Name a folder such as results/models/simsiam/gat."
        )
    saved = read_json(path)
    try:
        check_format(path, saved["format_version"], FORMAT_VERSION)
        settings = AggregatorSettings.model_validate(saved["settings"])
        calibration = load_calibration(saved)
        return Model(
            folder=folder,
            feature_source=saved["feature_source"],
            settings=settings,
            tiles=TileSettings.model_validate(saved["tiles"]),
            mask=MaskSettings.from_stored(saved["mask"]),
            colour_rule=saved["colour_rule"],
            encoder_name=saved["encoder_name"],
            encoder_folder=folder / "encoder" if saved["has_encoder"] else None,
            calibration=calibration,
            novelty_limit=saved["novelty_limit"],
            linked=saved["linked"],
            fingerprint=saved.get("fingerprint") or _own_fingerprint(folder / "encoder"),
            tile_um=saved.get("tile_um"),
            is_refit=saved.get("refit", False),
            folds=[
                Fold(fold_file(folder, fold), settings, calibration.task, readout)
                for fold, readout in enumerate(saved["fold_outputs"])
            ],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise HemilError(f"{path} is damaged ({error!r}). Copy or train it again.") from error
