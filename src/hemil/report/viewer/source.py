"""What the viewer is given to show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from hemil.cohort import Study
from hemil.store import Results


@dataclass(frozen=True)
class Source:
    """A study as its sheets are now, and the folder of its results."""

    targets: dict[str, Study]
    """The study as each target sees it. The question of a `label` study has the name ""."""
    results: Results
    lesion_classes: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    """The config and sheets. If one changes, or the results do, the study is read again."""
    replaced: Collection[str] = ()
    """The slides whose files are no longer those that the results were made from."""
    outdated: Collection[str] = ()
    """The targets whose predictions a run would now redo."""

    @property
    def watched(self) -> list[Path]:
        """A run first takes stale tables away. Its report follows the heatmaps."""
        roots = [self.results.for_target(name).root for name in self.targets]
        tables = [root / name for root in roots for name in ("predictions.tsv", "report.html")]
        records = [self.results.study_root / name for name in ("provenance.json", "slides.tsv")]
        return [*self.inputs, *records, *tables]
