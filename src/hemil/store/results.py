"""Where each result of a study lives."""

import re
from dataclasses import dataclass
from pathlib import Path

SUMMARY_FILES = (
    *("predictions.tsv", "fold_predictions.tsv", "site_predictions.tsv"),
    *("metrics.tsv", "site_metrics.tsv", "comparisons.tsv"),
    "report.html",
)
SUMMARIES = (*SUMMARY_FILES, "figures", "paper")
"""What is made last, from all models."""
RECORDS = ("slides.tsv", "splits.tsv", "provenance.json")
"""What says of which slides and settings the summaries are."""
_FOLDERS = (
    *("masks", "overviews", "tiles", "records", "stains"),
    *("encoders", "embeddings", "models", "scores", "heatmaps", "earlier"),
)
_NAMES = {*SUMMARIES, *RECORDS, *_FOLDERS}


def is_result_name(name: str) -> bool:
    """Whether hemil keeps results under this name, directly in a results folder."""
    return name in _NAMES or bool(re.fullmatch(r"previous(-\d+)?", name))


@dataclass(frozen=True)
class Results:
    """The paths under a results folder. Study-wide tables lie directly in `root`."""

    root: Path

    @property
    def state(self) -> Path:
        """The workflow's own records: plans, stamps and checkpoints."""
        return self.root / ".state"

    @property
    def plan(self) -> Path:
        """The plan of the workflow's latest run."""
        return self.state / "plan.json"

    @property
    def fingerprints(self) -> Path:
        """What is known of the input files' content."""
        return self.state / "fingerprints.json"

    @property
    def model_fingerprints(self) -> Path:
        """Only the folders of `hemil predict` have these."""
        return self.state / "model-fingerprints.json"

    def mask(self, slide_id: str) -> Path:
        return self.root / "masks" / f"{slide_id}.png"

    def overview(self, slide_id: str) -> Path:
        """A small picture of the whole level-0 frame, which spares reports the slide itself."""
        return self.root / "overviews" / f"{slide_id}.jpg"

    def tiles(self, slide_id: str) -> Path:
        return self.root / "tiles" / f"{slide_id}.tsv"

    def record(self, slide_id: str) -> Path:
        """What tiling found out about a slide, or why it is excluded."""
        return self.root / "records" / f"{slide_id}.json"

    def stains(self, slide_id: str) -> Path:
        return self.root / "stains" / f"{slide_id}.json"

    def encoder(self, encoder: str) -> Path:
        return self.root / "encoders" / encoder

    def bag(self, encoder: str, slide_id: str) -> Path:
        return self.root / "embeddings" / encoder / f"{slide_id}.zarr"

    def model(self, encoder: str, aggregator: str) -> Path:
        return self.root / "models" / encoder / aggregator

    def scores(self, encoder: str, aggregator: str, slide_id: str) -> Path:
        return self.root / "scores" / encoder / aggregator / f"{slide_id}.npz"

    def heatmap(self, encoder: str, aggregator: str, slide_id: str, suffix: str = ".jpg") -> Path:
        return self.root / "heatmaps" / encoder / aggregator / f"{slide_id}{suffix}"
