"""Regions that people drew: GeoJSON as QuPath writes it, and ASAP's XML."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from defusedxml.ElementTree import ParseError, fromstring
from jaxtyping import Bool, Float, Int
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from hemil.errors import HemilError
from hemil.slide.records import Bounds

MAX_COORDINATE = 1e9
_EXCLUSIONS = {"_2", "exclusion", "exclusions", "exclude", "excluded", "ignore", "ignore*"}
_HEALTHY = {"normal", "negative", "benign"}
_ASAP_UNGROUPED = "none"
_NOT_DRAWN = {
    "cell",
    "detection",
    "tile",
    "PathCellObject",
    "PathDetectionObject",
    "PathTileObject",
}

Outline = tuple[str, BaseGeometry | None]
"""An object's class and shape. Objects that are no drawn region have no shape."""


def read_outlines(path: Path, bounds: Bounds, *, lesions: bool = True) -> BaseGeometry:
    """Return the area that a file outlines, less its exclusions, in level-0 pixels.

    Outlines of healthy tissue are no part of `lesions`, but count when a file gives a mask.
    """
    path = Path(path)
    content = path.read_bytes()
    is_xml = path.suffix.lower() == ".xml"
    try:
        outlines = list(_asap(content) if is_xml else _geojson(json.loads(content)))
        areas = [(name.strip().casefold(), _area(each)) for name, each in outlines if each]
    except (
        *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
        *(ParseError, ShapelyError),
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise HemilError(
            f"{path} cannot be read as {'ASAP XML' if is_xml else 'GeoJSON'} ({cause}). "
            "Export the outlines again: from QuPath as .geojson, or from ASAP as .xml."
        ) from error
    if outlines and not any(area for _, area in areas):
        raise HemilError(
            f"{path} holds {len(outlines)} object(s) but no region: cells, detections, points "
            "and lines do not count. Export annotations that enclose an area."
        )
    region = _combine(areas, lesions)
    # QuPath counts from the corner of the scanned area, ASAP from that of the slide.
    return region if is_xml else translate(region, bounds[0], bounds[1])


def tile_cover(
    geometry: BaseGeometry, coords: Int[np.ndarray, "tile 2"], size: float
) -> Float[np.ndarray, " tile"]:
    """Return the share of each tile's area that lies inside `geometry`."""
    x, y = np.asarray(coords, float).reshape(-1, 2).T
    boxes, cover = shapely.box(x, y, x + size, y + size), np.zeros(len(x))
    tree = shapely.STRtree(boxes)
    for part in shapely.get_parts(geometry):
        shapely.prepare(part)
        touched = tree.query(part, predicate="intersects")
        inside = shapely.contains(part, boxes[touched])
        cover[touched[inside]] = 1
        cut = touched[~inside]
        cover[cut] += shapely.area(shapely.intersection(part, boxes[cut])) / size**2
    return cover.clip(max=1)


def rasterise(
    geometry: BaseGeometry, shape: tuple[int, ...], downsample: float
) -> Bool[np.ndarray, "height width"]:
    """Mark the pixels that `geometry` reaches, in a picture of the slide at `downsample`."""
    from PIL import Image, ImageDraw

    height, width = shape
    image = Image.new("1", (width, height))
    draw = ImageDraw.Draw(image)
    visible = geometry.intersection(shapely.box(0, 0, width * downsample, height * downsample))
    parts = [part for part in shapely.get_parts(visible) if part.area > 0]
    # The largest first, so that a hole does not erase an island inside it.
    for part in sorted(parts, key=lambda part: -part.envelope.area):
        for number, ring in enumerate(shapely.get_rings(part)):
            points = shapely.get_coordinates(ring) / downsample
            draw.polygon(points.ravel().tolist(), fill=int(number == 0), outline=1)
    return np.asarray(image)


def _combine(areas: list[tuple[str, BaseGeometry]], lesions: bool) -> BaseGeometry:
    doubtful = {*_HEALTHY, _ASAP_UNGROUPED}
    named = shapely.union_all([area for name, area in areas if name not in _EXCLUSIONS | doubtful])
    kept, removed = [named], []
    for name, area in areas:
        if name in _EXCLUSIONS or (lesions and name in _HEALTHY):
            removed.append(area)
        elif name in doubtful:
            # Drawn inside another outline it would add nothing, so it is meant as a hole.
            is_hole = area.intersection(named).area > 0.9 * area.area
            (removed if is_hole else kept).append(area)
    region = shapely.union_all(kept).difference(shapely.union_all(removed))
    return region if region else shapely.Polygon()


def _area(geometry: BaseGeometry) -> BaseGeometry:
    """Return what a shape encloses. Outlines drawn by hand often cross themselves."""
    if not (np.abs(shapely.get_coordinates(geometry)) < MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a position on a slide")
    valid = shapely.make_valid(shapely.force_2d(geometry), method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(valid))
    return shapely.union_all([part for part in parts if part.area > 0])


def _geojson(node: Any) -> Iterator[Outline]:
    if isinstance(node, list):
        for item in node:
            yield from _geojson(item)
    elif node["type"] == "FeatureCollection":
        yield from _geojson(node["features"])
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        kind = properties.get("objectType") or properties.get("object_type") or node.get("id")
        name = properties.get("classification") or ""
        if isinstance(name, dict):
            name = name.get("name") or ": ".join(name.get("names", []))
        drawn = kind not in _NOT_DRAWN and node["geometry"]
        yield str(name), shape(node["geometry"]) if drawn else None
    else:
        yield "", shape(node)


def _asap(content: bytes) -> Iterator[Outline]:
    root = fromstring(content)
    if root.tag != "ASAP_Annotations":
        raise ValueError(f"its root element is <{root.tag}>, not <ASAP_Annotations>")
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda each: int(each.get("Order", 0)))
        # ASAP writes a decimal comma where the computer's language has one.
        ring = [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points]
        closed = annotation.get("Type", "Polygon") in ("Polygon", "Rectangle", "Spline")
        polygon = shapely.Polygon(ring) if closed and len(ring) > 2 else None
        yield annotation.get("PartOfGroup", "None"), polygon
