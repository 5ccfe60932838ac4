"""Which of a study's models fills each row of the paper's tables."""

from dataclasses import dataclass

from hemil.config import Config
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.report.paper.published import (
    ABLATION_COHORT,
    METHODS,
    TABLE_1,
    TABLE_2,
    TABLE_3,
    Published,
)


@dataclass(frozen=True)
class TableRow:
    title: str
    encoder: str | None
    aggregator: str | None
    """Names of entries; `None` where the config has none that fits."""
    published: Published


@dataclass(frozen=True)
class PaperTable:
    name: str
    title: str
    heading: str
    """Of the first column."""
    published_on: str
    rows: list[TableRow]


def _encoder(config: Config, stains: str | None) -> str | None:
    """Return SimSiam with these stains, the closest to the paper's first; for `None`, ImageNet."""
    for entry in sorted(
        config.encoders, key=lambda e: (not e.is_resnet, getattr(e, "variant", "") != "paper")
    ):
        if stains is None:
            fits = entry.kind == "imagenet"
        else:
            fits = isinstance(entry, SimSiamSettings) and set(entry.stains) == set(stains)
        if fits:
            return entry.name
    return None


def _aggregator(config: Config, kind: str, reduction: str = "mean") -> str | None:
    """Return the first entry of this form, preferring one with the published recipe."""
    entries = [
        entry
        for entry in config.aggregators
        if entry.identity().items()
        >= {"kind": kind, "reduction": reduction, "graph": "grid"}.items()
    ]
    entries.sort(key=lambda entry: entry.recipe != "paper")
    return entries[0].name if entries else None


def plan_tables(config: Config, cohort: str) -> list[PaperTable]:
    """Find rows by their settings, so that names and lengths of training are free to change."""
    main = _encoder(config, "he") or config.encoders[0].name
    gat = _aggregator(config, "gat")

    def first_table(name: str, encoder: str) -> PaperTable:
        rows = [
            TableRow(METHODS[kind], encoder, _aggregator(config, kind), published)
            for kind, published in TABLE_1[cohort].items()
        ]
        return PaperTable(
            name, f"Table 1. Aggregators, on encoder {encoder}", "Method", cohort, rows
        )

    tables = [first_table("table1", main)]
    # The paper does not say whether its baselines had its own features or ImageNet's.
    if (imagenet := _encoder(config, None)) and imagenet != main:
        tables.append(first_table("table1_imagenet", imagenet))
    # Unless a row says so, another network's gain would read as SimSiam's.
    notes = {entry.name: " (not a ResNet50)" for entry in config.encoders if not entry.is_resnet}
    encoders = []
    for stains, (title, published) in TABLE_2.items():
        name = _encoder(config, stains)
        encoders.append(TableRow(title + notes.get(name or "", ""), name, gat, published))
    reductions = [
        TableRow(title, main, _aggregator(config, "gat", reduction), published)
        for reduction, (title, published) in TABLE_3.items()
    ]
    second = "Table 2. Encoders, under graph attention"
    third = f"Table 3. The gate's reduction, on encoder {main}"
    return [
        *tables,
        PaperTable("table2", second, "Encoder", ABLATION_COHORT, encoders),
        PaperTable("table3", third, "Reduction", ABLATION_COHORT, reductions),
    ]
