"""The files in which people draw on slides: QuPath's GeoJSON, and ASAP's and ImageScope's XML."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml.ElementTree import ParseError, fromstring
from shapely.affinity import scale
from shapely.errors import ShapelyError
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from hemil.errors import HemilError
from hemil.slide.outline_classes import EXCLUSION, FRAME, UNCLASSIFIED, Role, role

MAX_COORDINATE = 1e9
MAX_UNPACKED_BYTES = 200 << 20
_NOT_DRAWN = {
    *("cell", "detection", "tile", "root"),
    *("PathCellObject", "PathDetectionObject", "PathTileObject", "PathRootObject"),
}
_TMA_CORES = {"tmaCore", "tma_core", "TMACoreObject"}
_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"


class Outline(NamedTuple):
    name: str
    """The class, as the file spells it."""
    area: BaseGeometry
    """Empty if the object is no drawn region."""


def is_xml(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def read_outline_file(path: Path) -> list[Outline]:
    """Return the regions in a file, in its own coordinates."""
    try:
        content = _unpacked(path)
        objects = list(_xml(fromstring(content)) if is_xml(path) else _geojson(json.loads(content)))
    except (
        *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
        *(ParseError, ShapelyError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError),
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise HemilError(
            f"{path} cannot be read as {'XML outlines' if is_xml(path) else 'GeoJSON'} ({cause}). "
            "Export the outlines again: from QuPath as .geojson, from ASAP or ImageScope as .xml."
        ) from error
    outlines = [Outline(name.strip() or UNCLASSIFIED, area) for name, area in objects if area]
    if objects and not outlines:
        raise HemilError(
            f"{path} holds {len(objects)} object(s) but no region: cells, detections, points "
            "and lines do not count. Export annotations that enclose an area."
        )
    return outlines


def holes_cut(area: BaseGeometry, holes: Iterable[BaseGeometry]) -> BaseGeometry:
    """Return `area` less the holes. An area drawn inside a hole is an island, and stays."""
    cuts = [hole for hole in holes if hole.area <= area.area or not lies_in(area, hole)]
    return area.difference(shapely.union_all([cut for cut in cuts if cut.intersects(area)]))


def lies_in(inner: BaseGeometry, outer: BaseGeometry) -> bool:
    """Outlines are drawn by hand, so a tenth may stick out."""
    return bool(inner.intersection(outer).area > 0.9 * inner.area)


def _unpacked(path: Path) -> bytes:
    """QuPath's export offers both kinds of compression."""
    match path.suffix.lower():
        case ".gz":
            with gzip.open(path) as file:
                content = file.read(MAX_UNPACKED_BYTES + 1)
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                if len(names := archive.namelist()) != 1:
                    raise ValueError(f"it holds {len(names)} files, not one")
                content = archive.open(names[0]).read(MAX_UNPACKED_BYTES + 1)
        case _:
            return path.read_bytes()
    if len(content) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB")
    return content


def _area(geometry: BaseGeometry) -> BaseGeometry:
    """Return what a shape encloses. Outlines drawn by hand often cross themselves."""
    if not (np.abs(shapely.get_coordinates(geometry)) < MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a position on a slide")
    valid = shapely.make_valid(shapely.force_2d(geometry), method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(valid))
    return shapely.union_all([part for part in parts if part.area > 0])


def _class_or_caption(name: str, caption: str) -> str:
    """People who leave the class unset often type it as the object's name."""
    is_unset = role(name) is Role.UNNAMED
    return caption if is_unset and role(caption) not in (Role.UNNAMED, Role.UNKNOWN) else name


def _geojson(node: Any) -> Iterator[Outline]:
    if isinstance(node, list):
        for item in node:
            yield from _geojson(item)
    elif node["type"] == "FeatureCollection":
        yield from _geojson(node["features"])
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        kinds = [properties.get(key) for key in ("objectType", "object_type", "type")]
        kind = next(filter(None, kinds), node.get("id"))
        name = properties.get("classification") or ""
        if isinstance(name, dict):
            name = name.get("name") or ": ".join(name.get("names", []))
        name = _class_or_caption(str(name), str(properties.get("name") or ""))
        if kind in _TMA_CORES and not name:
            name = FRAME
        drawn = kind not in _NOT_DRAWN and node["geometry"]
        yield Outline(name, _area(shape(node["geometry"])) if drawn else shapely.Polygon())
        yield from _geojson(properties.get("childObjects") or properties.get("children") or [])
    else:
        yield Outline("", _area(shape(node)))


def _xml(root: Element) -> Iterator[Outline]:
    if root.tag == "ASAP_Annotations":
        return _asap(root)
    if root.tag == "Annotations":
        return _imagescope(root)
    raise ValueError(f"its root element is <{root.tag}>, not <ASAP_Annotations> or <Annotations>")


def _points(elements: Iterable[Element]) -> list[list[float]]:
    # Both programs run on computers whose language has a decimal comma.
    return [[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements]


def _polygon(ring: list[list[float]]) -> BaseGeometry:
    return _area(shapely.Polygon(ring if len(ring) > 2 else None))


def _asap(root: Element) -> Iterator[Outline]:
    parents = {group.get("Name"): group.get("PartOfGroup", "None") for group in root.iter("Group")}
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda each: int(each.get("Order", 0)))
        closed = annotation.get("Type", "Polygon") in ("Polygon", "Rectangle", "Spline")
        group = annotation.get("PartOfGroup", "None")
        name = _class_or_caption(group, parents.get(group, "").removeprefix("None"))
        yield Outline(name, _polygon(_points(points) if closed else []))


def _imagescope(root: Element) -> Iterator[Outline]:
    """Each layer is a class, and its negative pen cuts holes in that layer alone."""
    for number, layer in enumerate(root.iter("Annotation"), 1):
        name = layer.get("Name") or f"Layer {layer.get('Id', number)}"
        for description in layer.iterfind("Attributes/Attribute"):
            name = _class_or_caption(name, description.get("Value", ""))
        drawn, holes = [], []
        if layer.find("Regions") is None:
            raise ValueError("a layer has no <Regions>")
        for region in layer.iter("Region"):
            area = _imagescope_area(region)
            if region.get("NegativeROA") == "1" and area:
                holes.append(area)
                continue
            captions = [each.get("Value", "") for each in region.iter("Attribute")]
            own = name
            for caption in (region.get("Text", ""), *captions):
                own = _class_or_caption(own, caption)
            drawn.append(Outline(own, area))
        yield from (Outline(own, holes_cut(area, holes)) for own, area in drawn)
        # A negative region that is no hole in its own layer is meant for the whole slide.
        spare = (hole for hole in holes if not any(hole.intersects(area) for _, area in drawn))
        yield from (Outline(EXCLUSION, hole) for hole in spare)


def _imagescope_area(region: Element) -> BaseGeometry:
    kind = region.get("Type", _FREEHAND)
    if not kind.isdigit():
        raise ValueError(f"a region's type is '{kind}', which ImageScope does not write")
    points = _points(region.iter("Vertex"))
    if kind == _ELLIPSE or (kind == _RECTANGLE and len(points) == 2):
        box = _area(shapely.MultiPoint(points).envelope)
        if kind == _RECTANGLE or not box:
            return box
        left, top, right, bottom = box.bounds
        return scale(box.centroid.buffer(1, 32), (right - left) / 2, (bottom - top) / 2)
    return _polygon(points if kind in (_FREEHAND, _RECTANGLE) else [])
