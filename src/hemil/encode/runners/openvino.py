"""The two built-in networks on a CPU, where OpenVINO runs them faster than torch does."""

import threading
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hemil.config.encoders import Precision
from hemil.encode.probe import keeps_features, probe_tiles
from hemil.encode.runners.resnet_graph import ResNetGraph
from hemil.encode.runners.runtime import openvino
from hemil.encode.runners.vit_graph import VitGraph
from hemil.encode.spec import INT8_FILE, WEIGHTS_FILE, Features, Spec, Tiles, damaged

# As many as keep a core's activations in its cache.
BATCH_PIXELS = 256**2
_CORE = openvino.Core()


class Graph(Protocol):
    """A network whose input is a batch of tiles, as each grey level less `origin`."""

    origin: np.ndarray

    def model(self, shape: tuple[int, ...]) -> Any:
        """Return the `openvino.Model` for batches of this shape."""


class OpenVinoRunner:
    """One stream a core, each with a small batch: cores that share a batch wait for each other."""

    on_gpu = False

    def __init__(self, graph: Graph, threads: int, precision: Precision) -> None:
        self._graph, self.n_streams = graph, threads
        graph.model((1, 16, 16, 3))  # A missing weight shows now, and not in a stream.
        self.description = f"OpenVINO on the CPU in {precision}"
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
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
                    self._compiled[shape] = _CORE.compile_model(model, "CPU", self._options)
            requests[shape] = self._compiled[shape].create_infer_request()
        return requests[shape]

    def in_batches(self, tiles: Tiles) -> Features:
        size = self.batch_size(tiles.shape[1])
        return np.concatenate([self(tiles[i : i + size]) for i in range(0, len(tiles), size)])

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


def fastest_runner(
    folder: Path, spec: Spec, threads: int, precision: Precision | None
) -> OpenVinoRunner:
    def runner(precision: Precision) -> OpenVinoRunner:
        is_resnet = spec.library == "resnet"
        graph = ResNetGraph(weights, spec, precision) if is_resnet else VitGraph(weights, spec)
        return OpenVinoRunner(graph, threads, precision)

    try:
        weights = load_file(folder / (INT8_FILE if precision == "int8" else WEIGHTS_FILE))
        exact = runner("int8" if precision == "int8" else "fp32")
    except KeyError as error:
        raise damaged(folder, f"it lacks the weight {error}") from None
    except (FileNotFoundError, SafetensorError) as error:
        raise damaged(folder, error) from None
    # A fused ReLU turns NaN into zero, so the features would not show it.
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        raise damaged(folder, "it has NaN or infinite weights")
    # OpenVINO prefers bf16 only where the hardware has it, but on ARM it prefers fp16.
    has_bf16 = _CORE.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
    if precision in ("int8", "fp32") or not has_bf16:
        return exact
    fast, probe = runner("bf16"), probe_tiles(spec)
    return (
        fast if keeps_features("bf16", fast.in_batches(probe), exact.in_batches(probe)) else exact
    )
