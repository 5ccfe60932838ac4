"""Where each result of a study lives."""

from dataclasses import dataclass
from pathlib import Path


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
