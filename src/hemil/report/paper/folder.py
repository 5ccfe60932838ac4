"""Writes `results/paper/`."""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.report.figures.style import styled, to_svg
from hemil.report.paper.distances import COLUMNS, Distances, draw_distances
from hemil.report.paper.examples import Example, SlideExamples, embed_examples, read_example_folder
from hemil.report.paper.formats import write_formats
from hemil.report.paper.rows import plan_tables
from hemil.report.paper.separation import draw_separation, read_example
from hemil.store import Results, atomic, read_table, write_table, write_text

logger = logging.getLogger(__name__)

DPI = 150


def write_paper(study: Study, config: Config, results: Results) -> None:
    """Write Tables 1 to 3, Fig. 1 and Fig. 2, and `README.md`, which shows them all."""
    if config.paper is None:
        raise HemilError("Set `paper: {cohort: camelyon16}` or `tcga-nsclc` in the config.")
    metrics = read_table(results.root / "metrics.tsv")
    source = SlideExamples(study, config, results)
    examples = {encoder.name: source.draw(encoder.name) for encoder in config.encoders}
    if config.paper.example_tiles:
        features = _folder_features(config.paper.example_tiles, config, results)
        origin = "Classes are the subfolders of example tiles."
    else:
        features = {
            encoder: {name: np.stack([t.features for t in tiles]) for name, tiles in drawn.items()}
            for encoder, drawn in examples.items()
        }
        origin = (
            "Classes come from the outlines."
            if source.outlined
            else "With no outlines or example tiles, a tile's class is only its slide's label."
        )

    with atomic(results.root / "paper") as folder, styled():
        folder.mkdir()
        sections = ["# The paper's tables and figures, from this study\n"]
        for table in plan_tables(config, config.paper.cohort):
            sections.append(write_formats(table, metrics, folder))
        sections.append(_first_figure(features, origin, folder))
        sections.append(_second_figure(examples[config.encoders[0].name], config, results, folder))
        write_text(folder / "README.md", "\n".join(sections))


def _folder_features(
    folder: Path, config: Config, results: Results
) -> dict[str, dict[str, np.ndarray]]:
    tiles = read_example_folder(folder, config.tiles.size_px, config.evaluation.seed)
    return {
        encoder.name: embed_examples(tiles, results.encoder(encoder.name))
        for encoder in config.encoders
        if encoder.kind != "imported"
    }


def _first_figure(features: dict[str, dict[str, np.ndarray]], origin: str, folder: Path) -> str:
    title = "Fig. 1. Distances between tissue classes"
    distances = {encoder: Distances(tiles) for encoder, tiles in features.items() if tiles}
    if not distances:
        return _not_drawn(title, "no encoder has features for the example tiles")
    rows = [row for encoder, found in distances.items() for row in found.rows(encoder)]
    write_table(folder / "fig1.tsv", COLUMNS, rows)
    caption = (
        "The log distance between every two tiles, with the mean of each block. An encoder that "
        f"tells classes apart has darker blocks on the diagonal. {origin}"
    )
    return _save(draw_distances(distances), folder / "fig1", title, caption)


def _second_figure(
    examples: dict[str, list[Example]], config: Config, results: Results, folder: Path
) -> str:
    title = "Fig. 2. Stain separation"
    tiles = {
        name: tile
        for name, drawn in examples.items()
        if (tile := read_example(drawn, config.tiles.size_px, results))
    }
    if not tiles:
        return _not_drawn(title, "it needs slides, and the study has only feature files")
    caption = (
        "Each stain is one grey channel (Eq. 8), as SimSiam sees it. Each tile is the richest in "
        "both stains among a few drawn at random."
    )
    return _save(draw_separation(tiles), folder / "fig2", title, caption)


def _save(figure: Figure, stem: Path, title: str, caption: str) -> str:
    figure.set_dpi(DPI)
    figure.savefig(stem.with_suffix(".png"), dpi=DPI)
    stem.with_suffix(".svg").write_bytes(to_svg(figure))
    return f"## {title}\n\n![{title}]({stem.name}.png)\n\n{caption}\n"


def _not_drawn(title: str, reason: str) -> str:
    logger.warning(f"{title} is not drawn: {reason}.")
    return f"## {title}\n\nNot drawn: {reason}.\n"
