"""What every entry under `aggregators` has, and the registry of their kinds."""

import re
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, JsonValue, model_validator

from hemil.config.base import Entry, respell, suggest
from hemil.errors import HemilError

KINDS = {
    "gat": "hemil.mil.kinds.gat:GatSettings",
    "gnn": "hemil.mil.kinds.gnn:GnnSettings",
    "linear": "hemil.mil.kinds.linear:LinearSettings",
    "mean": "hemil.mil.kinds.mean:MeanSettings",
    "max": "hemil.mil.kinds.max:MaxSettings",
    "mil-score": "hemil.mil.kinds.mil_score:MilScoreSettings",
    "mil-rnn": "hemil.mil.kinds.mil_rnn:MilRnnSettings",
    "abmil": "hemil.mil.kinds.abmil:AbmilSettings",
    "clam-sb": "hemil.mil.kinds.clam:ClamSettings",
    "clam-mb": "hemil.mil.kinds.clam:MultiBranchSettings",
    "dsmil": "hemil.mil.kinds.dsmil:DsmilSettings",
    "transmil": "hemil.mil.kinds.transmil:TransMilSettings",
}
OWN_KIND = "hemil.mil.kinds.own:OwnSettings"
PAPER: dict[str, Any] = {
    "features": "raw",
    "optimizer": "adam",
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "betas": (0.9, 0.999),
    "bags_per_step": 1,
    "epochs": 50,
    "patience": None,
    "warmup_epochs": 0,
    "min_draws": 0,
    "balance": False,
    "average": False,
}
PAPER_RADAM = {"optimizer": "lookahead", "learning_rate": 2e-4, "weight_decay": 1e-5}
# Models of formats 1 to 3 store these for every kind.
_ONCE_SHARED = {"graph": "grid", "reduction": "mean", "pooling": "normalised", "conv": "SAGEConv"}
# Keys that came with format 4. Left as they are, they make no finished study train again.
_ADDED = ("ridge", "max_steps")
_OWN_CLASS = re.compile(r"\w+(\.\w+)*:\w+")
_Decay = Annotated[float, Field(ge=0, lt=1)]
Graph = Literal["grid", "self", "shuffled"]


class AggregatorSettings(Entry):
    """An entry of `aggregators`: a kind's name, or a mapping."""

    model_config = ConfigDict(polymorphic_serialization=True)

    kind: str
    """A built-in kind, or your own `module:Class`. By default, the name."""
    recipe: Literal["default", "paper"] = "default"
    """Fills the keys that you leave out. Defaults vary by kind."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments of the network, such as `width`."""
    features: Literal["raw", "standardised", "filtered"] = "standardised"
    """How features are scaled. `filtered` damps stain and scanner."""
    ridge: bool = False
    """Mix in a ridge regression on each bag's mean and covariance."""
    optimizer: Literal["lookahead", "adam", "sgd"] = "lookahead"
    """Lookahead on RAdam, Adam, or Nesterov SGD."""
    learning_rate: float = Field(2e-3, gt=0)
    """The step size."""
    final_learning_rate: float | None = Field(None, ge=0)
    """The rate falls to this along a cosine."""
    weight_decay: float = Field(1.0, ge=0)
    """Decoupled under `lookahead`, otherwise an L2 penalty."""
    betas: tuple[_Decay, _Decay] = (0.9, 0.99)
    """Adam's decay rates. The first is SGD's momentum."""
    bags_per_step: int = Field(4, ge=1)
    """The batch size."""
    max_steps: int | None = Field(None, ge=1)
    """The most steps an epoch on small bags. Batches grow with the cohort."""
    epochs: int = Field(30, ge=1)
    """The most epochs."""
    patience: int | None = Field(3, ge=1)
    """Stop after this many epochs with no lower validation loss."""
    min_epochs: int = Field(0, ge=0)
    """Never stop before this epoch."""
    warmup_epochs: int = Field(2, ge=0)
    """First epochs that are not chosen."""
    min_draws: int = Field(128, ge=0)
    """The fewest bags an epoch; a small cohort is repeated."""
    max_tiles: int | None = Field(None, ge=1)
    """Tiles sampled from a bag in training. Prediction sees all."""
    balance: bool = True
    """Draw each class equally often."""
    average: bool = True
    """Keep a running average of the weights."""

    title: ClassVar[str] = ""
    """What the report calls the kind."""
    takes_steps: ClassVar[bool] = True
    """Whether gradient steps on the network's `loss` follow its `fit`."""
    default_keys: ClassVar[dict[str, Any]] = {}
    """Where the kind's default training differs from the fields' defaults."""
    paper_keys: ClassVar[dict[str, Any]] = {}
    """Where its published training differs from `PAPER`."""

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, data: Any, validate: Any) -> Any:
        """Return an instance of the kind's own class, filled from its recipe."""
        if cls is not AggregatorSettings or not isinstance(data, str | dict):
            return validate(data)
        entry = {"kind": data} if isinstance(data, str) else data
        kind = str(entry.get("kind", entry.get("name", "")))
        if _OWN_CLASS.fullmatch(kind):
            if entry.get("recipe") == "paper":
                raise ValueError(f"'{kind}' has no published recipe. Remove `recipe`.")
            entry = {"name": kind.partition(":")[2].strip("_"), **entry}
        elif kind not in KINDS:
            raise ValueError(
                f"unknown aggregator '{kind}'. {suggest(kind, KINDS)} "
                "Name a class of your own as `module:Class`."
            )
        own = resolve_name(KINDS.get(kind, OWN_KIND))
        entry = respell(entry, own, [])
        for key in sorted(entry.keys() & _ONCE_SHARED.keys() - own.model_fields.keys()):
            if entry.pop(key) != _ONCE_SHARED[key]:
                raise ValueError(f"`{key}` does nothing for {kind}. Remove it.")
        recipe = PAPER | own.paper_keys if entry.get("recipe") == "paper" else own.default_keys
        return own.model_validate(recipe | entry)

    def identity(self) -> dict[str, Any]:
        """Return what a study compares, to tell whether a model must be trained again."""
        usual = AggregatorSettings.model_validate(self.model_dump(include={"kind", "recipe"}))
        unchanged = {key for key in _ADDED if getattr(self, key) == getattr(usual, key)}
        return _ONCE_SHARED | self.model_dump(mode="json", exclude=unchanged)

    def network(self) -> Any:
        """Return the kind's subclass of `hemil.mil.Aggregator`, from the file's `network()`."""
        return resolve_name(f"{type(self).__module__}:network")()

    def arguments(self) -> dict[str, Any]:
        return dict(self.options)

    def build(self, n_features: int, n_outputs: int) -> Any:
        network = self.network()
        try:
            return network(n_features, n_outputs, **self.arguments())
        except (TypeError, ValueError, RuntimeError) as error:
            raise HemilError(
                f"The aggregator '{self.name}' cannot be built with the options "
                f"{self.options} ({error}). Correct its `options` in the config."
            ) from error

    def details(self) -> list[str]:
        """Return what the methods paragraph says of the network, beside its title."""
        return [f"{key} {value}" for key, value in self.options.items()]

    def tile_graph(self) -> Graph:
        return "self"


class GraphSettings(AggregatorSettings):
    """Of the kinds that can see a tile's neighbours."""

    graph: Graph = "grid"
    """Link each tile to its neighbours, itself alone, or random tiles."""

    def tile_graph(self) -> Graph:
        return self.graph if self.network().uses_graph else "self"
