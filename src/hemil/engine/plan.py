"""The plan of one run: the key that each product must carry, and the jobs that are due.

A product is one thing that is made and redone as a whole: a slide's tiles, a bag, a fold's model.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from hemil.engine.fingerprints import Fingerprints, digest, files_under
from hemil.engine.stamps import Stamp, Stamps
from hemil.errors import HemilError
from hemil.store import Results, read_json, remove, write_text
from hemil.store.ledger import hash_content


class Machine(NamedTuple):
    """What a run may use at once."""

    cores: int = 1
    gpus: int = 0
    cluster_jobs: int = 0
    """Zero on one machine."""
    gpu_limit: int | None = None
    """As `--resources gpu` gave it."""


@dataclass(frozen=True)
class Job:
    """One run of a rule. It leaves a receipt, which is what Snakemake waits for."""

    rule: str
    name: str
    products: list[str] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    """Receipts of the jobs that must finish first."""
    n_items: int = 0
    input_mb: int = 0
    """With `n_items`, sets the job's memory and time."""


def new_run() -> str:
    """Name a run. Later ones sort after it."""
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def product(*parts: str) -> str:
    """Name a product by its kind and what it belongs to, as in `bag/imagenet/slide-1`."""
    return "/".join(filter(None, parts))


@dataclass(kw_only=True)
class Plan:
    run: str
    root: Path
    keys: dict[str, str] = field(default_factory=dict)
    """The key that each product must carry."""
    revoked: set[str] = field(default_factory=set)
    """Products that are due although their key matches, such as an encoder that may not be kept."""
    forced: set[str] = field(default_factory=set)
    """Products that the user wants made anew, and all that is made from them."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By receipt."""
    cache: Path | None = None
    machine: Machine = field(default_factory=Machine)

    @property
    def uses_gpus(self) -> bool:
        return bool(
            self.machine.gpus or (self.machine.cluster_jobs and self.machine.gpu_limit != 0)
        )

    @cached_property
    def results(self) -> Results:
        return Results(self.root)

    @cached_property
    def stamps(self) -> Stamps:
        return Stamps(self.results)

    @cached_property
    def inputs(self) -> Fingerprints:
        return Fingerprints(self.results.fingerprints, files_under)

    @cached_property
    def _needed(self) -> dict[str, Stamp]:
        return {}

    @cached_property
    def _hashes(self) -> dict[str, str]:
        return {}

    @property
    def folder(self) -> Path:
        """Holds the run's receipts, progress and failures. A later run deletes it."""
        return self.results.state / "runs" / self.run

    def receipt(self, rule: str, name: str) -> str:
        return f"{self.results.state}/runs/{self.run}/{rule}/{name}.done"

    @property
    def start(self) -> str:
        """The receipt of the run's first job."""
        return self.receipt("start_run", "start")

    def due(self, *rules: str) -> list[str]:
        """Return the products that these rules have jobs for."""
        return [name for job in self.jobs.values() if job.rule in rules for name in job.products]

    def made(self, name: str) -> Stamp | None:
        """Return a product's stamp if it is up to date."""
        stamp = self.stamps.find(name, self.keys[name]) if name in self.keys else None
        return None if stamp and stamp.run != self.run and name in self.revoked else stamp

    def need(self, name: str) -> Stamp:
        """Return the stamp of a product that an earlier job has made."""
        if not (stamp := self._needed.get(name) or self.made(name)):
            raise HemilError(f"The files of '{name}' changed during this run. Run again.")
        return self._needed.setdefault(name, stamp)

    def excluded(self, names: Iterable[str]) -> list[str]:
        """Return those of some finished products that could not be made from their input."""
        return [name for name in names if self.need(name).excluded]

    def workspace(self, name: str) -> Path:
        """Return the folder for what users do not need of a product, such as one fold's model."""
        return self.results.state / "work" / name

    def hash_files(self, name: str) -> str:
        """Hash the content of a finished product."""
        if name not in self._hashes:
            files = (self.results.root / file for file in self.need(name).sizes)
            self._hashes[name] = digest(sorted((file.name, hash_content(file)) for file in files))
        return self._hashes[name]

    def checkpoints(self, name: str) -> Path:
        return self.results.state / "checkpoints" / name

    def checkpoint(self, name: str, data: object = None) -> Path:
        """Return where work on a product survives a crash; drop work done on other inputs."""
        folder = self.checkpoints(name)
        folder.mkdir(parents=True, exist_ok=True)
        wanted = digest(self.keys[name], data)
        for path in folder.iterdir():
            if path.name != wanted:
                remove(path)
        return folder / wanted

    def input_bytes(self, item: str) -> int:
        """Return the size of the files behind one of a product's `items`."""
        return 0

    @contextmanager
    def attempt(self, what: str, scopes: list[Mapping[str, str]]) -> Iterator[bool]:
        """Surround work on products with these wildcards; yield whether it is worth doing.

        A plan that can go on without some products swallows their errors here.
        """
        yield True

    def has_failures(self) -> bool:
        """Whether `attempt` has swallowed an error in this run."""
        return False

    def save(self) -> None:
        write_text(self.results.plan, TypeAdapter(type(self)).dump_json(self).decode())

    @classmethod
    def load(cls, results: Results) -> Self:
        """Read the plan of the latest run in a results folder."""
        plan = TypeAdapter(cls).validate_json(results.plan.read_bytes())
        plan.root = results.root
        return plan


def last_keys(results: Results) -> Plan:
    """Return enough of the latest plan to tell what is up to date, whichever hemil saved it."""
    saved = read_json(results.plan)
    return Plan(
        run=saved["run"], root=results.root, keys=saved["keys"], revoked={*saved["revoked"]}
    )
