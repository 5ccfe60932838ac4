"""Time every stage of hemil through each interface, beside CLAM, on Linux.

    python benchmarks/speed.py --clam CLAM 20x.svs 40x.svs --small FOLDER_OF_SMALL_SLIDES
    python benchmarks/speed.py --clam CLAM --make make_slides.py --rows clam-best dino screen

Whole commands are timed, start-up included, on the same cores for both sides, with the ImageNet
ResNet50 unless a row says otherwise. Peak memory is that of the largest process. Ratios are of
tiles a second, and then a CPU second, since the two tools' masks differ a little.
CLAM needs pandas, h5py, timm and tqdm in this environment.
"""

import argparse
import functools
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from speed_commands import HERE, Commands, Cost, Work

from hemil.device import cpu_name

FEW_SIDE = 4
ROWS = {
    "clam": "CLAM as shipped, on each slide",
    "clam-best": "CLAM at its best batch size",
    "snakemake": "the `embeddings` target",
    "fp32": "the same with HEMIL_FP32=1",
    "dino": "the same with the default encoder's network and precision",
    "dino-bf16": "the same in bf16, or in fp32 on a CPU without it",
    "screen": "`hemil predict --screen` on a node with a small lesion, beside the rows above",
    "vit-l": "the same with random weights of ViT-L's size, beside that encoder on all tiles",
    "limit": "the tiles a second that this CPU's matrix products allow",
    "predict": "`hemil predict`, heatmap included",
    "python": "the Python API",
    "jpeg2000": "snakemake and CLAM on a JPEG 2000 copy of the first slide",
    "tenfold": "snakemake on ten times the first slide's tiles",
    "small": "snakemake and CLAM on the small slides, and snakemake on a tenth of them",
    "gpu": "copies of the first slide on one GPU, if there is one, and the CPU's side of that",
    "reading": "reading.py",
    "simsiam": "simsiam_step.py",
    "training": "training.py",
}


def rate(cost: Cost) -> float:
    return cost.n_tiles / cost.wall_s


def cpu_rate(cost: Cost) -> float:
    return cost.n_tiles / cost.cpu_s


def slide_name(slide: Path) -> str:
    return f"{slide.parent.name}/{slide.name}"


class Benchmark:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.any_device = Commands(scratch, args.cores, args.clam)
        self.cpu = self.any_device.setting(CUDA_VISIBLE_DEVICES="")
        self.encoder = scratch / "encoder"
        if not self.encoder.exists():
            self.cpu.task("fetch", self.encoder)
        self.rivals: dict[str, dict[str, Cost]] = {}
        self.notes: list[str] = []

    def show(self, work: str, command: str, cost: Cost) -> Cost:
        """Print a row at once: a whole run is long."""
        rivals = self.rivals.setdefault(work, {})
        ratios = [
            f"{rate(cost) / rate(theirs):.1f}x ({cpu_rate(cost) / cpu_rate(theirs):.1f}x) {name}"
            for name, theirs in rivals.items()
        ]
        if command.startswith(("CLAM", "all tiles")):
            rivals[command] = cost
        cells = [work, command, cost.n_tiles, f"{cost.wall_s:.1f}", f"{cost.cpu_s:.1f}"]
        cells += [f"{cost.peak_mb:.0f}", f"{rate(cost):.1f}", "; ".join(ratios)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        return cost

    @functools.cached_property
    def model(self) -> Path:
        self.cpu.task("make_model", self.encoder, self.scratch / "model")
        return self.scratch / "model"

    def one_slide(self, slide: Path) -> Cost | None:
        rows, cpu, work = self.args.rows, self.cpu, Work([slide])
        show = functools.partial(self.show, slide_name(slide))
        if "clam" in rows:
            show("CLAM", cpu.clam(work))
        if "clam-best" in rows:
            size = cpu.best_clam_batch(work, self.args.clam_batches)
            show(f"CLAM, batch {size}", cpu.clam(work, size))
        cost = show("snakemake", cpu.snakemake(work)) if "snakemake" in rows else None
        if "fp32" in rows:
            show("snakemake, fp32", cpu.setting(HEMIL_FP32="1").snakemake(work))
        if "dino" in rows:
            show("snakemake, dino-small", cpu.snakemake(work, encoder="dino-small"))
        if "dino-bf16" in rows:
            entry = {"kind": "dino-small", "precision": "bf16"}
            show("snakemake, dino-small, bf16", cpu.snakemake(work, encoder=entry))
        if "predict" in rows:
            show("hemil predict", cpu.predict(slide, self.model))
        if "python" in rows:
            show("Python", cpu.python(slide))
        return cost

    def made(self, kind: str, *options: object) -> Path:
        """Return the folder in which `make_slides.py` has written, if it had not yet."""
        folder = self.scratch / "-".join(str(word).lstrip("-") for word in (kind, *options))
        if not folder.exists():
            self.cpu.run(self.args.make, kind, folder, *options)
        return folder

    def screen(self, side: int) -> None:
        (slide,) = self.made("node", "--side", side).glob("*.svs")
        self.one_slide(slide)
        study = self.made("cohort", "--at-20x", "--train", self.args.n_training, "--test", 4)
        cost = self.cpu.predict(slide, self.cpu.trained(study), "--screen")
        self.show(slide_name(slide), "hemil predict --screen", cost)

    def heavy(self, side: int) -> None:
        """All tiles of a node would take hours on a CPU, so those of a small one give the rate."""
        few, slide = (next(self.made("node", "--side", n).glob("*.svs")) for n in (FEW_SIDE, side))
        if not (model := self.scratch / "vit-l/model").exists():
            self.cpu.task("make_heavy_model", model, few)
        name = f"node of side {side}, ViT-L"
        n_tiles, wall_s, cpu_s = map(
            float, self.cpu.task("rate", model / "encoder", few).output.split()
        )
        self.show(name, "all tiles, less start-up", Cost(wall_s, cpu_s, 0, n_tiles=int(n_tiles)))
        self.show(name, "hemil predict --screen", self.cpu.predict(slide, model, "--screen"))

    def rewritten(self, codec: str, n_copies: int) -> Work:
        path = self.scratch / f"{codec}-{n_copies}.svs"
        self.cpu.task("rewrite", self.args.slides[0], path, codec, n_copies)
        return Work([path])

    def beside_clam(self, name: str, work: Work) -> Cost:
        if self.args.clam:
            self.show(name, "CLAM", self.cpu.clam(work))
        return self.show(name, "snakemake", self.cpu.snakemake(work))

    def tenfold(self, once: Cost | None) -> None:
        slide = self.args.slides[0]
        once = once or self.show(slide.name, "snakemake", self.cpu.snakemake(Work([slide])))
        cost = self.show("ten copies", "snakemake", self.cpu.snakemake(self.rewritten("jpeg", 10)))
        self.notes.append(
            f"{cost.n_tiles / once.n_tiles:.1f}x the tiles take {cost.wall_s / once.wall_s:.1f}x "
            "the time."
        )

    def small(self) -> None:
        args = self.args
        slides = sorted(path for path in args.small.iterdir() if path.is_file())[: args.n_small]
        work, few = (
            Work(part, args.small_px, args.small_mpp, small=True)
            for part in (slides, slides[: max(1, len(slides) // 10)])
        )
        less = self.show(f"{len(few.slides)} small slides", "snakemake", self.cpu.snakemake(few))
        cost = self.beside_clam(f"{len(slides)} small slides", work)
        self.notes.append(
            f"{len(slides) / len(few.slides):.1f}x the slides take "
            f"{cost.wall_s / less.wall_s:.1f}x the time. A small slide costs "
            f"{cost.cpu_s / len(slides):.2f} CPU s, all its jobs and its tiles included."
        )

    def gpu(self) -> None:
        for slide in self.args.slides:
            found = self.cpu.task("supply", self.encoder, slide, self.args.cores).output.strip()
            self.notes.append(f"For a GPU, from {slide.name}: {found}.")
        device = self.any_device.task("find_gpu").output.strip()
        if not device or not shutil.which("nvidia-smi"):
            self.notes.append("GPU: not measured, as this machine has no NVIDIA GPU.")
            return
        commands = self.any_device.setting(CUDA_VISIBLE_DEVICES=device)
        work = Work(self.args.slides[:1] * self.args.n_gpu)
        name = f"{len(work.slides)} slides, GPU"
        if self.args.clam:
            self.show(name, "CLAM", commands.clam(work))
        on_gpu = functools.partial(commands.snakemake, work, "--resources", "gpu=1")
        self.show(name, "snakemake, dino-small", on_gpu(encoder="dino-small"))
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
        with (self.scratch / "busy").open("w+") as samples:
            with subprocess.Popen(
                ["nvidia-smi", f"--id={device}", *query], stdout=samples
            ) as watch:
                try:
                    self.show(name, "snakemake", on_gpu())
                finally:
                    watch.terminate()
            samples.seek(0)
            busy = [int(word) for word in samples.read().split() if word.isdigit()]
        if busy:
            self.notes.append(f"The GPU was busy {sum(busy) / len(busy):.0f}% of hemil's run.")

    def script(self, name: str, *arguments: object) -> None:
        cost = self.cpu.run(HERE / name, *arguments)
        print(f"\n{name} ({cost.wall_s:.0f} s, {cost.cpu_s:.0f} CPU s, {cost.peak_mb:.0f} MB):")
        print(cost.output.rstrip(), flush=True)

    def run(self) -> None:
        args, rows = self.args, self.args.rows
        print("| Slides | Command | Tiles | Wall s | CPU s | Peak MB | Tiles/s | Against |")
        print("|---|---|---|---|---|---|---|---|", flush=True)
        if not args.slides:
            large = itertools.product(args.sides, args.objectives)
            folders = (self.made("large", "--side", side, "--objective", x) for side, x in large)
            args.slides = [next(folder.glob("*.svs")) for folder in folders]
        first, *_ = [self.one_slide(slide) for slide in args.slides] or [None]
        for side in args.sides * ("screen" in rows):
            self.screen(side)
        for side in args.sides * ("vit-l" in rows):
            self.heavy(side)
        if "limit" in rows:
            self.notes.append(self.cpu.task("limit").output.strip())
        if "jpeg2000" in rows:
            self.beside_clam("JPEG 2000 copy", self.rewritten("jpeg2000", 1))
        if "tenfold" in rows:
            self.tenfold(first)
        if "small" in rows:
            self.small()
        if "gpu" in rows:
            self.gpu()
        print("", *self.notes, sep="\n", flush=True)
        if "reading" in rows:
            self.script("reading.py", *args.slides)
        if "simsiam" in rows:
            self.script("simsiam_step.py", args.slides[0])
        if "training" in rows:
            self.script("training.py", "--clam", args.clam)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:10} {text}" for name, text in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def path(text: str) -> Path:
        if not Path(text).exists():
            parser.error(f"{text} does not exist")
        return Path(text).resolve()

    add = parser.add_argument
    add(
        "slides", type=path, nargs="*", help="large slides, each a single file that OpenSlide reads"
    )
    add("--clam", type=path, metavar="DIR", help="a checkout of CLAM")
    add(
        "--make",
        type=path,
        metavar="SCRIPT",
        help="make_slides.py: for nodes, or in place of slides",
    )
    add("--sides", type=int, nargs="+", default=[55], help="of made slides; 141 gives 20,000 tiles")
    add("--objectives", type=int, nargs="*", default=[20, 40], help="of made large slides")
    add("--n-training", type=int, default=210, help="slides of the model that screens")
    add("--work", type=path, metavar="DIR", help="keeps made slides and models for the next run")
    add("--rows", nargs="+", choices=ROWS, metavar="ROW", help="default: all that can run")
    add("--cores", type=int, default=len(os.sched_getaffinity(0)))
    add("--clam-batches", type=int, nargs="+", default=[1, 2, 4, 8, 16], help="sizes to try")
    add("--n-gpu", type=int, default=32, help="copies of the first slide for a GPU")
    add("--small", type=path, metavar="DIR", help="a folder of small slides, at one scale")
    add("--n-small", type=int, default=100, help="how many of them to use")
    add("--small-px", type=int, default=96, help="their tiles' size")
    add("--small-mpp", type=float, default=0.972, help="their tiles' scale")
    args = parser.parse_args()
    needs = {"clam": "clam", "clam-best": "clam", "training": "clam", "small": "small"}
    needs |= {"screen": "make", "vit-l": "make"}
    if not (args.slides or args.make):
        parser.error("give slides, or --make")
    lacking = {row: option for row, option in needs.items() if getattr(args, option) is None}
    for row in set(args.rows or ()) & set(lacking):
        parser.error(f"the row {row} needs --{lacking[row]}")
    args.rows = args.rows or [row for row in ROWS if row not in lacking]
    return args


def main() -> None:
    args = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))[: args.cores]
    os.sched_setaffinity(0, cores)
    args.cores = len(cores)
    about = Path("/proc/cpuinfo").read_text()
    flags = [
        flag
        for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
        if flag in about
    ]
    print(f"{cpu_name()} ({', '.join(flags)}); cores: {len(cores)}\n")
    with tempfile.TemporaryDirectory(prefix="hemil-speed-") as scratch:
        Benchmark(args, args.work or Path(scratch)).run()


if __name__ == "__main__":
    main()
