"""The ResNet50 against torchvision's, on each runtime."""

import json
import subprocess
import sys

import numpy as np
import openslide
import pytest
import torch
import torchvision
from encoder_factory import cosines, drawn_tiles, fetch, fetch_or_skip
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.models.feature_extraction import create_feature_extractor

from hemil.config import EncoderSettings, MaskSettings, TileSettings
from hemil.device import fast_dtype
from hemil.encode import SlideTiles, fetch_encoder, load_encoder, load_network, save_network
from hemil.encode.runners.torch import TorchRunner
from hemil.encode.spec import read_spec
from hemil.slide import open_slide, tile_slide

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reference(imagenet):
    """Plain fp32 torchvision, a tile at a time."""
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")))
    transform = torchvision.transforms.Compose(
        [
            torchvision.transforms.ToTensor(),
            torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )

    @torch.no_grad()
    def embed(tiles, layers=("layer3",)):
        cut = create_feature_extractor(model, list(layers))
        maps = [cut(transform(tile)[None]).values() for tile in tiles]
        return np.array([torch.cat([x.mean((0, 2, 3)) for x in each]).numpy() for each in maps])

    return embed


def pale_tiles():
    """Where rounding hurts most: flat colours, and glass with a little noise."""
    greys = np.array([0, 215, 230, 243, 250, 255]).reshape(-1, 1, 1, 1)
    flat = np.broadcast_to(greys, (6, 64, 64, 3))
    noisy = flat[1:5] + np.random.default_rng(0).integers(-2, 3, (4, 64, 64, 1))
    return np.concatenate([flat, noisy]).astype(np.uint8)


def test_every_tile_of_a_real_slide_matches_openslide_and_torchvision(shared, imagenet, reference):
    path = shared / "data/slides/CMU-1-Small-Region.svs"
    with open_slide(path) as slide:
        grid = tile_slide(slide, TileSettings(), MaskSettings())

    (bag,) = load_encoder(imagenet, threads=2).embed_slides([SlideTiles(path, None, grid)])

    with openslide.OpenSlide(path) as slide:
        regions = [np.array(slide.read_region(xy, 0, (256, 256))) for xy in bag.coords.tolist()]
    expected = reference([np.where(x[..., 3:] == 0, 255, x[..., :3]) for x in regions])
    assert len(expected) > 20
    assert bag.features.shape == (len(expected), 1024)
    assert cosines(bag.features, expected).min() >= 0.999
    assert (bag.step, bag.size_px, bag.mpp) == (256, 256, pytest.approx(0.499))


def test_pale_and_flat_tiles_keep_a_margin_to_the_bound(imagenet, reference):
    tiles = pale_tiles()
    expected = reference(tiles)

    assert cosines(load_encoder(imagenet, threads=1).embed(tiles), expected).min() > 0.9993
    # The runner that a GPU uses, here on whichever device there is.
    assert cosines(TorchRunner(imagenet, read_spec(imagenet), 1)(tiles), expected).min() > 0.9993


def test_the_last_layer_which_is_sensitive_to_rounding_keeps_the_bound(tmp_path, reference):
    encoder = load_encoder(fetch(tmp_path / "deep", kind="imagenet", layers=[4]), threads=1)

    assert cosines(encoder.embed(pale_tiles()), reference(pale_tiles(), ["layer4"])).min() > 0.9993


def test_it_runs_in_bf16_where_the_cpu_has_it(imagenet, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    caplog.set_level("INFO")

    load_encoder(imagenet, threads=1)

    assert ("in bf16" in caplog.text) == (fast_dtype(torch.device("cpu")) == torch.bfloat16)


def test_forced_fp32_and_pooled_layers_equal_torchvision(tmp_path, reference, monkeypatch):
    monkeypatch.setenv("HEMIL_FP32", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = fetch(tmp_path / "wide", kind="imagenet", layers=[4, 1, 2])
    tiles = drawn_tiles(3, 44)
    expected = reference(tiles, ["layer1", "layer2", "layer4"])

    network = load_network(folder)
    with torch.no_grad():
        plain = network(network.normalise(torch.from_numpy(tiles)))

    assert network.spec.width == 256 + 512 + 2048
    np.testing.assert_allclose(plain, expected, atol=1e-4)
    np.testing.assert_allclose(load_encoder(folder, threads=1).embed(tiles), expected, atol=1e-4)


def test_a_trained_network_is_saved_with_its_notes_and_embeds_alike(imagenet, tmp_path):
    network = load_network(imagenet).train()
    images = network.normalise(torch.from_numpy(drawn_tiles(4, 32)))
    network(images).square().mean().backward()
    torch.optim.SGD(network.parameters(), lr=0.01).step()

    save_network(network.to(memory_format=torch.channels_last), tmp_path / "new", {"slides": ["a"]})

    features = load_encoder(tmp_path / "new", threads=1).embed(drawn_tiles(4, 32))
    assert cosines(features, network.eval()(images).detach()).min() >= 0.999
    assert cosines(features, load_network(imagenet)(images).detach()).max() < 0.99
    assert json.loads((tmp_path / "new/encoder.json").read_text())["slides"] == ["a"]


def test_random_weights_follow_the_seed(tmp_path):
    def weights(name, seed):
        settings = EncoderSettings.model_validate(
            {"kind": "simsiam", "init": "random", "layers": [1]}
        )
        fetch_encoder(settings, tmp_path / name, seed)
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert weights("a", 1) == weights("b", 1) != weights("c", 2)


@pytest.mark.parametrize("kind", ["imagenet", "dino-small"])
def test_embedding_on_a_cpu_uses_no_telemetry_or_network(tmp_path, kind):
    folder = fetch_or_skip(tmp_path / "encoder", kind=kind, precision="bf16")
    script = """
import os, pathlib, sys
os.environ["CUDA_VISIBLE_DEVICES"] = ""
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(3)
sys.addaudithook(refuse)
import numpy as np
from hemil.config import EncoderSettings
from hemil.encode import fetch_encoder, load_encoder
folder = pathlib.Path(sys.argv[1])
if sys.argv[2] == "imagenet":
    fetch_encoder(EncoderSettings.model_validate(dict(kind="imagenet")), folder)
load_encoder(folder, threads=1).embed(np.zeros((1, 32, 32, 3), np.uint8))
print(*{name.split(".")[0] for name, module in sys.modules.items() if module})
"""
    modules = subprocess.check_output([sys.executable, "-c", script, folder, kind], text=True)

    assert "openvino" in modules.split()
    assert "openvino_telemetry" not in modules.split()
    assert "torch" not in modules.split()


@pytest.mark.gpu
@pytest.mark.parametrize("fp32", ["0", "1"])
def test_a_gpu_matches_torchvision_over_full_and_short_batches(
    imagenet, reference, monkeypatch, fp32
):
    monkeypatch.setenv("HEMIL_FP32", fp32)
    tiles = np.concatenate([drawn_tiles(515, 64), pale_tiles()])

    features = load_encoder(imagenet, threads=2).embed(tiles)

    assert torch.cuda.max_memory_allocated() > 0
    assert cosines(features, reference(tiles)).min() >= 0.999
