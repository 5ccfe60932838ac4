"""Runs hemil's and CLAM's whole commands for `speed.py`, and measures them."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
# CLAM's defaults, but for the smallest area that it keeps, which would drop a small slide's tissue.
SMALL_PRESET = {
    **{"seg_level": -1, "sthresh": 8, "mthresh": 7, "close": 4, "use_otsu": False},
    **{"a_t": 0.1, "a_h": 0.02, "max_n_holes": 8, "keep_ids": "none", "exclude_ids": "none"},
    **{"vis_level": -1, "line_thickness": 250, "use_padding": True, "contour_fn": "four_pt"},
}
TRIAL_TILES = 96


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    """Of the largest process."""
    output: str = ""
    n_tiles: int = 0


@dataclass(frozen=True)
class Work:
    slides: list[Path]
    size_px: int = 256
    mpp: float = 0.5
    small: bool = False


@dataclass(frozen=True)
class Commands:
    """Each call starts from nothing, in a new folder under `scratch`."""

    scratch: Path
    cores: int
    clam_folder: Path | None
    environment: dict[str, str] = field(default_factory=dict)

    def setting(self, **variables: str) -> "Commands":
        return replace(self, environment=self.environment | variables)

    def run(self, *command: object, cwd: Path | None = None) -> Cost:
        environment = os.environ | {"OMP_NUM_THREADS": str(self.cores)} | self.environment
        words = [sys.executable, *map(str, command)]
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            process = subprocess.Popen(words, cwd=cwd, env=environment, stdout=out, stderr=errors)
            # Unlike Popen.wait, this gives the usage of the process and of all it waited for.
            _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            errors.seek(0)
            if process.returncode:
                sys.exit(f"{' '.join(words)} failed:\n{out.read()[-2000:]}{errors.read()[-4000:]}")
            return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read())

    def task(self, name: str, *arguments: object) -> Cost:
        return self.run(HERE / "speed_tasks.py", name, *arguments)

    def _folder(self, work: Work) -> Path:
        """Return a new folder whose `slides` links to the slides, with a sheet of them."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "slides").mkdir()
        names = [f"s{n:05}{work.slides[0].suffix}" for n in range(len(work.slides))]
        # hemil refuses one file on two rows, also through a link.
        place = os.symlink if len(set(work.slides)) == len(names) else shutil.copyfile
        for name, slide in zip(names, work.slides, strict=True):
            place(slide.resolve(), folder / "slides" / name)
        rows = [f"{Path(name).stem},slides/{name}\n" for name in names]
        (folder / "samples.csv").write_text("slide_id,path\n" + "".join(rows))
        return folder

    def snakemake(self, work: Work, *options: str, encoder: object = "imagenet") -> Cost:
        study = self._folder(work)
        tiles = {"size_px": work.size_px, "mpp": work.mpp}
        config = {"samples": ["samples.csv"], "encoders": [encoder], "tiles": tiles}
        (study / "config").mkdir()
        (study / "config/config.yaml").write_text(json.dumps(config))
        places = ["--snakefile", HERE.parent / "Snakefile", "--directory", study]
        cost = self.run("-m", "snakemake", "embeddings", *places, "--cores", self.cores, *options)
        with (study / "results/slides.tsv").open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        if excluded := [row["reason"] for row in rows if row["status"] != "ok"]:
            sys.exit(f"hemil excluded {len(excluded)} of the slides: {excluded[0]}")
        return replace(cost, n_tiles=sum(int(row["tiles"]) for row in rows))

    def trained(self, study: Path) -> Path:
        """Run a study of the default aggregator on `dino-small`, and return its model."""
        config = {"samples": ["samples.tsv"], "encoders": ["dino-small"]}
        (study / "config").mkdir(exist_ok=True)
        (study / "config/config.yaml").write_text(json.dumps(config))
        places = ["--snakefile", HERE.parent / "Snakefile", "--directory", study]
        self.run("-m", "snakemake", *places, "--cores", self.cores)
        return study / "results/models/dino-small/gat"

    def predict(self, slide: Path, model: Path, *options: str) -> Cost:
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        script = "import sys; from hemil.cli import main; sys.exit(main())"
        cost = self.run("-c", script, "predict", model, slide, "--out", out, *options)
        return replace(cost, n_tiles=int(self.task("count_tiles", slide).output))

    def python(self, slide: Path) -> Cost:
        cost = self.task("embed", slide, self.cores)
        return replace(cost, n_tiles=int(cost.output))

    def _clam_patches(self, work: Work) -> tuple[Path, Cost]:
        folder = self._folder(work)
        level, side = json.loads(
            self.task("describe", work.slides[0], work.size_px, work.mpp).output
        )
        options = ["--patch_level", level, "--patch_size", side, "--step_size", side]
        if work.small:
            lines = [",".join(SMALL_PRESET), ",".join(map(str, SMALL_PRESET.values()))]
            (folder / "preset.csv").write_text("\n".join(lines))
            options += ["--preset", folder / "preset.csv"]
        options += ["--source", folder / "slides", "--save_dir", folder, "--seg", "--patch"]
        return folder, self.run("create_patches_fp.py", *options, cwd=self.clam_folder)

    def _clam_features(self, work: Work, folder: Path, batch_size: int | None) -> Cost:
        return self.run(
            "extract_features_fp.py",
            *("--data_h5_dir", folder, "--data_slide_dir", folder / "slides"),
            *("--csv_path", folder / "samples.csv", "--slide_ext", work.slides[0].suffix),
            *("--feat_dir", tempfile.mkdtemp(dir=folder), "--target_patch_size", work.size_px),
            *(("--batch_size", batch_size) if batch_size else ()),
            cwd=self.clam_folder,
        )

    def clam(self, work: Work, batch_size: int | None = None) -> Cost:
        """CLAM's two commands, one after the other."""
        folder, first = self._clam_patches(work)
        if len(list((folder / "patches").glob("*.h5"))) < len(work.slides):
            sys.exit("CLAM finds no tissue on some of the slides. Give others.")
        second = self._clam_features(work, folder, batch_size)
        return Cost(
            first.wall_s + second.wall_s,
            first.cpu_s + second.cpu_s,
            max(first.peak_mb, second.peak_mb),
            n_tiles=int(self.task("count_patches", folder / "patches").output),
        )

    def best_clam_batch(self, work: Work, sizes: list[int]) -> int:
        """Try each size on a few tiles, by CLAM's own clock, which leaves out its start-up."""
        if len(sizes) == 1:
            return sizes[0]
        folder, _ = self._clam_patches(work)
        self.task("keep_patches", folder / "patches", TRIAL_TILES)

        def seconds(size: int) -> float:
            output = self._clam_features(work, folder, size).output
            return sum(map(float, re.findall(r"computing features .* took ([\d.]+) s", output)))

        return min(sizes, key=seconds)
