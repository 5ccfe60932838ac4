"""torchvision's ResNet50 as an OpenVINO graph, with all scaling folded into its weights."""

from typing import Any

import numpy as np

from hemil.encode.runners.colours import fold_colours
from hemil.encode.runners.runtime import openvino, opset
from hemil.encode.spec import Spec

BLOCKS = {1: 3, 2: 4, 3: 6, 4: 3}
NORM_EPSILON = 1e-5


class ResNetGraph:
    """Written out, as importing torch and torchvision to export it would cost each job 3 CPU s."""

    def __init__(self, weights: dict[str, np.ndarray], spec: Spec, precision: str) -> None:
        self._weights, self._spec, self._precision = weights, spec, precision

    def model(self, shape: tuple[int, ...]) -> Any:
        tiles, means = opset.parameter(shape, np.float32), []
        x = opset.relu(self._conv(opset.transpose(tiles, [0, 3, 1, 2]), "conv1", "bn1", 2))
        x = opset.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
        for layer in range(1, max(self._spec.layers) + 1):
            for index in range(BLOCKS[layer]):
                x = self._block(
                    x, f"layer{layer}.{index}", index == 0, 1 if index or layer == 1 else 2
                )
            if layer in self._spec.layers:
                means.append(opset.reduce_mean(x, [2, 3]))
        return openvino.Model([opset.concat(means, 1)], [tiles])

    def _block(self, x: Any, at: str, is_first: bool, stride: int) -> Any:
        y = opset.relu(self._conv(x, f"{at}.conv1", f"{at}.bn1"))
        y = opset.relu(self._conv(y, f"{at}.conv2", f"{at}.bn2", stride))
        y = self._conv(y, f"{at}.conv3", f"{at}.bn3")
        if is_first:
            x = self._conv(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        return opset.relu(opset.add(y, x))

    def _conv(self, x: Any, name: str, norm: str, stride: int = 1) -> Any:
        """A convolution, padded to keep the size, and the batch norm after it."""
        gain, shift, mean, variance = (
            self._weights[f"{norm}.{key}"]
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + NORM_EPSILON)
        kernel = self._weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = shift - mean * scale
        if name == "conv1":
            self.origin = fold_colours(kernel, bias, self._spec, whole=self._precision == "bf16")
        padding = [kernel.shape[-1] // 2] * 2
        # Arrays that are not wrapped as constants are converted through Python lists.
        y = opset.convolution(x, opset.constant(kernel), [stride] * 2, padding, padding, [1, 1])
        return opset.add(y, opset.constant(bias.reshape(1, -1, 1, 1)))
