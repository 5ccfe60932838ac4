"""The ResNet50 on a CPU. OpenVINO runs it faster than torch does, and starts much sooner."""

import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from hemil.device import fp32_forced
from hemil.encode import resnet
from hemil.encode.probe import keeps_features, probe_tiles
from hemil.encode.spec import WEIGHTS_FILE, Features, Spec, Tiles, damaged

# Importing openvino sends a usage event, unless this package is missing: then it uses a mute stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino import opset13 as opset  # noqa: E402

# As many as keep a core's activations in its cache.
BATCH_PIXELS = 256**2


class _Graph:
    """The operations of `resnet.features` as graph nodes, with all scaling folded into weights.

    The input is each grey level less `origin`. For bf16 that is a whole number near the mean, so
    the input is exact: rounding normalised pixels would alone cost pale tiles a cosine of 0.001.
    """

    def __init__(self, folder: Path, spec: Spec, precision: str) -> None:
        self._weights = load_file(folder / WEIGHTS_FILE)
        # A fused ReLU turns NaN into zero, so the features would not show it.
        if not all(np.isfinite(weight).all() for weight in self._weights.values()):
            raise damaged(folder, "it has NaN or infinite weights")
        self._mean, self._std = 255 * np.array([spec.mean, spec.std], np.float32)
        self.origin = self._mean.round() if precision == "bf16" else self._mean

    def conv(self, x: Any, conv: resnet.Conv) -> Any:
        gain, shift, mean, variance = (
            self._weights[f"{conv.norm}.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + resnet.NORM_EPSILON)
        kernel = self._weights[f"{conv.name}.weight"] * scale[:, None, None, None]
        bias = shift - mean * scale
        if conv == resnet.STEM:
            # Exact, except that the padding has the colour of `origin`.
            kernel /= self._std[:, None, None]
            bias += kernel.sum(axis=(2, 3)) @ (self.origin - self._mean)
        padding = [conv.kernel // 2] * 2
        # Arrays that are not wrapped as constants are converted through Python lists.
        y = opset.convolution(
            x, opset.constant(kernel), [conv.stride] * 2, padding, padding, [1, 1]
        )
        return opset.add(y, opset.constant(bias.reshape(1, -1, 1, 1)))

    def relu(self, x: Any) -> Any:
        return opset.relu(x)

    def add(self, x: Any, y: Any) -> Any:
        return opset.add(x, y)

    def max_pool(self, x: Any) -> Any:
        return opset.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)

    def means(self, maps: list[Any]) -> Any:
        return opset.concat([opset.reduce_mean(x, [2, 3]) for x in maps], 1)


class OpenVinoRunner:
    """One stream a core, each with a small batch: cores that share a batch wait for each other."""

    on_gpu = False

    def __init__(
        self, core: openvino.Core, folder: Path, spec: Spec, threads: int, precision: str
    ) -> None:
        self._core, self.n_streams = core, threads
        self.description = f"OpenVINO on the CPU in {precision}"
        graph = _Graph(folder, spec, precision)
        self._origin = graph.origin
        tiles = opset.parameter([-1, -1, -1, 3], np.float32)
        try:
            features = resnet.features(graph, opset.transpose(tiles, [0, 3, 1, 2]), spec.layers)
        except KeyError as error:
            raise damaged(folder, f"it lacks the weight {error}") from None
        self._model = openvino.Model([features], [tiles])
        self._options = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": threads,
            # Jobs side by side would all pin themselves to the first cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled: dict[tuple[int, ...], Any] = {}
        self._compiling = threading.Lock()
        self._local = threading.local()

    def batch_size(self, side_px: int) -> int:
        return max(1, BATCH_PIXELS // side_px**2)

    def _request(self, shape: tuple[int, ...]) -> Any:
        """Return this thread's request for batches of one shape."""
        requests = vars(self._local).setdefault("requests", {})
        if shape not in requests:
            with self._compiling:
                if shape not in self._compiled:
                    self._model.reshape(list(shape))
                    compiled = self._core.compile_model(self._model, "CPU", self._options)
                    self._compiled[shape] = compiled
            requests[shape] = self._compiled[shape].create_infer_request()
        return requests[shape]

    def __call__(self, tiles: Tiles) -> Features:
        n_tiles, height, width, _ = tiles.shape
        request = self._request((self.batch_size(max(height, width)), height, width, 3))
        # Whole rows at a time: NumPy is slow over an axis of three.
        rows = request.get_input_tensor().data.reshape(-1, height, 3 * width)
        np.subtract(
            tiles.reshape(n_tiles, height, -1), np.tile(self._origin, width), rows[:n_tiles]
        )
        rows[n_tiles:] = 0
        request.infer(share_outputs=True)
        return request.get_output_tensor().data[:n_tiles].copy()


def fastest_runner(folder: Path, spec: Spec, threads: int) -> OpenVinoRunner:
    core = openvino.Core()
    exact = OpenVinoRunner(core, folder, spec, threads, "f32")
    # OpenVINO prefers bf16 only where the hardware has it, but on ARM it prefers fp16.
    if fp32_forced() or core.get_property("CPU", "INFERENCE_PRECISION_HINT") != openvino.Type.bf16:
        return exact
    fast, probe = OpenVinoRunner(core, folder, spec, threads, "bf16"), probe_tiles(spec)
    return fast if keeps_features("bf16", fast(probe), exact(probe)) else exact
