"""CLAM with one attention branch or one a class (Lu et al. 2021)."""

from functools import cache
from typing import Any, ClassVar

from jaxtyping import Float

from hemil.config.aggregators import AggregatorSettings

BAG_WEIGHT = 0.7


@cache
def network() -> type:
    import torch
    from torch import Tensor, nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.common import GatedAttention, dropout, extremes

    class Clam(Aggregator):
        """Gated attention, with a side task: tell the most attended tiles from the least.

        With `subtyping`, the heads of the other classes must also reject their most attended tiles.
        At most half of a small bag is taken as its top tiles, so that none gets both targets.
        A grade, a value or a risk has no side task.
        """

        any_target = True

        def __init__(
            self,
            n_features: int,
            n_classes: int,
            branch_per_class: bool,
            width: int = 512,
            attention_width: int = 256,
            dropout: float = 0.25,
            top: int = 8,
            subtyping: bool = False,
            svm: bool = False,
        ) -> None:
            super().__init__()
            n_branches = n_classes if branch_per_class else 1
            self.embed = nn.Linear(n_features, width)
            self.attend = GatedAttention(width, attention_width, n_branches, dropout)
            # Row c is also the multi-branch model's own head for class c.
            self.head = nn.Linear(width, n_classes)
            self.tile_heads = nn.Linear(width, 2 * n_classes)
            self.dropout, self.top, self.subtyping = dropout, top, subtyping
            # The smooth SVM loss of two classes is cross-entropy with a margin of 1.
            self.margin = float(svm)

        def _pool(self, tiles: Tiles) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            h = dropout(F.relu_(self.embed(tiles.features)), self.dropout, self.training)
            tile_logits = self.head(h).float()
            attention = self.attend(h).expand(tile_logits.shape[1], -1)
            return (attention * tile_logits.T).sum(1), attention, tile_logits, h

        def forward(self, tiles: Tiles) -> Scores:
            logits, attention, tile_logits, _ = self._pool(tiles)
            return Scores(logits, attention[logits.argmax()], tile_logits)

        def loss(self, tiles: Tiles, label: Tensor) -> Float[Tensor, ""]:
            logits, attention, _, h = self._pool(tiles)
            loss = BAG_WEIGHT * self.criterion(logits, label)
            if len(h) < 2 or label.is_floating_point():
                return loss
            true = int(label)
            branches = range(len(logits)) if self.subtyping else [true]
            for branch in branches:
                pairs = self.tile_heads(h[extremes(attention[branch].detach(), self.top)]).float()
                least, most = pairs[..., 2 * branch + 1] - pairs[..., 2 * branch]
                wrong_by = torch.cat([least, -most]) if branch == true else most
                tile_loss = F.softplus(self.margin + wrong_by).mean()
                loss = loss + (1 - BAG_WEIGHT) / len(branches) * tile_loss
            return loss

    return Clam


class ClamSettings(AggregatorSettings):
    title = "single-branch CLAM"
    paper_keys: ClassVar = {
        "learning_rate": 2e-4,
        "weight_decay": 1e-5,
        "balance": True,
        "epochs": 200,
        "min_epochs": 50,
        "patience": 20,
    }

    def arguments(self) -> dict[str, Any]:
        return {
            "svm": self.recipe == "paper",
            "branch_per_class": self.kind == "clam-mb",
            **self.options,
        }


class MultiBranchSettings(ClamSettings):
    title = "multi-branch CLAM"
