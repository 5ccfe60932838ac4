"""The parts of `speed.py` that import heavy libraries. Each runs in a process of its own.

A child's peak memory starts from its parent's, so the process that measures must stay small.
"""

import json
import os
import sys
import time
from pathlib import Path

STORED_PX = 240
RESNET_GFLOP = 8.56


def fetch(folder):
    """Fill the hub's cache, so that neither side is timed downloading."""
    from hemil.config import EncoderSettings
    from hemil.encode import fetch_encoder

    fetch_encoder(EncoderSettings.model_validate({"kind": "imagenet"}), Path(folder))
    fetch_encoder(
        EncoderSettings.model_validate({"kind": "dino-small"}), Path(folder).with_name("dino")
    )


def describe(path, size_px, mpp):
    """Print the level and the side at which CLAM reads the same tiles."""
    import openslide

    with openslide.OpenSlide(path) as slide:
        downsample = float(mpp) / float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
        level = slide.get_best_level_for_downsample(1.03 * downsample)
        ratio = downsample / slide.level_downsamples[level]
    print(json.dumps([level, round(int(size_px) * (1 if abs(ratio - 1) < 0.03 else ratio))]))


def rewrite(source, out, codec, n_copies):
    """Write a slide anew as a pyramid, with `n_copies` of it one below the other."""
    import numpy as np
    import tifffile

    from hemil.slide import open_slide

    options = {
        "jpeg": {"compression": "jpeg", "compressionargs": {"level": 70}},
        "jpeg2000": {
            "compression": 33005,
            "compressionargs": {"level": 35, "reversible": False, "codecformat": "j2k"},
        },
    }[codec]
    with open_slide(Path(source)) as slide, tifffile.TiffWriter(out, bigtiff=True) as tiff:

        def stored_tiles(height, width, downsample):
            for top in range(0, height, STORED_PX):
                y = top * downsample % slide.height
                band = slide.read_region(0, y, width, STORED_PX, downsample)
                yield from np.split(band, range(STORED_PX, width, STORED_PX), axis=1)

        for downsample in (1, 4, 16):
            height, width = int(n_copies) * slide.height // downsample, slide.width // downsample
            tiff.write(
                stored_tiles(height, width, downsample),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(STORED_PX, STORED_PX),
                photometric="rgb",
                description=f"Aperio Image Library v12\n|MPP = {slide.mpp}",
                metadata=None,
                **options,
            )


def make_model(encoder, out, same_folds=False):
    """Train the default aggregator on noise: a model's speed does not depend on what it learnt."""
    import numpy as np

    from hemil.config import AggregatorSettings, Config
    from hemil.mil import TrainingSlide, save_model, train_fold
    from hemil.outcomes import Classes
    from hemil.slide import COLOUR_RULE
    from hemil.store import Bag, write_bag

    config, classes, work = Config(), ["normal", "tumor"], Path(out).with_suffix(".work")
    settings = AggregatorSettings.model_validate({"kind": config.aggregators[0].kind, "epochs": 1})
    task = Classes(name="label", classes=classes, positive="tumor")
    random, coords = np.random.default_rng(0), 256 * np.argwhere(np.ones((8, 8)))
    slides = [
        TrainingSlide(f"s{n}", f"s{n}", classes[n % 2], None, work / f"s{n}.zarr")
        for n in range(8 * config.evaluation.folds)
    ]
    for slide in slides:
        write_bag(slide.bag, Bag(random.random((64, 1024), np.float32), coords, 256, 0.5, 256))
    folds = [work / f"fold{n}" for n in range(config.evaluation.folds)]
    for n, fold in enumerate(folds):
        val = slides[8 * n : 8 * n + 8]
        train = [slide for slide in slides if slide not in val]
        train_fold(settings, task, train, val, seed=n, out=fold, checkpoint=work / f"state{n}")
    save_model(
        folds[:1] * len(folds) if same_folds else folds,
        Path(out),
        settings=settings,
        task=task,
        evaluation=config.evaluation,
        encoder_name="imagenet",
        encoder=Path(encoder),
        tiles=config.tiles,
        mask=config.mask,
        colour_rule=COLOUR_RULE,
    )


def make_heavy_model(out, slide):
    """Write a model on an untrained ViT-L. Its folds agree, so a screen embeds the least it can."""
    import timm

    import hemil
    from hemil.config import EncoderSettings
    from hemil.encode import SlideTiles, fetch_encoder
    from hemil.screen import fit_screens
    from hemil.store import write_bag

    hub, encoder, bag = (Path(out).with_name(name) for name in ("hub", "encoder", "bag.zarr"))
    timm.models.save_for_hf(
        timm.create_model("vit_large_patch16_224"), hub, safe_serialization=True
    )
    fetch_encoder(EncoderSettings.model_validate({"kind": "timm", "model": str(hub)}), encoder)
    make_model(encoder, out, same_folds=True)
    with hemil.open_slide(slide) as opened:
        tiles = SlideTiles(Path(slide), None, hemil.tile_slide(opened))
    write_bag(bag, *hemil.load_encoder(encoder).embed_slides([tiles]))
    fit_screens(encoder, {Path(out): {}}, [(tiles, bag)], {}, hub, threads=1)


def rate(encoder, path):
    """Print a slide's tiles, and the wall and CPU seconds in which a loaded encoder embeds them."""
    import hemil

    loaded = hemil.load_encoder(Path(encoder))
    with hemil.open_slide(path) as slide:
        grid, wall_s, cpu_s = hemil.tile_slide(slide), time.perf_counter(), time.process_time()
        n_tiles = len(hemil.embed_slide(loaded, slide, grid).features)
    print(n_tiles, time.perf_counter() - wall_s, time.process_time() - cpu_s)


def embed(path, threads):
    """Embed a slide as a notebook would, and print its number of tiles."""
    import hemil

    encoder = hemil.load_encoder("imagenet", threads=int(threads))
    with hemil.open_slide(path) as slide:
        print(len(hemil.embed_slide(encoder, slide, hemil.tile_slide(slide)).features))


def supply(encoder, path, threads):
    """Print the CPU's side of a GPU job: its start-up, and the rate at which it fills batches."""
    start = time.perf_counter()
    from hemil.encode import SlideTiles, load_network

    spec = load_network(Path(encoder)).spec
    start_up_s = time.perf_counter() - start

    import hemil
    from hemil.encode.batches import read_batches
    from hemil.encode.runners.torch import GPU_MAX_BATCH

    with hemil.open_slide(path) as slide:
        item = SlideTiles(Path(path), None, hemil.tile_slide(slide))
    start = time.perf_counter()
    for _ in read_batches([item], spec, lambda side_px: GPU_MAX_BATCH, int(threads)):
        pass
    rate = len(item.grid.coords) / (time.perf_counter() - start)
    print(f"readers supply {rate:.0f} tiles/s; torch and the network load in {start_up_s:.1f} s")


def limit():
    """Print the best rate of a large matrix product, and what it means for the ResNet50."""
    import timeit

    import torch

    from hemil.device import fast_dtype

    a = torch.randn(2048, 2048).to(fast_dtype(torch.device("cpu")))
    gflops = 2 * len(a) ** 3 / 1e9 / min(timeit.repeat(lambda: a @ a, number=1, repeat=30))
    print(f"The limit: {gflops:.0f} GFLOP/s in {a.dtype}, or {gflops / RESNET_GFLOP:.0f} tiles/s.")


def find_gpu():
    """Print the id of the first GPU, if there is one."""
    import torch

    if torch.cuda.is_available():
        print(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])


def count_tiles(path):
    import hemil

    with hemil.open_slide(path) as slide:
        print(len(hemil.tile_slide(slide).coords))


def count_patches(folder):
    """Print how many tiles CLAM has cut."""
    import h5py

    n_tiles = 0
    for path in Path(folder).glob("*.h5"):
        with h5py.File(path) as file:
            n_tiles += len(file["coords"])
    print(n_tiles)


def keep_patches(folder, n_tiles):
    """Shorten CLAM's lists of tiles, for a trial run."""
    import h5py

    for path in Path(folder).glob("*.h5"):
        with h5py.File(path, "r+") as file:
            file["coords"].resize(min(int(n_tiles), len(file["coords"])), axis=0)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
