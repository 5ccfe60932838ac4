"""MIL-RNN (Campanella et al. 2019)."""

from functools import cache
from typing import Any, ClassVar, Self

from hemil.config.aggregators import AggregatorSettings
from hemil.mil.kinds import mil_score


@cache
def network() -> type:
    import torch
    from torch import nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.common import priority

    class MilRnn(Aggregator):
        """h = ReLU(Wx + Uh) over the top tiles of a frozen MIL-Score, the likeliest first.

        A random U has forgotten the likeliest tiles by the last step; `identity` starts it at I.
        """

        first_stage = "mil-score"

        def __init__(
            self,
            n_features: int,
            n_classes: int,
            width: int = 128,
            top: int = 10,
            identity: bool = True,
        ) -> None:
            super().__init__()
            self.stage = mil_score.network()(n_features, n_classes).requires_grad_(False)
            self.w = nn.Linear(n_features, width)
            self.u = nn.Linear(width, width)
            self.head = nn.Linear(width, n_classes)
            self.top = top
            if identity:
                nn.init.eye_(self.u.weight)

        def train(self, mode: bool = True) -> Self:
            super().train(mode)
            self.stage.eval()
            return self

        def forward(self, tiles: Tiles) -> Scores:
            x = tiles.features
            tile_logits = self.stage.score(x)
            top = priority(tile_logits).topk(min(self.top, len(x))).indices
            state = x.new_zeros(self.u.in_features)
            for step in self.w(x[top]):
                state = F.relu(step + self.u(state))
            attention = torch.zeros(len(x), device=x.device).index_fill_(0, top, 1 / len(top))
            return Scores(self.head(state), attention, tile_logits)

    return MilRnn


class MilRnnSettings(AggregatorSettings):
    title = "a recurrent network over the highest tiles (MIL-RNN)"
    paper_keys: ClassVar = {
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "epochs": 100,
        "bags_per_step": 128,
    }

    def arguments(self) -> dict[str, Any]:
        return {"identity": self.recipe != "paper", **self.options}
