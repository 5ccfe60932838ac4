"""The user's own network: their function builds it, and the folder holds its weights."""

import copy
from importlib import import_module
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hemil.encode.consent import require_consent
from hemil.encode.libraries.common import save_weights
from hemil.encode.probe import probe_tiles
from hemil.encode.spec import WEIGHTS_FILE, Spec, damaged
from hemil.errors import HemilError

PROBE_FILE = "probe.safetensors"
# Of the largest feature. Processors differ by far less.
TOLERANCE = 1e-3


class Own(nn.Module):
    def __init__(self, model: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.model, self.side_px = model, probe_tiles(spec).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        # Channels-last images would break a `view` in code that never met them.
        return self.model(images.contiguous())


def create(spec: Spec) -> Own:
    """Call the function that `spec.source` names, if the user has asked for that."""
    require_consent(spec.source)
    module, _, name = spec.source.partition(":")
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = getattr(import_module(module), name)()
    except MemoryError:
        raise
    except Exception as error:
        raise HemilError(f"{spec.source} fails with {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise HemilError(f"{spec.source} returns a {type(model).__name__}, not a torch module")
    # The function may hand out one module again and again, and the fast paths change theirs.
    return Own(copy.deepcopy(model).cpu().float(), spec).eval()


@torch.no_grad()
def build(folder: Path, spec: Spec) -> nn.Module:
    try:
        probe = load_file(folder / PROBE_FILE)
    except (FileNotFoundError, SafetensorError) as error:
        raise damaged(folder, error) from None
    module, wanted = create(spec), probe["features"]
    try:
        module.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        margin = TOLERANCE * wanted.abs().max().item()
        torch.testing.assert_close(module(probe["images"]), wanted, rtol=0, atol=margin)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise HemilError(
            f"{spec.source} no longer gives the features that it gave when it was saved. It "
            "must be the same code, and draw nothing at random. In a study, you can instead "
            "delete the encoder's folder, to build it and embed again"
        ) from error
    return module


@torch.no_grad()
def save(module: Own, folder: Path) -> None:
    """Keep some answers beside the weights, by which a change to the code shows."""
    shape = (2, 3, module.side_px, module.side_px)
    images = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    save_file({"images": images, "features": module(images).contiguous()}, folder / PROBE_FILE)
    save_weights(module.model, folder)
