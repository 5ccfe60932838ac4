"""A Stage is one step of the flow: what it reads and writes, its resources, and how it runs."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from hemil.engine.cache import Cache
from hemil.engine.fingerprints import Status, changed, digest
from hemil.engine.plan import Job, Machine, Plan, product
from hemil.engine.stamps import Stamp
from hemil.store import Results, remove

if TYPE_CHECKING:
    from hemil.engine.scheduling import Schedule

logger = logging.getLogger(__name__)
AnyPlan = TypeVar("AnyPlan", bound=Plan)
Facts = dict[str, Any]
# A job that asks for more than its partition allows is refused, or waits for ever. One that meets
# this limit goes on when retried, from its last product or checkpoint.
LONGEST_MINUTES = 720


class Cost(NamedTuple):
    """A generous guess for a cluster: a fixed part, and one for each item and GB of input."""

    fixed: float
    per_item: float = 0
    per_gb: float = 0
    most: float = float("inf")

    def of(self, job: Job, attempt: int) -> int:
        """Each retry doubles it."""
        amount = self.fixed + self.per_item * job.n_items + self.per_gb * job.input_mb / 1024
        return round(min(amount, self.most) * 2 ** (attempt - 1))


class Product(NamedTuple):
    """What a stage declares of each thing that it makes."""

    name: str
    inputs: Sequence[object] = ()
    """Plain values that are hashed into its key: settings, fingerprints and other keys."""
    uses: Sequence[str] = ()
    """Products that it is made from. Forcing one of them redoes this one."""
    after: Sequence[str] = ()
    """Other products that must be there first."""
    items: Sequence[str] = ()
    """The input behind it, for the stage's `Cost`."""
    batch: str = ""
    """Only products of one batch share a job."""
    keep: Callable[[Stamp], bool] | None = None
    """A further test for a product whose key still matches."""
    is_done: bool | None = None
    """Set where the files themselves tell, and no stamp is asked."""


@dataclass
class Stage(Generic[AnyPlan]):
    """A subclass declares its products and makes one. Its methods take a name's `wildcards`."""

    plan: AnyPlan
    threads: int = 1
    advance: Callable[[], None] = lambda: None
    """Called after each product."""
    _being_read: dict[str, dict[Path, dict[Path, Status]]] = field(default_factory=dict)

    rule: ClassVar[str]
    kind: ClassVar[str]
    wildcards: ClassVar[tuple[str, ...]] = ()
    """With `kind`, they name a product. The first may be empty."""
    version: ClassVar[int] = 1
    """Raise it when a change to the library changes what the stage makes."""
    is_summary: ClassVar[bool] = False
    """Whether a product is redone whenever any that it uses is, though their keys stay."""
    unit: ClassVar[str] = ""
    """What progress counts, if it is shown."""
    memory_mb: ClassVar[Cost] = Cost(2000)
    minutes: ClassVar[Cost] = Cost(10)

    def declare(self, schedule: "Schedule") -> Iterable[Product]:
        """Yield all that the plan asks of this stage, whether or not it is up to date."""
        raise NotImplementedError

    def key(self, declared: Product) -> str:
        return digest(declared.name, self.version, *declared.inputs)

    def n_jobs(self, n_products: int, machine: Machine) -> int:
        """Return how many jobs share a batch's due products."""
        return n_products

    @staticmethod
    def files(results: Results, *parts: Any, **_: Any) -> list[Path]:
        """Return the files and folders of a product. Its workspace always counts too."""
        return []

    def sources(self, *parts: Any, **_: Any) -> dict[Path, str]:
        """Return the user's files that a product is made from, with their planned fingerprints."""
        return {}

    def content(self, *parts: Any, **_: Any) -> object:
        """Return what fixes a product in any study, if a cache may share it."""
        return None

    def make(self, *parts: Any, **_: Any) -> Facts | None:
        """Write one product. Return what later stages should know without opening it."""
        raise NotImplementedError

    def is_sound(self, *parts: Any, **_: Any) -> bool:
        """Check a product as far as it can be, before other studies get it."""
        return True

    def restored(self, *parts: Any, **_: Any) -> None:
        """Adapt to this study a product that came from the cache."""

    def run(self, names: list[str]) -> None:
        """Do a job. Override it where products are made faster together."""
        for name in names:
            with self.plan.attempt(f"{self.rule} {name}", [self.scope(name)]) as is_wanted:
                if is_wanted and self.begin(name):
                    self.finish(name, self.make(*self.parts(name)))

    @classmethod
    def name(cls, *parts: str) -> str:
        return product(cls.kind, *parts)

    @classmethod
    def parts(cls, name: str) -> list[str]:
        parts = name.split("/")[1:]
        return [""] * (len(cls.wildcards) - len(parts)) + parts

    @classmethod
    def scope(cls, name: str) -> dict[str, str]:
        return dict(zip(cls.wildcards, cls.parts(name), strict=True))

    @classmethod
    def files_of(cls, results: Results, name: str) -> list[Path]:
        return cls.files(results, *cls.parts(name)) if name.split("/")[0] == cls.kind else []

    @classmethod
    def runtime(cls, job: Job, attempt: int) -> int:
        return min(cls.minutes.of(job, attempt), LONGEST_MINUTES)

    def remaining(self, names: list[str]) -> Iterator[str]:
        return filter(self.begin, names)

    def begin(self, name: str) -> bool:
        """Return whether a product is still to be made: a retried job skips what it finished."""
        if self.plan.made(name):
            return False
        self.plan.stamps.forget(name)
        self._being_read[name] = self.check_sources(name)
        if self.plan.cache and name not in self.plan.forced and (key := self.cache_key(name)):
            facts = Cache(self.plan.cache).restore(key, self.files_of(self.plan.results, name))
            if facts is not None:
                logger.info(f"{name} is from the cache.")
                self.restored(*self.parts(name))
                self.finish(name, facts)
                return False
        return True

    def check_sources(self, name: str) -> dict[Path, dict[Path, Status]]:
        """See that a product's input files are those planned with; return how they stand."""
        sources = self.sources(*self.parts(name))
        before = {path: self.plan.inputs.statuses(path) for path in sources}
        for path, found in self.plan.inputs.of(sources).items() if sources else ():
            if found != sources[path]:
                raise changed(path)
        return before

    def cache_key(self, name: str) -> str | None:
        content = self.content(*self.parts(name))
        return None if content is None else product(self.kind, digest(self.version, content))

    def share(self, name: str) -> None:
        """Put a finished product into the cache. No exclusion is shared: it may pass."""
        stamp, root = self.plan.made(name), self.plan.results.root
        if self.plan.cache and stamp and not stamp.excluded:
            self.check_sources(name)
            key, cache = self.cache_key(name), Cache(self.plan.cache)
            if key and not cache.has(key) and self.is_sound(*self.parts(name)):
                paths, own = self.files_of(self.plan.results, name), {root / n for n in stamp.sizes}
                cache.store(key, paths, stamp.facts, own.__contains__)

    def finish(self, name: str, facts: Facts | None = None) -> None:
        """Stamp a product, unless a file that it was made from has been written to meanwhile."""
        for path, before in self._being_read.pop(name, {}).items():
            if self.plan.inputs.statuses(path) != before:
                raise changed(path)
        plan = self.plan
        paths = [*self.files_of(plan.results, name), plan.workspace(name)]
        plan.stamps.record(name, plan.keys[name], plan.run, paths, **facts or {})
        remove(plan.checkpoints(name))
        self.advance()

    def discard(self, name: str) -> None:
        for path in self.files_of(self.plan.results, name):
            remove(path)


def spread(n_products: int, *, most: int, workers: int, fewest: int = 8) -> int:
    """Count jobs of at `most` so many products, and more for idle workers if each gets `fewest`."""
    return max(-(-n_products // most), min(workers, n_products // fewest))
