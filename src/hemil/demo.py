"""A small drawn cohort, for trying the whole workflow with no data.

A tumour slide holds one patch of large, pale, misshapen nuclei. All slides vary in size, stain and
crowding, so that only the look of that patch tells the classes apart. Survival is made up too:
the larger the patch, the shorter it is.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hemil.config import Config
from hemil.errors import HemilError
from hemil.store import Results, atomic, write_table
from hemil.store.ledger import entries

TILES = {"size_px": 64, "mpp": 1.0}
ENCODER = {"kind": "simsiam", "epochs": 1, "batch_size": 64}
SURVIVAL = {"time": "os_months", "event": "os_event", "horizons": [12, 36]}
# Drawn tissue is learnt at once, so training is cut short.
SETTINGS = {
    "targets": [
        {"name": "tumor", "column": "label"},
        {"name": "survival", "kind": "survival"} | SURVIVAL,
    ],
    "encoders": [ENCODER | {"pool_tiles": 512}],
    "aggregators": [{"kind": "gat", "epochs": 4}],
}
HEIGHT, WIDTH = 704, 960
N_TRAIN, N_TEST = 40, 20
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])


def resolve(config: Config) -> tuple[Config, Results]:
    """Return the config itself or, if it names no sheet, the demo's; and where results go."""
    if not config.samples:
        root = config.results / "demo"
        sheet = root / "cohort" / "samples.tsv"
        given = config.model_dump(exclude_unset=True)
        demo = {"samples": [sheet], "label": None, "tiles": TILES, "results": root}
        settings: dict[str, Any] = SETTINGS
        if sheet.exists() and b"os_event" not in sheet.read_bytes():
            # A demo that was drawn with classes alone goes on as it was.
            settings = {"encoders": [ENCODER | {"pool_tiles": 1024}]}
        config = Config.model_validate(settings | given | demo)
    return config, Results(config.results)


def _blob(rng: np.random.Generator, centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    ripple = 1 + sum(0.2 / k * np.sin(k * angles + rng.uniform(0, 7)) for k in (2, 3, 5))
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (centre + radii * ring * np.reshape(ripple, (-1, 1))).astype(np.int32)


def draw_slide(rng: np.random.Generator, has_tumour: bool) -> tuple[np.ndarray, list[list[int]]]:
    """Return a slide's pixels and the outline of its lesion, if any."""
    import cv2

    def region(outline: np.ndarray) -> np.ndarray:
        return cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [outline], (1,)) > 0

    def texture(grain_px: int) -> np.ndarray:
        coarse = rng.random((HEIGHT // grain_px, WIDTH // (2 * grain_px)), np.float32)
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    centre = np.array([WIDTH, HEIGHT]) / 2
    radii = centre * rng.uniform(0.6, 0.78, 2)
    tissue = region(_blob(rng, centre, radii))
    outline = _blob(rng, centre + radii * rng.uniform(-0.3, 0.3, 2), rng.uniform(70, 115, 2))
    lesion = region(outline) & has_tumour

    nuclei = np.zeros((HEIGHT, WIDTH), np.float32)
    for x, y in rng.integers((WIDTH, HEIGHT), size=(rng.integers(4000, 6500), 2)).tolist():
        if not lesion[y, x]:
            axes, density = (
                (int(rng.integers(2, 4)), int(rng.integers(2, 4))),
                rng.uniform(0.8, 1.3),
            )
        elif rng.random() < 0.35:
            axes, density = (int(rng.integers(6, 10)), int(rng.integers(4, 7))), rng.uniform(0.5, 1)
        else:
            continue
        cv2.ellipse(nuclei, (x, y), axes, rng.uniform(0, 180), 0, 360, (density,), -1)
    haematoxylin = cv2.GaussianBlur(nuclei, (0, 0), 0.7) * (0.8 + 0.5 * texture(2)) + 0.08
    eosin = (0.15 + 0.35 * texture(4) + 0.25 * texture(32)) * (1 - 0.5 * nuclei)
    densities = np.dstack([haematoxylin, eosin]) * rng.uniform(0.8, 1.25, 2) * tissue[..., None]
    # Real tissue has detail down to a micron, and without it the tiles count as blurred.
    densities *= np.random.default_rng(0).uniform(0.8, 1.2, (HEIGHT, WIDTH, 1))
    pixels = (244 * np.exp(-densities.clip(0) @ STAINS)).astype(np.uint8)
    return pixels, outline.tolist() if has_tumour else []


def draw_follow_up(rng: np.random.Generator, outline: list[list[int]]) -> dict[str, float]:
    """Return a time and an event. The hazard grows with the lesion's width."""
    width_px = np.ptp(outline, axis=0).mean() if outline else 0
    death, last_seen = 70 * np.exp(-width_px / 110) * rng.weibull(3), rng.uniform(30, 100)
    return {"os_months": round(min(death, last_seen), 1), "os_event": int(death <= last_seen)}


def write_slide(path: Path, pixels: np.ndarray, mpp: float = TILES["mpp"]) -> None:
    import tifffile

    with atomic(path) as partial:
        tifffile.imwrite(
            partial,
            pixels,
            tile=(256, 256),
            compression="jpeg",
            compressionargs={"level": 90},
            resolution=(1e4 / mpp, 1e4 / mpp),
            resolutionunit="centimeter",
            metadata=None,
        )


def write_cohort(folder: Path, n_train: int = N_TRAIN, n_test: int = N_TEST) -> None:
    """Write slides, lesion outlines and `samples.tsv` into a new folder."""
    if entries(folder):
        raise HemilError(f"The demo would replace the files in {folder}. Move or delete them.")
    rows = []
    with atomic(folder) as partial:
        for number in range(n_train + n_test):
            name, has_tumour = f"demo-{number:02d}", number % 2 == 1
            pixels, outline = draw_slide(rng := np.random.default_rng(number), has_tumour)
            write_slide(partial / f"{name}.tiff", pixels)
            if outline:
                shape = {"type": "Polygon", "coordinates": [[*outline, outline[0]]]}
                feature = {"type": "Feature", "geometry": shape, "properties": {}}
                lesions = {"type": "FeatureCollection", "features": [feature]}
                (partial / f"{name}.geojson").write_text(json.dumps(lesions))
            rows.append(
                {
                    "path": f"{name}.tiff",
                    "patient_id": f"patient-{number:02d}",
                    "label": "tumor" if has_tumour else "normal",
                    **draw_follow_up(rng, outline),
                    "split": "train" if number < n_train else "test",
                    "cohort": "demo",
                    "annotation": f"{name}.geojson" if outline else "",
                }
            )
        write_table(partial / "samples.tsv", list(rows[0]), rows)
