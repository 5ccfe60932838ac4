"""The gallery of tissue masks, with the odd slides first."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from hemil.report.frame import Frame
from hemil.report.pictures import jpeg_url
from hemil.report.quality import Quality
from hemil.slide import SlideRecord
from hemil.store import Results

THUMBNAIL_PX = (240, 180)
MOST_SLIDES, N_ODD_SLIDES = 1000, 18
MOST_BYTES = 14_000_000
ODD_RATIO = 4
"""A slide with this many times fewer or more tiles than the median is odd."""
EDGE = "#008a5c"


@dataclass(frozen=True)
class Thumbnail:
    slide_id: str
    n_tiles: int
    remark: str
    picture: str | None
    """`None` for a slide that was excluded before it had a mask."""


def gallery(quality: Quality, most: int) -> list[Thumbnail]:
    """Return as many masks as fit: excluded slides, flawed, noted, then by how odd in size."""
    results, records, fallbacks = quality.results, quality.records, quality.stain_fallbacks
    median = float(np.median([each.n_tiles for each in records.values() if each.n_tiles] or 1))
    flaw_ranks = {slide_id: rank for rank, slide_id in enumerate(reversed(quality.flawed), 1)}

    def oddness(slide_id: str) -> tuple[bool, int, bool, float]:
        record = records[slide_id]
        size = abs(np.log(max(record.n_tiles, 1) / median))
        is_noted = bool(record.notes) or slide_id in fallbacks
        return slide_id in quality.excluded, flaw_ranks.get(slide_id, 0), is_noted, size

    thumbnails, n_bytes = [], 0
    for slide_id in sorted(records, key=oddness, reverse=True)[:most]:
        record, picture = records[slide_id], None
        if results.overview(slide_id).exists() and results.mask(slide_id).exists():
            picture = jpeg_url(_outlined(results, slide_id, record), quality=70)
            if (n_bytes := n_bytes + len(picture)) > MOST_BYTES:
                break
        remarks = [*record.notes, *(["Stain fit failed"] if slide_id in fallbacks else [])]
        if slide_id in quality.flawed:
            remarks.insert(0, quality.flawed[slide_id])
        if slide_id in quality.excluded:
            remarks.insert(0, "Excluded")
        elif not 1 / ODD_RATIO < record.n_tiles / median < ODD_RATIO:
            remarks.append(f"{'Little' if record.n_tiles < median else 'Much'} tissue")
        thumbnails.append(Thumbnail(slide_id, record.n_tiles, "; ".join(remarks), picture))
    return thumbnails


def _outlined(results: Results, slide_id: str, record: SlideRecord) -> Image.Image:
    """Draw a line just outside the mask, which hides none of the tissue that was kept."""
    frame = Frame.fit(record.bounds, *THUMBNAIL_PX)
    whole = (record.width, record.height)
    with Image.open(results.overview(slide_id)) as overview:
        # JPEG decodes at a fraction of its size in a fraction of the time.
        scale = frame.size_px[0] / record.bounds[2]
        overview.draft("RGB", (math.ceil(record.width * scale), math.ceil(record.height * scale)))
        picture = frame.cut(overview, *whole)
    with Image.open(results.mask(slide_id)) as mask:
        tissue = frame.cut(mask.convert("L").point(lambda value: 255 * bool(value)), *whole)
    tissue = tissue.point(lambda value: 255 * (value > 64))
    # A blur grows the mask as a maximum filter does, and is much quicker.
    grown = tissue.filter(ImageFilter.BoxBlur(2)).point(lambda value: 255 * bool(value))
    edge = ImageChops.subtract(grown, tissue)
    picture.paste(EDGE, mask=edge)
    return picture
