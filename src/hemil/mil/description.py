"""How a saved model was built and trained, in words for a methods section. Needs no torch."""

from pathlib import Path
from typing import Any

from hemil.config import AggregatorSettings
from hemil.outcomes import load_calibration
from hemil.outcomes.loss import Loss, loss_of
from hemil.store import read_json
from hemil.wording import counted

FEATURES = {
    "raw": "Features were",
    "standardised": "Features were standardised and",
    "filtered": "Features were scaled to damp what shifts whole slides, and",
}
GRAPHS = {
    "grid": "linking each tile to its neighbours",
    "self": "linking each tile to itself alone",
    "shuffled": "linking each tile to random tiles",
}
BRANCHES = {
    "focal": "the top score of a kernel classifier of mined tiles",
    "ridge": "a ridge regression on the mean and covariance of the slide's features",
}
OPTIMISERS = {"lookahead": "RAdam with Lookahead", "adam": "Adam", "sgd": "SGD with momentum"}
REFIT = (
    "That is how the folds were trained. This model was then refitted on all labelled patients, "
    "for as many epochs as they chose, so it has no test figure of its own."
)


def describe_model(folder: Path) -> str:
    saved = read_json(folder / "model.json")
    settings = AggregatorSettings.model_validate(saved["settings"])
    # A model of formats 1 to 3 was trained with no such bound.
    settings = settings.model_copy(update={"max_steps": saved["settings"].get("max_steps")})
    loss = loss_of(load_calibration(saved).task)
    sentences = [_network(settings, saved["linked"]), _training(settings, loss), *_branches(saved)]
    return " ".join([*sentences, REFIT] if saved.get("refit") else sentences)


def _network(settings: AggregatorSettings, linked: bool) -> str:
    details = settings.details()
    if (graph := getattr(settings, "graph", None)) and (linked or settings.title):
        unplaced = f"{GRAPHS['self']}, as the training slides had no tile positions"
        details.insert(0, GRAPHS[graph] if linked or graph == "self" else unplaced)
    title = settings.title or f"the class {settings.kind}"
    detail = f" ({'; '.join(details)})" if details else ""
    return f"{FEATURES[settings.features]} aggregated by {title}{detail}."


def _training(settings: AggregatorSettings, loss: type[Loss]) -> str:
    if not settings.takes_steps:
        how = "cross-validation" if loss.has_classes else "marginal likelihood"
        return f"Its penalty was set by {how} within each fold's training patients."
    rate = f"learning rate {settings.learning_rate:g}"
    if settings.final_learning_rate is not None:
        rate += f" falling to {settings.final_learning_rate:g}"
    balance = ", drawing classes equally often" if settings.balance and loss.has_classes else ""
    sample = f", about {settings.max_tiles} tiles of each" if settings.max_tiles else ""
    sample += ", or more slides if they were many and small" * bool(settings.max_steps)
    least = f"at least {settings.min_epochs}; " if settings.min_epochs else ""
    stop = "" if settings.patience is None else f" ({least}patience {settings.patience})"
    warmup = f", after the first {settings.warmup_epochs}," if settings.warmup_epochs else ""
    return (
        f"It was trained on slide labels alone, with {loss.title}, by "
        f"{OPTIMISERS[settings.optimizer]} ({rate}, weight decay {settings.weight_decay:g}, "
        f"{counted(settings.bags_per_step, 'slide')} a step{sample}) for up to "
        f"{counted(settings.epochs, 'epoch')}{stop}{balance}, keeping the "
        f"{'averaged ' * settings.average}weights of the epoch{warmup} with the least "
        f"{'class-balanced ' * loss.has_classes}validation loss. Each half of the validation "
        "patients was scored at the epoch that the other half would have chosen."
    )


def _branches(saved: dict[str, Any]) -> list[str]:
    names = saved.get("branches", [])
    return [
        f"In {names.count(name)} of {counted(len(names), 'fold')} it was mixed with {words}, in a "
        "share that was set like the epoch; training ended early where that share prevailed."
        for name, words in BRANCHES.items()
        if name in names
    ]
