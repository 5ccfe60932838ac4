"""Time a SimSiam step against a plain fp32 loop with per-image torchvision transforms.

Both sides train the paper's recipe (ResNet50 to layer 3, its heads, Adam, H/E separation) on the
same decoded tiles. The default variant, which does other work, is timed beside them.

    python benchmarks/simsiam_step.py SLIDE [--batch-size 256]
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn.functional import cosine_similarity
from torchvision import transforms

from hemil.config import EncoderSettings, MaskSettings, TileSettings
from hemil.device import fast_dtype, pick_device
from hemil.encode import fetch_encoder, load_network
from hemil.encode.simsiam.memory import reusing_memory
from hemil.encode.simsiam.model import SimSiam
from hemil.encode.simsiam.pool import PoolSlide, build_pool
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.trainer import Trainer
from hemil.slide import open_slide, tile_slide
from hemil.slide.stains import STANDARD_STAINS, densities, optical_density

DEVICE = pick_device()
# A whole step, and its loading and augmenting alone.
Loop = tuple[Callable[[], object], Callable[[], object]]


def separate(image: Image.Image) -> Image.Image:
    od = optical_density(np.asarray(image))
    amount = densities(od, STANDARD_STAINS.astype(od.dtype))[..., int(torch.randint(2, ()))]
    return Image.fromarray((255 * np.exp(-amount)).astype(np.uint8)).convert("RGB")


def plain_loop(run: Run) -> Loop:
    network = load_network(run.start)
    view = transforms.Compose(
        [
            transforms.RandomResizedCrop(8 * round(run.pool.side_px * 7 / 64), (0.2, 1.0)),
            transforms.RandomApply([separate], 0.2),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            transforms.RandomApply([transforms.GaussianBlur(13)], 0.5),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(network.spec.mean, network.spec.std),
        ]
    )
    trunk = list(torchvision.models.resnet50(zero_init_residual=True).children())[:7]
    heads = SimSiam(network, width=2048, n_hidden=2)
    project = nn.Sequential(*trunk, nn.AdaptiveAvgPool2d(1), nn.Flatten(), heads.projector)
    model = nn.ModuleList([project, heads.predictor]).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    images = list(map(Image.fromarray, run.pool.read(run.batches(0)[0])[0]))

    def load() -> list[torch.Tensor]:
        return [torch.stack(list(map(view, images))).to(DEVICE) for _ in range(2)]

    def step() -> None:
        z1, z2 = map(project, load())
        p1, p2 = heads.predictor(z1), heads.predictor(z2)
        loss = -(cosine_similarity(p1, z2.detach()) + cosine_similarity(p2, z1.detach())).mean() / 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step, load


def hemil_loop(run: Run) -> Loop:
    trainer, batch = Trainer(run, load_network(run.start), DEVICE), run.batches(0)[0]
    steps, loads = count(), count()
    return (
        lambda: trainer.step(0, trainer.read(next(steps), batch)),
        lambda: [trainer.augment(group) for group in trainer.read(next(loads), batch)],
    )


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median time of a call, after one call to warm up."""
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def peak_gb() -> float:
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def prepare(slide: PoolSlide, variant: str, batch_size: int, folder: Path) -> Run:
    keys = {"kind": "simsiam", "variant": variant, "batch_size": batch_size}
    folder = folder / variant
    start = folder / "start"
    fetch_encoder(EncoderSettings.model_validate(dict(**keys)), start)
    pool = build_pool([slide], batch_size, load_network(start).spec, folder, seed=0, threads=1)
    paths = {"start": start, "out": folder / "out", "checkpoint": folder / "checkpoint"}
    return Run(settings=EncoderSettings.model_validate(dict(**keys)), pool=pool, seed=0, **paths)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("slide", type=Path)
    parser.add_argument("--size-px", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=32, help="plain needs 0.15 GB a tile")
    parser.add_argument("--repeats", type=int, default=3)
    loops = ["tuned", "paper", "plain"]
    parser.add_argument("--loops", nargs="+", choices=loops, default=loops)
    args = parser.parse_args()

    with open_slide(args.slide) as reader:
        grid = tile_slide(reader, TileSettings(size_px=args.size_px), MaskSettings())
    slide = PoolSlide("slide", args.slide, None, grid, STANDARD_STAINS)
    print(f"{DEVICE}, {torch.get_num_threads()} threads, hemil in {fast_dtype(DEVICE)}")
    print("loop\ttiles/s\tloading and augmenting\tpeak GB so far")
    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.loops:
            variant = "paper" if name == "plain" else name
            run = prepare(slide, variant, args.batch_size, Path(folder))
            step, load = (plain_loop if name == "plain" else hemil_loop)(run)
            with nullcontext() if name == "plain" else reusing_memory():
                step_s, load_s = seconds(step, args.repeats), seconds(load, args.repeats)
            rates[name] = run.batch_size / step_s
            print(f"{name}\t{rates[name]:.1f}\t{load_s / step_s:.1%}\t{peak_gb():.1f}", flush=True)
    if {"paper", "plain"} <= rates.keys():
        print(f"The paper's step is {rates['paper'] / rates['plain']:.1f}x the plain loop's.")


if __name__ == "__main__":
    main()
