"""Turns an entry of `encoders` into a self-contained encoder folder."""

from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save_file

from hemil.config.encoders import EncoderSettings, source_key
from hemil.encode import resnet
from hemil.encode.spec import WEIGHTS_FILE, write_spec
from hemil.errors import HemilError
from hemil.store import atomic

IMAGENET_REPOSITORY = "timm/resnet50.tv_in1k"


def fetch_encoder(settings: EncoderSettings, folder: Path, seed: int = 0) -> None:
    """Write the encoder, or the one that SimSiam starts from. Only this uses the network."""
    if settings.kind == "imported":
        raise HemilError(f"The encoder '{settings.name}' is imported, so it has no weights.")
    if not settings.is_resnet:
        from hemil.encode.pretrained import fetch_pretrained

        fetch_pretrained(settings, folder)
    elif settings.source == "imagenet":
        _copy_imagenet(source_key(settings)["layers"], folder)
    else:
        _draw_random(source_key(settings)["layers"], folder, seed)


def _copy_imagenet(layers: list[int], folder: Path) -> None:
    from hemil.encode import hub

    with hub.explained(IMAGENET_REPOSITORY):
        path = hub.download(IMAGENET_REPOSITORY, WEIGHTS_FILE)
    used = {name for conv in resnet.convs(layers) for name in (conv.name, conv.norm)}
    with safe_open(path, "numpy") as file:
        keys = file.keys()
        weights = {key: file.get_tensor(key) for key in keys if key.rpartition(".")[0] in used}
    with atomic(folder) as partial:
        partial.mkdir()
        save_file(weights, partial / WEIGHTS_FILE)
        write_spec(partial, resnet.resnet_spec(IMAGENET_REPOSITORY, layers), {})


def _draw_random(layers: list[int], folder: Path, seed: int) -> None:
    from hemil.encode.libraries.resnet import random_resnet
    from hemil.encode.network import Network, save_network

    network = Network(random_resnet(layers, seed), resnet.resnet_spec("random", layers))
    save_network(network, folder, {})
