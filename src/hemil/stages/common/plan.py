"""A run's plan, with the study and config as they stood at its start."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hemil.cohort.study import SlideRow, Study
from hemil.config import AggregatorSettings, Config, EncoderSettings
from hemil.device import UnusableGpu
from hemil.engine.fingerprints import Fingerprints
from hemil.engine.plan import Plan
from hemil.engine.stage import Stage
from hemil.errors import HemilError
from hemil.slide import slide_files
from hemil.store import read_json, write_json

logger = logging.getLogger(__name__)
FILE_COLUMNS = ("path", "mask", "annotation", "features")
LIGHT_JOB_FACTOR = 8  # Importing, predicting or drawing a slide is far less work than embedding it.


class Model(NamedTuple):
    target: str
    """Empty for the one question of a `label` study."""
    encoder: str
    aggregator: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


@dataclass(kw_only=True)
class StudyPlan(Plan):
    """What jobs read in place of the config and sheets, which may be edited during a run."""

    config: Config
    study: Study
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each slide, of the file in each of its columns."""

    @cached_property
    def inputs(self) -> Fingerprints:
        return Fingerprints(self.results.fingerprints, slide_files)

    @cached_property
    def slides(self) -> dict[str, SlideRow]:
        return {slide.slide_id: slide for slide in self.study.slides}

    @cached_property
    def views(self) -> dict[str, Study]:
        """The study as each target sees it."""
        return {name: self.study.for_target(name) for name in self.study.targets}

    @cached_property
    def models(self) -> list[Model]:
        return [
            Model(target, encoder.name, aggregator.name)
            for target in self.views
            for encoder in self.config.encoders
            for aggregator in self.config.aggregators
        ]

    def encoder(self, name: str) -> EncoderSettings:
        return next(entry for entry in self.config.encoders if entry.name == name)

    def aggregator(self, name: str) -> AggregatorSettings:
        return next(entry for entry in self.config.aggregators if entry.name == name)

    def content(self, slide_id: str) -> str:
        """Return what identifies a slide whatever it is called."""
        prints = self.fingerprints[slide_id]
        return prints.get("path") or prints["features"]

    def sources(self, slide_id: str, *columns: str) -> dict[Path, str]:
        """Return a slide's files in some columns, with their planned fingerprints."""
        paths = {column: getattr(self.slides[slide_id], column) for column in columns}
        return {path: self.fingerprints[slide_id][key] for key, path in paths.items() if path}

    def input_paths(self) -> list[Path]:
        """Return the files and folders that the sheets and the config name."""
        named = (getattr(slide, column) for slide in self.study.slides for column in FILE_COLUMNS)
        return [*filter(None, named), *filter(None, (e.folder for e in self.config.encoders))]

    def input_bytes(self, item: str) -> int:
        slide = self.slides[item]
        files = self.inputs.parts(slide.path or slide.features or Path())
        return sum(file.stat().st_size for file in files)

    def failures(self) -> dict[Model, str]:
        """Return why each model that has failed in this run did so."""
        records = map(read_json, sorted(self.folder.glob("failed/[!.]*")))
        return {Model(*record["model"]): record["cause"] for record in records}

    def has_failures(self) -> bool:
        return (self.folder / "failed").exists()

    def finished_models(self, target: str) -> list[Model]:
        failed = self.failures()
        return [model for model in self.models if model.target == target and model not in failed]

    def describe_failures(self, target: str | None = None) -> list[str]:
        by_cause = defaultdict(list)
        for model, cause in self.failures().items():
            if target in (None, model.target):
                by_cause[cause].append(str(model))
        return [
            f"No results for the model{'s' * (len(names) > 1)} {', '.join(names)}: {cause}"
            for cause, names in by_cause.items()
        ]

    def _served(self, scopes: list[Mapping[str, str]]) -> set[Model]:
        asked = {tuple(map(scope.get, Model._fields)) for scope in scopes}
        return {
            model
            for model in self.models
            for parts in asked
            if all(part in (None, own) for part, own in zip(parts, model, strict=True))
        }

    @contextmanager
    def attempt(self, what: str, scopes: list[Mapping[str, str]]) -> Iterator[bool]:
        """One model's failure holds back no other: the run goes on, and fails at its end."""
        failed = self.failures() if self.has_failures() else {}
        if len(failed) == len(self.models):
            raise HemilError("\n".join(self.describe_failures()))
        try:
            yield not (failed and self._served(scopes) <= failed.keys())
        except (OSError, MemoryError, UnusableGpu):
            raise  # The machine's fault, which a cluster's retry may mend.
        except Exception as error:
            served = self._served(scopes)
            if served.union(self.failures()) == set(self.models):
                raise
            cause = str(error)
            if not isinstance(error, HemilError):
                cause = f"{type(error).__name__}: {cause}"
            logger.exception("The job failed.")
            logger.warning(f"{what} failed, and the other models go on. {cause}")
            for model in served - failed.keys():
                record = self.folder / "failed" / f"{self.models.index(model):06d}"
                write_json(record, {"model": model, "cause": cause})


class StudyStage(Stage[StudyPlan]):
    """A stage of hemil's own flow."""
