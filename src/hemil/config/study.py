"""The whole config of a study."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from hemil.config.aggregators import KINDS, AggregatorSettings
from hemil.config.base import Entry, Settings, respell
from hemil.config.encoders import EncoderSettings
from hemil.config.slides import MaskSettings, StainSettings, TileSettings
from hemil.errors import HemilError


class EvaluationSettings(Settings):
    """How patients are split and results are scored."""

    folds: int = Field(4, ge=2, le=20)
    """Cross-validation folds of the training patients. One is used if the sheet has `val` rows."""
    test_fraction: float = Field(0.2, ge=0, lt=1)
    """Share of patients held out as test, in a cohort with no `split` values."""
    group_by: Literal["patient", "site"] = "patient"
    """What never straddles a split or a fold."""
    seed: int = Field(0, ge=0)
    """Seeds the splits, all training and the bootstrap. Test patients once drawn stay."""
    test_draw: int = Field(0, ge=0)
    """Raise it by one to draw the test patients anew."""
    positive: str | None = None
    """The positive one of two classes. By default it is told from their names."""
    call: Literal["likeliest", "balanced"] | None = None
    """The class that is predicted: the likeliest, or the one furthest above its share of the
    training slides. By default `balanced` for two classes, and `likeliest` for more."""
    lesion_classes: list[str] = Field(default_factory=list)
    """The classes of `annotation` outlines that are lesion. By default their names tell."""
    bootstrap: int = Field(2000, ge=100, le=1_000_000)
    """Resamples of the patients behind each interval."""

    @field_validator("positive", mode="before")
    @classmethod
    def _a_class_is_text(cls, value: Any) -> Any:
        """YAML reads an unquoted `yes` as true."""
        return str(value) if isinstance(value, bool) else value


class PaperSettings(Settings):
    """Writes the paper's tables and figures into `results/paper/`."""

    cohort: Literal["camelyon16", "tcga-nsclc"]
    """Whose published figures stand beside ours."""
    example_tiles: Path | None = None
    """A folder with a subfolder of tile images per tissue class, for Fig. 1. By default the
    classes come from the sheet's `annotation` outlines."""


class Config(Settings):
    """The top level of `config/config.yaml`."""

    samples: list[Path] = Field(default_factory=list)
    """The sheets, relative to the study's folder. With none, the demo runs."""
    label: str = "label"
    """The column to learn."""
    tiles: TileSettings = TileSettings()
    mask: MaskSettings = MaskSettings()
    stains: StainSettings = StainSettings()
    encoders: list[EncoderSettings] = Field(["simsiam"], min_length=1, validate_default=True)
    """What turns tiles into features. Every encoder runs with every aggregator."""
    aggregators: list[AggregatorSettings] = Field(["gat"], min_length=1, validate_default=True)
    """What turns a slide's features into a prediction."""
    evaluation: EvaluationSettings = EvaluationSettings()
    max_excluded: float = Field(0.05, ge=0, le=1)
    """Training refuses to start if a larger share of the slides is excluded."""
    slides_per_job: int = Field(64, ge=1)
    """The most slides that one job tiles or embeds. It changes no result."""
    results: Path = Path("results")
    """The folder that results go to."""
    cache: Path | None = None
    """A folder through which studies share masks, tiles and bags."""
    refit: bool = False
    """Also train each model on all labelled patients, into its `refit/` folder."""
    paper: PaperSettings | None = None

    @field_validator("samples", "encoders", "aggregators", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else value

    @field_validator("encoders", "aggregators")
    @classmethod
    def _names_differ(cls, entries: list[Entry]) -> list[Entry]:
        name, count = Counter(entry.name.lower() for entry in entries).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} entries are named '{name}'. Give each its own `name`.")
        return entries


def parse_config(values: dict[str, Any], source: str = "the config") -> Config:
    """Return the checked config, or raise one error that lists every problem."""
    values = respell(values, Config, [*KINDS, "simsiam", "imagenet"])
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        lines = [f"Fix these in {source}:"]
        for problem in error.errors():
            place = ".".join(map(str, problem["loc"])) or "top level"
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                message += f" (it is {problem['input']!r})"
            lines.append(f"  {place}: {message}")
        raise HemilError("\n".join(lines)) from None
