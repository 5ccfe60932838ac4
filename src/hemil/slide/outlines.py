"""Regions that people drew: a slide's lesions, or the part of it to use."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import shapely
from jaxtyping import Bool, Float, Int
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from hemil.errors import HemilError
from hemil.slide.outline_classes import Role, ambiguous_classes, class_key, lesion_roles, role
from hemil.slide.outline_files import Outline, holes_cut, is_xml, lies_in, read_outline_file
from hemil.slide.records import Bounds

N_CLASSES_SHOWN = 20


def read_outlines(
    path: Path, bounds: Bounds, *, lesions: bool = True, lesion_classes: Collection[str] = ()
) -> BaseGeometry:
    """Return a file's lesions, or else the region that it gives as a mask, in level-0 pixels."""
    path = Path(path)
    if not lesions:
        return read_mask(path, bounds)[0]
    outlines = read_outline_file(path)
    names = {name for name, _ in outlines}
    if not lesion_classes and (unsure := ambiguous_classes(names)):
        raise HemilError(_which_are_lesion(dict.fromkeys(unsure, path)))
    return _placed(_lesions(outlines, lesion_roles(names, lesion_classes)), path, bounds)


def read_mask(path: Path, bounds: Bounds) -> tuple[BaseGeometry, bool]:
    """Return the region to use, and whether it was drawn: a file may hold only exclusions."""
    outlines = read_outline_file(path)
    roles = {name: role(name) for name in {name for name, _ in outlines}}
    removed = _areas(outlines, roles, Role.EXCLUDED)
    if outlines and len(removed) == len(outlines):
        x, y, width, height = bounds
        excluded = _placed(shapely.union_all(removed), path, bounds)
        return shapely.box(x, y, x + width, y + height).difference(excluded), False
    doubtful = (Role.HEALTHY, Role.UNGROUPED)
    named = _areas(outlines, roles, *(set(Role) - {Role.EXCLUDED, *doubtful}))
    holes, others = _holes_and_others(_areas(outlines, roles, *doubtful), named)
    return _placed(_less(named + others, removed + holes), path, bounds), True


def annotation_problems(
    paths: Iterable[Path], lesion_classes: Collection[str], labels: Collection[str]
) -> list[str]:
    """Return what keeps the lesions in a study's `annotation` files from being known."""
    problems = []
    unsure: dict[str, Path] = {}
    first_file: dict[str, Path] = {}
    for path in dict.fromkeys(paths):
        try:
            names = {name for name, _ in read_outline_file(path)}
        except HemilError as error:
            problems.append(str(error))
            continue
        first_file = dict.fromkeys(names, path) | first_file
        unsure |= dict.fromkeys(ambiguous_classes(names), path)
    if lesion_classes:
        found = set(map(class_key, first_file))
        shown = ", ".join(f"'{name}'" for name in sorted(first_file)[:N_CLASSES_SHOWN])
        return problems + [
            f"`evaluation.lesion_classes` names '{name}', which no `annotation` file has. "
            f"They have {shown}."
            for name in lesion_classes
            if found and class_key(name) not in found
        ]
    # A class that is alone in its file may have a rival in another, unless it is a slide label.
    learnt = set(map(class_key, labels))
    named = [n for n in first_file if role(n) is not Role.UNNAMED and class_key(n) not in learnt]
    named += [name for name in first_file if role(name) is Role.LESION]
    unsure |= {name: first_file[name] for name in ambiguous_classes(named)}
    return [*problems, _which_are_lesion(unsure)] if unsure else problems


def _which_are_lesion(first_file: dict[str, Path]) -> str:
    shown = ", ".join(
        f"'{name}' ({path})" for name, path in [*first_file.items()][:N_CLASSES_SHOWN]
    )
    return (
        f"It is not clear whether outlines of these classes are lesion: {shown}. List all the "
        "classes that are in the config, as in `evaluation: {lesion_classes: [Tumor]}`."
    )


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


def _areas(outlines: list[Outline], roles: dict[str, Role], *wanted: Role) -> list[BaseGeometry]:
    return [area for name, area in outlines if roles[name] in wanted]


def _lesions(outlines: list[Outline], roles: dict[str, Role]) -> BaseGeometry:
    named = _areas(outlines, roles, Role.LESION)
    holes, others = _holes_and_others(_areas(outlines, roles, Role.UNGROUPED), named)
    # Stroma is often drawn loosely beside or round a lesion, and takes nothing from it then.
    holes += _holes_and_others(_areas(outlines, roles, Role.OTHER_TISSUE), named)[0]
    holes += _areas(outlines, roles, Role.HEALTHY)
    kept = [holes_cut(area, holes) for area in named + others]
    return _less(kept, _areas(outlines, roles, Role.EXCLUDED))


def _holes_and_others(
    areas: list[BaseGeometry], named: list[BaseGeometry]
) -> tuple[list[BaseGeometry], list[BaseGeometry]]:
    """Drawn inside a named outline an area would add nothing, so it is meant as a hole."""
    holes: list[BaseGeometry] = []
    others: list[BaseGeometry] = []
    whole = shapely.union_all(named if areas else [])
    for area in areas:
        (holes if lies_in(area, whole) else others).append(area)
    return holes, others


def _less(kept: list[BaseGeometry], removed: list[BaseGeometry]) -> BaseGeometry:
    return shapely.union_all(kept).difference(shapely.union_all(removed)) or shapely.Polygon()


def _placed(region: BaseGeometry, path: Path, bounds: Bounds) -> BaseGeometry:
    """QuPath counts from the corner of the scanned area, the others from that of the slide."""
    return region if is_xml(path) else translate(region, bounds[0], bounds[1])
