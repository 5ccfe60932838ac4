"""The two built-in networks on a CPU, where OpenVINO runs them faster than torch does."""

import threading
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors.numpy import load_file

from hemil.device import fp32_forced
from hemil.encode.probe import keeps_features, probe_tiles
from hemil.encode.runners.resnet_graph import ResNetGraph
from hemil.encode.runners.runtime import openvino
from hemil.encode.spec import WEIGHTS_FILE, Features, Spec, Tiles, damaged

# As many as keep a core's activations in its cache.
BATCH_PIXELS = 256**2


class Graph(Protocol):
    """A network whose input is a batch of tiles, as each grey level less `origin`."""

    origin: np.ndarray

    def model(self, shape: tuple[int, ...]) -> Any:
        """Return the `openvino.Model` for batches of this shape."""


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
    core, exported, weights = openvino.Core(), None, load_file(folder / WEIGHTS_FILE)
    # A fused ReLU turns NaN into zero, so the features would not show it.
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        raise damaged(folder, "it has NaN or infinite weights")
    if spec.library != "resnet":
        from hemil.encode.runners.exported import ExportedGraph

        exported = ExportedGraph(folder, openvino.convert_model)

    def runner(precision: str) -> OpenVinoRunner:
        graph = exported or ResNetGraph(weights, spec, precision)
        try:
            if not exported:
                graph.model((1, 16, 16, 3))
        except KeyError as error:
            raise damaged(folder, f"it lacks the weight {error}") from None
        return OpenVinoRunner(core, graph, threads, precision)

    exact = runner("f32")
    # OpenVINO prefers bf16 only where the hardware has it, but on ARM it prefers fp16.
    if fp32_forced() or core.get_property("CPU", "INFERENCE_PRECISION_HINT") != openvino.Type.bf16:
        return exact
    fast, probe = runner("bf16"), probe_tiles(spec)
    found, wanted = (np.concatenate([run(tile[None]) for tile in probe]) for run in (fast, exact))
    return fast if keeps_features("bf16", found, wanted) else exact
