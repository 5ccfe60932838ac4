"""Pictures of tissue for the report: heatmaps and the tiles with most evidence."""

import base64
import io
import logging
from dataclasses import dataclass

import numpy as np
from PIL import Image

from hemil.errors import HemilError
from hemil.report.findings import Findings
from hemil.report.frame import Frame, around_tiles
from hemil.report.layers import ATTENTION, EVIDENCE, evidence_for, relative_attention, shown_class
from hemil.report.legend import KEY_PX, colour_bars, scale_bar
from hemil.report.verdicts import Verdict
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


def _placed_scores(findings: Findings, verdict: Verdict) -> Prediction | None:
    """Return a slide's tile scores if it has a heatmap, so that they are in the slide's pixels."""
    key = (*findings.lead, verdict.slide_id)
    if verdict.split == "val" or verdict.slide_id not in findings.records:
        return None
    if not findings.results.heatmap(*key).exists():
        return None
    return read_prediction(findings.results.scores(*key))


@dataclass(frozen=True)
class Case:
    """A slide shown with its heatmap."""

    verdict: Verdict
    shown: str
    picture: str


def case(findings: Findings, verdict: Verdict) -> Case | None:
    """Return the tissue beside its evidence and attention, if the slide has a heatmap."""
    scores = _placed_scores(findings, verdict)
    if scores is None or scores.coords is None or scores.step is None:
        return None
    record = findings.records[verdict.slide_id]
    assert record.mpp is not None
    name = shown_class(scores, findings.study.positive)
    box = around_tiles(scores.coords, scores.step, record.width, record.height)
    frame = Frame.fit(box, *PANEL_PX)
    with Image.open(findings.results.overview(verdict.slide_id)) as overview:
        tissue = frame.cut(overview, record.width, record.height)
    panels = [
        tissue,
        frame.paint(tissue, scores.coords, scores.step, evidence_for(scores, name), EVIDENCE),
        frame.paint(tissue, scores.coords, scores.step, relative_attention(scores), ATTENTION),
    ]
    column = PANEL_PX[0] + GAP_PX
    picture = Image.new("RGB", (3 * column - GAP_PX, tissue.height + GAP_PX + KEY_PX), "white")
    for place, panel in enumerate(panels):
        picture.paste(panel, (place * column, 0))
    y, mpp = tissue.height + GAP_PX, record.mpp * box[2] / tissue.width
    scale_bar(picture, (0, y), BAR_PX, mpp)
    colour_bars(picture, (column, y), BAR_PX, column, name)
    return Case(verdict, name, jpeg_url(picture))


@dataclass(frozen=True)
class TopTile:
    verdict: Verdict
    evidence: float
    x: int
    y: int
    step: float


def top_tiles(findings: Findings) -> dict[str, list[tuple[TopTile, str | None]]]:
    """Return each class's strongest tiles with their pictures, `None` where a slide is unreadable.

    Labels play no part, so a tile that fools the model is shown like any other.
    """
    classes = findings.study.classes
    candidates: dict[str, list[TopTile]] = {name: [] for name in classes}
    for verdict in findings.verdicts:
        scores = _placed_scores(findings, verdict)
        if scores is None or scores.coords is None or scores.step is None:
            continue
        for name in classes:
            evidence = evidence_for(scores, name)
            for row in np.lexsort((-scores.attention, -evidence))[:MOST_PER_SLIDE]:
                x, y = scores.coords[row].tolist()
                candidates[name].append(TopTile(verdict, float(evidence[row]), x, y, scores.step))
    number = max(1, min(N_TOP_TILES, MOST_TILES // len(classes)))
    return {
        name: [
            (tile, _tile_picture(findings, tile))
            for tile in sorted(tiles, key=lambda tile: -tile.evidence)[:number]
        ]
        for name, tiles in candidates.items()
        if tiles
    }


def _tile_picture(findings: Findings, tile: TopTile) -> str | None:
    row = next(row for row in findings.used if row.slide_id == tile.verdict.slide_id)
    assert row.path is not None
    side = min(TILE_PX, round(tile.step))
    try:
        with open_slide(row.path, row.mpp) as slide:
            pixels = slide.read_region(tile.x, tile.y, side, side, max(1, tile.step / side))
    except (HemilError, OSError) as error:
        logger.warning(f"The report cannot show a tile of slide '{row.slide_id}': {error}")
        return None
    return jpeg_url(Image.fromarray(pixels), quality=90)
