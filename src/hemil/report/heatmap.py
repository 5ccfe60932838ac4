"""A slide's heatmap: evidence on the tissue, with the plain slide and attention beside it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int64
from PIL import Image

from hemil.errors import HemilError
from hemil.report.frame import Frame
from hemil.report.layers import ATTENTION, EVIDENCE, evidence_for, relative_attention, shown_class
from hemil.report.legend import ALARM, FAINT, colour_bars, letter, scale_bar
from hemil.report.qupath import write_geojson
from hemil.store import Prediction, atomic

if TYPE_CHECKING:
    from hemil.slide import SlideRecord

LONG_SIDE_PX = 1400
MIN_WIDTH_PX = 1000
"""What the legend needs."""
MARGIN_PX = 20
CAPTION_PX = 34
LEGEND_PX = 170


def write_heatmap(
    prediction: Prediction,
    record: "SlideRecord",
    overview: Path,
    jpg: Path,
    geojson: Path,
    *,
    positive: str | None,
) -> None:
    """Write the picture and the QuPath file of one slide, whose id is the name of `jpg`."""
    coords, step = prediction.coords, prediction.step
    if coords is None or step is None or record.mpp is None:
        raise HemilError(f"Slide '{jpg.stem}' can have no heatmap: its tiles have no positions.")
    if (coords + step <= 0).any() or (coords >= (record.width, record.height)).any():
        raise HemilError(
            f"Tiles of slide '{jpg.stem}' lie outside its {record.width} x {record.height} "
            "pixels. Check that the sheet's `features` were made from the slide in `path`."
        )
    name = shown_class(prediction, positive)
    frame = Frame.fit(record.bounds, LONG_SIDE_PX, LONG_SIDE_PX)
    picture = _panels(prediction, coords, step, name, record, overview, frame)
    _add_legend(picture, prediction, name, jpg.stem, record.mpp * frame.box[2] / frame.size_px[0])

    about = {"origin": frame.box[:2], "extent": frame.box[2:], "panel_px": frame.size_px}
    with atomic(jpg) as partial:
        # Colour at full resolution: a tile may be a pixel wide.
        picture.save(partial, "JPEG", quality=85, subsampling=0, comment=json.dumps(about))
    origin = (record.bounds[0], record.bounds[1])
    write_geojson(geojson, prediction, coords, step, name=name, origin=origin, mpp=record.mpp)


def _panels(
    prediction: Prediction,
    coords: Int64[np.ndarray, "tile 2"],
    step: float,
    name: str,
    record: "SlideRecord",
    overview: Path,
    frame: Frame,
) -> Image.Image:
    """Lay evidence at the top left and two small panels along its longer side."""
    width, height = frame.size_px
    beside = height >= 0.75 * width
    if beside:
        small = Frame.fit(frame.box, width, height // 2 - CAPTION_PX)
        places = [(width + MARGIN_PX, half * height // 2) for half in (0, 1)]
    else:
        small = Frame.fit(frame.box, (width - MARGIN_PX) // 2, height)
        places = [(half * (width + MARGIN_PX) // 2, height + MARGIN_PX // 2) for half in (0, 1)]
    with Image.open(overview) as whole:
        tissue, plain = (each.cut(whole, record.width, record.height) for each in (frame, small))
    attention = small.paint(plain, coords, step, relative_attention(prediction), ATTENTION)

    right, bottom = np.add(places[1], small.size_px).tolist()
    size = (max(right, width, MIN_WIDTH_PX), max(bottom + CAPTION_PX, height) + LEGEND_PX)
    picture = Image.new("RGB", size, "white")
    picture.paste(frame.paint(tissue, coords, step, evidence_for(prediction, name), EVIDENCE))
    for (x, y), panel, caption in zip(
        places, (plain, attention), ("Slide", "Attention"), strict=True
    ):
        letter(picture, (x + 6, y + 7), caption, size[0] - x)
        picture.paste(panel, (x, y + CAPTION_PX))
    return picture


def _add_legend(
    picture: Image.Image, prediction: Prediction, name: str, slide_id: str, mpp: float
) -> None:
    x, y = MARGIN_PX, picture.height - LEGEND_PX + MARGIN_PX
    room = picture.width - 2 * MARGIN_PX
    column = min(room // 3, 420)
    bar = column - 2 * MARGIN_PX
    colour_bars(picture, (x, y), bar, column, name)
    scale_bar(picture, (x + 2 * column, y), bar, mpp)
    probability = prediction.probabilities[prediction.classes.index(name)]
    verdict = f"predicted {prediction.predicted}; probability of {name} {probability:.2f}"
    letter(picture, (x, y + 84), f"{slide_id}: {verdict}", room, size_px=22)
    if prediction.flags:
        warning = f"Flagged: {'; '.join(prediction.flags)}"
        letter(
            picture, (x + room, y + 118), warning, room - 500, size_px=16, colour=ALARM, anchor="ra"
        )
    notes = "For research use only. The scale bar is for the large panel."
    letter(picture, (x, y + 118), notes, room, size_px=16, colour=FAINT)
