"""MIL-Score (Campanella et al. 2019), in the form that CLAM gives it for embeddings."""

from functools import cache
from typing import Any, ClassVar

from jaxtyping import Float

from hemil.config.aggregators import AggregatorSettings


@cache
def network() -> type:
    from torch import Tensor, nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.common import dropout, priority

    class MilScore(Aggregator):
        """The slide takes the logits of its top tile.

        Of two classes, that is the tile likeliest to be positive, which is the second output.
        Beyond two, it is the tile that is surest of any class. Learning from that tile alone
        stalls for good if no lesion's tile starts out on top, so with `soft`, training weighs all
        tiles by the softmax of their rank score.
        """

        def __init__(
            self,
            n_features: int,
            n_classes: int,
            width: int = 512,
            dropout: float = 0.25,
            soft: bool = True,
        ) -> None:
            super().__init__()
            self.embed = nn.Linear(n_features, width)
            self.head = nn.Linear(width, n_classes)
            self.dropout, self.soft = dropout, soft

        def score(self, x: Float[Tensor, "tile feature"]) -> Float[Tensor, "tile class"]:
            return self.head(dropout(F.relu_(self.embed(x)), self.dropout, self.training)).float()

        def forward(self, tiles: Tiles) -> Scores:
            tile_logits = self.score(tiles.features)
            ranks = priority(tile_logits).detach()
            if self.soft and self.training:
                attention = ranks.softmax(0)
            else:
                attention = F.one_hot(ranks.argmax(), len(ranks)).float()
            return Scores((attention[:, None] * tile_logits).sum(0), attention, tile_logits)

    return MilScore


class MilScoreSettings(AggregatorSettings):
    title = "the score of the highest tile (MIL-Score)"
    paper_keys: ClassVar = {"epochs": 100}

    def arguments(self) -> dict[str, Any]:
        return {"soft": self.recipe != "paper", **self.options}
