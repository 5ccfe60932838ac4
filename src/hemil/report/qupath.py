"""Tile scores and hot regions as GeoJSON that QuPath 0.4 and later imports."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from jaxtyping import Float, Int64

from hemil.outcomes import Task
from hemil.report.layers import HOT, region_evidence
from hemil.store import Prediction, atomic

FORMAT_VERSION = 1
Feature = dict[str, Any]


def _boxes(coords: Int64[np.ndarray, "tile 2"], step: float) -> Int64[np.ndarray, "tile 4"]:
    # Rounding up closes the hairline gaps that a fractional step leaves between neighbours.
    return np.hstack([coords, coords + np.ceil(step)]).astype(np.int64)


def _feature(geometry: dict[str, Any], **properties: Any) -> Feature:
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _tiles(boxes: Int64[np.ndarray, "tile 4"], prediction: Prediction) -> Iterator[Feature]:
    names = ["attention", *(f"evidence_{name}" for name in prediction.evidence_names)]
    scores = np.column_stack([prediction.attention, prediction.evidence])
    if prediction.screened is not None:
        names, scores = [*names, "screened"], np.column_stack([scores, prediction.screened])
    for box, values in zip(boxes, scores, strict=True):
        left, top, right, bottom = box.tolist()
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        yield _feature(
            {"type": "Polygon", "coordinates": [ring]},
            objectType="tile",
            measurements=dict(zip(names, map(_rounded, values.tolist()), strict=True)),
        )


def _hot_regions(
    boxes: Int64[np.ndarray, "tile 4"],
    mpp: float,
    name: str,
    evidence: Float[np.ndarray, " tile"],
    colour: str,
) -> Iterator[Feature]:
    """Yield each group of hot tiles that share sides, the hottest first."""
    hot = evidence >= HOT
    squares, evidence = shapely.box(*boxes[hot].T), evidence[hot]
    regions = shapely.get_parts(shapely.simplify(shapely.union_all(squares), 0))
    region_of, tile = shapely.STRtree(squares).query(regions, predicate="covers")
    peaks = np.zeros(len(regions))
    np.maximum.at(peaks, region_of, evidence[tile])
    for rank, index in enumerate(np.argsort(-peaks, kind="stable"), start=1):
        yield _feature(
            shapely.geometry.mapping(regions[index]),
            objectType="annotation",
            name=f"Hot region {rank}",
            # Not the bare class, which a pathologist's own outlines may carry.
            classification={"name": f"{name} (model)", "color": list(bytes.fromhex(colour[1:]))},
            measurements={
                "peak_evidence": _rounded(peaks[index]),
                "area_mm2": _rounded(regions[index].area * (mpp / 1000) ** 2),
            },
        )


def write_geojson(
    path: Path,
    prediction: Prediction,
    coords: Int64[np.ndarray, "tile 2"],
    step: float,
    *,
    task: Task,
    origin: tuple[int, int],
    mpp: float,
) -> None:
    """Write the tiles, then the hot regions, one feature a line.

    QuPath crops a slide to its bounds, so coordinates count from `origin`, their corner.
    """
    boxes = _boxes(coords - origin, step)
    about = {
        "format_version": FORMAT_VERSION,
        "origin": origin,
        "coordinates": "level-0 pixels, counted from `origin`, the corner of the slide's bounds",
        "mpp": mpp,
    }
    regions = (_hot_regions(boxes, mpp, *each) for each in region_evidence(prediction, task))
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","hemil":{encode(about)},"features":[')
        separator = "\n"
        for features in (_tiles(boxes, prediction), *regions):
            for feature in features:
                file.write(separator + encode(feature))
                separator = ",\n"
        file.write("\n]}\n")
