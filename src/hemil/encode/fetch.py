"""Turns an entry of `encoders` into a self-contained encoder folder.

`download_encoder` needs the network and little memory. `build_encoder` needs the reverse.
"""

import shutil
import tempfile
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save_file

from hemil.config.encoders import (
    EncoderSettings,
    local_source,
    recipe_for,
    remote_source,
    source_key,
)
from hemil.encode import consent, resnet
from hemil.encode.spec import WEIGHTS_FILE, Spec, read_spec, write_spec
from hemil.errors import HemilError
from hemil.store import atomic

IMAGENET_REPOSITORY = "timm/resnet50.tv_in1k"


def fetch_encoder(settings: EncoderSettings, folder: Path, seed: int = 0) -> None:
    """Write the encoder, or the one that SimSiam starts from, in one go."""
    if settings.kind == "imported":
        raise HemilError(f"The encoder '{settings.name}' is imported, so it has no weights.")
    if settings.is_imagenet:
        _copy_imagenet(_resnet_spec(settings, IMAGENET_REPOSITORY), folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        download_encoder(settings, downloaded := Path(scratch, "model"))
        build_encoder(settings, downloaded, folder, seed)


def download_encoder(settings: EncoderSettings, downloaded: Path) -> None:
    """Write the files of a timm or transformers model, unless the entry needs none."""
    if name := remote_source(settings):
        from hemil.encode.download import download_model

        download_model(name, recipe_for(settings), downloaded)


def build_encoder(settings: EncoderSettings, downloaded: Path, folder: Path, seed: int) -> None:
    """Write any encoder but the ImageNet ResNet50, offline."""
    if settings.kind == "saved" and (saved := local_source(settings)):
        read_spec(saved)
        with atomic(folder) as partial:
            partial.mkdir()
            for file in filter(Path.is_file, saved.iterdir()):
                shutil.copyfile(file, partial / file.name)
    elif settings.is_resnet:
        _draw_random(_resnet_spec(settings, "random"), folder, seed)
    else:
        from hemil.encode.pretrained import build_pretrained

        if settings.is_own:
            consent.allow_code([settings])
            consent.remember_consent(settings.kind)
        build_pretrained(settings, downloaded, folder)


def _resnet_spec(settings: EncoderSettings, source: str) -> Spec:
    return resnet.resnet_spec(source, source_key(settings)["layers"]).overridden(settings)


def _copy_imagenet(spec: Spec, folder: Path) -> None:
    from hemil.encode import hub

    with hub.explained(IMAGENET_REPOSITORY):
        path = hub.download(IMAGENET_REPOSITORY, WEIGHTS_FILE)
    used = {name for conv in resnet.convs(spec.layers) for name in (conv.name, conv.norm)}
    with safe_open(path, "numpy") as file:
        keys = file.keys()
        weights = {key: file.get_tensor(key) for key in keys if key.rpartition(".")[0] in used}
    with atomic(folder) as partial:
        partial.mkdir()
        save_file(weights, partial / WEIGHTS_FILE)
        write_spec(partial, spec, {})


def _draw_random(spec: Spec, folder: Path, seed: int) -> None:
    from hemil.encode.libraries.resnet import random_resnet
    from hemil.encode.network import Network, save_network

    save_network(Network(random_resnet(spec.layers, seed), spec), folder, {})
