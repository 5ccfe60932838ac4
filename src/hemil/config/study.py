"""The whole config of a study."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from hemil.config.aggregators import KINDS, AggregatorSettings
from hemil.config.base import ClassName, Settings, respell
from hemil.config.encoders import EncoderSettings
from hemil.config.slides import MaskSettings, StainSettings, TileSettings
from hemil.config.targets import TargetSettings, kinds
from hemil.errors import HemilError
from hemil.spelling import column_key

_LISTS = ("samples", "targets", "covariates", "subgroups", "encoders", "aggregators")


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
    positive: ClassName | None = None
    """With `label`: as in a target."""
    sensitivity: float | None = Field(None, gt=0, le=1)
    """With `label`: as in a target."""
    coverage: float = Field(0.9, ge=0.5, lt=1)
    """Share of new cases whose `set`, or `low` to `high`, holds the truth."""
    call: Literal["likeliest", "balanced"] | None = None
    """The class that is predicted: the likeliest, or the one furthest above its share of the
    training slides. By default `balanced` for two classes, and `likeliest` for more."""
    lesion_classes: list[str] = Field(default_factory=list)
    """The classes of `annotation` outlines that are lesion. By default their names tell."""
    bootstrap: int = Field(2000, ge=100, le=1_000_000)
    """Resamples of the patients behind each interval."""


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
    label: str | None = "label"
    """The one column of classes to learn."""
    targets: list[TargetSettings] = Field(default_factory=list)
    """In place of `label`: outcomes of any kind."""
    covariates: list[str] = Field(default_factory=list)
    """Columns for a clinical model, to which the image should add."""
    subgroups: list[str] = Field(default_factory=list)
    """Columns by which metrics are also given."""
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

    @model_validator(mode="before")
    @classmethod
    def _label_or_targets(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("targets") and data.get("label") is not None:
            raise ValueError("`label` and `targets` are both given. Move the label into `targets`.")
        return data | {"label": None if data.get("targets") else data.get("label") or "label"}

    @field_validator(*_LISTS, mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else [] if value is None else value

    @field_validator("targets", "encoders", "aggregators")
    @classmethod
    def _names_differ(cls, entries: list[Any]) -> list[Any]:
        for name, count in Counter(entry.name.lower() for entry in entries).items():
            if count > 1:
                raise ValueError(f"{count} entries are named '{name}'. Give each its own `name`.")
        return entries

    @field_validator("covariates", "subgroups")
    @classmethod
    def _each_once(cls, columns: list[str]) -> list[str]:
        if len(set(map(column_key, columns))) < len(columns):
            raise ValueError("a column is listed twice. Keep one.")
        return columns

    @model_validator(mode="after")
    def _targets_fit(self) -> Self:
        for key in ("positive", "sensitivity"):
            if self.targets and getattr(self.evaluation, key) is not None:
                raise ValueError(f"`evaluation.{key}` goes with `label`. Give it in its target.")
        covariates = set(map(column_key, self.covariates))
        for target in self.named_targets.values() if covariates else ():
            for column in target.columns:
                if column_key(column) in covariates:
                    raise ValueError(
                        f"'{column}' is a covariate, and would give target '{target.name}' away. "
                        "Take it out of `covariates`, or predict it in a study of its own."
                    )
        return self

    @property
    def named_targets(self) -> dict[str, TargetSettings]:
        """The targets by the name of their folder. That of `label` has none."""
        if self.label is None:
            return {target.name: target for target in self.targets}
        own = self.evaluation.model_dump(include={"positive", "sensitivity"})
        # Any column's name will do here, since it names no folder.
        return {"": kinds()["classes"].model_construct(name=self.label, **own)}


def parse_config(values: dict[str, Any], source: str = "the config") -> Config:
    """Return the checked config, or raise one error that lists every problem."""
    # A target's name is a column's, even where an aggregator has it too.
    own = {key: values[key] for key in ["targets"] if key in values}
    values = respell(values, Config, [*KINDS, "simsiam", "imagenet"]) | own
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
