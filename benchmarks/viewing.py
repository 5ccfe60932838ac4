"""Time a slide's heatmap, and the viewer's first picture of it in Chromium.

The slide is tiled at the default settings and given made-up scores, which cost the same to draw.
"""

import argparse
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from hemil.cohort import SlideRow, Study
from hemil.config import Config
from hemil.outcomes import Classes
from hemil.report.viewer import Source, ViewerServer
from hemil.slide import prepare_slide, read_grid
from hemil.store import Prediction, Results, write_prediction, write_table

CLASSES = ["normal", "tumor"]
KEY = {"encoder": "simsiam", "aggregator": "gat", "slide_id": "slide"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--disable-quic", "--no-first-run"]

HEATMAP = """
import sys, time
from functools import partial
from pathlib import Path
from hemil.outcomes import Classes
from hemil.report.heatmap import write_heatmap
from hemil.slide import read_record
from hemil.store import Results, read_prediction

results, key = Results(Path(sys.argv[1])), sys.argv[2:]
started = time.process_time()
scores, record = read_prediction(results.scores(*key)), read_record(results.record(key[2]))
files = results.heatmap(*key), results.heatmap(*key, ".geojson")
task = Classes(name="label", classes=scores.classes, positive="tumor")
write_heatmap(scores, record, results.overview(key[2]), *files, task=task)
print(time.process_time() - started)
"""
# The time since navigation began, once the slide's canvas has a pixel at its middle.
FIRST_PICTURE = """() => {
    const canvas = document.querySelector("#stage .openseadragon-canvas > canvas:not(.layer)");
    const middle = canvas?.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1);
    return middle?.data[3] && performance.now();
}"""


def make_results(slide: Path, config: Config, results: Results) -> int:
    prepare_slide(slide, "slide", results, tiles=config.tiles, mask=config.mask)
    grid = read_grid(results, "slide")
    waves = np.sin(grid.coords / grid.size / 5).prod(axis=1)
    hot = 1 / (1 + np.exp(3 - 6 * waves - np.random.default_rng(0).normal(size=len(waves))))
    p, evidence = np.array([0.1, 0.9]), np.stack([1 - hot, hot], axis=1)
    scores = (hot / hot.sum(), evidence, grid.coords, grid.size)
    write_prediction(
        results.scores(*KEY.values()), Prediction(CLASSES, "tumor", p, p[None], *scores, [])
    )
    row = KEY | {"split": "test", "predicted": "tumor", "p_normal": p[0], "p_tumor": p[1]}
    write_table(results.root / "predictions.tsv", [*row, "patient_id", "cohort", "label"], [row])
    return len(hot)


def time_heatmap(results: Results) -> tuple[float, float]:
    """Return the CPU seconds of one heatmap: alone, and with Python's start and imports."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-c", HEATMAP, str(results.root), *KEY.values()]
    alone_s = float(subprocess.run(command, check=True, capture_output=True).stdout)
    return alone_s, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def time_viewer(slide: Path, results: Results, repeats: int) -> list[float]:
    """Return the seconds to the first picture, each time with a new server and a new tab."""
    study = Study(
        [SlideRow("slide", "p", "c", path=slide, split="test")],
        Classes(name="label", classes=CLASSES, positive="tumor"),
        4,
    )
    read, times = partial(Source, {"": study}, results), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for _ in range(repeats):
            with ViewerServer(read) as server, browser.new_page() as page:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                page.goto(server.url, wait_until="commit")
                while not (elapsed_ms := page.evaluate(FIRST_PICTURE)):
                    page.wait_for_timeout(15)
                times.append(elapsed_ms / 1000)
                server.shutdown()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for slide in args.slides:
        with tempfile.TemporaryDirectory() as folder:
            config, results = Config(), Results(Path(folder))
            n_tiles = make_results(slide, config, results)
            heatmaps = [time_heatmap(results) for _ in range(args.repeats)]
            alone_s, whole_s = map(statistics.median, zip(*heatmaps, strict=True))
            pictures = ", ".join(f"{s:.2f}" for s in time_viewer(slide, results, args.repeats))
        print(
            f"{slide.name}, {n_tiles} tiles: heatmap and GeoJSON {alone_s:.2f} CPU s "
            f"({whole_s:.2f} with start-up); first picture after {pictures} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
