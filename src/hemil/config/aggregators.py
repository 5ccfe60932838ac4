"""Settings of the entries under `aggregators`, and the registry of their kinds."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, JsonValue, model_validator

from hemil.config.base import Entry, suggest


class Kind(NamedTuple):
    """A built-in aggregator."""

    source: str
    """`module:Class`, within `hemil.mil.aggregators`."""
    paper: dict[str, Any]
    """Where its published training differs from `PAPER`."""
    default: dict[str, Any] = {}  # noqa: RUF012
    """Where its default training differs from the fields' defaults."""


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
_RADAM = {"optimizer": "lookahead", "learning_rate": 2e-4, "weight_decay": 1e-5}
_CLAM = {"learning_rate": 2e-4, "weight_decay": 1e-5, "balance": True}
_CLAM |= {"epochs": 200, "min_epochs": 50, "patience": 20}
_RNN = {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 100, "bags_per_step": 128}
_DSMIL = {"betas": (0.5, 0.9), "weight_decay": 1e-3, "final_learning_rate": 5e-6}
_TRANSMIL = _RADAM | {"bags_per_step": 2, "epochs": 200, "patience": 10}
# TransMIL is costly, and at its best after about a thousand bags.
_FEW_EPOCHS = {"learning_rate": 1e-3, "min_draws": 400, "epochs": 5}
_GAT = {"features": "filtered", "learning_rate": 1e-2, "weight_decay": 2.0, "bags_per_step": 8}
_GAT |= {"epochs": 16, "warmup_epochs": 7, "min_draws": 192, "max_tiles": 576}

KINDS = {
    "gat": Kind("gat:GraphAggregator", _RADAM | {"pooling": "sum"}, _GAT),
    "gnn": Kind("gnn:GraphNetwork", {}),
    "linear": Kind("linear:LinearModel", {}),
    "mean": Kind("pooling:MeanPooling", {}, {"learning_rate": 5e-3}),
    "max": Kind("pooling:MaxPooling", {}, {"learning_rate": 5e-3}),
    "mil-score": Kind("mil_score:MilScore", {"epochs": 100}),
    "mil-rnn": Kind("mil_rnn:MilRnn", _RNN),
    "abmil": Kind("abmil:Abmil", {"learning_rate": 5e-4, "epochs": 20}),
    "clam-sb": Kind("clam:ClamSingleBranch", _CLAM),
    "clam-mb": Kind("clam:ClamMultiBranch", _CLAM),
    "dsmil": Kind("dsmil:Dsmil", _DSMIL, {"learning_rate": 4e-3, "warmup_epochs": 6}),
    "transmil": Kind("transmil:TransMil", _TRANSMIL, _FEW_EPOCHS),
}
_OWN_CLASS = re.compile(r"\w+(\.\w+)*:\w+")
_KINDS_OF_KEY = {"graph": ["gat", "gnn"], "reduction": ["gat"], "pooling": ["gat"], "conv": ["gnn"]}
_Decay = Annotated[float, Field(ge=0, lt=1)]


class AggregatorSettings(Entry):
    """An entry of `aggregators`: a kind's name, or a mapping."""

    kind: str
    """A built-in kind, or your own class as `module:Class`. By default, the name."""
    recipe: Literal["default", "paper"] = "default"
    """Fills the keys that you leave out. `paper` is the kind's published form and training;
    `default` is the values given here, with a few changes by kind."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments of the aggregator's class, such as `width`."""
    features: Literal["raw", "standardised", "filtered"] = "standardised"
    """How features are scaled, by statistics of the fold's training slides. `filtered`, the
    default of `gat`, also damps what shifts whole slides, such as stain and scanner."""
    graph: Literal["grid", "self", "shuffled"] = "grid"
    """`gat`, `gnn` and your own classes: link each tile to its neighbours, to itself alone, or to
    random tiles."""
    reduction: Literal["mean", "max"] = "mean"
    """`gat`: how a tile's row of query-key products becomes its gate."""
    pooling: Literal["normalised", "sum"] = "normalised"
    """`gat`: whether the gated sum of the tiles is divided by the sum of the gates."""
    conv: str = "SAGEConv"
    """`gnn`: the name of a layer in `torch_geometric.nn.conv`."""
    optimizer: Literal["lookahead", "adam", "sgd"] = "lookahead"
    """Lookahead around RAdam, Adam, or SGD with Nesterov momentum."""
    learning_rate: float = Field(2e-3, gt=0)
    """The optimiser's step size."""
    final_learning_rate: float | None = Field(None, ge=0)
    """If set, the rate falls to this along a cosine over `epochs`."""
    weight_decay: float = Field(1.0, ge=0)
    """Decoupled and on matrices only under `lookahead`; otherwise an L2 penalty on all weights."""
    betas: tuple[_Decay, _Decay] = (0.9, 0.99)
    """Decay of the gradient's mean and of its square. SGD's momentum is the first."""
    bags_per_step: int = Field(4, ge=1)
    """Bags whose gradients are averaged for one update."""
    epochs: int = Field(30, ge=1)
    """The most passes over the training slides."""
    patience: int | None = Field(3, ge=1)
    """Stop after this many epochs with no lower validation loss; `null` never stops early."""
    min_epochs: int = Field(0, ge=0)
    """Do not stop early before this many epochs."""
    warmup_epochs: int = Field(2, ge=0)
    """Never choose one of this many first epochs, unless it is the last. A few validation slides
    often prefer a model that is merely still unsure."""
    min_draws: int = Field(128, ge=0)
    """An epoch goes over a small cohort again until it has drawn this many bags."""
    max_tiles: int | None = Field(None, ge=1)
    """Each time that training draws a larger bag, it sees about this many of its tiles, in
    patches of neighbours. Validation and prediction see all."""
    balance: bool = True
    """Draw each class equally often."""
    average: bool = True
    """Validate and keep a running average of the weights over the last quarter of the steps."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_recipe(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"kind": data}
        if not isinstance(data, dict):
            return data
        kind = data.get("kind", data.get("name"))
        if not isinstance(kind, str):
            return data
        if _OWN_CLASS.fullmatch(kind):
            if data.get("recipe") == "paper":
                raise ValueError(f"'{kind}' has no published recipe. Remove `recipe`.")
            return {"name": kind.partition(":")[2].strip("_"), **data}
        if kind not in KINDS:
            raise ValueError(
                f"unknown aggregator '{kind}'. {suggest(kind, KINDS)} "
                "Name a class of your own as `module:Class`."
            )
        if data.get("recipe") == "paper":
            return PAPER | KINDS[kind].paper | data
        return KINDS[kind].default | data

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> "AggregatorSettings":
        # Values are compared, not keys, so that dumped settings load again.
        for key, kinds in _KINDS_OF_KEY.items():
            applies = self.kind in kinds or (key == "graph" and self.kind not in KINDS)
            if not applies and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"`{key}` is a key of {' and '.join(kinds)}, and does nothing for {self.kind}."
                )
        return self
