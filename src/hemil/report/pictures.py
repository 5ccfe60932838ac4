"""Pictures of tissue for the report: heatmaps and the tiles with most evidence."""

import base64
import io
import logging
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from PIL import Image

from hemil.errors import HemilError
from hemil.outcomes.figures import Row
from hemil.report.evaluation import Evaluation
from hemil.report.frame import Frame, around_tiles
from hemil.report.layers import attention_layer, evidence_layer
from hemil.report.legend import KEY_PX, colour_bars, scale_bar
from hemil.slide import open_slide
from hemil.store import Prediction, read_prediction

logger = logging.getLogger(__name__)

PANEL_PX = (500, 440)
GAP_PX = 10
BAR_PX = 300
TILE_PX = 256
N_TOP_TILES = 8
MOST_TILES = 160
MOST_PER_SLIDE = 2


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_url(picture: Image.Image, quality: int = 85) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality, optimize=True)
    return data_url(file.getvalue(), "jpeg")


def _placed_scores(evaluation: Evaluation, slide_id: str) -> Prediction | None:
    """Return a slide's tile scores if it has a heatmap, so that they are in the slide's pixels."""
    key = (*evaluation.lead, slide_id)
    if slide_id not in evaluation.quality.records or not evaluation.results.heatmap(*key).exists():
        return None
    return read_prediction(evaluation.results.scores(*key))


def shown_slides(evaluation: Evaluation, rows: pd.DataFrame, most: int) -> list[tuple[Row, str]]:
    """Return the first predictions that have a heatmap, each with its picture."""
    pictured = ((row, _slide_picture(evaluation, row)) for row in rows.to_dict("records"))
    return list(islice(((row, picture) for row, picture in pictured if picture), most))


def _slide_picture(evaluation: Evaluation, row: Row) -> str | None:
    """Draw the tissue beside its evidence and attention."""
    scores = _placed_scores(evaluation, row["slide_id"])
    if scores is None or scores.coords is None or scores.step is None:
        return None
    record = evaluation.quality.records[row["slide_id"]]
    assert record.mpp is not None
    layers = evidence_layer(scores, evaluation.task), attention_layer(scores)
    box = around_tiles(scores.coords, scores.step, record.width, record.height)
    frame = Frame.fit(box, *PANEL_PX)
    with Image.open(evaluation.results.overview(row["slide_id"])) as overview:
        tissue = frame.cut(overview, record.width, record.height)
    panels = [tissue, *(frame.paint(tissue, scores.coords, scores.step, each) for each in layers)]
    column = PANEL_PX[0] + GAP_PX
    picture = Image.new("RGB", (3 * column - GAP_PX, tissue.height + GAP_PX + KEY_PX), "white")
    for place, panel in enumerate(panels):
        picture.paste(panel, (place * column, 0))
    y, mpp = tissue.height + GAP_PX, record.mpp * box[2] / tissue.width
    scale_bar(picture, (0, y), BAR_PX, mpp)
    colour_bars(picture, (column, y), BAR_PX, column, layers)
    return jpeg_url(picture)


@dataclass(frozen=True)
class TopTile:
    row: Row
    evidence: float
    x: int
    y: int
    step: float


def top_tiles(
    evaluation: Evaluation, rows: pd.DataFrame
) -> dict[str, list[tuple[TopTile, str | None]]]:
    """Return the strongest tiles for each kind of evidence, with pictures of the readable ones.

    Outcomes play no part, so a tile that fools the model is shown like any other.
    """
    candidates: dict[str, list[TopTile]] = {name: [] for name in evaluation.figures.evidence_titles}
    for row in rows.to_dict("records"):
        scores = _placed_scores(evaluation, row["slide_id"])
        if scores is None or scores.coords is None or scores.step is None:
            continue
        for tiles, evidence in zip(candidates.values(), scores.evidence.T, strict=True):
            for tile in np.lexsort((-scores.attention, -evidence))[:MOST_PER_SLIDE]:
                x, y = scores.coords[tile].tolist()
                tiles.append(TopTile(row, float(evidence[tile]), x, y, scores.step))
    number = max(1, min(N_TOP_TILES, MOST_TILES // len(candidates)))
    return {
        name: [
            (tile, _tile_picture(evaluation, tile))
            for tile in sorted(tiles, key=lambda tile: -tile.evidence)[:number]
        ]
        for name, tiles in candidates.items()
        if tiles
    }


def _tile_picture(evaluation: Evaluation, tile: TopTile) -> str | None:
    row = next(row for row in evaluation.quality.used if row.slide_id == tile.row["slide_id"])
    assert row.path is not None
    side = min(TILE_PX, round(tile.step))
    try:
        with open_slide(row.path, row.mpp) as slide:
            pixels = slide.read_region(tile.x, tile.y, side, side, max(1, tile.step / side))
    except (HemilError, OSError) as error:
        logger.warning(f"The report cannot show a tile of slide '{row.slide_id}': {error}")
        return None
    return jpeg_url(Image.fromarray(pixels), quality=90)
