"""Time training epochs beside CLAM's own loop and a literal dense form of the paper's model.

    python benchmarks/training.py --clam CLAM_CHECKOUT [epoch] [scaling] [memory]

Every side gets the same random bags and threads. A time is the best of a few epochs, after one
to warm up. Like CLAM's `train_loop_clam`, an epoch here leaves validation out.
"""

import argparse
import contextlib
import io
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from hemil.config import AggregatorSettings
from hemil.config.aggregators import KINDS
from hemil.device import pick_device
from hemil.mil import TrainingSlide
from hemil.mil.bags import BagCache, FoldBags
from hemil.mil.trainer import Trainer
from hemil.outcomes import Classes
from hemil.outcomes.classes.loss import TaskLoss
from hemil.outcomes.loss import Labels
from hemil.store import Bag, read_bag, write_bag

N_FEATURES = 1024
PARTS = ("epoch", "scaling", "memory")


def write_slides(folder, n_bags, n_tiles):
    rng, slides = np.random.default_rng(0), []
    coords = np.stack(np.divmod(np.arange(n_tiles), int(n_tiles**0.5)), axis=1) * 256
    for number in range(n_bags):
        name, features = f"{n_tiles}-{number}", rng.random((n_tiles, N_FEATURES), np.float32)
        write_bag(folder / f"{name}.zarr", Bag(features, coords, 256))
        slides.append(TrainingSlide(name, name, str(number % 2), None, folder / f"{name}.zarr"))
    return slides


def hemil_epoch(slides, kind, **keys):
    settings = AggregatorSettings.model_validate(
        dict(kind=kind, min_draws=0, max_tiles=None, **keys)
    )
    y, rows = np.array([int(slide.outcome) for slide in slides]), np.arange(len(slides))
    labels = Labels(y, rows, np.ones(len(y)))
    loss = TaskLoss(Classes(name="label", classes=["0", "1"]), y, labels.weights)
    scratch = slides[0].bag.parent / "scratch"
    bags = FoldBags(slides, y, settings, cache=BagCache(0), device=pick_device(), scratch=scratch)
    network = settings.build(bags.scaler.n_outputs, 2)
    trainer = Trainer(network, settings, bags, loss, labels, rows, seed=0)
    return lambda: trainer.run_epoch(0)


def clam_epoch(slides, checkout):
    """CLAM's loop, model and optimiser as its README sets them, on its own feature files."""
    sys.path.insert(0, str(checkout))
    from models.model_clam import CLAM_SB
    from utils.core_utils import train_loop_clam

    files = [slide.bag.with_suffix(".pt") for slide in slides]
    for slide, file in zip(slides, files, strict=True):
        torch.save(torch.from_numpy(read_bag(slide.bag).features), file)

    class Loader:
        def __len__(self):
            return len(files)

        def __getitem__(self, row):
            return torch.load(files[row]), torch.tensor([int(slides[row].label)])

    model = CLAM_SB(dropout=0.25).to(pick_device())
    optimiser = torch.optim.Adam(model.parameters(), 2e-4, weight_decay=1e-5)

    def epoch():
        with contextlib.redirect_stdout(io.StringIO()):
            train_loop_clam(0, model, Loader(), optimiser, 2, 0.7, loss_fn=nn.CrossEntropyLoss())

    return epoch


def dense_epoch(slides, width=256):
    """Eq. 9 to 12 as printed, with every tile-by-tile matrix written out."""
    device = pick_device()
    sizes = [(N_FEATURES, width), (width, 2), (width, width), (width, 2)]
    sizes += [(width, width)] * 3 + [(width, 2)]
    layers = nn.ModuleList(nn.Linear(*size, bias=False) for size in sizes).to(device)
    w1, a1, w2, a2, q, k, v, head = layers
    optimiser, bags = torch.optim.RAdam(layers.parameters(), 2e-4), []
    for slide in slides:
        bag = read_bag(slide.bag)
        cells = torch.from_numpy(bag.coords / bag.step)
        parts = bag.features, torch.cdist(cells, cells) > 1.5, int(slide.outcome)
        bags.append([torch.as_tensor(part, device=device) for part in parts])

    def epoch():
        for e, apart, label in bags:
            for w, a in ((w1, a1), (w2, a2)):
                h = w(e)
                own, other = a(h).T
                scores = F.leaky_relu(own[:, None] + other, 0.2).masked_fill(apart, -torch.inf)
                e = F.elu(scores.softmax(1) @ h)
            gates = ((q(e) @ k(e).T).mean(1) / width**0.5).sigmoid()
            loss = F.cross_entropy(head(gates @ v(e)), label)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    return epoch


def ms_a_bag(epoch, n_bags, repeats):
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:]) / n_bags


def time_epochs(folder, args):
    slides = write_slides(folder, args.bags, args.tiles)
    epochs = {
        "clam-sb": hemil_epoch(slides, "clam-sb"),
        "clam-sb, filtered features": hemil_epoch(slides, "clam-sb", features="filtered"),
        "gat": hemil_epoch(slides, "gat"),
        "gat, paper recipe": hemil_epoch(slides, "gat", recipe="paper"),
        "dense Eq. 9 to 12": dense_epoch(slides),
    }
    if args.clam:
        epochs["CLAM's clam-sb"] = clam_epoch(slides, args.clam)
    for name, epoch in epochs.items():
        print(
            f"{name}\t{args.tiles} tiles\t{ms_a_bag(epoch, args.bags, args.repeats):.1f} ms a bag"
        )


def time_scaling(folder, args):
    small, large = (write_slides(folder, 2, n_tiles) for n_tiles in (args.tiles, 10 * args.tiles))
    for kind in args.kinds:
        short, long = (ms_a_bag(hemil_epoch(s, kind), 2, args.repeats) for s in (small, large))
        print(f"{kind}\t10x the tiles\t{short:.1f} to {long:.1f} ms a bag\t{long / short:.1f}x")


def peak_gb(slides, kind):
    hemil_epoch(slides, kind)()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_memory(folder, args):
    slides = write_slides(folder, 1, 100_000)
    for kind in args.kinds:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(f"{kind}\t100000 tiles\t{fresh.submit(peak_gb, slides, kind).result():.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--clam", type=Path, help="a checkout of CLAM, to time beside hemil")
    parser.add_argument("--tiles", type=int, default=3000)
    parser.add_argument("--bags", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["gat", "clam-sb", "transmil"])
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    print(f"{pick_device()}, {torch.get_num_threads()} threads")
    for part, measure in zip(PARTS, (time_epochs, time_scaling, measure_memory), strict=True):
        if part in (args.parts or PARTS):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), args)


if __name__ == "__main__":
    main()
