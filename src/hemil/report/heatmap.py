"""A slide's heatmap: evidence on the tissue, with the plain slide and attention beside it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int64
from PIL import Image

from hemil.errors import HemilError
from hemil.outcomes import Task
from hemil.outcomes.figures import figures_for
from hemil.report.frame import Frame
from hemil.report.layers import Layer, attention_layer, evidence_layer, values_of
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
LEGEND_PX = 214


def write_heatmap(
    prediction: Prediction,
    record: "SlideRecord",
    overview: Path,
    jpg: Path,
    geojson: Path,
    *,
    task: Task,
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
    layers = evidence_layer(prediction, task), attention_layer(prediction)
    frame = Frame.fit(record.bounds, LONG_SIDE_PX, LONG_SIDE_PX)
    picture = _panels(layers, coords, step, record, overview, frame)
    call = figures_for(task).prediction(values_of(prediction))
    mpp = record.mpp * frame.box[2] / frame.size_px[0]
    _add_legend(picture, layers, mpp, jpg.stem, call, prediction.flags)

    about = {"origin": frame.box[:2], "extent": frame.box[2:], "panel_px": frame.size_px}
    with atomic(jpg) as partial:
        # Colour at full resolution: a tile may be a pixel wide.
        picture.save(partial, "JPEG", quality=85, subsampling=0, comment=json.dumps(about))
    origin = (record.bounds[0], record.bounds[1])
    write_geojson(geojson, prediction, coords, step, task=task, origin=origin, mpp=record.mpp)


def _panels(
    layers: tuple[Layer, Layer],
    coords: Int64[np.ndarray, "tile 2"],
    step: float,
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
    attention = small.paint(plain, coords, step, layers[1])

    right, bottom = np.add(places[1], small.size_px).tolist()
    size = (max(right, width, MIN_WIDTH_PX), max(bottom + CAPTION_PX, height) + LEGEND_PX)
    picture = Image.new("RGB", size, "white")
    picture.paste(frame.paint(tissue, coords, step, layers[0]))
    for (x, y), panel, caption in zip(
        places, (plain, attention), ("Slide", "Attention"), strict=True
    ):
        letter(picture, (x + 6, y + 7), caption, size[0] - x)
        picture.paste(panel, (x, y + CAPTION_PX))
    return picture


def _add_legend(
    picture: Image.Image,
    layers: tuple[Layer, Layer],
    mpp: float,
    slide_id: str,
    call: str,
    flags: list[str],
) -> None:
    x, y = MARGIN_PX, picture.height - LEGEND_PX + MARGIN_PX
    room = picture.width - 2 * MARGIN_PX
    column = min(room // 3, 420)
    bar = column - 2 * MARGIN_PX
    colour_bars(picture, (x, y), bar, column, layers)
    scale_bar(picture, (x + 2 * column, y), bar, mpp)
    letter(picture, (x, y + 84), slide_id, room, size_px=22)
    letter(picture, (x, y + 114), call, room)
    if flags:
        letter(
            picture, (x, y + 140), f"Flagged: {'; '.join(flags)}", room, size_px=16, colour=ALARM
        )
    notes = "For research use only. The scale bar is for the large panel."
    notes += " Striped tiles were only screened." * (layers[0].screened is not None)
    letter(picture, (x, y + 162), notes, room, size_px=16, colour=FAINT)
