"""Saving networks from elsewhere as encoder folders, once they are seen to work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from hemil.encode.download import blamed
from hemil.encode.network import Network, load_network, save_network
from hemil.encode.probe import agreement, probe_tiles
from hemil.encode.spec import Spec
from hemil.errors import HemilError
from hemil.store import atomic

SAME_COSINE = 0.99999


@contextmanager
def advised(name: str | Path, advice: str) -> Iterator[None]:
    """Turn a model's failure into an error that names it and says what to do."""
    with blamed(name):
        try:
            yield
        except Exception as error:  # Models that cannot be used raise errors of every type.
            # An errno is the machine's fault. Transformers raises bare OSErrors for a model's.
            if isinstance(error, HemilError | MemoryError) or getattr(error, "errno", None):
                raise
            raise HemilError(f"{str(error)[:400]}\n{advice}") from error


@torch.no_grad()
def save_checked(body: torch.nn.Module, spec: Spec, folder: Path) -> None:
    """Save the network, unless what is read back gives other features."""
    network = Network(body, spec).eval()
    images = network.normalise(torch.from_numpy(probe_tiles(network.spec)))
    features = network(images)
    if not isinstance(features, torch.Tensor) or features.shape[:-1] != (len(images),):
        raise ValueError("it does not give one row of features for each tile.")
    if not features.isfinite().all():
        raise HemilError("it gives NaN or infinite features")
    network.spec = network.spec.model_copy(update={"width": features.shape[1]})
    with atomic(folder) as partial:
        save_network(network, partial, {})
        if not agreement(load_network(partial)(images).numpy(), features.numpy()) > SAME_COSINE:
            raise HemilError("it gives other features for the same tile when it is loaded again")
