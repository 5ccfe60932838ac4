"""The HTML of a report: one file that needs no network and runs no script."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from hemil.outcomes.figures import Plot
from hemil.report.estimate import Estimate
from hemil.report.figures.style import draw_svg
from hemil.report.pictures import data_url
from hemil.store import Results, atomic, write_text
from hemil.wording import counted, decimals, listed


class Link(NamedTuple):
    text: str
    href: str


class Bar(NamedTuple):
    """An estimate drawn on a scale that has chance in its middle and 1 at its right end."""

    estimate: Estimate
    chance: float

    def place(self, value: float) -> float:
        return round(min(100, max(0, 50 + 50 * (value - self.chance) / (1 - self.chance))), 1)


Cell = str | int | Estimate | Link | Bar | None
"""`None` is a figure that the cases do not define."""


@dataclass(frozen=True)
class Table:
    """Each row's first cell names it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    marked: int | None = None
    """The row that is set in bold."""


_ENVIRONMENT = Environment(
    loader=PackageLoader("hemil.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(counted=counted, listed=listed, decimals=decimals)
_ENVIRONMENT.globals.update(Table=Table, version=version("hemil"))


def write_page(template: str, results: Results, plots: Iterable[Plot], **content: Any) -> None:
    """Write `report.html`, and its plots into `figures/`."""
    images = {}
    with atomic(results.root / "figures") as folder:
        folder.mkdir()
        for plot in plots:
            svg = draw_svg(plot)
            (folder / f"{plot.name}.svg").write_bytes(svg)
            images[plot.name] = data_url(svg, "svg+xml")
    page = _ENVIRONMENT.get_template(template).render(images=images, **content)
    write_text(results.root / "report.html", page)
