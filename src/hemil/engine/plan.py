"""The plan of one run: the study as it stood at the start, and the jobs that are due."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hemil.cohort.study import SlideRow, Study
from hemil.config import AggregatorSettings, Config, EncoderSettings
from hemil.engine.fingerprints import Fingerprints, Status, changed, digest, statuses
from hemil.engine.stamps import Stamp, Stamps
from hemil.errors import HemilError
from hemil.progress import Progress
from hemil.store import Results, remove, write_text

FILE_COLUMNS = ("path", "mask", "annotation", "features")


@dataclass(frozen=True)
class Job:
    """One run of a rule. It leaves a receipt, which is what Snakemake waits for."""

    rule: str
    name: str
    needs: list[str] = field(default_factory=list)
    """Receipts of the jobs that must finish first."""
    slide_ids: list[str] = field(default_factory=list)
    encoder: str = ""
    aggregator: str = ""
    fold: str = ""
    input_mb: int = 0
    """Size of the slide or feature files behind the job, which sets its memory and time."""


def new_run() -> str:
    """Name a run. Later ones sort after it."""
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def product(*names: str) -> str:
    """Name a product by its stage and what it belongs to, as in `bag/imagenet/slide-1`."""
    return "/".join(names)


@dataclass
class Plan:
    """What jobs read in place of the config and sheets, which may be edited during a run."""

    run: str
    config: Config
    study: Study
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each slide, of the file in each of its columns."""
    keys: dict[str, str] = field(default_factory=dict)
    """The key that each product must carry."""
    revoked: set[str] = field(default_factory=set)
    """Products that are due although their key matches, such as an encoder that may not be kept."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By receipt."""
    ready: str = ""
    """The file which says that all models and tile scores are up to date."""
    gpu_limit: int | None = None

    @cached_property
    def results(self) -> Results:
        return Results(self.config.results)

    @cached_property
    def stamps(self) -> Stamps:
        return Stamps(self.results)

    @cached_property
    def inputs(self) -> Fingerprints:
        return Fingerprints(self.results.fingerprints)

    @cached_property
    def _being_read(self) -> dict[str, dict[Path, dict[Path, Status]]]:
        """For each product that is begun, how its input files stood then."""
        return {}

    @cached_property
    def slides(self) -> dict[str, SlideRow]:
        return {slide.slide_id: slide for slide in self.study.slides}

    @property
    def models(self) -> list[tuple[str, str]]:
        """Each pair of an encoder's and an aggregator's name."""
        return [(e.name, a.name) for e in self.config.encoders for a in self.config.aggregators]

    def encoder(self, name: str) -> EncoderSettings:
        return next(entry for entry in self.config.encoders if entry.name == name)

    def aggregator(self, name: str) -> AggregatorSettings:
        return next(entry for entry in self.config.aggregators if entry.name == name)

    def folds(self, scheme: str) -> list[str]:
        """Name the folds of a scheme: `fold`, or `site_fold` for sites held out."""
        count = self.study.n_folds if scheme == "fold" else self.study.n_site_folds
        return [f"{scheme}-{number}" for number in range(count)]

    def fold_slides(self, fold: str) -> tuple[list[SlideRow], list[SlideRow]]:
        """Return the slides that a fold trains on, and those that it validates on."""
        scheme, number = fold.split("-")
        slides = [slide for slide in self.study.slides if slide.is_training]
        return (
            [slide for slide in slides if getattr(slide, scheme) != int(number)],
            [slide for slide in slides if getattr(slide, scheme) == int(number)],
        )

    def content(self, slide_id: str) -> str:
        """Return what identifies a slide whatever it is called."""
        prints = self.fingerprints[slide_id]
        return prints.get("path") or prints["features"]

    def receipt(self, rule: str, name: str) -> str:
        return f"{self.results.state}/runs/{self.run}/{rule}/{name}.done"

    @property
    def start(self) -> str:
        """The receipt of the run's first job. A later run deletes it."""
        return self.receipt("start_run", "start")

    def receipts(self, *rules: str) -> list[str]:
        return [receipt for receipt, job in self.jobs.items() if job.rule in rules]

    def made(self, name: str) -> Stamp | None:
        """Return a product's stamp if it is up to date."""
        stamp = self.stamps.find(name, self.keys[name]) if name in self.keys else None
        return None if stamp and stamp.run != self.run and name in self.revoked else stamp

    def need(self, name: str) -> Stamp:
        """Return the stamp of a product that an earlier job has made."""
        stamp = self.made(name)
        if stamp is None:
            raise HemilError(f"The files of '{name}' changed during this run. Run again.")
        return stamp

    def excluded(self, names: Iterable[str]) -> list[str]:
        """Return those of some finished products whose slide is excluded."""
        return [name for name in names if self.need(name).excluded]

    def begin(self, name: str) -> bool:
        """Return whether a product is still to be made: a retried job skips what it finished."""
        if self.made(name):
            return False
        self.stamps.forget(name)
        sources = self._sources(name)
        self._being_read[name] = {path: statuses(path) for path in sources}
        for path, found in self.inputs.of(sources).items():
            if found != sources[path]:
                raise changed(path)
        return True

    def _sources(self, name: str) -> dict[Path, str]:
        """Return the sheets' files that a product is made from, with their planned fingerprints."""
        match name.split("/"):
            case ["tiles", slide_id]:
                cells = [(slide_id, "path"), (slide_id, "mask")]
            case ["stains", slide_id]:
                cells = [(slide_id, "path")]
            case ["bag", encoder, slide_id]:
                is_imported = self.encoder(encoder).kind == "imported"
                cells = [(slide_id, "features" if is_imported else "path")]
            case ["encoder", encoder] if self.encoder(encoder).kind == "simsiam":
                cells = [(s.slide_id, "path") for s in self.study.slides if s.is_training]
            case _:
                cells = []
        return {
            path: self.fingerprints[slide_id][column]
            for slide_id, column in cells
            if (path := getattr(self.slides[slide_id], column))
        }

    def remaining(self, job: Job, *stage: str) -> Iterator[tuple[SlideRow, str]]:
        """Yield each slide of a job that is still to do, with its product, and log progress."""
        progress = Progress(f"{job.rule} {job.name}", len(job.slide_ids), "slides")
        for slide_id in job.slide_ids:
            if self.begin(name := product(*stage, slide_id)):
                yield self.slides[slide_id], name
            progress.advance()

    def finish(self, name: str, *paths: Path, **facts: Any) -> None:
        """Stamp a product, unless a file that it was made from has been written to meanwhile."""
        for path, before in self._being_read.pop(name, {}).items():
            if statuses(path) != before:
                raise changed(path)
        self.stamps.record(name, self.keys[name], self.run, paths, **facts)

    def workspace(self, name: str) -> Path:
        """Return the folder of a product that users do not need, such as one fold's model."""
        return self.results.state / "work" / name

    def checkpoint(self, name: str, data: object = None) -> Path:
        """Return where work on a product survives a crash; drop work done on other inputs."""
        folder = self.results.state / "checkpoints" / name
        folder.mkdir(parents=True, exist_ok=True)
        wanted = digest(self.keys[name], data)
        for path in folder.iterdir():
            if path.name != wanted:
                remove(path)
        return folder / wanted

    def save(self) -> None:
        write_text(self.results.plan, TypeAdapter(Plan).dump_json(self).decode())


def load_plan(results: Results) -> Plan:
    """Read the plan of the latest run in a results folder."""
    plan = TypeAdapter(Plan).validate_json(results.plan.read_bytes())
    plan.results = results
    return plan
