"""The two built-in networks on a CPU, where OpenVINO runs them faster than torch does."""

import sys
import threading
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors.numpy import load_file

from hemil.device import fp32_forced
from hemil.encode import resnet
from hemil.encode.probe import keeps_features, probe_tiles
from hemil.encode.runners.colours import fold_colours
from hemil.encode.spec import WEIGHTS_FILE, Features, Spec, Tiles, damaged

# Importing openvino sends a usage event, unless this package is missing: then it uses a mute stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino import opset13 as opset  # noqa: E402

# As many as keep a core's activations in its cache.
BATCH_PIXELS = 256**2


class Graph(Protocol):
    """A network whose input is a batch of tiles, as each grey level less `origin`."""

    origin: np.ndarray

    def model(self, shape: tuple[int, ...]) -> Any:
        """Return the `openvino.Model` for batches of this shape."""


class _ResNetGraph:
    """The operations of `resnet.features` as graph nodes, with all scaling folded into weights.

    This needs no torch, so a job starts much sooner.
    """

    def __init__(self, folder: Path, spec: Spec, precision: str) -> None:
        self._weights = load_file(folder / WEIGHTS_FILE)
        # A fused ReLU turns NaN into zero, so the features would not show it.
        if not all(np.isfinite(weight).all() for weight in self._weights.values()):
            raise damaged(folder, "it has NaN or infinite weights")
        self._spec, self._precision = spec, precision
        tiles = opset.parameter([-1, -1, -1, 3], np.float32)
        try:
            features = resnet.features(self, opset.transpose(tiles, [0, 3, 1, 2]), spec.layers)
        except KeyError as error:
            raise damaged(folder, f"it lacks the weight {error}") from None
        self._model = openvino.Model([features], [tiles])
        del self._weights

    def model(self, shape: tuple[int, ...]) -> Any:
        self._model.reshape(list(shape))
        return self._model

    def conv(self, x: Any, conv: resnet.Conv) -> Any:
        gain, shift, mean, variance = (
            self._weights[f"{conv.norm}.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + resnet.NORM_EPSILON)
        kernel = self._weights[f"{conv.name}.weight"] * scale[:, None, None, None]
        bias = shift - mean * scale
        if conv == resnet.STEM:
            self.origin = fold_colours(kernel, bias, self._spec, whole=self._precision == "bf16")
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

    def __init__(self, core: openvino.Core, graph: Graph, threads: int, precision: str) -> None:
        self._core, self._graph, self.n_streams = core, graph, threads
        self.description = f"OpenVINO on the CPU in {precision}"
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
                    model = self._graph.model(shape)
                    self._compiled[shape] = self._core.compile_model(model, "CPU", self._options)
            requests[shape] = self._compiled[shape].create_infer_request()
        return requests[shape]

    def __call__(self, tiles: Tiles) -> Features:
        n_tiles, height, width, _ = tiles.shape
        request = self._request((self.batch_size(max(height, width)), height, width, 3))
        # Whole rows at a time: NumPy is slow over an axis of three.
        rows = request.get_input_tensor().data.reshape(-1, height, 3 * width)
        np.subtract(
            tiles.reshape(n_tiles, height, -1), np.tile(self._graph.origin, width), rows[:n_tiles]
        )
        rows[n_tiles:] = 0
        request.infer(share_outputs=True)
        return request.get_output_tensor().data[:n_tiles].copy()


def fastest_runner(folder: Path, spec: Spec, threads: int) -> OpenVinoRunner:
    core, exported = openvino.Core(), None
    if spec.library != "resnet":
        from hemil.encode.runners.exported import ExportedGraph

        exported = ExportedGraph(folder, openvino.convert_model)

    def runner(precision: str) -> OpenVinoRunner:
        graph = exported or _ResNetGraph(folder, spec, precision)
        return OpenVinoRunner(core, graph, threads, precision)

    exact = runner("f32")
    # OpenVINO prefers bf16 only where the hardware has it, but on ARM it prefers fp16.
    if fp32_forced() or core.get_property("CPU", "INFERENCE_PRECISION_HINT") != openvino.Type.bf16:
        return exact
    fast, probe = runner("bf16"), probe_tiles(spec)
    found, wanted = (np.concatenate([run(tile[None]) for tile in probe]) for run in (fast, exact))
    return fast if keeps_features("bf16", found, wanted) else exact
