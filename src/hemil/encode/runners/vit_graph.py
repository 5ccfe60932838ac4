"""timm's plain vision transformer as an OpenVINO graph, in floats or in int8."""

from typing import Any

import numpy as np

from hemil.encode.runners.colours import fold_colours
from hemil.encode.runners.runtime import openvino, opset
from hemil.encode.spec import PATCH_PX, Spec

NORM_EPSILON = 1e-6


def _constant(values: Any) -> Any:
    return opset.constant(np.asarray(values, np.float32))


def _merged(x: Any, side: int) -> Any:
    first, patches = opset.variadic_split(x, 1, [1, -1]).outputs()
    maps = opset.transpose(opset.reshape(patches, [0, side, side, -1], True), [0, 3, 1, 2])
    maps = opset.avg_pool(maps, [2, 2], [0, 0], [side % 2] * 2, [2, 2], exclude_pad=True)
    patches = opset.transpose(opset.reshape(maps, [0, 0, -1], True), [0, 2, 1])
    return opset.concat([first, patches], 1)


def shift_name(spec: Spec) -> str:
    """Name the weight that undoes the mean error of int8 in these features."""
    return f"shift of {spec.pooling} at {spec.blocks}"


class VitGraph:
    """Written out, as importing timm to export it would cost each job 4 CPU s and 700 MB.

    `weights` are timm's, or those of `hemil.encode.int8`, which has the same names.
    """

    def __init__(self, weights: dict[str, np.ndarray], spec: Spec) -> None:
        self._weights, self._spec = weights, spec
        self._n_heads = spec.architecture["arguments"].get("num_heads", 6)

    def model(self, shape: tuple[int, ...]) -> Any:
        tiles, pooled = opset.parameter(shape, np.float32), []
        x = self._tokens(tiles, shape[0], shape[1] // PATCH_PX)
        for block in range(max(self._spec.blocks)):
            at = f"blocks.{block}"
            if block == self._spec.merge_after:
                x = _merged(x, shape[1] // PATCH_PX)
            y = self._attention(self._linear(self._norm(x, f"{at}.norm1"), f"{at}.attn.qkv"))
            x = opset.add(x, self._linear(y, f"{at}.attn.proj"))
            y = self._linear(self._norm(x, f"{at}.norm2"), f"{at}.mlp.fc1", gelu=True)
            x = opset.add(x, self._linear(y, f"{at}.mlp.fc2"))
            if block + 1 in self._spec.blocks:
                pooled += self._pooled(x)
        shift = _constant(self._weights.get(shift_name(self._spec), 0))
        return openvino.Model([opset.add(opset.concat(pooled, 1), shift)], [tiles])

    def _tokens(self, tiles: Any, n_tiles: int, side: int) -> Any:
        kernel, bias = (self._weights[f"patch_embed.proj.{k}"].copy() for k in ("weight", "bias"))
        self.origin = fold_colours(kernel, bias, self._spec, whole=True)
        x = opset.reshape(tiles, [n_tiles * side, PATCH_PX, side, 3 * PATCH_PX], False)
        x = opset.reshape(opset.transpose(x, [0, 2, 1, 3]), [n_tiles, side**2, -1], False)
        kernel = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
        x = opset.matmul(x, _constant(kernel), False, True)
        (positions,) = self._weights["pos_embed"]
        stored = round((len(positions) - 1) ** 0.5)
        maps = _constant(positions[1:].T.reshape(1, -1, stored, stored))
        # timm's is -0.5. Encoders that name no precision have had OpenVINO's default on a CPU.
        cubic = -0.5 if self._spec.precision else -0.75
        maps = opset.interpolate(
            maps, [side, side], "bicubic_pillow", "sizes", cube_coeff=cubic, axes=[2, 3]
        )
        shifts = opset.transpose(opset.reshape(maps, [1, -1, side**2], False), [0, 2, 1])
        first = (self._weights["cls_token"] + positions[0]).repeat(n_tiles, axis=0)
        x = opset.add(x, opset.add(shifts, _constant(bias)))
        return opset.concat([_constant(first), x], 1)

    def _affine(self, x: Any, name: str) -> Any:
        gain, shift = (_constant(self._weights[f"{name}.{key}"]) for key in ("weight", "bias"))
        return opset.add(opset.multiply(x, gain), shift)

    def _norm(self, x: Any, name: str | None) -> Any:
        x = opset.mvn(x, [2], True, NORM_EPSILON, "inside_sqrt")
        return self._affine(x, name) if name and f"{name}.weight" in self._weights else x

    def _attention(self, x: Any) -> Any:
        heads = opset.transpose(opset.reshape(x, [0, 0, 3 * self._n_heads, -1], True), [0, 2, 1, 3])
        y = opset.scaled_dot_product_attention(*opset.split(heads, 1, 3).outputs())
        return opset.reshape(opset.transpose(y, [0, 2, 1, 3]), [0, 0, -1], True)

    def _pooled(self, x: Any) -> list[Any]:
        parts = opset.variadic_split(self._norm(x, None), 1, [1, -1]).outputs()
        means = [opset.reduce_mean(part, [1]) for part in parts]
        if "rotation" in self._weights:
            means = [
                opset.matmul(m, _constant(self._weights["rotation"]), False, True) for m in means
            ]
        names = self._spec.pooling.replace("own", "cls").split("+")
        return [self._affine(means[name == "mean"], "norm") for name in names]

    def _linear(self, x: Any, name: str, gelu: bool = False) -> Any:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        if weight.dtype == np.int8:
            return self._int8_linear(x, name, gelu)
        x = opset.add(opset.matmul(x, _constant(weight), False, True), _constant(bias))
        return opset.gelu(x, "erf") if gelu else x

    def _int8_linear(self, x: Any, name: str, gelu: bool) -> Any:
        """As a 1 x 1 convolution: OpenVINO's int8 matrix product is half as fast on AVX2."""
        weight, step, bias, (low, high) = (
            self._weights[f"{name}.{key}"] for key in ("weight", "step", "bias", "range")
        )
        per_token = f"{name}.input.weight" in self._weights
        if per_token:
            x = self._affine(x, f"{name}.input")
            peak = opset.reduce_max(opset.abs(x) if low else x, [2], True)
            x = opset.multiply(x, opset.divide(_constant(1), opset.maximum(peak, _constant(1e-12))))
        x = opset.fake_quantize(x, *map(_constant, (low, high, 0, 255)), 256)
        scale = _constant((step * (high - low) / 255).reshape(-1, 1, 1, 1))
        kernel = opset.multiply(
            opset.convert(opset.constant(weight[..., None, None]), "f32"), scale
        )
        x = opset.transpose(opset.unsqueeze(x, [2]), [0, 3, 1, 2])
        x = opset.convolution(x, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
        offset = low * step * weight.sum(axis=1) + (0 if per_token else bias)
        x = opset.add(x, _constant(offset.reshape(1, -1, 1, 1)))
        x = opset.gelu(x, "erf") if gelu else x
        x = opset.squeeze(opset.transpose(x, [0, 2, 3, 1]), [2])
        return opset.add(opset.multiply(x, peak), _constant(bias)) if per_token else x
