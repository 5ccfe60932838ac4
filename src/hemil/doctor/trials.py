"""Embedding, a SimSiam step and an aggregator's training, on whichever device is visible.

Each trial gives numbers that every device must agree on. `exact` gives the same ones by plain
torch in float32, and is what the CPU is asked for.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch

from hemil import mil
from hemil.config import AggregatorSettings, EvaluationSettings, MaskSettings, TileSettings
from hemil.device import fast_dtype, pick_device
from hemil.doctor.samples import BAG_SIDE, CLASSES, N_BAGS, draw_bag, draw_tiles
from hemil.encode import load_network
from hemil.encode.embedding import Encoder
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.simsiam.pool import Pool
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.trainer import Trainer
from hemil.encode.spec import read_spec
from hemil.mil.bags import move, prepare
from hemil.outcomes import Classes
from hemil.slide import COLOUR_RULE
from hemil.slide.stains import STANDARD_STAINS
from hemil.store import Bag

Values = dict[str, np.ndarray]
N_COMPARED = 4
TIMED_S = 0.3


class Outcome(NamedTuple):
    values: Values
    tiles_per_s: float


class Trial(Protocol):
    tolerance: ClassVar[float]
    """The largest difference from the CPU that is still rounding, as a share of the values."""

    def exact(self) -> Values: ...

    def run(self, threads: int) -> Outcome: ...


def _on_gpu() -> bool:
    return pick_device().type == "cuda"


def _speed(work: Callable[[], object], n_tiles: int) -> float:
    """Time work that returns only when the device is done. A GPU's first call plans kernels."""
    if _on_gpu():
        work()
    started, n_calls = time.perf_counter(), 0
    while not n_calls or (_on_gpu() and time.perf_counter() - started < TIMED_S):
        work()
        n_calls += 1
    return n_calls * n_tiles / (time.perf_counter() - started)


@contextmanager
def _in_fp32() -> Iterator[None]:
    before = os.environ.get("HEMIL_FP32", "")
    os.environ["HEMIL_FP32"] = "1"
    try:
        yield
    finally:
        os.environ["HEMIL_FP32"] = before


def _gradient(network: torch.nn.Module) -> np.ndarray:
    parts = [p.grad.flatten() for p in network.parameters() if p.grad is not None]
    return torch.cat(parts).cpu().numpy() if parts else np.zeros(1)


@dataclass(frozen=True)
class Embedding:
    """In the precision and batches that a study would get."""

    encoder: Path
    side_px: int = 256
    n_timed_on_gpu: int = 1024
    tolerance: ClassVar[float] = 0.045  # A cosine of 0.999.

    @torch.no_grad()
    def exact(self) -> Values:
        network = load_network(self.encoder)
        tiles = network.spec.prepare(draw_tiles(N_COMPARED, self.side_px))
        return {"features": network(network.normalise(torch.from_numpy(tiles))).numpy()}

    def run(self, threads: int) -> Outcome:
        spec, tiles = read_spec(self.encoder), draw_tiles(N_COMPARED, self.side_px)
        if _on_gpu() and spec.precision == "int8":  # Or it would be the CPU that is tried.
            spec = spec.model_copy(update={"precision": "bf16"})
        encoder = Encoder(self.encoder, threads, spec=spec)
        features = encoder.embed(tiles)
        # Resized beforehand, as a study's readers do beside the device.
        tiles = encoder.spec.prepare(tiles) if encoder.spec.max_zoom else tiles
        n_timed = self.n_timed_on_gpu if _on_gpu() else 4 * threads
        many = tiles[np.arange(n_timed) % len(tiles)]
        return Outcome({"features": features}, _speed(lambda: encoder.embed(many), n_timed))


@dataclass(frozen=True)
class Pretraining:
    """Compared in float32, since batch norm over a few tiles magnifies rounding."""

    encoder: Path
    side_px: int = 224
    n_timed_on_gpu: int = 64
    tolerance: ClassVar[float] = 0.02

    @contextmanager
    def _stepper(self, n_tiles: int, side_px: int) -> Iterator[Callable[[], Values]]:
        network = load_network(self.encoder)
        side_px = network.spec.side_px(side_px)
        with tempfile.TemporaryDirectory(prefix="hemil-") as name:
            folder = Path(name)
            draw_tiles(n_tiles, side_px).tofile(folder / "pool")
            run = Run(
                settings=SimSiamSettings.model_validate({"kind": "simsiam", "batch_size": n_tiles}),
                pool=Pool(
                    ["a"], [folder / "pool"], [0, n_tiles], [STANDARD_STAINS.tolist()], side_px
                ),
                start=self.encoder,
                out=folder / "out",
                checkpoint=folder / "checkpoint",
                seed=0,
            )
            trainer = Trainer(run, network, pick_device())
            batch = run.batches(0)[0]
            values: Values = {}

            def keep_gradient(*_: object) -> None:
                values["gradient"] = _gradient(trainer.model.encoder)
                hook.remove()

            hook = trainer.optimiser.register_step_pre_hook(keep_gradient)
            yield lambda: {"loss": trainer.step(0, trainer.read(0, batch)).cpu().numpy(), **values}

    def exact(self) -> Values:
        with _in_fp32(), self._stepper(2 * N_COMPARED, min(48, self.side_px)) as step:
            return step()

    def run(self, threads: int) -> Outcome:
        n_tiles = self.n_timed_on_gpu if _on_gpu() else N_COMPARED
        with self._stepper(n_tiles, self.side_px) as step:
            speed = _speed(step, n_tiles)
            if _on_gpu() and not np.isfinite(step()["loss"]).all():
                raise FloatingPointError("the loss is not finite")
        return Outcome(self.exact(), speed)


@dataclass(frozen=True)
class Aggregating:
    """Trains for an epoch. Dropout differs by device, so the CPU's model is what is compared."""

    kind: str
    slides: list[mil.TrainingSlide]
    folder: Path
    timed_side_on_gpu: int = 100
    tolerance: ClassVar[float] = 0.02

    def _train(self, out: Path) -> None:
        settings = AggregatorSettings.model_validate(
            {"kind": self.kind, "epochs": 1, "min_draws": 0}
        )
        task = Classes(name="drawn", classes=CLASSES, positive=CLASSES[1])
        half = len(self.slides) // 2
        fold, checkpoint = out / "fold", out / "checkpoint"
        train, val = self.slides[:half], self.slides[half:]
        mil.train_fold(settings, task, train, val, seed=0, out=fold, checkpoint=checkpoint)
        mil.save_model(
            [fold],
            out / "model",
            settings=settings,
            task=task,
            evaluation=EvaluationSettings(),
            encoder_name="drawn",
            encoder=None,
            tiles=TileSettings(),
            mask=MaskSettings(),
            colour_rule=COLOUR_RULE,
        )

    def _stepper(self, model: mil.Model, bag: Bag, dtype: torch.dtype) -> Callable[[], object]:
        fold = model.folds[0]
        tiles = move(prepare(bag, fold.scaler, fold.settings), fold.device)
        tiles = tiles._replace(features=tiles.features.to(dtype))

        def step() -> float:
            with torch.autocast(fold.device.type, torch.bfloat16, dtype == torch.bfloat16):
                loss = fold.network.loss(tiles, torch.tensor(0, device=fold.device))
            loss.backward()
            return loss.item()

        return step

    def _read(self, model: mil.Model) -> Values:
        bag = draw_bag(BAG_SIDE, label=1, seed=N_BAGS)
        prediction, network = model.predict(bag), model.folds[0].network.eval()
        self._stepper(model, bag, torch.float32)()
        return {
            "probabilities": prediction.probabilities,
            "attention": prediction.attention,
            "gradient": _gradient(network),
        }

    def exact(self) -> Values:
        with _in_fp32():
            self._train(self.folder)
        return self._read(mil.load_model(self.folder / "model"))

    def run(self, threads: int) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="hemil-") as name:
            self._train(Path(name))
        model = mil.load_model(self.folder / "model")
        values = self._read(model)
        bag = draw_bag(self.timed_side_on_gpu if _on_gpu() else BAG_SIDE, label=1, seed=0)
        model.folds[0].network.train()
        step = self._stepper(model, bag, fast_dtype(pick_device()))
        return Outcome(values, _speed(step, len(bag.features)))


def difference(found: Values, exact: Values) -> float:
    """Return the largest relative distance over the values, tile by tile; NaN if any is NaN."""
    shares = []
    for name, wanted in exact.items():
        error, size = (
            np.linalg.norm(np.atleast_2d(x), axis=1) for x in (found[name] - wanted, wanted)
        )
        shares += [*(error / np.maximum(size, 1e-6))]
    return float(np.max(shares))
