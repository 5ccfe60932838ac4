"""The ResNet50 on a CPU. OpenVINO runs it faster than torch, and starts in a tenth of the time."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from hemil.encode import resnet
from hemil.encode.runners import Features, cpu_batch_size
from hemil.encode.spec import WEIGHTS_FILE, Spec, Tiles, damaged

# Importing openvino would send a usage event. Without this package it falls back on a mute stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino
from openvino import opset13 as opset


class _Graph:
    """The operations of `resnet.features`, as nodes of a graph with batch norm folded in."""

    def __init__(self, folder: Path) -> None:
        self.weights = load_file(folder / WEIGHTS_FILE)

    def conv(self, x: Any, conv: resnet.Conv) -> Any:
        gain, shift, mean, variance = (
            self.weights[f"{conv.norm}.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + resnet.NORM_EPSILON)
        kernel = self.weights[f"{conv.name}.weight"] * scale[:, None, None, None]
        padding = [conv.kernel // 2] * 2
        y = opset.convolution(x, kernel, [conv.stride] * 2, padding, padding, [1, 1])
        return opset.add(y, (shift - mean * scale).reshape(1, -1, 1, 1))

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

    def __init__(self, folder: Path, spec: Spec, threads: int) -> None:
        self.n_streams, self._spec = threads, spec
        tiles = opset.parameter([-1, -1, -1, 3], np.float32)
        try:
            features = resnet.features(
                _Graph(folder), opset.transpose(tiles, [0, 3, 1, 2]), spec.layers
            )
        except KeyError as error:
            raise damaged(folder, f"it lacks the weight {error}") from None
        self._model = openvino.Model([features], [tiles])
        self._core = openvino.Core()
        # OpenVINO prefers bf16 only where the hardware has it, but on ARM it prefers fp16.
        native = self._core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
        self._precision = "bf16" if native and os.environ.get("HEMIL_FP32") != "1" else "f32"
        self.description = f"OpenVINO on the CPU in {self._precision}"
        self._compiled: dict[tuple[int, ...], Any] = {}
        self._compiling = threading.Lock()
        self._local = threading.local()

    def batch_size(self, side_px: int) -> int:
        return cpu_batch_size(side_px)

    def _request(self, shape: tuple[int, ...]) -> Any:
        """Return this thread's request for batches of one shape."""
        requests = vars(self._local)
        if shape not in requests:
            with self._compiling:
                if shape not in self._compiled:
                    self._model.reshape(list(shape))
                    options = {
                        "INFERENCE_PRECISION_HINT": self._precision,
                        "INFERENCE_NUM_THREADS": self.n_streams,
                        "NUM_STREAMS": self.n_streams,
                        # Jobs side by side would all pin themselves to the first cores.
                        "ENABLE_CPU_PINNING": False,
                    }
                    self._compiled[shape] = self._core.compile_model(self._model, "CPU", options)
            requests[shape] = self._compiled[shape].create_infer_request()
        return requests[shape]

    def __call__(self, tiles: Tiles) -> Features:
        n_tiles, height, width, _ = tiles.shape
        request = self._request((self.batch_size(max(height, width)), height, width, 3))
        # A short batch leaves older tiles in the other rows, whose features are dropped.
        images = request.get_input_tensor().data[:n_tiles].reshape(n_tiles, height, -1)
        # Whole rows at a time: NumPy is slow over an axis of three.
        mean, std = np.tile(255 * np.float32([self._spec.mean, self._spec.std]), width)
        np.subtract(tiles.reshape(images.shape), mean, out=images)
        images /= std
        request.infer(share_outputs=True)
        return request.get_output_tensor().data[:n_tiles].copy()
