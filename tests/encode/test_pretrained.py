"""timm and transformers models against their own libraries' preprocessing and outputs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from encoder_factory import cosines, drawn_tiles, fetch, fetch_or_skip, write_strip
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision import transforms

from hemil.config.recipes import RECIPES
from hemil.encode import hub, load_encoder, load_network, save_network
from hemil.errors import HemilError

TILES = np.concatenate([drawn_tiles(2, 256), np.full((1, 256, 256, 3), 243, np.uint8)])
IMAGES = [Image.fromarray(tile) for tile in TILES]
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 32,
    "patch_size": 8,
}
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_embeds(folder, expected):
    features = load_encoder(folder, threads=1).embed(TILES)
    assert cosines(features, expected).min() >= 0.999
    # Untrained networks give all tiles like features, so a cosine alone would show little.
    network = load_network(folder)
    plain = network(network.normalise(torch.from_numpy(network.spec.prepare(TILES))))
    np.testing.assert_allclose(plain, expected, atol=3e-3 * expected.abs().max().item())


def timm_folder(folder, architecture, stated, unstated=None, crop=1.0):
    """Write a model as the hub has it. Its config.json holds only the `stated` arguments."""
    model = timm.create_model(architecture, **stated, **(unstated or {})).eval()
    for name, weight in model.named_parameters():
        if "gamma" in name or "token" in name:
            weight.normal_()
    folder.mkdir()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    pretrained = {"num_classes": model.num_classes, "crop_pct": crop, "interpolation": "bicubic"}
    config = {"architecture": architecture, "model_args": stated, "pretrained_cfg": pretrained}
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.slow
def test_resnet18_matches_timm_on_tiles_and_slides(tmp_path):
    folder = fetch_or_skip(tmp_path / "encoder", kind="timm", model="timm/resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(image) for image in IMAGES]))
    item, _ = write_strip(tmp_path / "slide.tiff", TILES)

    assert_embeds(folder, expected)
    (bag,) = load_encoder(folder, threads=4).embed_slides([item])
    assert cosines(bag.features, expected[bag.coords[:, 0] // 256]).min() >= 0.999
    by_timm_name = fetch(tmp_path / "again", kind="simsiam", init="resnet18.a1_in1k")
    assert_embeds(by_timm_name, expected)


@pytest.mark.slow
def test_dinov2_matches_transformers(tmp_path):
    name = "facebook/dinov2-small"
    folder = fetch_or_skip(tmp_path / "encoder", kind="timm", model=name)
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(IMAGES, return_tensors="pt")

    assert_embeds(folder, transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output)


@pytest.mark.parametrize(("tile_px", "side_px"), [(256, 224), (96, 160), (32, 48)])
@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.slow
def test_dino_small_pools_two_blocks_of_timms_whole_model(tmp_path, tile_px, side_px, merge):
    folder = fetch_or_skip(tmp_path / "e", kind="dino-small", precision="bf16", merge_tokens=merge)
    model = timm.create_model("vit_small_patch16_224.dino", pretrained=True, img_size=side_px)
    outputs, n = [], side_px // 16

    def merged(_, inputs):
        grid = inputs[0][:, 1:].unflatten(1, (n, n))
        cells = [grid[:, y : y + 2, x : x + 2] for y in range(0, n, 2) for x in range(0, n, 2)]
        return torch.stack([inputs[0][:, 0], *(cell.mean((1, 2)) for cell in cells)], dim=1)

    if merge:
        model.blocks[6].register_forward_pre_hook(merged)
    for block in (model.blocks[5], model.blocks[9]):
        block.register_forward_hook(lambda _, __, tokens: outputs.append(model.norm(tokens)))
    pale = [243 - share * (243.0 - TILES[0]) for share in (0.01, 0.03, 0.1)]
    tiles = np.concatenate([TILES, np.uint8(pale)])[:, :tile_px, :tile_px]
    steps = [transforms.Resize(side_px, Image.BICUBIC), transforms.ToTensor(), IMAGENET]
    model.eval()(torch.stack([transforms.Compose(steps)(Image.fromarray(t)) for t in tiles]))
    expected = torch.cat([part for t in outputs for part in (t[:, 0], t[:, 1:].mean(1))], dim=1)
    item, _ = write_strip(tmp_path / "slide.tiff", tiles)

    encoder = load_encoder(folder, threads=1)
    (bag,) = encoder.embed_slides([item])

    assert cosines(encoder.embed(tiles), expected).min() >= 0.999
    assert cosines(bag.features, expected[bag.coords[:, 0] // tile_px]).min() >= 0.999


@pytest.mark.slow
def test_dinos_hub_name_gives_the_whole_model(tmp_path):
    folder = fetch_or_skip(tmp_path / "e", kind="timm", model="timm/vit_small_patch16_224.dino")

    assert load_network(folder).spec.width == 384


SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
BIOPTIMUS = transforms.Normalize((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
KAIKO = transforms.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
LUNIT = transforms.Normalize(
    (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
)
SMALL = {"embed_dim": 48, "depth": 1, "num_heads": 2, "num_classes": 0, "img_size": 224}


@pytest.mark.parametrize(
    ("recipe", "architecture", "stated", "unstated", "steps"),
    [
        (
            "uni",
            "vit_large_patch16_224",
            {},
            {"init_values": 1e-5},
            [transforms.Resize(224), transforms.ToTensor(), IMAGENET],
        ),
        (
            "uni2-h",
            "vit_giant_patch14_224",
            {},
            {"init_values": 1e-5, "mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8}
            | SWIGLU,
            [transforms.Resize(224), transforms.ToTensor(), IMAGENET],
        ),
        (
            "virchow2",
            "vit_huge_patch14_224",
            {"init_values": 1e-5, "reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": ""},
            SWIGLU,
            [transforms.Resize(224, Image.BICUBIC), transforms.ToTensor(), IMAGENET],
        ),
        (
            "prov-gigapath",
            "vit_giant_patch14_dinov2",
            {"patch_size": 16},
            {},
            [transforms.CenterCrop(224), transforms.ToTensor(), IMAGENET],
        ),
        (
            "h-optimus-0",
            "vit_giant_patch14_reg4_dinov2",
            {},
            {},
            [transforms.Resize(224), transforms.ToTensor(), BIOPTIMUS],
        ),
        (
            "virchow",
            "vit_huge_patch14_224",
            {"init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""},
            SWIGLU,
            [transforms.Resize(224, Image.BICUBIC), transforms.ToTensor(), IMAGENET],
        ),
        (
            "h0-mini",
            "vit_base_patch14_reg4_dinov2",
            {"mlp_ratio": 5.33334, "global_pool": ""},
            SWIGLU,
            [transforms.Resize(224, Image.BICUBIC), transforms.ToTensor(), IMAGENET],
        ),
        (
            "kaiko-vitl14",
            "vit_large_patch14_reg4_dinov2",
            {"img_size": 518},
            {"dynamic_img_size": True},
            [transforms.Resize(224), transforms.ToTensor(), KAIKO],
        ),
        (
            "lunit-vits16",
            "vit_small_patch16_224",
            {},
            {},
            [transforms.Resize(224), transforms.ToTensor(), LUNIT],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recipe_loads_a_shrunken_untrained_copy_of_its_architecture(
    tmp_path, monkeypatch, recipe, architecture, stated, unstated, steps
):
    arguments = RECIPES[recipe].arguments | SMALL | {"img_size": stated.get("img_size", 224)}
    monkeypatch.setitem(RECIPES, recipe, replace(RECIPES[recipe], arguments=arguments))
    model = timm_folder(tmp_path / "copy", architecture, SMALL | stated, unstated)
    expected = model(torch.stack([transforms.Compose(steps)(image) for image in IMAGES]))
    if recipe.startswith("virchow"):
        expected = torch.cat([expected[:, 0], expected[:, -256:].mean(1)], dim=1)
    if recipe == "h0-mini":
        expected = expected[:, 0]

    folder = fetch(tmp_path / "encoder", kind=recipe, model=str(tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")

    assert_embeds(folder, expected)
    assert sorted(path.name for path in folder.iterdir()) == ["encoder.json", "model.safetensors"]


def prepared(*steps):
    return torch.stack([transforms.Compose(steps)(image) for image in IMAGES])


def test_h_optimus_1_sees_the_whole_tile_whatever_its_config_says(tmp_path):
    copy = tmp_path / "H-optimus-1"
    model = timm_folder(copy, "vit_giant_patch14_reg4_dinov2", SMALL, crop=0.875)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(copy))

    assert_embeds(folder, model(prepared(transforms.Resize(224), transforms.ToTensor(), BIOPTIMUS)))


def test_the_users_preprocessing_replaces_that_of_a_timm_model(tmp_path):
    timm_folder(tmp_path / "copy", "vit_small_patch16_224", SMALL)
    entry = {"kind": "timm", "model": str(tmp_path / "copy")}
    colours = {"mean": [0.1, 0.5, 0.9], "std": [0.3, 0.2, 0.1]}
    model = timm.create_model(f"local-dir:{tmp_path}/copy", pretrained=True, img_size=96).eval()
    steps = [transforms.Resize(128, Image.BICUBIC), transforms.CenterCrop(96)]

    folder = fetch(tmp_path / "encoder", **entry, **colours, input_px=96, crop=0.75)

    images = prepared(*steps, transforms.ToTensor(), transforms.Normalize(**colours))
    assert_embeds(folder, model(images))
    with pytest.raises(HemilError, match="multiple of 16"):
        fetch(tmp_path / "other", **entry, input_px=100)


def test_the_users_preprocessing_reaches_the_resnets_fast_path(tmp_path):
    colours = {"mean": [0.7, 0.5, 0.7], "std": [0.2, 0.3, 0.2]}
    plain = load_network(fetch_or_skip(tmp_path / "plain", kind="imagenet", layers=[1]))

    folder = fetch(tmp_path / "e", kind="imagenet", layers=[1], input_px=64, crop=0.5, **colours)

    steps = [transforms.Resize(128), transforms.CenterCrop(64), transforms.ToTensor()]
    assert_embeds(folder, plain(prepared(*steps, transforms.Normalize(**colours))))


@pytest.mark.parametrize("n_classes", [0, 10])
def test_timm_weights_that_the_config_does_not_describe_are_refused(tmp_path, n_classes):
    stated = SMALL | {"num_classes": n_classes}
    timm_folder(tmp_path / "copy", "vit_large_patch16_224", stated, {"init_values": 1e-5})

    with pytest.raises(HemilError, match=r"(?s)gamma.*`recipe`"):
        fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))
    assert not (tmp_path / "encoder").exists()


def transformers_folder(folder, model, processor=None):
    processor = processor or transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return processor(IMAGES, return_tensors="pt")


def test_a_vit_with_no_trained_pooler_gives_its_class_token(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY))
    inputs = transformers_folder(tmp_path / "copy", model)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))
    save_network(load_network(folder), tmp_path / "saved", {})

    assert_embeds(tmp_path / "saved", model.vit(**inputs).last_hidden_state[:, 0])


def test_phikon_gives_its_class_token_even_beside_a_pooler(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**TINY))
    inputs = transformers_folder(tmp_path / "copy", model)

    folder = fetch(tmp_path / "encoder", kind="phikon", model=str(tmp_path / "copy"))

    assert_embeds(folder, model(**inputs).last_hidden_state[:, 0])


def test_a_vit_takes_the_users_size_and_keeps_its_own_crop(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**TINY))
    transformers_folder(tmp_path / "copy", model)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"), input_px=48)

    images = prepared(transforms.Resize(48), transforms.ToTensor(), KAIKO)
    assert_embeds(folder, model(images, interpolate_pos_encoding=True).pooler_output)


def test_midnight_is_prepared_and_pooled_as_its_authors_say(tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**TINY | {"patch_size": 14}))
    transformers_folder(tmp_path / "copy", model)

    folder = fetch(tmp_path / "encoder", kind="midnight", model=str(tmp_path / "copy"))

    tokens = model(prepared(transforms.Resize(224), transforms.ToTensor(), KAIKO))[0]
    assert_embeds(folder, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))


def test_hibou_keeps_its_registers_without_its_own_code(tmp_path):
    shape = TINY | {"patch_size": 14, "image_size": 224, "use_swiglu_ffn": True}
    model = transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**shape))
    model.embeddings.register_tokens.normal_()
    transformers_folder(copy := tmp_path / "copy", model)
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((copy / "config.json").read_text())
    config |= {"model_type": "dinov2", "auto_map": {"AutoModel": "custom.Model"}}
    (copy / "config.json").write_text(json.dumps(config))

    folder = fetch(tmp_path / "encoder", kind="hibou-b", model=str(copy))

    colours = transforms.Normalize((0.7068, 0.5755, 0.7220), (0.1950, 0.2316, 0.1816))
    images = prepared(transforms.Resize(224, Image.BICUBIC), transforms.ToTensor(), colours)
    assert_embeds(folder, model(images).pooler_output)
    assert not (tmp_path / "ran").exists()


def test_the_mean_of_tokens_leaves_out_registers(tmp_path):
    config = transformers.Dinov2WithRegistersConfig(**TINY, num_register_tokens=3)
    model = transformers.Dinov2WithRegistersModel(config)
    inputs = transformers_folder(tmp_path / "copy", model)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"), pooling="mean")

    assert_embeds(folder, model(**inputs).last_hidden_state[:, -16:].mean(1))


def test_clip_gives_its_projected_image_features(tmp_path):
    text = {key: value for key, value in TINY.items() if not key.startswith(("image", "patch"))}
    model = transformers.CLIPModel(transformers.CLIPConfig(vision_config=TINY, text_config=text))
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 39}, crop_size=32)
    inputs = transformers_folder(tmp_path / "copy", model, processor)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))

    assert_embeds(folder, model.visual_projection(model.vision_model(**inputs).pooler_output))


def test_convnext_is_cropped_as_its_processor_does(tmp_path):
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    model = transformers.ConvNextModel(config)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.7)
    inputs = transformers_folder(tmp_path / "copy", model, processor)

    folder = fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))

    assert_embeds(folder, model(**inputs).pooler_output)
    with pytest.raises(HemilError, match="no tokens"):
        fetch(tmp_path / "other", kind="timm", model=str(tmp_path / "copy"), pooling="cls")


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path):
    transformers_folder(tmp_path / "copy", transformers.ViTModel(transformers.ViTConfig(**TINY)))
    weights = load_file(tmp_path / "copy/model.safetensors")
    del weights["embeddings.position_embeddings"]
    save_file(weights, tmp_path / "copy/model.safetensors")

    with pytest.raises(HemilError, match=r"lack .*position_embeddings"):
        fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))


def test_a_model_that_masks_at_random_is_refused(tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY, initializer_range=0.5))
    transformers_folder(tmp_path / "copy", model)

    with pytest.raises(HemilError, match="other features for the same tile"):
        fetch(tmp_path / "encoder", kind="timm", model=str(tmp_path / "copy"))
    assert not (tmp_path / "encoder").exists()


@pytest.mark.parametrize("model_type", ["vit", "custom"])
def test_code_that_comes_with_a_model_is_not_run(tmp_path, model_type):
    copy = tmp_path / "copy"
    transformers_folder(copy, transformers.ViTModel(transformers.ViTConfig(**TINY)))
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((copy / "config.json").read_text())
    config |= {"model_type": model_type, "auto_map": {"AutoModel": "custom.Model"}}
    (copy / "config.json").write_text(json.dumps(config))

    with pytest.raises(HemilError, match="code of its own"):
        fetch(tmp_path / "encoder", kind="timm", model=str(copy))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (errors.GatedRepoError, "access at https://huggingface.co/MahmoodLab/UNI2-h.*HF_TOKEN"),
        (errors.RepositoryNotFoundError, "Check the spelling"),
        (errors.RemoteEntryNotFoundError, "lacks a config.json"),
        (errors.LocalEntryNotFoundError, "hf download MahmoodLab/UNI2-h"),
    ],
)
def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch, kind, advice):
    def fail(*_):
        raise kind.__new__(kind)

    monkeypatch.setattr(hub, "download", fail)

    with pytest.raises(HemilError, match=advice):
        fetch(tmp_path / "encoder", kind="UNI2-h")


@pytest.mark.parametrize(
    ("model", "advice"), [("virchov2", "Try virchow2"), ("./absent", "not a folder")]
)
def test_an_unknown_name_says_what_to_do(tmp_path, model, advice):
    with pytest.raises(HemilError, match=advice):
        fetch(tmp_path / "encoder", kind="timm", model=model)
