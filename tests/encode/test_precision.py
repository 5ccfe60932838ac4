"""int8, and which precision an encoder gets and keeps."""

import json
import shutil

import numpy as np
import pytest
import torch
from encoder_factory import cosines, drawn_tiles, fetch, fetch_or_skip, tiny_vit
from study_factory import files

from hemil.config import EncoderSettings
from hemil.encode import int8, load_encoder, load_network, precision, user_cache
from hemil.encode.runners.runtime import openvino, opset
from hemil.encode.runners.vit_graph import VitGraph
from hemil.encode.spec import read_spec
from hemil.errors import HemilError

TILES = np.concatenate([drawn_tiles(3, 64), np.full((1, 64, 64, 3), 243, np.uint8)])


@pytest.fixture(scope="module", autouse=True)
def _on_a_cpu_with_few_tiles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr(int8, "N_TILES", {160: 4})
        patch.setattr(precision, "N_CHECKED", 4)
        yield


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    root = tmp_path_factory.mktemp("vit")
    return fetch(root / "fp32", kind="dino-small", model=tiny_vit(root / "hub"), precision="fp32")


@pytest.fixture(scope="module")
def rounded(exact):
    folder = shutil.copytree(exact, exact.with_name("int8"))
    precision.fix_precision(folder, "int8", on_gpu=False)
    return folder


@torch.no_grad()
def by_timm(folder):
    network = load_network(folder)
    return network(network.normalise(torch.from_numpy(network.spec.prepare(TILES)))).numpy()


def embed(folder, **options):
    return load_encoder(folder, threads=1, **options).embed(TILES)


def test_the_written_graph_gives_timms_features(exact):
    assert read_spec(exact).is_plain_vit
    np.testing.assert_allclose(embed(exact), by_timm(exact), atol=1e-4)


@pytest.mark.slow
def test_int8_is_close_to_timm_and_does_not_depend_on_the_batch(exact, rounded):
    features = embed(rounded)

    assert 0.999 < cosines(features, by_timm(exact)).min() < 1 - 1e-7
    np.testing.assert_array_equal(load_encoder(rounded, threads=1).embed(TILES[2:3]), features[2:3])


def test_passing_errors_on_beats_plain_rounding_and_no_pair_overflows():
    torch.manual_seed(0)
    x = torch.randn(500, 8) @ torch.randn(8, 64) + 0.1 * torch.randn(500, 64)
    weight = torch.randn(40, 64)

    whole, step = int8.round_weights(weight, x.T.cov())

    plain = (weight / step[:, None]).round()
    ours, theirs = ((x @ (w * step[:, None] - weight).T).std() for w in (whole, plain))
    assert ours < theirs / 2
    assert 255 * (whole[:, ::2].int() + whole[:, 1::2]).abs().max() < 2**15


def test_this_cpu_gives_exact_sums_for_the_largest_inputs_and_weights(exact):
    """Without VNNI, unbounded weights would saturate here."""
    torch.manual_seed(0)
    whole = int8.round_weights(1 + 0.2 * torch.randn(32, 64), torch.eye(64))[0].numpy()
    layer = {"weight": whole, "step": np.ones(32), "bias": np.zeros(32), "range": (0, 255)}
    graph = VitGraph({f"a.{key}": value for key, value in layer.items()}, read_spec(exact))
    x = np.random.default_rng(0).choice([0, 254, 255, 255], (1, 9, 64))
    given = opset.parameter(x.shape, np.float32)
    model = openvino.Model([graph._linear(given, "a")], [given])

    sums = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]

    np.testing.assert_array_equal(sums, x @ whole.T.astype(int))


@pytest.mark.parametrize(
    ("on_gpu", "forced", "least_cosine", "expected"),
    [
        (False, "0", 0.999, "int8"),
        (False, "0", 1.0, "bf16"),
        (True, "0", 0.999, "bf16"),
        (False, "1", 0.999, "fp32"),
    ],
)
@pytest.mark.slow
def test_the_default_is_int8_only_on_a_cpu_and_if_it_keeps_the_features(
    exact, tmp_path, monkeypatch, on_gpu, forced, least_cosine, expected
):
    folder = shutil.copytree(exact, tmp_path / "copy")
    monkeypatch.setenv("HEMIL_FP32", forced)
    monkeypatch.setattr(precision, "INT8_COSINE", least_cosine)
    monkeypatch.setattr(precision.platform, "machine", lambda: "x86_64")

    precision.fix_precision(folder, None, on_gpu=on_gpu)

    assert read_spec(folder).precision == expected
    assert (folder / "int8.safetensors").exists() == (expected == "int8")


@pytest.mark.slow
def test_int8_that_was_asked_for_and_fails_is_an_error(exact, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "INT8_COSINE", 1.0)

    with pytest.raises(HemilError, match="Leave `precision` out"):
        precision.fix_precision(shutil.copytree(exact, tmp_path / "copy"), "int8", on_gpu=False)


@pytest.mark.slow
def test_a_study_keeps_int8_where_a_prediction_may_leave_it(exact, rounded, monkeypatch):
    in_int8 = embed(rounded)
    monkeypatch.setenv("HEMIL_FP32", "1")

    np.testing.assert_array_equal(embed(rounded, keep_precision=True), in_int8)
    np.testing.assert_array_equal(embed(rounded), embed(exact))


def test_a_saved_encoder_keeps_its_precision_unless_the_study_has_a_gpu(exact, rounded, tmp_path):
    path = shutil.copytree(exact, tmp_path / "earlier") / "encoder.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"precision": None}))

    for source, expected in ((path.parent, None), (rounded, "int8")):
        copy = fetch(tmp_path / str(expected), kind="saved", model=str(source))
        assert read_spec(copy).precision == expected
    EncoderSettings.model_validate({"kind": "saved", "model": "."}).fix_precision(copy, on_gpu=True)
    assert (read_spec(copy).precision, read_spec(rounded).precision) == ("bf16", "int8")


def test_lost_int8_weights_are_not_replaced_by_floats(rounded, tmp_path):
    folder = shutil.copytree(rounded, tmp_path / "copy")
    (folder / "int8.safetensors").unlink()

    with pytest.raises(HemilError, match="damaged"):
        embed(folder)


def test_int8_is_kept_beside_a_gpu(rounded, monkeypatch):
    in_int8 = embed(rounded)
    monkeypatch.setattr("hemil.encode.runners.has_gpu", lambda: True)

    np.testing.assert_array_equal(embed(rounded), in_int8)


@pytest.mark.slow
def test_a_damaged_copy_of_the_rounded_weights_is_passed_over(exact, tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "user_cache", lambda: tmp_path / "cache")

    def rounded_weights(name):
        folder = shutil.copytree(exact, tmp_path / name)
        source = {"source": "timm/vit_small_patch16_224.dino"}
        spec = json.loads((folder / "encoder.json").read_text()) | source
        (folder / "encoder.json").write_text(json.dumps(spec))
        precision.fix_precision(folder, "int8", on_gpu=False)
        return (folder / "int8.safetensors").read_bytes()

    first = rounded_weights("first")
    (cached,) = tmp_path.glob("cache/encoders/*/*")
    cached.write_bytes(first[:-4] + b"0000")

    assert rounded_weights("second") == first == cached.read_bytes()


@pytest.mark.slow
def test_dino_small_is_converted_once_for_each_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "user_cache", lambda: tmp_path / "cache")
    entry = {"kind": "dino-small", "precision": "fp32"}
    first = fetch_or_skip(tmp_path / "first", **entry)
    unmerged = fetch_or_skip(tmp_path / "unmerged", **entry, merge_tokens=False)
    monkeypatch.setattr("hemil.encode.libraries.library", None)
    second = fetch_or_skip(tmp_path / "second", **entry, name="other")

    assert files(second) == files(first)
    assert [read_spec(folder).merge_after for folder in (second, unmerged)] == [6, None]
