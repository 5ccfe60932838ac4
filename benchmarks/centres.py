"""What SimSiam adds to its starting network when a model moves to another centre.

    python benchmarks/centres.py WORK PCAM/train.zip PCAM/valid.zip

The patches fall into two groups by colour, which stand for centres and are model-labelled. The
encoder, a ridge probe of tiles and the default aggregator learn from the training patches of one
centre or of both, and are scored on each centre's held-out patches. To choose a design, leave the
second archive out: the other centre's training patches are then scored. WORK keeps what is done.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from centres_data import CENTRES, Patches, draw_bags, find_centres, read_patches, write_slides
from ensembles import CLASSES, train_ensemble
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hemil import hardware, mil
from hemil.config import EncoderSettings
from hemil.device import usable_cores
from hemil.encode import fetch_encoder, load_encoder
from hemil.encode.runners import has_gpu
from hemil.encode.simsiam import PoolSlide, pretrain
from hemil.evaluate import paired_auc
from hemil.store import atomic, write_bag

PAPER = {"kind": "simsiam", "variant": "paper", "epochs": 5, "group_size": 256}
TUNED_IMAGENET = {"kind": "simsiam", "init": "imagenet", "layers": [3]}
ENCODERS = {
    "dino-small": {"kind": "dino-small"},
    "simsiam": {"kind": "simsiam"},
    "simsiam-grey": {"kind": "simsiam", "stains": []},
    "imagenet": {"kind": "imagenet"},
    "paper": PAPER,
    "paper-grey": PAPER | {"stains": []},
    "tuned-imagenet": TUNED_IMAGENET,
    "tuned-imagenet-grey": TUNED_IMAGENET | {"stains": []},
}
# Pairs of the centre that is learnt from and the one that is scored.
COLUMNS = {
    "Purple to pink": [("purple", "pink")],
    "Pink to purple": [("pink", "purple")],
    "Across centres": [("purple", "pink"), ("pink", "purple")],
    "Own centre": [("purple", "purple"), ("pink", "pink")],
    "Both centres": [("both", "both")],
}
LEVELS = ["tiles", "slides"]
N_TRAIN_BAGS, N_TEST_BAGS = 210, 500


class Case(NamedTuple):
    work: Path
    encoder: EncoderSettings
    source: str
    seed: int

    def file(self, kind: str) -> Path:
        if kind == "features" and self.encoder.kind != "simsiam":
            return self.work / kind / f"{self.encoder.name}.npy"
        suffix = "npy" if kind == "features" else "npz"
        return self.work / kind / f"{self.encoder.name}-{self.source}-{self.seed}.{suffix}"

    @property
    def start(self) -> Path:
        return self.work / "starts" / self.encoder.source


def embed(case: Case, patches: Patches, slides: list[PoolSlide]) -> None:
    """Write the patches' features, after pretraining on `slides` if the encoder asks it."""
    with tempfile.TemporaryDirectory(dir=case.work) as name:
        folder, scratch, needed = case.start, Path(name), patches.of("both")
        if case.encoder.kind == "simsiam":
            folder, needed = scratch / "encoder", np.logical_or(*patches.split(case.source))
            options = {"seed": case.seed, "scratch": scratch, "threads": 1}
            pretrain(case.encoder, case.start, folder, slides, **options)
            case.encoder.fix_precision(folder, on_gpu=has_gpu())
        encoder = load_encoder(folder, threads=1)
        features = np.full((len(needed), encoder.spec.width), np.nan, np.float32)
        features[needed] = encoder.embed(np.load(case.work / "pixels.npy", mmap_mode="r")[needed])
    with atomic(case.file("features")) as partial, partial.open("wb") as file:
        np.save(file, features)


def train_model(bags: list, folder: Path, seed: int) -> mil.Model:
    """Return the default aggregator's ensemble of folds."""
    slides = []
    for number, (bag, has_lesion) in enumerate(bags):
        name, path = str(number), folder / f"{number}.zarr"
        write_bag(path, bag)
        slides.append(mil.TrainingSlide(name, name, CLASSES[has_lesion], None, path))
    return train_ensemble("gat", slides, folder, seed)


def score(case: Case, patches: Patches, level: str) -> None:
    """Write the truth and the scores of each scored centre's tiles or slides."""
    os.environ.update(hardware.showing_only([]))
    features, is_tumour = np.load(case.file("features")), patches.is_tumour
    learnt, scorable = patches.split(case.source)
    if level == "tiles":
        probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 5, 9)))
        probe.fit(features[learnt], is_tumour[learnt].astype(np.float32))
    else:
        with tempfile.TemporaryDirectory(dir=case.work) as name:
            bags = list(draw_bags(features[learnt], is_tumour[learnt], N_TRAIN_BAGS, case.seed))
            model = train_model(bags, Path(name), case.seed)
    found = {}
    for target in ["both"] if case.source == "both" else CENTRES:
        if not (scored := patches.of(target) & scorable).any():
            continue
        if level == "tiles":
            found[target] = np.c_[is_tumour[scored], probe.predict(features[scored])]
        else:
            bags = draw_bags(features[scored], is_tumour[scored], N_TEST_BAGS, case.seed)
            found[target] = np.array([(y, model.predict(bag).probabilities[1]) for bag, y in bags])
    with atomic(case.file(level)) as partial, partial.open("wb") as file:
        np.savez(file, **found)


def cell(cases: list[Case], level: str, pairs: list[tuple[str, str]]) -> str:
    """Give the mean AUC, and for a pretrained encoder its paired gain over its start."""
    aucs, gains = [], []
    for case, (source, target) in product(cases, pairs):
        if case.source != source or target not in (found := np.load(case.file(level))):
            continue
        truth, scores = found[target].T
        aucs.append(roc_auc_score(truth, scores))
        start = case._replace(encoder=EncoderSettings.model_validate(case.encoder.source))
        if case.encoder.kind == "simsiam" and start.file(level).exists():
            gain = paired_auc(truth, scores, np.load(start.file(level))[target][:, 1])
            gains.append((gain.difference, gain.low, gain.high))
    # Seeds reuse the same tissue, so their intervals are averaged and not narrowed.
    gained = "; {:+.3f} [{:+.3f}, {:+.3f}]".format(*np.mean(gains, axis=0)) if gains else ""
    return f"{np.mean(aucs):.3f}{gained}" if aucs else ""


def show(cases: list[Case], level: str) -> None:
    print(f"\nAUC of {level}; then the gain over the starting network, with a 95% interval.\n")
    print(f"| Encoder | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for name in dict.fromkeys(case.encoder.name for case in cases):
        own = [case for case in cases if case.encoder.name == name]
        print(f"| {name} | {' | '.join(cell(own, level, p) for p in COLUMNS.values())} |")


def prepare(work: Path, archives: list[Path], n_patches: int | None) -> tuple[Patches, dict]:
    """Return the patches, and the training slides of each source."""
    parts = [read_patches(archive) for archive in archives]
    pixels, is_tumour = map(np.concatenate, zip(*parts, strict=True))
    is_training = np.arange(len(pixels)) < len(parts[0][0])
    patches = Patches(is_tumour, is_training, find_centres(pixels, is_training))
    slides = {}
    for centre in CENTRES:
        # Shuffled, since an archive lists its classes one after the other.
        rows = np.random.default_rng(0).permutation(np.flatnonzero(patches.split(centre)[0]))
        patches.centres[rows[n_patches or len(rows) :]] = ""
        slides[centre] = write_slides(work / "strips" / centre, pixels[rows[:n_patches]])
        own = patches.of(centre)
        for name, part in (("training", own & is_training), ("held-out", own & ~is_training)):
            print(f"{centre}: {part.sum()} {name} patches, {is_tumour[part].sum()} of tumour")
    np.save(work / "pixels.npy", pixels)
    return patches, slides | {"both": [slide for own in slides.values() for slide in own]}


def run(cases: list[Case], patches: Patches, slides: dict, level: str, n_encoding: int) -> None:
    """Score each case on a CPU as soon as its features are there."""
    waiting: dict[Path, list[Case]] = {}
    for case in cases:
        if not case.start.exists():
            fetch_encoder(case.encoder, case.start)
        if not case.file(level).exists():
            waiting.setdefault(case.file("features"), []).append(case)
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(n_encoding, context) as encoding,
        ProcessPoolExecutor(max(1, usable_cores() - n_encoding // 2), context) as scoring,
    ):
        ready = [case for path, own in waiting.items() if path.exists() for case in own]
        embedded = {
            encoding.submit(embed, own[0], patches, slides[own[0].source]): own
            for path, own in waiting.items()
            if not path.exists()
        }
        scored = [scoring.submit(score, case, patches, level) for case in ready]
        for future in as_completed(embedded):
            future.result()
            scored += [scoring.submit(score, case, patches, level) for case in embedded[future]]
        for future in scored:
            future.result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("training", type=Path, help="a zip of normal/ and tumor/ patches")
    parser.add_argument("held_out", type=Path, nargs="?", help="the same, from other slides")
    parser.add_argument("--encoders", nargs="+", default=ENCODERS, help="names, or entries in JSON")
    parser.add_argument("--sources", nargs="+", choices=[*CENTRES, "both"])
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=LEVELS)
    parser.add_argument("--patches", type=int, help="the most training patches of a centre")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="encoders that train side by side")
    args = parser.parse_args()
    archives = [args.training, *filter(None, [args.held_out])]
    work = args.work / ("held-out" if args.held_out else "choosing") / str(args.patches or "all")
    entries = [ENCODERS[e] | {"name": e} if e in ENCODERS else json.loads(e) for e in args.encoders]
    sources = args.sources or [*CENTRES, *["both"] * bool(args.held_out)]
    cases = [
        Case(work, EncoderSettings.model_validate(entry), source, seed)
        for entry, source, seed in product(entries, sources, args.seeds)
    ]
    patches, slides = prepare(work, archives, args.patches)
    for level in args.levels:
        run(cases, patches, slides, level, args.jobs)
        show(cases, level)


if __name__ == "__main__":
    main()
