"""Where each result of a study lives."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

REFIT_FOLDER = "refit"
"""In a model's folder, the model of all labelled patients."""
PREDICTION_FILES = (
    *("predictions.tsv", "patient_predictions.tsv"),
    *("fold_predictions.tsv", "site_predictions.tsv"),
)
METRIC_FILES = (
    *("metrics.tsv", "site_metrics.tsv", "subgroup_metrics.tsv"),
    *("comparisons.tsv", "subgroup_comparisons.tsv"),
)
SUMMARY_FILES = (*PREDICTION_FILES, *METRIC_FILES, "report.html")
TARGETS_FILE = "targets.tsv"
SUMMARIES = (*SUMMARY_FILES, TARGETS_FILE, "figures", "paper")
"""What is made last, from all models."""
RECORDS = ("slides.tsv", "splits.tsv", "provenance.json")
"""What says of which slides and settings the summaries are."""
_FOLDERS = (
    *("masks", "overviews", "tiles", "records", "stains"),
    *("encoders", "embeddings", "models", "scores", "heatmaps", "targets", "earlier"),
)
_NAMES = {*SUMMARIES, *RECORDS, *_FOLDERS}


def is_result_name(name: str) -> bool:
    """Whether hemil keeps results under this name, directly in a results folder."""
    return name in _NAMES or bool(re.fullmatch(r"previous(-\d+)?", name))


@dataclass(frozen=True)
class Results:
    """The paths under a study's results folder, as the study or one of its targets sees them."""

    study_root: Path
    """Holds what all targets share: each slide's files, the encoders, `slides.tsv`, the splits."""
    target: str = field(default="", kw_only=True)

    def for_target(self, name: str) -> Self:
        """Return a target's view. The question of a `label` study has the name ""."""
        return replace(self, target=name)

    @cached_property
    def root(self) -> Path:
        """Holds the target's models, scores, heatmaps, tables and report."""
        return self.study_root / "targets" / self.target if self.target else self.study_root

    @property
    def state(self) -> Path:
        """The workflow's own records: plans, stamps and checkpoints."""
        return self.study_root / ".state"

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
        return self.study_root / "masks" / f"{slide_id}.png"

    def overview(self, slide_id: str) -> Path:
        """A small picture of the whole level-0 frame, which spares reports the slide itself."""
        return self.study_root / "overviews" / f"{slide_id}.jpg"

    def tiles(self, slide_id: str) -> Path:
        return self.study_root / "tiles" / f"{slide_id}.tsv"

    def record(self, slide_id: str) -> Path:
        """What tiling found out about a slide, or why it is excluded."""
        return self.study_root / "records" / f"{slide_id}.json"

    def stains(self, slide_id: str) -> Path:
        return self.study_root / "stains" / f"{slide_id}.json"

    def encoder(self, encoder: str) -> Path:
        return self.study_root / "encoders" / encoder

    def bag(self, encoder: str, slide_id: str) -> Path:
        return self.study_root / "embeddings" / encoder / f"{slide_id}.zarr"

    def model(self, encoder: str, aggregator: str) -> Path:
        return self.root / "models" / encoder / aggregator

    def scores(self, encoder: str, aggregator: str, slide_id: str) -> Path:
        return self.root / "scores" / encoder / aggregator / f"{slide_id}.npz"

    def heatmap(self, encoder: str, aggregator: str, slide_id: str, suffix: str = ".jpg") -> Path:
        return self.root / "heatmaps" / encoder / aggregator / f"{slide_id}{suffix}"
